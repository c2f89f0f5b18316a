"""Bad input: status 2, and one message that names the cause."""

import numpy as np
import pytest

REFUSALS = {
    "approximate absent.csv": "no file or store",
    "approximate blobs.csv --rank 3 --tol 0.1": "rank and tol",
    "approximate blobs.csv --tol -1": "tol must be a positive",
    "approximate blobs.csv --method best": "'adaptive'",
    "approximate blobs.csv --kernel gauss": "'rbf'",
    "approximate blobs.csv --gamma wide": "gamma must be",
    "approximate blobs.csv --gamma nan": "gamma must be",
    "approximate blobs.csv --t 0": "--t must be",
    "approximate blobs.csv --t 1 --gamma 1": "only one",
    "approximate blobs.csv --nu 0.5": "--kernel matern",
    "approximate blobs.csv --precomputed": "not square",
    "approximate blobs.csv --features c": "no column 'c' for --features",
    "approximate blobs.csv --label a --no-label": "contradict",
    "approximate blobs.csv --out A.csv": ".zarr",
    "approximate blobs.csv --encoding klingon": "no encoding",
    "approximate blobs.csv --separator ::": "separator must be",
    "approximate blobs.csv --workers 1 --scheduler x": "only one",
    "approximate swap.npy --precomputed --gamma 1": "already a similarity matrix",
    "compare blobs.csv --columns 5,many": "--columns must be",
    "compare blobs.csv absent.csv": "absent.csv",
    "neighbors blobs.csv -k 150": "only 149",
    "neighbors blobs.csv --metric near": "'euclidean'",
    "neighbors blobs.csv --metric haversine --scale minmax": "--scale would move",
    "classify blobs.csv --metric haversine --scale standard": "--scale would move",
    "neighbors blobs.csv --p 3": "--metric minkowski",
    "neighbors blobs.csv --queries sample:iris": "lacks 2 features",
    "neighbors blobs.csv --out found.xlsx": ".csv",
    "neighbors blobs.csv --out absent/found.csv": "no folder",
    "classify swap.npy": "--label",
    "classify blobs.csv -k few": "-k must be",
    "classify blobs.csv --label a --drop kind": "continuous",
    "density sample:iris --plot x.png": "one or two features",
    "density blobs.csv --plot x.bmp": ".png",
    "density blobs.csv --bins 3": "--bins does not apply",
    "density blobs.csv --bandwidth 0": "bandwidth must be",
    "density blobs.csv --method smooth": "'histogram'",
    "cluster swap.npy --clusters 3": "clusters",
    "info blobs.csv": "not a store",
    "info absent.zarr": "no file or store",
}


@pytest.mark.parametrize("line", REFUSALS)
def test_refusal(refused, blobs, contents, line):
    np.save("swap.npy", [[0.0, 1.0], [1.0, 0.0]])
    before = contents()
    assert REFUSALS[line] in refused(line)
    assert contents() == before


@pytest.mark.parametrize("line", ["", "nearest x", "similarity x", "cluster x --clusters 0"])
def test_a_usage_error_has_the_same_status(run, line):
    outcome = run(line)
    assert outcome.status == 2 and "Usage:" in outcome.out + outcome.err


@pytest.mark.parametrize(
    "text", ['\'{"secret": "hunter2"\'', '{"secret": "hunter2"}', "'\"hunter2\"'"]
)
def test_mistyped_storage_options_are_not_echoed(run, text):
    outcome = run(f"approximate sample:iris --storage-options {text}")
    assert outcome.status == 2 and "JSON object" in outcome.err and "hunter2" not in outcome.err


def test_a_warning_is_one_line(run, blobs):
    outcome = run("approximate blobs.csv --gamma 1e6")
    assert (
        outcome.status == 0 and outcome.err.startswith("Warning: ") and outcome.err.count("\n") == 1
    )
