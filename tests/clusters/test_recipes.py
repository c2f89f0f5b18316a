"""The recipes of deploy/, as far as they run without a container engine or a batch system."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import platformdirs
import pytest
import yaml
from distributed import Client, Security

from dkernel import __version__, storage
from tests.s3 import KEY, SECRET

DEPLOY = Path(__file__).parents[2] / "deploy"
STORES = "approximation", "neighbors", "densities"


def run(*command, **environment):
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert not done.returncode, done.stderr
    return done.stdout


def test_the_job_runs_with_tls_and_a_bucket(deployment, connect, tls, s3):
    environment = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": s3.endpoint,
    }
    with connect() as client:  # As the recipes do, the workers get their own credentials.
        client.run(lambda: os.environ.update(environment))
    folder = s3.url("job")
    command = sys.executable, DEPLOY / "job.py", folder, "--rows", "20000"
    run(*command, DASK_SCHEDULER_ADDRESS=deployment.address, DASK_CONFIG=str(tls), **environment)
    for name in STORES:
        assert storage.open_store(f"{folder}/{name}.zarr", s3.options).arrays


def test_only_holders_of_the_key_can_connect(deployment, connect):
    connect().close()
    for address, security in [
        (deployment.address.replace("tls", "tcp"), None),
        (deployment.address, Security.temporary()),
    ]:
        with pytest.raises(OSError):
            Client(address, security=security, timeout=0.5, set_as_default=False)
    sockets = [each for process in deployment.family() for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_the_slurm_job_script_runs(tmp_path):
    """With stand-ins for sbatch and scancel, which run the script here."""
    for name, body in {
        "sbatch": 'cp "$1" ~/script\nsetsid bash ~/script &>/dev/null &\necho $!',
        "scancel": 'kill -KILL -- "-$1"',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o700)
    sizes = "--rows", "20000", "--jobs", "1", "--cores", "1"
    run(
        *(sys.executable, DEPLOY / "slurm/submit.py", tmp_path, "--interface", "lo", *sizes),
        PATH=f"{tmp_path}:{os.environ['PATH']}",
        HOME=str(tmp_path),
        XDG_CACHE_HOME=platformdirs.user_cache_dir(),
    )
    script = (tmp_path / "script").read_text()
    assert "#SBATCH --cpus-per-task=1" in script and "tls://127.0.0.1" in script
    assert all(storage.open_store(tmp_path / f"{name}.zarr").arrays for name in STORES)


def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose")
    command = "docker-compose", "-f", DEPLOY / "compose/compose.yaml", "--profile", "job", "config"
    services = json.loads(run(*command, "--format", "json", DKERNEL_USER="1000"))["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"]
    assert {service["image"] for service in services.values()} == {f"dkernel:{__version__}"}


def without_unknown_fields(schema):
    if isinstance(schema, dict):
        closed = {"additionalProperties": False} if "properties" in schema else {}
        return closed | {key: without_unknown_fields(value) for key, value in schema.items()}
    return schema


def test_the_kubernetes_job_fits_the_operator_s_schema():
    if not (package := os.environ.get("DASK_KUBERNETES_PACKAGE")):
        pytest.skip("DASK_KUBERNETES_PACKAGE is not the folder of the dask-kubernetes package")
    (definition,) = Path(package).rglob("crds/daskjob.yaml")
    (version,) = yaml.load(definition.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    job = yaml.safe_load((DEPLOY / "kubernetes/job.yaml").read_text())
    schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    jsonschema.Draft4Validator(without_unknown_fields(schema)).validate(job["spec"])
    assert job["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    assert job["spec"]["cluster"]["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
