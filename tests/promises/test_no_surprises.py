"""The library starts no process, opens no port, and leaves the caller's settings as they were."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import psutil
from dask.callbacks import Callback
from threadpoolctl import threadpool_info, threadpool_limits

import dkernel as dk
from tests.promises.jobs import JOBS, answers


def test_no_process_and_no_port(rng, small_plans):
    me = psutil.Process()

    def listening():
        return {each.laddr for each in me.net_connections() if each.status == "LISTEN"}

    children, ports, points = set(me.children()), listening(), rng.random((2000, 2))
    for name in JOBS:
        answers(name, points, points[:, 0])
    assert set(me.children()) <= children and listening() <= ports


def test_small_inputs_make_no_graph(rng):
    graphs, points = [], rng.random((150, 4))
    with Callback(start=graphs.append), dask.config.set(scheduler=lambda *a, **k: graphs.append(a)):
        for job in JOBS.values():
            job(points, points[:, 0])
    assert not graphs


def test_small_inputs_stay_off_a_cluster(rng, cluster):
    from distributed import Client, get_task_stream

    points = rng.random((150, 4))
    with Client(cluster), get_task_stream() as stream:
        for job in JOBS.values():
            job(points, points[:, 0])
    assert not stream.data


def test_the_configured_scheduler_is_used(rng, small_plans):
    calls = []

    def scheduler(graph, keys, **options):
        calls.append(len(graph))
        return dask.get(graph, keys)

    points = rng.random((2000, 2))
    with dask.config.set(scheduler=scheduler):
        norms = dk.KernelMatrix(points).column_norms()
    assert calls and np.array_equal(norms, dk.KernelMatrix(points).column_norms())


def test_blas_threads_are_put_back(rng, put, small_plans):
    points = rng.random((2000, 2))
    answers("ridge", points, points[:, 0])
    with threadpool_limits(3, "blas"):
        before = threadpool_info()
        answers("ridge", put(points, "zarr"), points[:, 0])
        assert threadpool_info() == before


def test_heavy_imports_wait_until_they_are_needed():
    script = """
import sys, dkernel
print("numpy" in sys.modules)
dkernel.approximate(dkernel.KernelMatrix([[0.0], [1.0]])).error()
print(*sorted({"dask", "distributed", "pandas", "sklearn", "zarr"} & set(sys.modules)))
"""
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert output.stdout.split() == ["False"]


def test_overlapping_calls_from_threads_put_blas_back():
    entered, first_left = threading.Barrier(2), threading.Event()

    def call(first):
        def kernel(rows, columns):
            entered.wait(30)
            assert first or first_left.wait(30)
            assert {
                each["num_threads"] for each in threadpool_info() if "blas" in each["user_api"]
            } == {1}
            return rows @ columns.T

        time.sleep(0 if first else 0.1)
        dk.KernelMatrix(np.eye(2), kernel=kernel).columns([0])
        first_left.set()

    with threadpool_limits(3, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        list(pool.map(call, [True, False]))
        assert threadpool_info() == before


def test_a_forked_child_works_and_leaves_its_parent_s_files(tmp_path):
    script = """
import os, sys, dask.array as da, numpy as np, dkernel as dk
from dkernel.engine import limits
limits.KEPT_BYTES, limits.INLINE_WORK = 1000, 1e5
matrix = dk.KernelMatrix(da.random.default_rng(0).random((2000, 2), chunks=500))
expected = matrix.columns([0]).compute()
if not (child := os.fork()):
    sys.exit(not np.array_equal(matrix.columns([0]).compute(), expected))
assert os.waitpid(child, 0)[1] == 0
assert np.array_equal(matrix.columns([0]).compute(), expected)
os.kill(os.getpid(), 9)
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    assert subprocess.call([sys.executable, "-c", script], env=environment, timeout=100) == -9
    assert not list(tmp_path.iterdir()) or sys.platform != "linux"


def test_a_request_beyond_the_resource_limit_is_refused():
    script = """
import resource, numpy as np, dkernel as dk
resource.setrlimit(resource.RLIMIT_RSS, (10**9, 10**9))
dk.KernelMatrix(np.zeros((100_000, 1)), gamma=1).columns(np.arange(10_000))
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "InputError" in errors and "8.0 GB of memory" in errors
