"""Clustering on the graph of neighbours, and classical scaling, against scikit-learn."""

import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import dkernel as dk
from benchmarks.harness import Figure, case, data_folder, fashion_mnist, race, real, standardised


def digits():
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


def uci(name):
    table = dk.read_table(data_folder() / "uci" / f"{name}.csv", label=-1)
    return np.asarray(table.X), np.asarray(table.y)


def scaled(points, labels):
    return standardised(points), labels


def spirals(count=2000):
    rng = np.random.default_rng(0)
    arms, angles = np.arange(count) % 2, 3 * np.pi * np.sqrt(rng.uniform(0.03, 1, count))
    turned = angles + np.pi * arms
    points = angles[:, None] * np.column_stack([np.cos(turned), np.sin(turned)])
    return points + rng.normal(0, 0.25, points.shape), arms


def glosses():
    """TF-IDF of WordNet's definitions of animals, parts of the body, foods, places and plants."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    path = Path(os.environ.get("WORDNET", "/usr/share/wordnet"), "data.noun")
    entries = [(line.split("|")[1], line[9:11]) for line in path.open() if line[0] != " "]
    entries = [entry for entry in entries if entry[1] in ("05", "08", "13", "15", "20")]
    texts, topics = zip(*entries[::3], strict=True)
    vectorizer = TfidfVectorizer(stop_words="english", min_df=2)
    return vectorizer.fit_transform(texts), np.array(topics)


SETS = {
    "digits": digits,
    "digits, standardised": lambda: scaled(*digits()),
    "Fashion-MNIST's test images": lambda: fashion_mnist("t10k"),
    "segment": lambda: uci("segment"),
    "segment, standardised": lambda: scaled(*uci("segment")),
    "letter": lambda: real("letter"),
    "libras": lambda: uci("libras"),
    "two spirals": spirals,
    "TF-IDF": glosses,
}


def peer_labels(points, count, **options):
    from sklearn.cluster import SpectralClustering

    options = {"affinity": "nearest_neighbors", "n_jobs": -1, "random_state": 0} | options
    with warnings.catch_warnings(action="ignore"):  # of graphs that are not connected
        return SpectralClustering(count, **options).fit_predict(points)


def quality(name):
    """The earlier default, `kernel="rbf"`, is a peer too."""
    from sklearn.metrics import adjusted_rand_score

    points, labels = SETS[name]()
    count = len(set(labels))
    solver = "arpack" if len(labels) < 5000 else "lobpcg"  # ARPACK's factorisation takes minutes
    found = {
        "dkernel": dk.SpectralClustering(count).fit_predict(points),
        'kernel="rbf"': dk.SpectralClustering(count, kernel="rbf").fit_predict(points),
        "scikit-learn": peer_labels(points, count, eigen_solver=solver),
    }
    ours, *others = indices = [adjusted_rand_score(labels, each) for each in found.values()]
    detail = "; ".join(f"{side} {index:.3f}" for side, index in zip(found, indices, strict=True))
    work = f"Clustering {name}: adjusted Rand index below the better peer's"
    return Figure(work, max(0, max(others) - ours), 0.03, "", True, detail)


for number, name in enumerate(SETS, 1):
    case(f"clustering/quality-{number}", name)(quality)


def letters(count):
    return real("letter")


def blobs(count):
    """Groups that overlap, so that the graph is connected."""
    from sklearn.datasets import make_blobs

    return make_blobs(20_000, 16, centers=count, cluster_std=4, random_state=0)


@case("clustering/time-letter-10", letters, 10, 5)
@case("clustering/time-blobs-10", blobs, 10, 5)
@case("clustering/time-letter-300", letters, 300, 2)
@case("clustering/time-blobs-300", blobs, 300, 2)
def speed(data, count, target, solvers=("lobpcg", "amg")):
    """ARPACK, scikit-learn's third solver, first factorises the graph, which takes far longer."""
    from sklearn.metrics import adjusted_rand_score

    points, labels = data(count)
    model = dk.SpectralClustering(count)
    peers = {
        f"scikit-learn's {solver}": partial(peer_labels, points, count, eigen_solver=solver)
        for solver in solvers
    }
    return race(
        f"Clustering 20,000 × 16 ({data.__name__}) into {count}",
        lambda: model.fit_predict(points),
        peers,
        target,
        lambda ours, theirs: (
            adjusted_rand_score(labels, ours) > adjusted_rand_score(labels, theirs) - 0.03
        ),
        warm=lambda: dk.SpectralClustering(10).fit(points[:3000]),
    )
