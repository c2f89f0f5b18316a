"""Every call that scikit-learn or SciPy also has, through each container, on untuned shapes.

A peer is given the same container, and loads it whole if it must. The target is 1× for small
inputs and 2× from 10,000 rows up.
"""

import contextlib
import os
import tempfile

import numpy as np

import dkernel as dk
from benchmarks.harness import Figure, case, in_fresh_process, normal_store, race, timed

SIZES = {"small": (300, 5), "large": (30_000, 22)}


def blobs(rows, features):
    """Correlated clusters of unequal size, their labels, and a smooth target."""
    rng = np.random.default_rng(7)
    labels = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    mixing = rng.standard_normal((features, features)) / np.arange(1, features + 1)[:, None] ** 0.5
    points = (
        rng.standard_normal((rows, features)) @ mixing
        + 6 * rng.standard_normal((4, features))[labels]
    )
    points /= points.std()
    return points, labels, np.sin(points[:, 0]) + points[:, 1] ** 2


@contextlib.contextmanager
def held_as(container, points):
    """(what dkernel is given, a function that loads it for the peer)."""
    import dask.array as da
    import pandas as pd
    import zarr
    from distributed import Client

    if container == "zarr":
        with tempfile.TemporaryDirectory() as folder:
            zarr.create_array(folder, data=points, chunks=(8192, points.shape[1]))
            yield folder, lambda: zarr.open_array(folder, mode="r")[:]
    elif container == "dask":
        lazy = da.from_array(points, (8192, -1))
        yield lazy, lazy.compute
    elif container == "cluster":
        import sklearn.neighbors  # noqa: F401  OpenMP reads its variables once, when it is loaded

        before = dict(os.environ)
        with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
            os.environ.clear()  # starting workers limits this process's threads, and so the peer's
            os.environ.update(before)
            yield points, lambda: points
    else:
        held = pd.DataFrame(points) if container == "pandas" else points
        yield held, lambda: held


def near(tolerance):
    return lambda ours, theirs: np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()


def calls(points, labels, target):
    """For each name: (ours, the peer, a check). Both sides take the container's points."""
    from scipy.stats import gaussian_kde
    from sklearn import cluster, decomposition, kernel_approximation, linear_model, metrics
    from sklearn import neighbors as peers
    from sklearn.pipeline import make_pipeline

    count, gamma = len(points), 0.5 / points.shape[1]
    queries, c = points[:: max(1, count // 2000)] + 0.01, min(count // 3, 400)
    radius = np.median(dk.NearestNeighbors().fit(points).kneighbors(queries)[0][:, -1])

    def both(name, options, use, check):
        return (
            *(lambda x, each=each: use(getattr(each, name)(**options), x) for each in (dk, peers)),
            check,
        )

    def nystroem():
        return kernel_approximation.Nystroem(gamma=gamma, n_components=c, random_state=0)

    def product(x):
        chunks = range(0, count, 2000)
        return np.concatenate(
            [metrics.pairwise.rbf_kernel(x[at : at + 2000], x, gamma) @ target for at in chunks]
        )

    def fits_as_well(ours, theirs):
        return np.mean((ours - target) ** 2) < 1.1 * np.mean((theirs - target) ** 2) + 1e-3

    def clusters_as_well(ours, theirs):
        return (
            metrics.adjusted_rand_score(labels, ours)
            > metrics.adjusted_rand_score(labels, theirs) - 0.05
        )

    def captures_as_much(ours, theirs):
        return (ours**2).sum() > 0.98 * (theirs**2).sum()

    return {
        "kneighbors": both(
            "NearestNeighbors", {}, lambda m, x: m.fit(x).kneighbors()[0], near(1e-6)
        ),
        "radius_neighbors_graph": both(
            "NearestNeighbors",
            {"radius": radius * 1.0001},
            lambda m, x: m.fit(x).radius_neighbors_graph(queries).nnz,
            near(1e-3),
        ),
        "KNeighborsTransformer": both(
            "KNeighborsTransformer", {}, lambda m, x: m.fit_transform(x).sum(), near(1e-6)
        ),
        "KNeighborsClassifier": both(
            "KNeighborsClassifier",
            {},
            lambda m, x: m.fit(x, labels).predict_proba(queries),
            near(1e-9),
        ),
        "KNeighborsRegressor": both(
            "KNeighborsRegressor", {}, lambda m, x: m.fit(x, target).predict(queries), near(1e-9)
        ),
        "KernelMatrix.columns": (
            lambda x: dk.KernelMatrix(x, gamma=gamma).columns(np.arange(c)),
            lambda x: metrics.pairwise.rbf_kernel(x, x[:c], gamma),
            near(1e-9),
        ),
        "KernelMatrix @": (lambda x: dk.KernelMatrix(x, gamma=gamma) @ target, product, near(1e-9)),
        "Nystroem": (
            lambda x: dk.Nystroem(gamma=gamma, n_components=c, method="uniform").fit_transform(x),
            lambda x: nystroem().fit_transform(x),
            captures_as_much,
        ),
        "KernelRidge": (
            lambda x: dk.KernelRidge(1e-2, gamma=gamma, n_columns=c).fit(x, target).predict(x),
            lambda x: make_pipeline(nystroem(), linear_model.Ridge(1e-2)).fit(x, target).predict(x),
            fits_as_well,
        ),
        "KernelPCA": (
            lambda x: dk.KernelPCA(3, gamma=gamma, n_columns=c).fit_transform(x),
            lambda x: make_pipeline(nystroem(), decomposition.PCA(3)).fit_transform(x),
            captures_as_much,
        ),
        "SpectralClustering": (
            lambda x: dk.SpectralClustering(4, gamma=4 * gamma, n_columns=c).fit_predict(x),
            lambda x: make_pipeline(nystroem(), cluster.KMeans(4, random_state=0)).fit_predict(x),
            clusters_as_well,
        ),
        "KernelDensity": (
            lambda x: dk.KernelDensity(bandwidth="scott").fit(x).score_samples(queries[:500]),
            lambda x: gaussian_kde(np.asarray(x).T).logpdf(queries[:500].T),
            near(1e-8),
        ),
    }


def survey(container, size):
    rows, features = SIZES[size]
    points, labels, target = blobs(rows, features)
    figures = []
    with held_as(container, points) as (held, load):
        for name, (ours, peer, check) in calls(points, labels, target).items():
            figures.append(
                race(
                    f"`{name}`, {rows:,} × {features}, {container}",
                    lambda ours=ours: np.asarray(ours(held)),
                    {
                        "SciPy" if name == "KernelDensity" else "scikit-learn": lambda peer=peer: (
                            peer(load())
                        )
                    },
                    2 if rows >= 10_000 else 1,
                    check,
                )
            )
    return figures


for container in ("numpy", "pandas", "zarr", "dask", "cluster"):
    for size in SIZES:
        case(f"corners/{size}-{container}", container, size)(survey)


@case("corners/sparse")
def sparse_text():
    from scipy import sparse
    from sklearn import kernel_approximation, neighbors
    from sklearn.feature_extraction.text import TfidfTransformer

    rng, rows, words = np.random.default_rng(0), 20_000, 120
    terms = (50_000 ** rng.random(rows * words)).astype(np.int32)  # Zipf's law
    counts = sparse.csr_array(
        (np.ones(len(terms)), (np.arange(rows, dtype=np.int32).repeat(words), terms))
    )
    x = TfidfTransformer().fit_transform(counts)

    def search(library):
        return lambda: library.NearestNeighbors(metric="cosine").fit(x).kneighbors(x[:2000])[0]

    def features(library, **options):
        return lambda: (
            library.Nystroem(gamma=1, n_components=500, **options).fit_transform(x) ** 2
        ).sum()

    work = "20,000 sparse TF-IDF rows"
    return [
        race(
            f"`kneighbors`, {work}", search(dk), {"scikit-learn": search(neighbors)}, 2, near(1e-9)
        ),
        race(
            f"`Nystroem`, {work}",
            features(dk, method="uniform"),
            {"scikit-learn": features(kernel_approximation)},
            2,
            near(0.02),
        ),
    ]


LINEAR_JOBS = {
    "kneighbors": lambda path, x: dk.NearestNeighbors().fit(path).kneighbors(x),
    "KernelDensity": lambda path, x: (
        dk.KernelDensity(bandwidth=1.0).fit(path).score_samples(x[:200])
    ),
    "approximate": lambda path, x: dk.approximate(dk.KernelMatrix(path), 100).estimate_error(),
    "KernelPCA": lambda path, x: dk.KernelPCA(2, n_columns=100).fit(path),
}


def linear_job(name, path):
    queries = np.random.default_rng(1).standard_normal((1000, 40), np.float32)
    LINEAR_JOBS[name](
        queries.repeat(9, axis=0) + np.random.default_rng(0).random((9000, 1), np.float32), queries
    )
    return timed(lambda: LINEAR_JOBS[name](path, queries))[0]


@case("corners/growth")
def growth():
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            normal_store(f"{folder}/{rows}.zarr", rows, 40) for rows in (1_000_000, 10_000_000)
        ]
        for name in LINEAR_JOBS:
            (low, _, short), (high, _, long) = (
                in_fresh_process(linear_job, name, path) for path in paths
            )
            work = f"`{name}` from zarr, 10 million rows over 1 million"
            figures += [
                Figure(
                    f"{work}: time",
                    long / short,
                    12,
                    at_most=True,
                    detail=f"{long:.3g} s; {short:.3g} s",
                ),
                Figure(
                    f"{work}: peak memory",
                    high / low,
                    1.1,
                    at_most=True,
                    detail=f"{high:.2f} GB; {low:.2f} GB",
                ),
            ]
    return figures
