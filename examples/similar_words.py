"""A matrix of string similarities from start to end: written, approximated, clustered and drawn.

The strings are 2,400 misspellings of twelve names. Plain dask writes their similarities to zarr,
and dkernel never holds that matrix. Usage: python similar_words.py [COUNT]
"""

import sys
from collections import Counter
from string import ascii_lowercase
from tempfile import TemporaryDirectory

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import adjusted_rand_score

import dkernel as dk

NAMES = [
    *("amsterdam", "rotterdam", "birmingham", "nottingham", "manchester", "winchester"),
    *("strasbourg", "luxembourg", "copenhagen", "barcelona", "bratislava", "marseille"),
]


def misspelt(name, rng):
    """With up to three letters dropped, added or replaced."""
    letters = list(name)
    for _ in range(rng.integers(4)):
        at = rng.integers(len(letters))
        letters[at : at + rng.integers(2)] = rng.choice(list(ascii_lowercase), rng.integers(2))
    return "".join(letters)


def overlap(first, second):
    """The letter pairs that two words share, over those of the shorter. It is not semidefinite."""
    return first @ second.T / np.minimum.outer(first.sum(axis=1), second.sum(axis=1))


def write_similarities(words, path):
    pairs = CountVectorizer(analyzer="char_wb", ngram_range=(2, 2), binary=True, dtype=np.float32)
    rows = da.from_array(pairs.fit_transform(words).toarray(), chunks=(1000, -1))
    matrix = da.blockwise(overlap, "ij", rows, "ik", rows, "jk", concatenate=True, dtype=np.float32)
    matrix.to_zarr(path)


def draw(words, labels, coordinates):
    figure, axes = plt.subplots(figsize=(8, 6), layout="constrained")
    axes.scatter(*coordinates.T, c=labels, cmap="tab20", s=6, linewidths=0)
    for label in np.unique(labels):
        commonest = Counter(words[labels == label]).most_common(1)[0][0]
        axes.annotate(commonest, np.median(coordinates[labels == label], axis=0), ha="center")
    axes.set(title=f"{len(words):,} spellings", xlabel="component 1", ylabel="component 2")
    figure.savefig("similar_words.png", dpi=130)


def main(count):
    rng = np.random.default_rng(0)
    meant = rng.choice(NAMES, count)
    words = np.array([misspelt(name, rng) for name in meant])
    with TemporaryDirectory() as folder:
        write_similarities(words, f"{folder}/W.zarr")
        W = dk.StoredMatrix(f"{folder}/W.zarr")

        A = dk.approximate(W, rank=40)
        print(f"Rank {A.rank} leaves a relative error of {A.error():.3f}.")

        labels = np.asarray(dk.SpectralClustering(len(NAMES), kernel="precomputed").fit_predict(W))
        print(f"Adjusted Rand index with the names meant: {adjusted_rand_score(meant, labels):.3f}")

        coordinates = np.asarray(dk.KernelPCA(2, kernel="precomputed").fit_transform(W))
    draw(words, labels, coordinates)
    print("Wrote similar_words.png")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2400)
