"""The library starts no process, opens no port, and leaves the caller's settings as they were."""

import subprocess
import sys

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
