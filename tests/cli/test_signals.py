"""A command that is told to stop leaves nothing behind."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

# A real command, which stops halfway through its output file.
STALLED = """
import pathlib, time
from dkernel.cli import program, results

def stall(file, suffix, blocks):
    file.write(b"row")
    pathlib.Path("../stalled").touch()
    time.sleep(200)

results.write_columns = stall
program()
"""


@pytest.mark.parametrize(
    ("number", "options", "whole_group"),
    [(signal.SIGHUP, [], False), (signal.SIGTERM, ["--workers", "1"], True)],
)
def test_a_signal_leaves_no_file_and_no_process(tmp_path, rng, number, options, whole_group):
    (folder := tmp_path / "work").mkdir()
    (temporary := tmp_path / "temporary").mkdir()
    np.save(folder / "X.npy", rng.normal(size=(50, 2)))
    (folder / "out.csv").write_text("old")
    line = ["neighbors", "X.npy", "--out", "out.csv", "--overwrite", *options]
    command = subprocess.Popen(
        [sys.executable, "-c", STALLED, *line],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(temporary), "PYTHONPATH": os.pathsep.join(sys.path)},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    try:
        while not (tmp_path / "stalled").exists():
            assert command.poll() is None, command.stderr.read()
            time.sleep(0.05)
        assert len(os.listdir(folder)) == 3
        children = psutil.Process(command.pid).children(recursive=True)
        assert bool(children) == bool(options)
        command.send_signal(number)
        if whole_group:
            os.killpg(command.pid, number)
        errors = command.communicate(timeout=60)[1]  # The workers hold the pipe too.
    finally:
        command.kill()
    assert (command.returncode, errors) == (128 + number, b"")
    assert sorted(os.listdir(folder)) == ["X.npy", "out.csv"] and not os.listdir(temporary)
    assert (folder / "out.csv").read_text() == "old"
    assert not any(map(is_working, children))


def is_working(process):
    for _ in range(50):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return False
        except psutil.NoSuchProcess:
            return False
        time.sleep(0.1)
    return True
