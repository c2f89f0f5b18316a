"""Fixtures that all tests share: data sets, containers, small plans and a real cluster."""

import gc
import itertools
import os
from pathlib import Path
from unittest import mock

# Before NumPy loads. BLAS's idle threads spin, on the cores that the other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from dkernel.engine import limits
from tests.tuning import tune_process

# Each of dask's processes would watch itself many times a second, for a dashboard that is off.
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL", "1s")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL", "5s")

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
tune_process()


def pytest_xdist_auto_num_workers(config):
    """The whole suite gets a process for each core, and one more for when another is waiting."""
    from dask.system import CPU_COUNT

    whole = all(
        config.invocation_params.dir / each == Path(__file__).parent for each in config.args
    )
    return min(CPU_COUNT + 1, 8) if whole else 0


def pytest_collection_modifyitems(items):
    """Tests of one server come first and together, so that few processes have to start one."""

    def server(item):
        named = getattr(item, "callspec", None) and item.callspec.params.values()
        needs = {*item.fixturenames, *(each for each in named or () if isinstance(each, str))}
        if needs & {"cluster", "client"}:
            return 0
        return 1 if needs & {"deployment", "s3", "bucket"} else 2

    items.sort(key=server)


def pytest_collection_finish():
    gc.freeze()  # All that was imported stays.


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

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard": False}
    preload = ["from tests.tuning import tune_process; tune_process()"]
    with mock.patch.dict(os.environ):  # dask leaves its workers' settings in it
        cluster = LocalCluster(n_workers=2, preload=preload, **options)
    with cluster:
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
