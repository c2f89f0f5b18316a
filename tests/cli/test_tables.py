"""Tables as they come, through the commands and what those save."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
import zarr

from dkernel.engine import limits


@pytest.fixture
def shop(tmp_path, rng):
    frame = pd.DataFrame({"size": rng.normal(size=90), "colour": rng.choice(list("rgb"), 90)})
    frame["label"] = np.where(frame["colour"] == "r", "dear", "cheap")
    frame.to_csv(tmp_path / "shop.csv", index=False)
    frame[frame["colour"] == "r"].iloc[:5, ::-1].to_csv(tmp_path / "red.csv", index=False)
    return frame


def test_stores_and_indexes_encode_queries_as_their_table_was(shop, run, facts):
    assert "categories, with a feature for each value: 'colour'" in run("neighbors shop.csv").out
    facts("convert shop.csv --out shop.zarr")
    facts("convert red.csv --out red.zarr")
    facts("index shop.csv --out index.zarr")
    expected = np.flatnonzero(shop["colour"] == "r")[:5].tolist()
    for data in ("shop.csv", "shop.zarr", "index.zarr"):
        for queries in ("red.csv", "red.zarr"):
            rows = facts(f"neighbors {data} --queries {queries} -k 1")["first_rows"]
            assert [row["neighbor_1"] for row in rows] == expected
            assert max(row["distance_1"] for row in rows) == 0
    assert facts("neighbors shop.zarr --drop colour")["features"] == ["size"]
    assert facts("classify shop.zarr --label colour")["classes"] == ["b", "g", "r"]


def test_imputed_values_are_counted(shop, run, facts, tmp_path):
    shop.loc[[3, 4], "size"] = shop.loc[5, "colour"] = None
    shop.assign(notes=None).to_csv("gaps.csv", index=False)
    report = run("convert gaps.csv --missing impute --out gaps.zarr").out
    assert "filled in: 3 missing values" in report and "'notes', since it is empty" in report
    assert zarr.open_array("gaps.zarr/X")[3, 0] == pytest.approx(shop["size"].mean())
    report = facts("classify gaps.zarr --queries gaps.csv --missing impute")
    assert report["queries"]["imputed_values"] == 3 and report["queries"]["n"] == 90


def test_a_guess_costs_no_feature_and_no_row(run, facts, rng):
    frame = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("xyz"))
    frame.assign(kind=["oak", None] * 20).to_csv("xyz.csv", index=False)
    report = facts("neighbors xyz.csv --missing drop")
    assert (report["features"], report["n"]) == (["x", "y", "z"], 40)
    assert list(report["passed_over"]) == ["kind"]
    facts("convert xyz.csv --drop kind --out xyz.zarr")
    assert facts("regress xyz.zarr --method neighbors")["label"] == "y"
    frame.assign(y=np.arange(40) % 2).to_csv("grid.csv", index=False)
    facts("convert grid.csv --no-label --out grid.zarr")
    assert facts("neighbors grid.zarr")["features"] == ["x", "y", "z"]


def test_one_dominant_feature_is_named(run):
    assert "'proline' makes up 99." in run("neighbors sample:wine").err
    for line in ("neighbors sample:wine --scale standard", "classify sample:wine"):
        assert not run(line).err
    assert not run("neighbors sample:iris").err


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_standard_input(shop, facts, monkeypatch, kind):
    getattr(shop, f"to_{kind}")(piped := io.BytesIO(), index=False)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.getvalue())))
    report = facts("neighbors -")
    assert report["path"] == "standard input"
    assert report["first_rows"] == facts("neighbors shop.csv")["first_rows"]


@pytest.mark.parametrize("name", ["X.npy", "X.parquet"])
def test_small_integers_stay_small(facts, rng, name):
    points = rng.integers(-128, 128, (50, 4), dtype="i1")
    np.save("X.npy", points)
    pd.DataFrame({"codes": list(points)}).to_parquet("X.parquet")
    facts(f"convert {name} --out X.zarr")
    np.testing.assert_array_equal(zarr.open_array("X.zarr/X")[:], points, strict=True)
    assert facts("neighbors X.zarr")["first_rows"] == facts(f"neighbors {name}")["first_rows"]


def test_a_large_folder_reaches_the_workers(facts, rng, monkeypatch):
    frame = pd.DataFrame({"v": list(rng.normal(size=(60, 3))), "part": np.arange(60) // 30})
    frame.assign(name=[f"n{at}" for at in range(60)]).to_parquet("all", partition_cols=["part"])
    line = "neighbors all --features v --id name"
    expected = facts(line)["first_rows"]
    monkeypatch.setattr(limits, "KEPT_BYTES", 1000)
    assert facts(f"{line} --dry-run")["n"] == 60
    assert facts(f"{line} --workers 1")["first_rows"] == expected


def test_a_matrix_takes_a_list_of_names_and_labels(facts, blobs):
    names = [f"tree {at}" for at in range(len(blobs))]
    points = blobs[["a", "b"]].to_numpy()
    pd.DataFrame(np.linalg.norm(points[:, None] - points, axis=2), names, names).to_csv("D.csv")
    pd.DataFrame({"name": names, "kind": blobs["kind"]})[::-1].to_csv("kinds.csv", index=False)
    assert facts("classify D.csv --labels kinds.csv")["accuracy"] == 1
    blobs.to_parquet("blobs.parquet")
    facts("convert blobs.csv --out blobs.zarr")
    for labels in ("blobs.parquet", "blobs.zarr"):
        assert facts(f"classify D.csv --labels {labels}")["accuracy"] == 1
