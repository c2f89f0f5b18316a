"""A rank alone, on real matrices that are not semidefinite and on flat spectra."""

import os
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

import dkernel as dk
from benchmarks.cases.lowrank_accuracy import listed
from benchmarks.harness import Figure, case, data_folder, real, standardised

ROWS, RANKS = 3000, (5, 20, 50, 100)


def rows_of(name):
    return np.random.default_rng(0).permutation(standardised(real(name)[0]))[:ROWS]


def letters():
    return np.exp(-cdist(*[rows_of("letter")] * 2, "sqeuclidean") / 32)


def wordnet(file):
    """Some entries of a file of Debian's wordnet-base, whose licence is on indented lines."""
    lines = Path(os.environ.get("WORDNET", "/usr/share/wordnet"), file).read_text().splitlines()
    entries = [line for line in lines if not line.startswith(" ")]
    return [entries[at] for at in np.random.default_rng(0).choice(len(entries), ROWS, False)]


def edit_similarities():
    from rapidfuzz import distance, process

    words = [line.split()[0] for line in wordnet("index.noun")]
    return process.cdist(words, words, scorer=distance.Levenshtein.normalized_similarity)


def correlations_with_gaps():
    import pandas as pd

    waves = pd.read_csv(data_folder() / "uci" / "waveform.csv").iloc[:ROWS, :-1]
    return waves.mask(np.random.default_rng(0).random(waves.shape) < 0.15).T.corr().to_numpy()


def jaccard():
    return 1 - cdist(*[rows_of("letter") > 0] * 2, "jaccard") - np.eye(ROWS)


def neighbour_graph():
    graph = dk.NearestNeighbors(10).fit(rows_of("california_housing")).kneighbors_graph()
    return graph.maximum(graph.T).toarray()


def genotypes():
    """Five populations at an F_ST of 0.005, by the model of Balding and Nichols."""
    rng = np.random.default_rng(0)
    shared = rng.uniform(0.1, 0.9, 5000)
    frequencies = rng.beta(199 * shared, 199 * (1 - shared), (5, 5000))
    counts = standardised(rng.binomial(2, frequencies[np.arange(ROWS) % 5]))
    return counts @ counts.T / 5000


def glosses():
    from sklearn.feature_extraction.text import TfidfVectorizer

    terms = TfidfVectorizer().fit_transform(line.split("|")[1] for line in wordnet("data.noun"))
    return (terms @ terms.T).toarray()


INDEFINITE = {
    "bytes": lambda: (255 * letters()).round().astype(np.uint8),
    "thresholded": lambda: (kernel := letters()) * (kernel > 0.5),
    "edits": edit_similarities,
    "correlations": correlations_with_gaps,
    "Jaccard": jaccard,
    "distances": lambda: cdist(*[rows_of("magic")] * 2),
    "graph": neighbour_graph,
}
FLAT = {"genotypes": genotypes, "TF-IDF": glosses}


@cache
def measured(name):
    """The worst over the ranks: error over the best, alone and from columns; eigenvalue's error."""
    matrix = (INDEFINITE | FLAT)[name]()
    sizes = np.sort(abs(np.linalg.eigvalsh(matrix.astype(float))))[::-1]
    W, results = dk.StoredMatrix(matrix), []
    for rank in RANKS:
        alone, sampled = dk.approximate(W, rank=rank), dk.approximate(W, 4 * rank + 20, rank)
        errors = [
            np.linalg.norm(matrix - A.factor * A.signs @ A.factor.T) for A in (alone, sampled)
        ]
        found = np.sort(abs(alone.eigh()[0]))[::-1]
        results.append(
            [*errors / np.linalg.norm(sizes[rank:]), 100 * abs(found / sizes[:rank] - 1).max()]
        )
    return np.max(results, axis=0)


@case("lowrank/indefinite")
def rank_alone():
    figures = []
    for at, (work, names, target, unit) in enumerate(
        [
            (
                "`rank` alone, 5 to 100, not semidefinite: error over the best",
                INDEFINITE,
                1.05,
                "×",
            ),
            ("The same from 4k + 20 columns only", INDEFINITE, 2, "×"),
            ("`rank` alone: error of the leading eigenvalues", INDEFINITE | FLAT, 1, "%"),
        ]
    ):
        worst = {name: measured(name)[at] for name in names}
        figures.append(
            Figure(f"{work}, at worst", max(worst.values()), target, unit, True, listed(worst))
        )
    return figures
