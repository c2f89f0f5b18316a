"""Square matrices as DATA: stores, plain tables and tables with names."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import dkernel as dk
from dkernel.cli.report import Report
from dkernel.cli.squares import holds_distances
from dkernel.tables.source import ReadOptions
from dkernel.tables.square import open_square

NAMES = ["class", "label", "y", "=1+1", "é, ü", *(f"word {at}" for at in range(35))]


@pytest.fixture
def points(rng):
    return rng.normal(size=(40, 3)) + 5 * (np.arange(40) % 2)[:, None]


@pytest.fixture
def frame(points):
    return pd.DataFrame(np.exp(-cdist(points, points) / 4), NAMES, NAMES)


WAYS = {
    "pandas": lambda frame, path: frame.to_csv(path),
    "a named corner": lambda frame, path: frame.to_csv(path, index_label="name"),
    "R": lambda frame, path: frame.to_csv(path, index_label=False),
    "a spreadsheet": lambda frame, path: frame.to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig"
    ),
    "other order": lambda frame, path: frame[NAMES[::-1]].to_csv(path),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_table_with_names_is_a_matrix(facts, frame, tmp_path, way):
    WAYS[way](frame, tmp_path / "W.csv")
    table = open_square(tmp_path / "W.csv", ReadOptions())
    np.testing.assert_allclose(table.X.array, frame)
    assert table.ids.array.tolist() == NAMES
    expected = dk.approximate(dk.StoredMatrix(frame.to_numpy()), 9).error()
    assert facts("approximate W.csv --columns 9")["relative_error"] == pytest.approx(expected)


def test_numbers_as_names(frame, tmp_path):
    pd.DataFrame(frame.to_numpy(), *[np.arange(100, 140)] * 2).to_csv(tmp_path / "W.csv")
    table = open_square(tmp_path / "W.csv", ReadOptions(header=True))
    assert table.X.shape == (40, 40) and table.ids.array[0] == "100"


def test_what_is_no_matrix_is_refused(refused, frame):
    frame.rename(index={"y": "z"}).to_csv("W.csv")
    assert "see 'y', 'z'" in refused("approximate W.csv --precomputed")
    frame[:30].to_csv("W.csv")
    assert "30 rows and 40 columns" in refused("approximate W.csv --precomputed")


@pytest.mark.parametrize("features", [1, 3, 200])
def test_a_zero_diagonal_is_judged_by_the_entries(rng, features):
    points = rng.normal(size=(300, features)) + 2 * rng.integers(3, size=(300, 1))
    distances, others = cdist(points, points), 1 - np.eye(300)
    near = distances < np.quantile(distances, 0.1)
    for entries in distances, distances**2, np.sqrt(distances), 1.0 * ~near:
        assert holds_distances(Report(), dk.StoredMatrix(entries), None)
    for entries in 1 / (1 + distances), np.exp(-distances / distances.mean()), 1.0 * near:
        assert not holds_distances(Report(), dk.StoredMatrix(entries * others), None)
    noise = rng.random((300, 300))
    with pytest.raises(dk.InputError, match="--distances or --similarities"):
        holds_distances(Report(), dk.StoredMatrix((noise + noise.T) * others), None)
