"""`neighbors --radius`, and latitudes and longitudes."""

import numpy as np
import pandas as pd
import pytest
import zarr

from tests import reference

CITIES = """id,people,Longitude,Latitude,kind
Paris,2,2.3522,48.8566,u
London,9,-0.1278,51.5074,v
Versailles,0,2.1301,48.8049,u
"""


@pytest.mark.parametrize("out", ["pairs.csv", "pairs.zarr"])
def test_pairs_are_listed_once_with_their_copies(facts, rng, small_plans, out):
    points = rng.random((700, 2))
    points[300:420] = points[5]  # their pairs are more than a task may hold
    np.save("X.npy", points)
    report = facts(f"neighbors X.npy --radius 0.03 --out {out}")
    found = (
        pd.read_csv(out)
        if "csv" in out
        else pd.DataFrame({k: v[:] for k, v in zarr.open_group(out).arrays()})
    )
    table = reference.distances(points, points)
    rows, others = np.nonzero(np.triu(table <= 0.03, 1))
    order = np.lexsort((others, table[rows, others], rows))
    np.testing.assert_array_equal(found[["row", "neighbor"]], np.c_[rows, others][order])
    np.testing.assert_allclose(found["distance"], table[rows, others][order])
    assert (report["pairs"], report["pairs_at_zero"]) == (len(rows), 121 * 60)


@pytest.mark.parametrize("out", ["", "--out none.csv", "--out none.zarr", "--out none.parquet"])
def test_no_pair_at_all(facts, tmp_path, out):
    (tmp_path / "cities.csv").write_text(CITIES)
    assert facts(f"neighbors cities.csv --id id --radius 0 {out}")["pairs"] == 0


def test_a_list_that_no_disk_holds_is_refused(refused):
    np.save("X.npy", np.zeros((1_000_000, 1), np.float32))
    assert "smaller radius" in refused("neighbors X.npy --radius 0")


def test_degrees_give_kilometres(facts, tmp_path):
    (tmp_path / "cities.csv").write_text(CITIES)
    command = "neighbors cities.csv --id id --metric haversine"
    london = facts(f"{command} -k 2")["first_rows"][1]
    assert (london["neighbor_id_2"], london["distance_2"]) == ("Paris", pytest.approx(343.56, 1e-4))
    (pair,) = facts(f"{command} --radius 20")["first_rows"]
    assert (pair["id"], pair["neighbor_id"], round(pair["distance"])) == ("Paris", "Versailles", 17)
    assert len(facts(f"{command} --radius 20 --queries cities.csv")["first_rows"]) == 5


@pytest.mark.parametrize("command", ["neighbors", "classify"])
def test_small_angles_need_their_unit(refused, facts, tmp_path, command):
    (tmp_path / "X.csv").write_text("pickupLon,pickupLat,kind\n3,0.9,u\n3,0.8,v\n3,0.5,u\n")
    line = f"{command} X.csv --metric haversine -k 1"
    assert "--angles degrees or --angles radians" in refused(line)
    report = facts(f"{line} --angles radians")
    assert report["latitude"] == "pickupLat"
    if command == "neighbors":
        assert report["first_rows"][0]["distance_1"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n120,30\n121,31\n", "cannot pass 90"),
        ("a,b,c\n1,20,3\n4,5,6\n", "Name two lat and lon"),
    ],
)
def test_columns_that_are_no_places(refused, tmp_path, text, message):
    (tmp_path / "X.csv").write_text(text)
    assert message in refused("neighbors X.csv --metric haversine -k 1")


@pytest.mark.parametrize("options", ["--scale standard --metric manhattan", "--metric haversine"])
def test_an_index_answers_as_its_table_does(facts, refused, tmp_path, options):
    (tmp_path / "cities.csv").write_text(CITIES.replace("London", "Nowhere,1,,3,u\nLondon"))
    (tmp_path / "new.csv").write_text("Latitude,people,Longitude\n50.85,1,4.35\n")
    table = f"cities.csv --id id --missing drop {options}"
    facts(f"index {table} --out index.zarr")
    assert facts("info index.zarr")["kind"] == "index"
    for search in ("-k 2", "--radius 400"):
        assert (
            facts(f"neighbors index.zarr {search}")["first_rows"]
            == facts(f"neighbors {table} {search}")["first_rows"]
        )
    asked = "-k 3 --queries new.csv"
    assert (
        facts(f"neighbors index.zarr {asked}")["first_rows"]
        == facts(f"neighbors {table} {asked}")["first_rows"]
    )
    assert "its own scaling" in refused("neighbors index.zarr --metric cosine")
    assert "holds an index" in refused("density index.zarr")
