"""Clusters and components of points and of given matrices, against scikit-learn and scikit-bio."""

import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import dkernel as dk
from benchmarks.harness import (
    Figure,
    case,
    data_folder,
    fashion_mnist,
    in_fresh_process,
    race,
    real,
    standardised,
)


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


def image_distances(count, dtype):
    """Euclidean distances between Fashion-MNIST's images, exactly symmetric."""
    from sklearn.metrics import euclidean_distances

    distances = euclidean_distances(fashion_mnist("train")[0][:count]).astype(dtype)
    for top in range(0, count, 1000):
        band = slice(top, top + 1000)
        distances[band] = np.maximum(distances[band], distances[:, band].T)
        distances[:, band] = distances[band].T
    return distances


@case("clustering/mds-float64", 15_000, np.float64)
@case("clustering/mds-float32", 15_000, np.float32)
def scaling(count, dtype):
    """scikit-learn's ClassicalMDS finds all n eigenpairs, which takes minutes. So it is timed on a
    fifth of the rows, and charged for n² of that rather than n³."""
    from skbio import DistanceMatrix
    from skbio.stats.ordination import pcoa
    from sklearn.manifold import ClassicalMDS

    distances = image_distances(count, dtype)
    given = DistanceMatrix(distances, validate=False)
    part = distances[: count // 5, : count // 5].copy()

    def fast_pcoa():
        with warnings.catch_warnings(action="ignore"):
            return pcoa(given, method="fsvd", dimensions=2, seed=0).samples.to_numpy()

    return race(
        f"Classical scaling of {count:,}² distances in {np.dtype(dtype)}",
        lambda: dk.ClassicalMDS(metric="precomputed").fit_transform(distances),
        {
            "scikit-bio's fsvd": fast_pcoa,
            "scikit-learn": lambda: ClassicalMDS(metric="precomputed").fit_transform(part),
        },
        3,
        lambda ours, theirs: np.linalg.norm(abs(ours) - abs(theirs)) < 0.05 * np.linalg.norm(ours),
        scale={"scikit-learn": 25},
    )


def genotypes():
    """Standardised, of 3,000 people from five populations with an F_ST of 0.005."""
    rng = np.random.default_rng(0)
    shared = rng.uniform(0.1, 0.9, 5000)
    rates = rng.beta(199 * shared, 199 * (1 - shared), (5, 5000))
    return standardised(rng.binomial(2, rates[np.arange(3000) % 5]))


def edit_similarities():
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cdist

    path = Path(os.environ.get("WORDNET", "/usr/share/wordnet"), "index.noun")
    nouns = [line.split()[0] for line in path.open() if line[0] != " "][::30]
    return cdist(nouns, nouns, scorer=Levenshtein.normalized_similarity)


def inner_products(points):
    return points @ points.T


@case("clustering/pca-genotypes", "genotypes", lambda: inner_products(genotypes()), "precomputed")
@case("clustering/pca-text", "TF-IDF", lambda: glosses()[0][::2], "linear")
@case("clustering/pca-words", "edit similarities", edit_similarities, "precomputed")
@case("clustering/pca-letter", "letter", lambda: real("letter")[0][:4000], "rbf")
def eigenvalues(name, data, kernel):
    from sklearn.decomposition import KernelPCA

    given = data()
    model = dk.KernelPCA(10, kernel=kernel).fit(given)
    exact = KernelPCA(10, kernel=kernel, gamma=model.gamma_, eigen_solver="arpack", random_state=0)
    error = 100 * np.abs(model.eigenvalues_ / exact.fit(given).eigenvalues_ - 1).max()
    work = f"Default kernel PCA of {name}: worst of ten eigenvalues' errors"
    return Figure(work, error, 1, "%", True, f"{len(model.landmark_indices_):,} columns")


def fit_store(name, path):
    if name == "neighbors":
        return dk.StoredMatrix(path).neighbors(10)[0].compute()
    models = {
        "ClassicalMDS": dk.ClassicalMDS(metric="precomputed"),
        "KernelPCA": dk.KernelPCA(2, kernel="precomputed"),
        "SpectralClustering": dk.SpectralClustering(4, kernel="precomputed"),
    }
    return models[name].fit(path).eigenvalues_


def similarities_of(first, second):
    return np.exp(-distances_of(first, second) / 4)


def distances_of(first, second):
    from scipy.spatial.distance import cdist

    return cdist(first, second).astype(np.float32)


@case("clustering/memory-mds", "ClassicalMDS", distances_of, 50_000)
@case("clustering/memory-pca", "KernelPCA", similarities_of, 50_000)
@case("matrices/memory-neighbors", "neighbors", similarities_of, 50_000)
@case("clustering/memory-clusters", "SpectralClustering", similarities_of, 50_000)
def memory(name, entries, count):
    import dask.array as da
    from sklearn.datasets import make_blobs

    points = da.from_array(make_blobs(count, 4, centers=4, random_state=0)[0], chunks=(2500, -1))
    matrix = da.blockwise(entries, "ij", points, "ik", points, "jk", concatenate=True, dtype="f4")
    with tempfile.TemporaryDirectory() as folder:
        matrix.to_zarr(path := f"{folder}/W.zarr", compressors=None)
        peak, _, values = in_fresh_process(fit_store, name, path)
    assert (values > 0).all()
    work = f"{name} of a store of {matrix.nbytes / 1e9:.0f} GB: peak memory"
    return Figure(work, peak, 1.5, "GB", at_most=True)
