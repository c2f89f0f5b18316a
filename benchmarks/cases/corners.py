"""Every call that scikit-learn or SciPy also has, through each container, on untuned shapes.

A peer is given the same container, and loads it whole if it must. The target is 2× from 10,000
rows up, and 1× below or for the default `Nystroem`, whose columns are better.
A call on a few hundred rows may take 3 ms more than its peer.
"""

import contextlib
import itertools
import os
import tempfile
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np

import dkernel as dk
from benchmarks.harness import Figure, case, in_fresh_process, normal, normal_store, race, timed

SIZES = {"small": (300, 5), "large": (30_000, 22), "wide": (2500, 90), "tall": (250_000, 3)}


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
def two_workers(wanted=True):
    import sklearn.neighbors  # noqa: F401  OpenMP reads its variables once, when it is loaded
    from distributed import Client

    if not wanted:
        yield
        return
    before = dict(os.environ)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        os.environ.clear()  # starting workers limits this process's threads, and so the peer's
        os.environ.update(before)
        yield


@contextlib.contextmanager
def held_as(container, points):
    """(what dkernel is given, a function that loads it for the peer)."""
    import dask.array as da
    import pandas as pd
    import zarr

    if container == "zarr":
        chunks = (2500, 2500) if points.shape[1] > 2500 else (8192, points.shape[1])
        with tempfile.TemporaryDirectory() as folder:
            zarr.create_array(folder, data=points, chunks=chunks)
            yield folder, lambda: zarr.open_array(folder, mode="r")[:]
    elif container == "dask":
        lazy = da.from_array(points, (8192, -1))
        yield lazy, lazy.compute
    elif container == "cluster":
        with two_workers():
            yield points, lambda: points
    else:
        held = pd.DataFrame(points) if container == "pandas" else points
        yield held, lambda: held


def survey(container, size):
    from benchmarks.calls import calls

    rows, features = SIZES[size]
    data, figures = blobs(rows, features), []
    with held_as(container, data[0]) as (held, load):
        for name, (ours, peer, check) in calls(*data).items():
            call, _, case = name.partition(", ")
            target = 1 if rows < 10_000 or name == "Nystroem, adaptive" else 2
            figure = race(
                f"`{call}`" + f", {case}" * bool(case),
                lambda ours=ours: np.asarray(ours(held)),
                {"the peer": lambda peer=peer: peer(load())},
                target,
                check,
                grace=0.003 if rows < 1000 else 0,
            )
            shape = f"{rows:,} × {features}"
            figures.append(replace(figure, column=f"{shape}, {container}"))
    return figures


for size in SIZES:
    every = ("numpy", "pandas", "zarr", "dask", "cluster")
    for container in every if size in ("small", "large") else every[:1]:
        case(f"corners/{size}-{container}", container, size)(survey)


@case("corners/sparse")
def sparse_text():
    from scipy import sparse
    from sklearn import kernel_approximation, neighbors
    from sklearn.feature_extraction.text import TfidfTransformer

    from benchmarks.calls import near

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


@case("corners/files")
def files():
    """Half of pandas' speed, for files of 10 MB and more."""
    import pandas as pd

    def same(table, frame):
        return np.allclose(table.X, frame.iloc[:, :-1], 1e-9) and (table.y == frame["label"]).all()

    figures = []
    with tempfile.TemporaryDirectory() as folder:
        for rows, kind in itertools.product((100_000, 300_000), ("csv", "parquet")):
            points, labels, _ = blobs(rows, 12)
            frame, path = pd.DataFrame(points).add_prefix("x"), f"{folder}/table.{kind}"
            getattr(frame.assign(label=labels), f"to_{kind}")(path, index=False)
            ours, theirs = partial(dk.read_table, path), partial(getattr(pd, f"read_{kind}"), path)
            work = f"`read_table`, {rows:,} × 12, {kind}"
            figures.append(race(work, ours, {"pandas": theirs}, 0.5, same))
    return figures


LINEAR_JOBS = {
    "kneighbors": lambda path, x: dk.NearestNeighbors().fit(path).kneighbors(x),
    "KernelDensity": lambda path, x: (
        dk.KernelDensity(bandwidth=1.0).fit(path).score_samples(x[:200])
    ),
    "approximate": lambda path, x: dk.approximate(dk.KernelMatrix(path), 100).estimate_error(),
    "KernelPCA": lambda path, x: dk.KernelPCA(2, n_columns=100).fit(path),
}


def linear_job(name, path):
    """The seconds, and then in a second run the most memory that Python and NumPy hold at once."""
    queries, job = normal(1000, 40, seed=1), LINEAR_JOBS[name]
    job(normal(9000, 40), queries)
    seconds = timed(lambda: job(path, queries))[0]
    tracemalloc.start()
    job(path, queries)
    return seconds, tracemalloc.get_traced_memory()[1] / 1e9


@case("corners/growth")
def growth():
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        paths = [normal_store(f"{folder}/{n}.zarr", n, 40) for n in (1_000_000, 10_000_000)]
        for name in LINEAR_JOBS:
            runs = (in_fresh_process(linear_job, name, path) for path in paths)
            small, large = ((*result, peak) for peak, _, result in runs)
            measures = ("time", 12, "s"), ("arrays held", 1.1, "GB"), ("peak memory", 1.1, "GB")
            for (what, target, unit), low, high in zip(measures, small, large, strict=True):
                work = f"`{name}` from zarr, 10 million rows over 1 million: {what}"
                detail = f"{high:.3g} {unit}; {low:.3g} {unit}"
                figures.append(Figure(work, high / low, target, at_most=True, detail=detail))
    return figures
