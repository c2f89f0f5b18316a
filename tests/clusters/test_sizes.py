import os

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream

import dkernel as dk
from tests import reference
from tests.clusters import trials
from tests.clusters.processes import Deployment
from tests.s3 import HOST


def test_an_input_larger_than_a_worker(tmp_path):
    points = da.random.default_rng(0).random((3 << 20, 64), np.float32, chunks=(1 << 18, -1))
    with Deployment(tmp_path) as deployment:
        deployment.add_worker(memory="750MB")
        with deployment.connect(1) as client:
            before = client.run(os.getpid)
            matrix = dk.KernelMatrix(points, gamma=1)
            assert matrix.columns([0, len(points) - 1]).max(axis=0).compute() == pytest.approx(
                1, 1e-4
            )
            assert client.run(os.getpid) == before


def test_plans_for_a_hundred_million_rows_stay_small(connect, tmp_path):
    points = trials.unwritten(tmp_path / "X.zarr", 100_000_000, 2, "dask")
    with connect() as client:
        plans = trials.plans(
            client, points, tmp_path, ["a pass", "lazy features", "lazy neighbours"]
        )
    assert all(0 < tasks <= 100_000 for _, tasks in plans.values())


def test_a_sweep_of_too_many_tasks_is_refused_unless_they_can_read_a_store(connect, tmp_path):
    lazy, path = (
        trials.unwritten(tmp_path / "X.zarr", 30_000_000, 1024, kind) for kind in ("dask", "zarr")
    )
    with connect() as client:
        with pytest.raises(dk.InputError, match=r"over [\d,]+ tasks. Write those points"):
            trials.plans(client, lazy, tmp_path, ["lazy neighbours"])
        ((_, tasks),) = trials.plans(client, da.from_zarr(path), tmp_path, ["a pass"]).values()
    assert 0 < tasks < 10_000


def test_a_matrix_too_large_to_plan_is_refused(tmp_path):
    matrix = dk.KernelMatrix(trials.unwritten(tmp_path / "X.zarr", 10**8, 2, "zarr"), gamma=1)
    for whole in (matrix.to_dask, lambda: matrix.to_zarr(tmp_path / "W.zarr")):
        with pytest.raises(dk.InputError, match="Planning the .* chunks"):
            whole()
    assert not (tmp_path / "W.zarr").exists()


def test_workers_share_a_sweep_over_one_index(connect, rng):
    with connect() as client, get_task_stream(client) as stream:
        trials.density(rng.random((20_000, 6)), rng.random((10_000, 6)))
    sweeps = [task for task in stream.data if task["key"][0].startswith("density")]
    assert len({task["worker"] for task in sweeps}) == 2


def test_passes_over_a_slight_store_leave_the_cluster_once_it_has_read_it(connect, put, rng):
    x, b = rng.normal(size=(400, 6)), rng.normal(size=400)
    dense = reference.kernel(x, gamma=0.2)
    with connect() as client, get_task_stream(client) as stream:
        solution = dk.KernelMatrix(put(x, "zarr"), gamma=0.2).solve(b, 0.01, tol=1e-10)
        values, vectors = dk.StoredMatrix(put(dense, "zarr")).eigh(3, tol=1e-8)
    np.testing.assert_allclose(dense @ solution + 0.01 * solution, b, atol=1e-8)
    np.testing.assert_allclose(dense @ vectors.compute(), vectors * values, atol=1e-5)
    assert 0 < len(stream.data) < 10


def test_an_adaptive_cluster_is_asked_for_its_first_worker(many_tasks, points, queries):
    expected = trials.neighbors(points, queries)
    options = {"host": HOST, "dashboard_address": f"{HOST}:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=0, processes=False, **options) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
        assert trials.same_answer(trials.neighbors(points, queries), expected)
