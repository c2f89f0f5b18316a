"""Commands on worker processes, and on files in an object store."""

import json
import shlex

import numpy as np
import pandas as pd
import psutil
import pytest

from dkernel.cli import session
from dkernel.cli.options import Job
from dkernel.engine.executor import active_client
from tests.s3 import SECRET, free_ports


def listening():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = (each for process in processes for each in process.net_connections())
    return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}


def test_workers_listen_on_loopback_alone(monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)  # which starts the dashboard
    before = listening()
    with session.command_session(Job(workers=2)):
        assert len(active_client().nthreads()) == 2
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
    assert active_client() is None


@pytest.mark.parametrize("by_option", [True, False])
def test_a_scheduler_does_the_work(facts, cluster, small_plans, rng, monkeypatch, by_option):
    frame = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"])
    frame.assign(kind=np.where(frame["a"] > 0, "u", "v"), code=frame.index).to_csv(
        "X.csv", index=False
    )
    facts("convert X.csv --id code --out X.zarr")
    line = "classify X.zarr" if by_option else "neighbors X.zarr"
    facts(f"{line} --scale standard --out here.parquet")
    tasks, address = cluster.scheduler.n_tasks, cluster.scheduler_address
    if not by_option:
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", address)
    facts(f"{line} --scale standard --out there.parquet" + f" --scheduler {address}" * by_option)
    assert cluster.scheduler.n_tasks > tasks
    pd.testing.assert_frame_equal(pd.read_parquet("there.parquet"), pd.read_parquet("here.parquet"))


def test_an_absent_scheduler_is_named(refused, monkeypatch):
    monkeypatch.setattr(session, "_CONNECT_SECONDS", 0.3)
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    assert address in refused(f"approximate sample:iris --scheduler {address}")


def test_files_in_an_object_store(run, facts, refused, blobs, s3, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    folder, options = s3.url("run"), f"--storage-options {shlex.quote(json.dumps(s3.options))}"
    s3.filesystem().put_file("blobs.csv", f"{folder}/blobs[1].csv")
    report = facts(f"convert {folder}/blobs[1].csv --out {folder}/X.zarr {options}")
    line = f"classify {folder}/X.zarr --out {folder}/found.csv {options}"
    assert facts(line)["accuracy"] == 1 and SECRET not in json.dumps(report)
    found = pd.read_csv(f"{folder}/found.csv", storage_options=s3.options)
    assert found["prediction"].tolist() == blobs["kind"].tolist()
    assert "--overwrite" in refused(line)
    assert facts(f"{line} --overwrite")["accuracy"] == 1
    assert facts(f"info {folder}/X.zarr --verify {options}")["complete"]
    assert "absent.csv" in refused(f"classify {folder}/absent.csv {options}")
    assert "wrong-secret" not in refused(line.replace(SECRET, "wrong-secret"))
