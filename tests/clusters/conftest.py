"""One cluster of real processes, with the TLS settings of deploy/."""

import subprocess
from pathlib import Path

import dask
import pytest
import yaml

from dkernel.engine import cluster, limits
from tests.clusters.processes import Deployment, can_mount, private_mounts

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """The path of dask's settings."""
    folder = tmp_path_factory.mktemp("keys")
    subprocess.run([DEPLOY / "certificates.sh", folder / "tls"], check=True, capture_output=True)
    settings = (DEPLOY / "tls.yaml").read_text().replace("/etc/dkernel", str(folder))
    (folder / "tls.yaml").write_text(settings)
    return folder / "tls.yaml"


@pytest.fixture(scope="session")
def deployment(tls, tmp_path_factory):
    """Where mounting is allowed, its workers cannot see into the folder `hidden`."""
    folder, hidden = tmp_path_factory.mktemp("cluster"), tmp_path_factory.mktemp("hidden")
    with Deployment(folder, "tls", {"DASK_CONFIG": str(tls)}) as deployment:
        deployment.hidden = hidden if can_mount(hidden) else None
        prefix = private_mounts(f"mount -t tmpfs none '{hidden}'") if deployment.hidden else ()
        for _ in range(2):
            deployment.add_worker(prefix=prefix)
        yield deployment


@pytest.fixture
def connect(deployment, tls):
    from distributed import Security

    with dask.config.set(dask.config.merge(dask.config.config, yaml.safe_load(tls.read_text()))):
        security = Security()
    return lambda: deployment.connect(2, security=security)


@pytest.fixture
def many_tasks(small_plans, monkeypatch):
    """Some tens of tasks from a few thousand rows, and even small arrays scattered."""
    monkeypatch.setattr(limits, "INLINE_WORK", 2e6)
    monkeypatch.setattr(limits, "BLOCK_VALUES", 1 << 13)
    monkeypatch.setattr(limits, "TASK_BYTES", 1 << 18)
    monkeypatch.setattr(cluster, "_SCATTER_BYTES", 1 << 13)


@pytest.fixture
def remote(connect, many_tasks):
    with connect() as client:
        yield client


@pytest.fixture
def points(rng):
    return rng.normal(size=(6000, 4))


@pytest.fixture
def queries(rng):
    return rng.normal(size=(600, 4))
