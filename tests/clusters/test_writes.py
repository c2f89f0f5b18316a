import signal

import dask
import numpy as np
import pytest

import dkernel as dk
from dkernel import storage
from dkernel.storage import connection, files_at, protocols, reporting
from tests.clusters import trials
from tests.clusters.processes import can_mount


@pytest.mark.parametrize("write", trials.WRITES)
def test_a_killed_write_resumes(write, many_tasks, rng, put, tmp_path):
    rows = 4200 if write is trials.write_matrix else 12_000
    points = put(rng.normal(size=(rows, 3)), "npy")
    write(points, tmp_path / "whole")
    trials.killed_write_resumes(write, points, tmp_path / "whole", tmp_path / "killed", rng)


def test_a_full_disk_is_a_clear_error_and_the_next_run_resumes(tmp_path):
    if not can_mount(tmp_path):
        pytest.skip("mounting is not allowed")
    assert trials.on_a_small_disk(tmp_path, rows=4200) == 0


@pytest.mark.parametrize("scheduler", ["threads", None])
@pytest.mark.parametrize("where", ["disk", "bucket"])
def test_corrected_input_may_use_the_same_path(where, scheduler, remote, points, put, s3, tmp_path):
    path, options = (tmp_path / "out", None) if where == "disk" else (s3.url(), s3.options)
    flawed = points.copy()
    flawed[4000, 1] = np.nan
    with dask.config.set(scheduler=scheduler):
        low_rank = dk.approximate(dk.KernelMatrix(points[:200]), n_columns=20)
        with pytest.raises(dk.InputError, match="NaN at row 4000"):
            dk.to_zarr(low_rank.transform(put(flawed, "npy")), path, storage_options=options)
        dk.to_zarr(low_rank.transform(put(points, "npy")), path, storage_options=options)
        written = storage.open_array(path, options).read()
        np.testing.assert_allclose(written, low_rank.transform(points), atol=1e-10)


def test_a_server_stopped_during_a_write(many_tasks, points, put, s3, monkeypatch):
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0.2)
    path = put(points, "npy")
    assert trials.interrupted_on_s3(trials.write_factor, path, s3, s3.stop, s3.start)


def test_a_frozen_server_is_an_error_in_the_middle_of_an_upload(s3, monkeypatch):
    monkeypatch.setattr(protocols, "_UPLOAD_PATIENCE", 0.1)
    hasty = {"read_timeout": 0.2, "retries": {"total_max_attempts": 1}}
    files = files_at(storage.Location.of(s3.url(), s3.options | {"config_kwargs": hasty}))
    s3.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(dk.StoreError, match="Timeout"), reporting("write", files.location):
            raise files._upload("chunk", bytes(1 << 25), {})
        with pytest.raises(dk.StoreError, match="Timeout"):
            files.get("chunk")
    finally:
        s3.process.send_signal(signal.SIGCONT)
