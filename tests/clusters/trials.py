"""The trials that the tests run small and the benchmarks run large."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from dask.core import flatten
from distributed import Future

import dkernel as dk
from dkernel import storage
from dkernel.engine import limits
from dkernel.engine.inputs import as_points
from dkernel.engine.output import to_output
from dkernel.engine.passes import check
from dkernel.neighbors.search import Searcher
from tests.clusters.processes import private_mounts, wait_until


def approximation(points, queries, size=30, **options):
    low_rank = dk.approximate(dk.KernelMatrix(points, **options), n_columns=size)
    return low_rank.indices, np.asarray(low_rank.transform(queries, **options))


def neighbors(points, queries, **options):
    found = dk.NearestNeighbors(n_neighbors=5, **options).fit(points).kneighbors(queries)
    return dask.compute(*found)[::-1]


def density(points, queries, **options):
    model = dk.KernelDensity(bandwidth=0.5, **options).fit(points)
    return (), np.asarray(model.score_samples(queries))


#: Each gives what must be equal everywhere, and what may differ by rounding.
JOBS = {job.__name__: job for job in (approximation, neighbors, density)}


def same_answer(first, second):
    rounding = 1e-9 if first[1].dtype == np.float64 else 1e-4
    return np.array_equal(first[0], second[0]) and np.allclose(
        first[1], second[1], rounding, rounding
    )


def with_a_worker_killed(client, job, delay, which=0):
    """The job's result, and whether it was still running when a worker was killed."""
    wait_until(lambda: len(client.nthreads()) == 2)
    victim = sorted(client.run(os.getpid).items())[which]
    killed = []
    timer = threading.Timer(delay, lambda: killed.append(os.kill(victim[1], signal.SIGKILL)))
    timer.start()
    try:
        result = job()
    finally:
        timer.cancel()
        timer.join()
    if killed:
        wait_until(lambda: victim[0] not in client.nthreads())
    return result, bool(killed)


def write_matrix(points, path, **options):
    dk.KernelMatrix(np.load(points)[:6200].astype(np.float32)).to_zarr(path, **options)


def write_factor(points, path, **options):
    dk.approximate(dk.KernelMatrix(points), n_columns=40, method="uniform").to_zarr(path, **options)


def write_neighbors(points, path, **options):
    distances, indices = dk.NearestNeighbors().fit(points).kneighbors()
    dk.to_zarr({"distances": distances, "indices": indices}, path, **options)


def write_predictions(points, path, **options):
    model = dk.KNeighborsRegressor().fit(points, np.load(points)[:, 0])
    dk.to_zarr(model.predict(points), path, **options)


def write_densities(points, path, **options):
    model = dk.KernelDensity(bandwidth=0.5).fit(np.load(points)[:3000])
    dk.to_zarr(model.score_samples(points), path, **options)


#: Each takes the path of a .npy file, and where to write.
WRITES = [write_matrix, write_factor, write_neighbors, write_predictions, write_densities]


def chunk_files(path):
    """A chunk's key has digits, and what is not yet whole lies in a hidden folder."""
    keys = (file.relative_to(path) for file in Path(path).rglob("*[0-9]") if file.is_file())
    return [Path(path, key) for key in sorted(keys) if not str(key).startswith(".")]


def _write_and_die(write, points, path, sizes, chunks, delay):
    """Other threads are anywhere in their work, but none gets to write the last chunk."""
    vars(limits).update(sizes)
    started, store = itertools.count(1), storage.Sink.write

    def doomed(*arguments):
        if (number := next(started)) == chunks[1]:
            threading.Event().wait()
        store(*arguments)
        if number == chunks[0]:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()

    storage.Sink.write = doomed
    write(points, path)


def killed_write_resumes(write, points, whole, path, rng):
    """Kill a process at a random point of a write, and write again. `whole` is the right store."""
    expected = chunk_files(whole)
    sizes = {name: value for name, value in vars(limits).items() if name.isupper()}
    chunks = rng.integers(1, len(expected)), len(expected)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "dkernel.estimators.neighbor_predictors"])
    arguments = write, points, path, sizes, chunks, rng.uniform(0, 0.02)
    job = context.Process(target=_write_and_die, args=arguments)
    job.start()
    job.join()
    assert job.exitcode == -signal.SIGKILL
    with pytest.raises(dk.StoreError, match="incomplete"):
        storage.open_store(path)
    with pytest.raises(FileNotFoundError):
        zarr.open(path, mode="r")

    def identities(files):
        return [(file.stat().st_ino, file.stat().st_mtime_ns) for file in files]

    before = identities(finished := chunk_files(path))
    write(points, path)
    assert finished and identities(finished) == before
    for ours, theirs in zip(chunk_files(path), expected, strict=True):
        assert ours.read_bytes() == theirs.read_bytes()
    assert Path(path, "zarr.json").read_bytes() == Path(whole, "zarr.json").read_bytes()


@contextmanager
def counting_input():
    """A list, which ends as the bytes that this process read from dask's sockets and files."""
    from distributed.comm import tcp

    counts, decode = [], tcp.from_frames

    def counting(frames, *arguments, **options):
        counts.append(sum(memoryview(frame).nbytes for frame in frames))
        return decode(frames, *arguments, **options)

    before = psutil.Process().io_counters().read_chars
    with patch.object(tcp, "from_frames", counting):
        yield counts
    counts.append(psutil.Process().io_counters().read_chars - before)


def unwritten(path, rows, features, container):
    """Points that take no room: a zarr array without chunks, or a dask array not yet computed."""
    if container == "dask":
        return da.random.default_rng(0).random((rows, features), np.float32, chunks=("auto", -1))
    zarr.create_array(path, shape=(rows, features), chunks=(1 << 16, features), dtype="f4")
    return path


class _Submitted(Exception):
    pass


def plans(client, points, folder, names=None):
    """For each job on all rows, the seconds until its graph is ready to send, and its tasks.

    Nothing is run. What is to be kept counts too, since the scheduler has it at the same time.
    """
    few = np.random.default_rng(0).random((2000, as_points(points).shape[1]), np.float32)
    with dask.config.set(scheduler="sync"):
        low_rank = dk.approximate(dk.KernelMatrix(few), n_columns=1000, method="uniform")
        model = dk.KernelDensity(bandwidth=1).fit(few)

    def nearest():
        return to_output("neighbors", *Searcher(as_points(points)).nearest(None, 10))

    jobs = {
        "a pass": lambda: check(as_points(points)),
        "lazy features": lambda: [low_rank.transform(points)],
        "lazy densities": lambda: [model.score_samples(points)],
        "lazy neighbours": nearest,
        "written neighbours": lambda: dk.to_zarr(
            dict(zip("di", nearest(), strict=True)), Path(folder, uuid.uuid4().hex)
        ),
        "column norms": lambda: [dk.KernelMatrix(points, gamma=1).column_norms()],
    }
    return {name: _planned(client, jobs[name]) for name in names or jobs}


def _planned(client, job):
    keys = set()

    def submit(graph, wanted, sync):
        keys.update(_needed(graph, flatten(wanted)))
        if isinstance(wanted[0], list):  # This one is waited for.
            raise _Submitted
        return [Future(key, client) for key in wanted]

    submit.__self__ = client
    start, arrays = time.perf_counter(), []
    with (
        patch.object(client, "get", submit),
        patch("dkernel.engine.write.fingerprint", lambda *recipe: None),  # one pass, as above
        suppress(_Submitted),
    ):
        arrays = job()
    seconds = time.perf_counter() - start
    for array in arrays:
        keys.update(array.dask)
    return seconds, len(keys)


def _needed(graph, keys):
    seen, waiting = set(), list(keys)
    while waiting:
        if (key := waiting.pop()) not in seen and key in graph:
            seen.add(key)
            waiting += getattr(graph[key], "dependencies", ())
    return seen


def interrupted_on_s3(write, points, server, interrupt, repair):
    """Interrupt the server after the third chunk. The seconds until the error, if it resumes."""
    path, options = server.url(), {"storage_options": server.options}
    written, stopped, store, lock = [], [], storage.Sink.write, threading.Lock()

    def noting(sink, index, block):
        store(sink, index, block)
        with lock:
            written.append((sink.layout.prefix, index))
            if len(written) == 3:
                interrupt()
                stopped.append(time.perf_counter())

    with patch.object(storage.Sink, "write", noting):
        try:
            with pytest.raises(dk.StoreError, match="run again: finished chunks are kept"):
                write(points, path, **options)
            seconds = time.perf_counter() - stopped[0]
        finally:
            repair()
        with pytest.raises(dk.StoreError, match="incomplete"):
            storage.open_store(path, server.options)
        write(points, path, **options)
    assert all(written.count(chunk) == 1 for chunk in written[:3])
    assert all(
        len(each.read()) for each in storage.open_store(path, server.options).arrays.values()
    )
    return seconds


def on_a_small_disk(folder, rows):
    """The exit status of a process that fills a disk with half a matrix, then gets more room."""
    mount = private_mounts(f"mount -t tmpfs -o size={2 * rows**2} none '{folder}'")
    code = f"from {__name__} import _fill_and_resume as run; run({str(folder)!r}, {rows})"
    command = [*mount, sys.executable, "-c", code]
    return subprocess.run(command, cwd=Path(__file__).parents[2]).returncode


def _fill_and_resume(folder, rows):
    matrix = dk.KernelMatrix(np.random.default_rng(0).random((rows, 3), np.float32))
    with pytest.raises(dk.StoreError, match="No space left.*Check free space"):
        matrix.to_zarr(path := Path(folder, "W.zarr"))
    with pytest.raises(dk.StoreError, match="incomplete"):
        dk.StoredMatrix(path)
    finished = {file: file.stat().st_ino for file in chunk_files(path)}
    subprocess.run(["mount", "-o", f"remount,size={16 * rows**2}", folder], check=True)
    stored = matrix.to_zarr(path)
    assert finished and all(file.stat().st_ino == number for file, number in finished.items())
    np.testing.assert_allclose(stored.column_norms(), matrix.column_norms(), rtol=1e-4)
