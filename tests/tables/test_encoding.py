"""Columns that are not plain numbers, and missing values, against pandas."""

import numpy as np
import pandas as pd
import pytest

import dkernel as dk
from dkernel.tables.read import open_table
from dkernel.tables.source import ReadOptions

COLUMNS = ["size", "colour=blue", "colour=red", "colour=é", "new", "sold", "shop=a", "shop=b"]


@pytest.fixture
def frame(rng):
    return pd.DataFrame(
        {
            "size": rng.integers(99, size=60) / 4,
            "colour": rng.choice(["red", "blue", "é"], 60),
            "new": rng.random(60) < 0.5,
            "sold": pd.Timestamp("2024-02-20 06:00") + pd.to_timedelta(np.arange(60), "D"),
            "shop": pd.Categorical(rng.choice(["b", "a"], 60), ["b", "unused", "a"]),
            "label": rng.choice(["yes", "no"], 60),
        }
    )


def encoded(frame):
    days = (frame["sold"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    dummies = pd.get_dummies(frame.assign(sold=days), prefix_sep="=")
    return dummies.reindex(columns=COLUMNS, fill_value=0).to_numpy(float)


def written(frame, path):
    getattr(frame, f"to_{path.suffix[1:].replace('xlsx', 'excel')}")(path, index=False)
    return path


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx"])
def test_every_format_gives_the_same_features(frame, tmp_path, kind, any_block_size):
    table = dk.read_table(written(frame, tmp_path / f"table.{kind}"))
    assert table.columns == COLUMNS and table.y.tolist() == frame["label"].tolist()
    np.testing.assert_allclose(table.X, encoded(frame), rtol=1e-14)
    few = frame[frame["colour"] == "red"].iloc[:3, ::-1]
    for other in ("csv", "parquet"):
        queries = dk.read_table(written(few, tmp_path / f"few.{other}"), like=table)
        assert queries.columns == COLUMNS
        np.testing.assert_allclose(queries.X, encoded(few), rtol=1e-14)


def test_a_new_category_is_far_from_all_and_is_named(save):
    table = dk.read_table(save("k,label\nu,1\nv,2\nu,1\n"))
    with pytest.warns(UserWarning, match="In 2 rows .* 'k' .* lacks: 'w'"):
        queries = dk.read_table(save("k\nw\nv\nw\n", "new.csv"), like=table, header=True)
    assert queries.X.tolist() == [[0, 0], [0, 1], [0, 0]]


def test_two_spellings_of_a_category_are_named(save):
    with pytest.warns(UserWarning, match="both 'Red', 'red'"):
        dk.read_table(save("k,label\nRed,1\nred,2\nblue,1\n"))


def test_an_empty_label_is_passed_over(save):
    with pytest.warns(UserWarning, match="passed over: 'label'"):
        assert dk.read_table(save("a,label\n1,\n2,\n")).y is None


def test_options_overrule_the_guesses(save, tmp_path):
    path = save("zip,a,town,note\n" + "".join(f"{n % 2}.0,{n},t{n % 30},x{n}\n" for n in range(60)))
    table = dk.read_table(path, features="town,zip", categories=["zip", "town"])
    assert table.X.shape == (60, 32) and table.columns[-2:] == ["zip=0", "zip=1"]
    assert table.label == "note" and (table.X.sum(axis=1) == 2).all()
    np.save(tmp_path / "X.npy", [[5, 1.5], [7, 2.5], [5, 0]])
    table = dk.read_table(tmp_path / "X.npy", categories=0)
    assert table.columns == ["0=5", "0=7", "1"] and table.X[1].tolist() == [0, 1, 2.5]


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        (["True", "FALSE", "true"], [1, 0, 1]),
        (["1970-01-02", "1970-01-01T12:00:00", "1970-01-01 12:00+06:00"], [1, 0.5, 0.25]),
        (["02/01/1970", "13/01/1970", "01/02/1970"], [1, 12, 31]),
        (["1/2/70", "1/13/70", "2/1/70"], [1, 12, 31]),
        (["02.01.1970", "03.01.1970", "01.02.1970"], [1, 2, 31]),
        (["1970/01/02", "1970/01/03", "1970/02/01"], [1, 2, 31]),
        (["2 Jan 1970", "3 Jan 1970", "1 Feb 1970"], [1, 2, 31]),
    ],
)
def test_a_lone_column_of_booleans_or_dates_is_a_feature(save, cells, days):
    table = dk.read_table(save("a,b\n" + "".join(f"1.5,{cell}\n" for cell in cells)))
    assert table.y is None and table.X[:, 1].tolist() == days


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'b' .* day or the month"),
        (["2024-01-02", "2024-01-03", "2024-02-30"], "'2024-02-30' on line 4 .* not a date"),
    ],
)
def test_doubtful_dates_are_named(save, cells, message):
    path = save("a,b\n" + "".join(f"1.5,{cell}\n" for cell in cells))
    with pytest.raises(dk.InputError, match=message):
        dk.read_table(path)
    assert dk.read_table(path, id="b").ids.tolist() == cells


def test_missing_values_are_filled_from_the_training_table(save, any_block_size):
    path = save("a,k,none,label\n1,u,,x\n,v,,y\n5,,,x\n6,v,,y\n,v,,\n")
    with pytest.warns(UserWarning, match="passed over: 'none'|1 row without a label"):
        table = dk.read_table(path, missing="impute", scale="minmax")
    assert (table.imputed, table.dropped, table.columns) == (2, 1, ["a", "k=u", "k=v"])
    assert table.X.tolist() == [[0, 1, 0], [0.6, 0, 1], [0.8, 0, 1], [1, 0, 1]]
    queries = dk.read_table(save("a,k\n100,\n,u\n", "new.csv"), like=table, missing="impute")
    np.testing.assert_allclose(queries.X, [[19.8, 0, 1], [0.6, 1, 0]])
    assert queries.imputed == 2


@pytest.mark.parametrize(
    ("values", "kind", "purpose", "label"),
    [
        (np.arange(42) % 20, "", "show", "y"),
        (np.arange(42) % 21, "", "show", None),
        (np.arange(42) % 2 + 0.5, "", "carry", None),
        (np.arange(42) + 0.5, "", "classify", "y"),
        (np.arange(42) + 0.5, "kind", "classify", "kind"),
        (np.arange(42) + 0.5, "kind", "show", "kind"),
        (np.arange(42) + 0.5, "kind", "regress", "y"),
    ],
)
def test_when_y_is_the_label(tmp_path, any_block_size, values, kind, purpose, label):
    frame = pd.DataFrame({"x": 1.5, "y": np.sort(values)} | ({kind: "oak"} if kind else {}))
    table = open_table(written(frame, tmp_path / "t.csv"), ReadOptions(purpose=purpose))
    assert table.label == label and ("y" in table.columns) == (label != "y")


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("index", "ids"),
    [
        (["u", "u", "v"], ["u", "u", "v"]),
        (pd.date_range("2024-01-01", periods=3).date, ["2024-01-01", "2024-01-02", "2024-01-03"]),
        (pd.MultiIndex.from_arrays([["u", "u", "v"], [1, 2, 1]]), ["u, 1", "u, 2", "v, 1"]),
    ],
)
def test_an_index_of_pandas_is_the_id(tmp_path, kind, index, ids):
    frame = pd.DataFrame({"a": [1.5, 2, 3], "b": [4, 5, 6]}, index)
    getattr(frame, f"to_{kind}")(path := tmp_path / f"table.{kind}")
    table = dk.read_table(path)
    assert (table.columns, table.y, table.ids.tolist()) == (["a", "b"], None, ids)


def test_headers_that_look_like_something_else(save):
    rows = "1,170,65\n2,181,80\n3,165,59\n"
    for options in ({}, {"header": True}):
        table = dk.read_table(save("#,height,weight\n" + rows), **options)
        assert (table.columns, table.ids.tolist()) == (["height", "weight"], ["1", "2", "3"])
        assert len(dk.read_table(save("#n,height,weight\n" + rows), **options).X) == 3
    for rows in ("170,65\n181,80\n165,59\n", "1,0.5\n0,0.25\n2,1.5\n"):
        with pytest.raises(dk.InputError, match="--header"):
            dk.read_table(save("0,1\n" + rows))


@pytest.mark.parametrize("header", ["", "cap;doors;class\n", "Cars\n\ncap;doors;class\n"])
def test_a_table_of_words(save, header):
    rows = "low;5more;good\nhigh;few;bad\n" + "low;2;bad\nhigh;5more;good\nlow;few;good\n" * 3
    table = dk.read_table(save(header + rows), label=-1)
    assert table.X.shape == (11, 5) and table.named == bool(header)
    assert table.X[0].tolist() == [0, 1, 0, 1, 0]
