"""Matrices that another program stored: the default approximation, eigenpairs and memory."""

import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import dkernel as dk
from benchmarks.cases.matrices import dask_kernel
from benchmarks.harness import (
    Figure,
    case,
    duration,
    in_fresh_process,
    race,
    real,
    standardised,
    timed,
)

ROWS, PAIRS, TOL = 12_000, 10, 1e-3


def points(rows=ROWS):
    return standardised(real("letter")[0])[:rows].astype(np.float32)


def dask_store(folder, x):
    """An rbf matrix as plain dask writes it: zstd, in chunks of 3,000 × 3,000."""
    with threadpool_limits(1):
        dask_kernel(x, 1 / 32).rechunk(3000).to_zarr(path := f"{folder}/W.zarr")
    return path


def default_approximation(path):
    return dk.approximate(dk.StoredMatrix(path))


@case("matrices/foreign-approximate")
def approximate_in_scans():
    import dask.array as da

    with tempfile.TemporaryDirectory() as folder:
        path = dask_store(folder, points())
        scan = min(timed(lambda: da.from_zarr(path).sum().compute())[0] for _ in range(3))
        seconds, A = min((timed(lambda: default_approximation(path)) for _ in range(3)), key=first)
        assert A.error() <= 0.01
    work = "Default `approximate` of a 12,000² dask store: time over dask's scan"
    detail = f"{duration(seconds)}; scan {duration(scan)}; {A.n_columns} columns"
    return Figure(work, seconds / scan, 4, at_most=True, detail=detail)


def first(pair):
    return pair[0]


@case("matrices/foreign-reads-no-disk", memory=True)
@case("matrices/foreign-reads-no-room", memory=False)
def reads_without_room(memory):
    from dkernel.storage.foreign import ForeignArray

    reads, decode = Counter(), ForeignArray._decode

    def counted(array, where):
        bands = [np.unique(np.arange(ROWS)[each] // 3000) for each in where]
        reads.update((i, j) for i in bands[0] for j in bands[1])
        return decode(array, where)

    with tempfile.TemporaryDirectory() as folder, ExitStack() as patches:
        path = dask_store(folder, points())
        patches.enter_context(mock.patch("shutil.disk_usage", lambda _: mock.Mock(free=3e8)))
        patches.enter_context(mock.patch.object(ForeignArray, "_decode", counted))
        if not memory:
            patches.enter_context(mock.patch("dkernel.engine.grid_copies._HELD_BYTES", 0))
        default_approximation(path)
    place = "on the disk" if memory else "on the disk or in memory"
    work = f"The same with no room {place}: reads of the store"
    return Figure(work, reads.total() / 16, 12, "", True)


def residual(matrix, pairs):
    values, vectors = (np.asarray(each) for each in pairs)
    return np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max() / values.max()


def cheapest(matrix, method, settings):
    """The peer at the first of its settings that reaches our tolerance."""
    for each in settings:
        if residual(matrix, method(each)) <= TOL:
            return partial(method, each)
    raise AssertionError("The peer does not reach the tolerance.")


def peers(dense, source):
    """Peers that need the matrix in memory load it first."""
    import dask
    import dask.array as da
    import zarr
    from scipy.sparse.linalg import eigsh
    from sklearn.utils.extmath import randomized_svd

    def lazy():
        if not isinstance(source, str):
            return da.from_array(source, 3000, name=False)
        array = zarr.open_array(source, mode="r")
        return da.from_zarr(array, chunks=array.shards or array.chunks)

    def loaded():
        return lazy().compute() if isinstance(source, str) else source

    def compressed(steps):
        with threadpool_limits(1):
            u, s, _ = da.linalg.svd_compressed(
                lazy(), PAIRS, n_power_iter=steps, iterator="QR", seed=0
            )
            return dask.compute(s, u)

    def randomized(steps):
        return randomized_svd(loaded(), PAIRS, n_iter=steps, random_state=0)[1::-1]

    return {
        "svd_compressed": cheapest(dense, compressed, range(6)),
        "randomized_svd": cheapest(dense, randomized, range(6)),
        "eigsh": cheapest(dense, lambda tol: eigsh(loaded(), PAIRS, tol=tol), (0.1, 0.01, TOL)),
    }


@case("matrices/eigh-dask-store", "a dask store", 2)
@case("matrices/eigh-own-store", "dkernel's own store", 5)
@case("matrices/eigh-memory", "an array in memory", 2)
def eigenpairs(place, target):
    W = dk.KernelMatrix(points(), gamma=1 / 32)
    source = dense = W.to_dask().compute()
    with tempfile.TemporaryDirectory() as folder:
        if place == "a dask store":
            source = dask_store(folder, points())
        elif place == "dkernel's own store":
            W.to_zarr(source := f"{folder}/W.zarr")
        return race(
            f"Ten eigenpairs of a 12,000² float32 matrix to a residual of 1e-3: {place}",
            lambda: tuple(map(np.asarray, dk.StoredMatrix(source).eigh(PAIRS))),
            peers(dense, source),
            target,
            lambda ours, theirs: residual(dense, ours) <= TOL,
        )


def _approximate_and_decompose(path):
    W = dk.StoredMatrix(path)
    error = dk.approximate(W).estimate_error().value
    values = W.eigh(PAIRS)[0]
    assert np.allclose(dk.approximate(W, rank=PAIRS).eigh()[0], values, rtol=0.01)
    return error


@case("matrices/foreign-memory")
def ten_gigabytes():
    x = standardised(real("shuttle")[0])[:50_000].astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path = dask_store(folder, x)
        peak, seconds, error = in_fresh_process(_approximate_and_decompose, path)
    work = "A 10 GB dask store: default `approximate`, `eigh(10)` and `rank=10`: peak memory"
    return Figure(work, peak, 1.5, "GB", True, f"{duration(seconds)}; error {error:.2g}")
