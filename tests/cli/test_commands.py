"""Each command's result, against dense NumPy and scikit-learn."""

import io
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score, confusion_matrix
from sklearn.neighbors import KNeighborsClassifier

from dkernel.cli import COMMANDS

PNG = b"\x89PNG"


def rbf(points, gamma):
    return np.exp(-gamma * cdist(points, points, "sqeuclidean"))


def test_approximate_reports_the_true_error_of_what_it_saves(facts):
    report = facts("approximate sample:digits --columns 40 --out A.zarr")
    matrix, factor = rbf(load_digits().data, report["gamma"]), zarr.open("A.zarr")["factor"][:]
    error = np.linalg.norm(matrix - factor @ factor.T) / np.linalg.norm(matrix)
    assert report["relative_error"] == pytest.approx(error)
    assert [report[key] for key in ("n", "method", "n_columns", "rank")] == [
        1797,
        "adaptive",
        40,
        40,
    ]
    assert facts("info A.zarr --verify")["kind"] == "lowrank"


def test_a_large_approximation_says_that_its_error_is_estimated(run, rng):
    np.save("X.npy", rng.normal(size=(50_001, 2)))
    assert "(estimated; 95% interval" in run("approximate X.npy --columns 10").out


def test_similarity_writes_a_matrix_that_approximate_takes(facts, blobs):
    facts("similarity blobs.csv --t 4 --scale standard --out W.zarr")
    points = blobs[["a", "b"]].to_numpy()
    matrix = rbf((points - points.mean(axis=0)) / points.std(axis=0), 0.25)
    np.testing.assert_allclose(zarr.open("W.zarr")[:], matrix, atol=1e-12)
    np.save("W.npy", matrix)
    np.savetxt("W.txt", matrix)
    sources = (
        "blobs.csv --t 4 --scale standard",
        "W.zarr",
        "W.npy --precomputed",
        "W.txt --precomputed",
    )
    errors = [
        facts(f"approximate {each} --columns 5 --method uniform")["relative_error"]
        for each in sources
    ]
    assert errors == pytest.approx([errors[0]] * 4)


def test_compare_prints_writes_and_draws(facts, blobs, tmp_path):
    report = facts(
        "compare blobs.csv sample:iris --columns 4,8 --methods ikbla,nbkm --repeats 2 "
        "--out errors.csv --plot errors.png"
    )
    table = pd.read_csv("errors.csv")
    assert table["data"].nunique() == 2 and len(table) == 8
    alone = facts("approximate blobs.csv --columns 8 --method ikbla")["relative_error"]
    assert report["data"][0]["results"][1]["relative_error"] == pytest.approx(alone)
    assert table["relative_error"][1] == pytest.approx(alone)
    assert (tmp_path / "errors.png").read_bytes().startswith(PNG)


@pytest.mark.parametrize("converted", [False, True])
def test_neighbors_keep_the_files_row_numbers_and_ids(run, facts, blobs, converted):
    blobs["code"] = [f"c{at}" for at in blobs.index]
    blobs.loc[[0, 70], "a"] = None
    blobs.to_csv("holes.csv", index=False)
    source = "holes.csv --id code --missing drop"
    if converted:
        assert facts(f"convert {source} --out X.zarr")["dropped_rows"] == 2
    outcome = run(f"neighbors {'X.zarr' if converted else source} -k 2 --out -")
    found, kept = pd.read_csv(io.StringIO(outcome.out)), blobs.dropna()
    distances = cdist(kept[["a", "b"]], kept[["a", "b"]])
    second = distances.argsort(axis=1)[:, 2]
    assert found["row"].tolist() == kept.index.tolist() and "148 rows" in outcome.err
    assert found["neighbor_2"].tolist() == kept.index[second].tolist()
    assert found["neighbor_id_2"].tolist() == kept["code"].iloc[second].tolist()
    np.testing.assert_allclose(found["distance_2"], np.sort(distances)[:, 2])


def test_classify_gives_the_leave_one_out_confusion(facts, rng):
    points, labels = rng.normal(size=(90, 2)), rng.integers(2, size=90)
    np.savez("set.npz", X=points, y=labels)
    votes = labels[cdist(points, points).argsort(axis=1)[:, 1:4]].sum(axis=1) > 1
    report = facts("classify set.npz -k 3")
    assert report["accuracy"] == pytest.approx(np.mean(votes == labels))
    table = [[report["confusion"][row][column] for column in "01"] for row in "01"]
    assert table == confusion_matrix(labels, votes).tolist()
    assert facts("classify set.npz -k cv")["accuracy"] >= report["accuracy"]


def test_classify_matches_and_scales_its_queries(facts, blobs, rng):
    queries = pd.DataFrame(rng.uniform(0, 18, (40, 2)), columns=["b", "a"])
    queries.to_parquet("queries.parquet")
    facts("classify blobs.csv --queries queries.parquet --scale minmax -k 1 --out found.parquet")
    points = blobs[["a", "b"]]
    scaled = [
        (each[["a", "b"]] - points.min()) / np.ptp(points, axis=0) for each in (points, queries)
    ]
    expected = KNeighborsClassifier(1).fit(scaled[0], blobs["kind"]).predict(scaled[1])
    assert pd.read_parquet("found.parquet")["prediction"].tolist() == expected.tolist()


def test_density_scores_each_row_from_the_others(facts, blobs):
    report = facts("density blobs.csv --bandwidth 0.5 --out scores.tsv")
    expected = (rbf(blobs[["a", "b"]], 2).sum(axis=1) - 1) / 149 / (2 * np.pi * 0.25)
    np.testing.assert_allclose(pd.read_csv("scores.tsv", sep="\t")["density"], expected)
    assert report["mean_log_density"] == pytest.approx(np.log(expected).mean())
    assert report["lowest_rows"] == expected.argsort()[:5].tolist()


@pytest.mark.parametrize(
    ("options", "expected"),
    [("box --bandwidth 2", 3 / 8), ("histogram --bins 2", 3 / 8), ("knn -k 3", 3 / 8)],
)
def test_density_methods(facts, tmp_path, options, expected):
    np.savetxt("x.txt", [0, 0.5, 1.5, 4])
    np.savetxt("q.txt", [0.5])
    report = facts(f"density x.txt --queries q.txt --method {options} --plot x.png")
    assert report["first_rows"][0]["density"] == pytest.approx(expected)
    assert (tmp_path / "x.png").read_bytes().startswith(PNG)


def test_plots_take_names_as_text(facts, blobs, tmp_path):
    blobs.rename(columns={"a": r"$\nosuch{$"}).to_csv("$x^$.csv", index=False)
    facts("density '$x^$.csv' --bandwidth 1 --plot two.svg")
    assert r"$\nosuch{$" in (tmp_path / "two.svg").read_text()


def test_cluster_compares_with_the_label(facts, tmp_path):
    report = facts("cluster sample:iris --clusters 3 --out found.csv --plot found.png")
    found = pd.read_csv("found.csv")
    index = adjusted_rand_score(found["label"], found["cluster"])
    assert report["adjusted_rand_index"] == pytest.approx(index) and index > 0.5
    assert report["sizes"] == np.bincount(found["cluster"]).tolist()
    assert (tmp_path / "found.png").read_bytes().startswith(PNG)


def test_info_finds_a_flipped_bit(run, facts, blobs, tmp_path):
    facts("similarity blobs.csv --out W.zarr")
    chunk = tmp_path / "W.zarr" / "c" / "0" / "0"
    chunk.write_bytes(bytes([(data := chunk.read_bytes())[0] ^ 1]) + data[1:])
    assert run("info W.zarr").status == 0
    outcome = run("info W.zarr --verify")
    assert outcome.status == 2 and "1 damaged chunk: 'c/0/0'" in outcome.err
    facts("similarity blobs.csv --out W.zarr")
    assert facts("info W.zarr --verify")["complete"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_with_real_options(run, command):
    examples, _, options = (
        run(f"{command} --help").out.partition("Example")[2].partition("Options:")
    )
    assert f"dkernel {command} " in examples
    assert all(flag in options for flag in re.findall(r"--[\w-]+", examples))


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [("--help", "numpy"), ("approximate sample:digits --columns 5", "sklearn|pandas|distributed")],
)
def test_quick_commands_load_no_more_than_they_need(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "dkernel", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "dkernel.cli" in done.stderr
    assert not re.search(rf"\| +({unwanted})$", done.stderr, re.MULTILINE)


def test_commands_do_not_wait_for_scikit_learn_to_load():
    script = """
import contextlib, sys
from dkernel.cli import main
for command in "neighbors", "classify", "density --method knn", "cluster --clusters 2 --columns 20":
    with contextlib.suppress(SystemExit):
        main([*command.split(), "sample:digits"])
sys.exit("sklearn" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert not done.returncode and done.stdout.count("Data: sample:digits") == 4 and not done.stderr
