"""The command line: how soon it answers, and converting a large CSV file."""

import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from io import StringIO

import numpy as np

from benchmarks.harness import Figure, case, duration, in_fresh_process, normal, timed

FIRST_RUN = "-m", "dkernel", "approximate", "sample:digits"


def interpreter(arguments, **environment):
    """Run a new one, which keeps its bytecode as after an install. Returns what it prints."""
    environment = os.environ | environment
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=environment)


def seconds(arguments, runs=3, **environment):
    return min(timed(lambda: interpreter(arguments, **environment))[0] for _ in range(runs))


@case("commands/start")
def start():
    with tempfile.TemporaryDirectory() as empty:
        first = seconds(FIRST_RUN, runs=1, NUMBA_CACHE_DIR=empty)
        assert os.listdir(empty), "the first run did not start without compiled code"
        later = seconds(FIRST_RUN, NUMBA_CACHE_DIR=empty)
    name = "`dkernel approximate sample:digits`"
    return [
        Figure(f"{name}, the first time", first, 15, "s", True, "compiling included"),
        Figure(f"{name}, afterwards", later, 3, "s", True),
        Figure("`dkernel --help`", seconds(["-m", "dkernel", "--help"]), 0.5, "s", True),
        Figure("`import dkernel`", seconds(["-c", "import dkernel"]), 0.3, "s", True),
    ]


def write_csv(path, size):
    """Rows of 16 numbers and a label. One block is repeated, since only parsing is timed."""
    import pandas as pd

    frame = pd.DataFrame(normal(50_000, 16)).add_prefix("x")
    frame["label"] = np.where(frame["x0"] > 0, "high", "low")
    header, _, block = frame.to_csv(index=False).encode().partition(b"\n")
    with open(path, "wb") as file:
        file.writelines([header + b"\n", *[block] * -(-size // len(block))])


def convert(path, store):
    from dkernel.cli import main

    with redirect_stdout(StringIO()), suppress(SystemExit):
        main(["convert", path, "--out", store])


def read_with_pandas(path):
    import pandas as pd

    frame = pd.read_csv(path)
    return len(frame), frame.iloc[-1000:, :-1].to_numpy(), frame["label"].iloc[-1000:].tolist()


@case("commands/convert")
def converting():
    import zarr

    with tempfile.TemporaryDirectory() as folder:
        path, store = f"{folder}/table.csv", f"{folder}/table.zarr"
        write_csv(path, 2 * 10**9)
        peak, ours, _ = in_fresh_process(convert, path, store)
        their_peak, theirs, (count, points, labels) = in_fresh_process(read_with_pandas, path)
        arrays = zarr.open_group(store, mode="r")
        assert arrays["X"].shape == (count, 16) and arrays["y"][-1000:].tolist() == labels
        assert np.allclose(arrays["X"][-1000:], points, rtol=1e-9, atol=0)
    name, detail = "Converting a 2 GB CSV", f"{duration(ours)}; pandas.read_csv {duration(theirs)}"
    return [
        Figure(name, theirs / ours, 0.5, detail=detail),
        Figure(f"{name}: peak memory", peak, 1, "GB", True, f"pandas {their_peak:.2g} GB"),
    ]
