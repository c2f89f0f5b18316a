"""Every kind of store that version 0.1.0 wrote opens whole. The references are plain NumPy."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import dkernel as dk
from dkernel import storage

FOLDER = Path(__file__).parent / "format1"
COMPLETE = sorted(path.parent.name for path in FOLDER.glob("*/zarr.json"))
RETURNED = dict(np.load(FOLDER / "returned.npz"))
X = RETURNED["X"]
IDS = np.array([f"p{row}" for row in range(20)])
LABELS = np.repeat(["a", "é"], 10)
SQUARES = ((X[:, None] - X) ** 2).sum(axis=2)
W = np.exp(-0.5 * SQUARES)
NEAREST = SQUARES.argsort(axis=1)[:, 1:3]
DENSITY = (W.sum(axis=1) - 1) / 19 / (2 * np.pi) ** 1.5
ROWS = {"row": np.arange(20), "id": IDS}
EXPECTED = {
    "matrix": {"": W},
    "matrix-float32": {"": W.astype("f4")},
    "result": {"": np.linalg.norm(W, axis=0)},
    "overwritten": {"": X[:, 1]},
    "results": {"X": X, "positive": X[:, 0] > 0, "row": np.arange(20)},
    "command-similarity": {"": W},
    "command-convert": {"X": X, "y": LABELS, "ids": IDS, "rows": np.arange(20)},
    "command-classify": ROWS | {"label": LABELS, "prediction": LABELS[NEAREST[:, 0]]},
    "command-density": ROWS | {"density": DENSITY, "log_density": np.log(DENSITY)},
    "command-neighbors": ROWS
    | {
        "indices": NEAREST,
        "neighbor_ids": IDS[NEAREST],
        "distances": np.sqrt(np.take_along_axis(SQUARES, NEAREST, 1)),
    },
}


def test_all_the_stores_are_here():
    assert len(COMPLETE) == 16


@pytest.mark.parametrize("name", COMPLETE)
def test_a_store_is_sound_and_reads_as_zarr_reads_it(name):
    report = storage.describe(FOLDER / name, verify=True)
    assert report["complete"] and report["format"] == 1
    for member, array in storage.open_store(FOLDER / name).arrays.items():
        assert_array_equal(array.read(), zarr.open_array(FOLDER / name / member, mode="r")[:])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_store_has_the_right_values(name):
    arrays = storage.open_store(FOLDER / name).arrays
    assert arrays.keys() == EXPECTED[name].keys()
    for member, expected in EXPECTED[name].items():
        if expected.dtype.kind == "f":
            assert_allclose(arrays[member].read(), expected, rtol=1e-5, strict=True)
        else:
            assert arrays[member].read().tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["matrix", "command-similarity"])
def test_a_matrix_is_a_stored_matrix(name):
    assert_allclose(dk.StoredMatrix(FOLDER / name) @ X, W @ X)


@pytest.mark.parametrize("source", ["dense", "sparse", "stored", "function"])
def test_an_approximation_still_transforms_its_points(source):
    def gaussian(A, B):
        return np.exp(-0.5 * ((A[:, None] - B) ** 2).sum(axis=2))

    kernel = gaussian if source == "function" else None
    A = dk.LowRank.from_zarr(FOLDER / f"lowrank-{source}", kernel=kernel)
    assert (A.n_columns, A.rank) == (6, 4)
    assert_array_equal(A.indices, RETURNED[f"{source}-indices"])
    assert_array_equal(A.factor, RETURNED[f"{source}-factor"])
    points = {"sparse": csr_array(np.where(X > 0.5, X, 0)), "stored": W[:, A.indices]}
    assert_allclose(A.transform(points.get(source, X)), RETURNED[f"{source}-factor"], atol=1e-9)


def test_the_commands_approximation_and_clusters():
    A = dk.LowRank.from_zarr(FOLDER / "command-approximate")
    C = W[:, A.indices]
    assert_allclose(A @ np.eye(20), C @ np.linalg.solve(C[A.indices], C.T), atol=1e-9)
    clusters = storage.open_array(FOLDER / "command-cluster", member="cluster").read()
    agreement = np.mean((clusters == 1) == (LABELS == "a"))
    assert max(agreement, 1 - agreement) >= 0.9


def test_a_converted_table_is_a_table():
    table = dk.read_table(FOLDER / "command-convert")
    assert_array_equal(table.X, X)
    assert np.asarray(table.y).tolist() == LABELS.tolist()


def test_a_partial_store_resumes(tmp_path):
    path = shutil.copytree(FOLDER / "partial", tmp_path / "partial")
    writer = storage.open_writer(path, "result", storage.ArraySpec((20,), "f8", (8,)), "a")
    assert writer.missing() == {(1,), (2,)}
    for index in (1, 2):
        writer.sink().write((index,), X[8 * index : 8 * index + 8, 0])
    writer.commit()
    assert_array_equal(storage.open_array(path).read(), X[:, 0])
