import json
import shlex
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from dkernel.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """Run a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)

    def run(line):
        with pytest.raises(SystemExit) as ending:
            main(shlex.split(line))
        return Outcome(ending.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def facts(run):
    """The JSON report of a command that must succeed."""

    def facts(line):
        outcome = run(f"{line} --json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return facts


@pytest.fixture
def refused(run):
    """The one message of a command that must fail."""

    def refused(line):
        outcome = run(line)
        assert (outcome.status, outcome.out) == (2, "")
        assert outcome.err.startswith("Error: ") and outcome.err.count("\n") == 1
        return outcome.err

    return refused


@pytest.fixture
def blobs(tmp_path, rng):
    """Three groups of points, in blobs.csv."""
    groups = np.arange(150) % 3
    frame = pd.DataFrame(rng.normal(size=(150, 2)) + 9 * groups[:, None], columns=["a", "b"])
    frame["kind"] = np.array(["oak", "pine", "yew"])[groups]
    frame.to_csv(tmp_path / "blobs.csv", index=False)
    return frame


@pytest.fixture
def contents(tmp_path):
    """Every file in the folder, with its bytes."""
    return lambda: {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
