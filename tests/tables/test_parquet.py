"""Folders of Parquet files, and columns of lists."""

import gc
import pickle

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import dkernel as dk
from dkernel.engine import limits
from dkernel.engine.results import collect
from dkernel.tables.read import open_table
from dkernel.tables.source import ReadOptions


@pytest.fixture
def vectors(rng):
    return rng.normal(size=(120, 5)).astype("f4")


@pytest.fixture
def folder(tmp_path, vectors):
    (folder := tmp_path / "vectors").mkdir()
    for part in range(12):
        rows = slice(10 * part, 10 * part + 10)
        frame = pd.DataFrame({"vector": list(vectors[rows]), "kind": f"k{part % 3}"})
        frame.to_parquet(folder / f"part.{part}.parquet")
    (folder / "_SUCCESS").touch()
    (folder / ".part.0.parquet.crc").write_text("x")
    return folder


def test_a_folder_is_read_in_the_order_it_was_written(folder, vectors):
    table = dk.read_table(folder)
    np.testing.assert_array_equal(table.X, vectors, strict=True)
    assert table.columns[-1] == "vector[4]" and table.y[::10].tolist() == ["k0", "k1", "k2"] * 4


def test_partitions_are_columns(tmp_path, rng):
    frame = pd.DataFrame({"a": np.arange(40.0), "year": rng.choice([999, 2024], 40)})
    frame["kind"] = rng.choice(["a b", "c/d"], 40)
    frame.to_parquet(tmp_path / "t.parquet", partition_cols=["year", "kind"])
    table = dk.read_table(tmp_path / "t.parquet")
    order = np.argsort(table.X[:, 0])
    assert table.X[order].tolist() == frame[["a", "year"]].to_numpy().tolist()
    assert table.y[order].tolist() == frame["kind"].tolist()


def test_files_that_differ(tmp_path):
    pd.DataFrame({"a": [1], "k": pd.Categorical(["u"])}).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"k": ["v"], "a": [2.5]}).to_parquet(tmp_path / "1.parquet")
    table = dk.read_table(tmp_path)
    assert (table.X.tolist(), table.y.tolist()) == ([[1], [2.5]], ["u", "v"])
    pd.DataFrame({"b": [1], "k": ["u"]}).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(dk.InputError, match="2.parquet and .* same columns: see 'a', 'b'"):
        dk.read_table(tmp_path)


@pytest.mark.parametrize("kind", [pa.list_(pa.int8()), pa.list_(pa.float64(), 2)])
def test_lists_with_gaps(tmp_path, kind):
    lists = pa.array([None, [1, 2], [3, None], [5, 8]], kind)
    parquet.write_table(pa.table({"n": [1, 2, 3, 4], "v": lists}), path := tmp_path / "t.parquet")
    with pytest.raises(dk.InputError, match="2 rows, the first in row 0 .* column 'v'"):
        dk.read_table(path)
    assert dk.read_table(path, missing="drop").X.tolist() == [[2, 1, 2], [4, 5, 8]]
    assert dk.read_table(path, missing="impute", features="v").X[[0, 2]].tolist() == [[3, 5]] * 2


def test_columns_that_cannot_be_features_are_named(tmp_path):
    columns = {"a": [1, 2], "ragged": [[1], [1, 2]], "tags": [["u"], []]}
    parquet.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    with pytest.raises(dk.InputError, match="'tags' .*--drop"):
        dk.read_table(path)
    with pytest.raises(dk.InputError, match="'ragged' .* row 1 .* has 2 items"):
        dk.read_table(path, drop="tags")


def test_lists_meet_arrays(folder, vectors, tmp_path):
    np.save(array := tmp_path / "X.npy", vectors)
    for training, queries in ((folder, array), (array, folder)):
        found = dk.read_table(queries, like=dk.read_table(training))
        np.testing.assert_array_equal(found.X, vectors)


def test_a_large_table_goes_through_a_temporary_store(folder, vectors, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "KEPT_BYTES", 100)
    (scratch := tmp_path / "scratch").mkdir()
    with dask.config.set({"temporary-directory": str(scratch)}):
        table = open_table(folder, ReadOptions())
    assert table.X.array is None and list(scratch.iterdir())
    np.testing.assert_array_equal(collect("read", table.X)[0], vectors)
    saved = pickle.dumps(table.X)
    del table
    gc.collect()
    assert not list(scratch.iterdir())
    np.testing.assert_array_equal(collect("read", pickle.loads(saved))[0], vectors)
