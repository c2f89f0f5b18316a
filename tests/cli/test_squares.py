"""Square matrices as DATA: stores, plain tables and tables with names."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import dkernel as dk
from dkernel.cli.report import Report
from dkernel.cli.squares import holds_distances
from dkernel.tables.source import ReadOptions
from dkernel.tables.square import open_either, square_from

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
    table = square_from(open_either(tmp_path / "W.csv", ReadOptions())[0], ReadOptions())
    np.testing.assert_allclose(table.X.array, frame)
    assert table.ids.array.tolist() == NAMES
    expected = dk.approximate(dk.StoredMatrix(frame.to_numpy()), 9).error()
    assert facts("approximate W.csv --columns 9")["relative_error"] == pytest.approx(expected)


def test_numbers_as_names(frame, tmp_path):
    pd.DataFrame(frame.to_numpy(), *[np.arange(100, 140)] * 2).to_csv(tmp_path / "W.csv")
    table = square_from(
        open_either(tmp_path / "W.csv", ReadOptions(header=True))[0], ReadOptions(header=True)
    )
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


@pytest.mark.parametrize("kind", ["similarity", "distance"])
def test_neighbours_in_a_matrix_have_their_names(facts, frame, points, kind):
    distances = cdist(points, points)
    matrix = frame if kind == "similarity" else pd.DataFrame(distances, NAMES, NAMES)
    matrix.to_csv("W.csv")
    order = np.argsort(distances, axis=1)
    facts("neighbors W.csv -k 2 --out near.parquet")
    found = pd.read_parquet("near.parquet")
    assert found["id"].tolist() == NAMES
    assert found["neighbor_id_2"].tolist() == [NAMES[at] for at in order[:, 2]]
    np.testing.assert_allclose(found[f"{kind}_1"], matrix.to_numpy()[range(40), order[:, 1]])

    matrix.iloc[5:8, ::-1].to_csv("new.csv")
    facts("neighbors W.csv --queries new.csv -k 2 --out new.parquet")
    found = pd.read_parquet("new.parquet")
    assert found["id"].tolist() == found["neighbor_id_1"].tolist() == NAMES[5:8]

    radius = 1 if kind == "distance" else np.exp(-1 / 4)
    pairs = facts(f"neighbors W.csv --radius {radius}")["pairs"]
    assert pairs == np.triu(distances <= 1, 1).sum()


def test_neighbours_in_a_store(facts, refused, frame, points):
    np.save("W.npy", frame.to_numpy())
    facts("convert W.npy --out W.zarr")
    first = facts("neighbors W.zarr --precomputed")["first_rows"][0]
    assert first["neighbor_1"] == np.argsort(cdist(points, points)[0])[1]
    assert "already a similarity matrix" in refused(
        "neighbors W.zarr --precomputed --metric cosine"
    )
    assert "The diagonal is 1" in refused("neighbors W.zarr --distances")


KINDS = np.array(["oak", "yew"] * 20)
TREES = pd.DataFrame({"height": np.arange(40) / 7, "kind": KINDS}, NAMES)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_matrix_is_classified_with_labels_from_a_table(facts, frame, by_name):
    frame.to_csv("W.csv")
    frame[:3].to_csv("new.csv")
    (TREES[::-1] if by_name else TREES).to_csv("y.csv", index=by_name)
    found = facts("classify W.csv --labels y.csv")
    assert found["accuracy"] == 1 and found["entries"] == "similarities"
    rows = facts("classify W.csv --labels y.csv --queries new.csv")["first_rows"]
    assert [row["prediction"] for row in rows] == ["oak", "yew", "oak"]


def test_a_stored_matrix_votes_as_its_points_do(facts):
    facts("similarity sample:wine --out W.zarr")
    given = facts("classify W.zarr --labels sample:wine -k 5")
    assert given["accuracy"] == facts("classify sample:wine --scale none -k 5")["accuracy"]


def test_a_matrix_with_a_column_of_labels(facts, refused, frame, points):
    frame.assign(kind=KINDS).to_csv("W.csv")
    frame[:3].to_csv("new.csv")
    rows = facts("classify W.csv --queries new.csv -k 3")["first_rows"]
    assert [(row["id"], row["prediction"]) for row in rows] == [
        *zip(NAMES, KINDS[:3], strict=False)
    ]
    assert "holds similarities" in refused("classify W.csv --label kind --weights distance")
    assert "only --method neighbors" in refused("classify W.csv --label kind --method kernel")


def test_labels_that_do_not_match_are_refused(refused, frame):
    frame.to_csv("W.csv")
    assert "--labels FILE" in refused("classify W.csv")
    TREES[1:].to_csv("y.csv")
    assert "one label each for 'class'" in refused("classify W.csv --labels y.csv")
    TREES[1:].to_csv("y.csv", index=False)
    assert "39 labels" in refused("classify W.csv --labels y.csv")
    assert "y.csv" in refused("classify W.csv --labels y.csv --out y.csv --overwrite")
