"""Fixtures that all tests share: data sets, containers, small plans and a real cluster."""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from dkernel.engine import limits

pytest_plugins = ["tests.s3"]

settings.register_profile(
    "quick",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets."""
    if not os.environ.get("DKERNEL_DATA"):
        pytest.skip("DKERNEL_DATA is not set")
    return Path(os.environ["DKERNEL_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def small_plans(monkeypatch):
    """Cut a few thousand rows as millions would be: many blocks and tasks, streams and spools."""
    for name, value in {
        "BLOCK_VALUES": 1 << 12,
        "PIECE_VALUES": 1 << 13,
        "TASK_BYTES": 1 << 17,
        "KEPT_BYTES": 1 << 14,
        "INLINE_WORK": 1e5,
        "CLUSTER_WORK": 1e5,
    }.items():
        monkeypatch.setattr(limits, name, value)


@pytest.fixture(scope="session")
def cluster():
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, small_plans):
    """Two worker processes, which get even small jobs."""
    from distributed import Client

    with Client(cluster) as client:
        yield client


@pytest.fixture
def put(tmp_path):
    """`put(array, container)` gives the array as "numpy", "dask", "zarr" (a path) or "npy"."""
    numbers = itertools.count()

    def put(array, container):
        chunks, path = (len(array) // 7 + 1, *array.shape[1:]), tmp_path / f"input{next(numbers)}"
        if container == "dask":
            import dask.array as da

            return da.from_array(array, chunks=chunks)
        if container == "zarr":
            import zarr

            zarr.create_array(f"{path}.zarr", data=array, chunks=chunks)
            return f"{path}.zarr"
        if container == "npy":
            np.save(f"{path}.npy", array)
            return f"{path}.npy"
        return array

    return put
