"""--out, --overwrite and --dry-run: nothing is lost, and users' text stays text."""

import csv
import os

import dask
import numpy as np
import pandas as pd
import pytest
import zarr

import dkernel as dk
from dkernel.cli import results
from dkernel.engine import limits
from dkernel.storage import Sink
from dkernel.tables import convert, delimited

WRITERS = [
    "approximate blobs.csv --columns 5",
    "similarity blobs.csv",
    "compare blobs.csv --columns 5 --repeats 1",
    "neighbors blobs.csv",
    "classify blobs.csv -k cv",
    "regress blobs.csv --label a --drop kind",
    "density blobs.csv",
    "cluster blobs.csv --clusters 3",
    "convert blobs.csv",
]


@pytest.mark.parametrize("line", WRITERS)
def test_a_dry_run_writes_nothing_and_foretells_the_size(facts, blobs, contents, line):
    before, plan = contents(), facts(f"{line} --out out.zarr --dry-run")
    assert contents() == before
    plan = plan.get("data", [plan])[0]
    assert plan["tasks"] >= plan["passes"] >= 1 and plan["worker_bytes"] > 0
    facts(f"{line} --out out.zarr")
    if not line.startswith("compare"):
        size = sum(array["bytes"] for array in facts("info out.zarr")["arrays"].values())
        assert 0.6 < plan["output_bytes"] / size < 1.6


@pytest.mark.parametrize("line", WRITERS)
def test_a_bad_target_is_refused_before_the_input_is_read(refused, tmp_path, contents, line):
    (tmp_path / "blobs.csv").write_text("not a table")
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.zarr" / "mine.txt").write_text("mine")
    os.link("blobs.csv", "linked.csv")
    before = contents()
    assert "did not write" in refused(f"{line} --out notes.zarr --overwrite")
    for place in ("blobs.csv", "linked.csv", "."):
        assert "the input" in refused(f"{line} --out {place} --overwrite")
    assert contents() == before


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.zarr"])
def test_only_overwrite_replaces_an_output(facts, refused, blobs, contents, name):
    facts(f"neighbors blobs.csv -k 1 --out {name}")
    before = contents()
    assert "--overwrite" in refused(f"neighbors blobs.csv -k 2 --out {name}")
    assert "only 149" in refused(f"neighbors blobs.csv -k 500 --out {name} --overwrite")
    assert contents() == before
    facts(f"neighbors blobs.csv -k 2 --out {name} --overwrite")
    assert contents() != before


def test_queries_and_plots_are_protected_too(refused, blobs, tmp_path):
    blobs.to_csv("queries.csv")
    (tmp_path / "old.png").write_text("old")
    assert "the input" in refused(
        "classify blobs.csv --queries queries.csv --out queries.csv --overwrite"
    )
    assert "already exists" in refused("density blobs.csv --plot old.png")


def test_a_failure_midway_leaves_the_old_file(refused, rng, small_plans, contents, tmp_path):
    points = rng.normal(size=(9000, 2))
    np.save("X.npy", points[:50])
    points[-1, 1] = np.nan
    np.save("Q.npy", points)
    (tmp_path / "out.csv").write_text("old")
    before = contents()
    assert "row 8999, column 1" in refused(
        "neighbors X.npy --queries Q.npy --out out.csv --overwrite"
    )
    assert contents() == before


def test_a_lazy_result_streams_in_order(facts, rng, small_plans, monkeypatch):
    np.save("X.npy", points := rng.normal(size=(9000, 2)))
    sizes, run = [], results.run

    def measured(calls):
        blocks = run(calls)
        sizes.append(sum(block.nbytes for block in blocks))
        return blocks

    monkeypatch.setattr(results, "run", measured)
    facts("neighbors X.npy -k 4 --out found.parquet")
    assert len(sizes) > 3 and max(sizes) <= limits.TASK_BYTES
    indices = dk.NearestNeighbors(4).fit(points).kneighbors()[1]
    np.testing.assert_array_equal(pd.read_parquet("found.parquet").iloc[:, 1:5], indices)


@pytest.mark.parametrize(
    "line", ["neighbors X.npy", "density X.npy --bandwidth 1", "convert X.csv"]
)
def test_an_interrupted_store_resumes(run, facts, rng, small_plans, monkeypatch, line):
    np.save("X.npy", points := rng.normal(size=(9000, 2)))
    np.savetxt("X.csv", points, delimiter=",")
    written, write, room = [], Sink.write, [np.inf]

    def limited(sink, index, block):
        if len(written) >= room[0]:
            raise OSError("No space left on device")
        write(sink, index, block)
        written.append(index)

    monkeypatch.setattr(Sink, "write", limited)
    monkeypatch.setitem(dask.config.config, "scheduler", "synchronous")
    facts(f"{line} --out whole.zarr")
    total, room[0] = len(written), len(written) + 4
    assert run(f"{line} --out resumed.zarr").status == 2
    assert facts("info resumed.zarr")["chunks_done"] == 4
    assert run("info resumed.zarr --verify").status == 2
    room[0] = np.inf
    facts(f"{line} --out resumed.zarr")
    assert len(written) == 2 * total
    for name, array in zarr.open("whole.zarr").arrays():
        np.testing.assert_array_equal(zarr.open("resumed.zarr")[name][:], array[:])


def test_convert_keeps_labels_ids_and_names(facts, refused, blobs, monkeypatch, contents):
    monkeypatch.setattr(convert, "_CHUNK_ROWS", 16)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 700)
    blobs["kind"], blobs["code"] = ["1"] * 149 + ["X"], [f"{at:04}" for at in blobs.index]
    blobs.to_csv("coded.csv", index=False)
    facts("convert coded.csv --label kind --id code --out X.zarr")
    table = dk.read_table("X.zarr")
    np.testing.assert_array_equal(table.X, blobs[["a", "b"]])
    assert (table.columns, table.label, table.id) == (["a", "b"], "kind", "code")
    assert (table.y.tolist(), table.ids.tolist()) == (
        blobs["kind"].tolist(),
        blobs["code"].tolist(),
    )
    assert dk.KernelMatrix("X.zarr").shape == (150, 150)
    blobs.loc[140, "b"] = None
    blobs.to_csv("coded.csv", index=False)
    before = contents()
    assert "line 142" in refused(
        "convert coded.csv --label kind --id code --out X.zarr --overwrite"
    )
    assert contents() == before


def test_labels_stay_text(run):
    labels = ["=SUM(A1)", "@cmd", "-1+2", "+1", "[red]x[/]", "\x1b[2Jx"]
    pd.DataFrame({"[b]a": np.arange(12) // 2, "label": np.repeat(labels, 2)}).to_csv(
        "[b]t.csv", index=False
    )
    shown = run("classify '[b]t.csv' -k 1 --out found.csv").out
    assert all(text in shown for text in ("[b]t.csv", "[b]a", "[red]x[/]", r"\x1b[2Jx"))
    assert "\x1b" not in shown
    with open("found.csv") as file:
        written = [row["prediction"] for row in csv.DictReader(file)][::2]
    assert written == ["'=SUM(A1)", "'@cmd", "'-1+2", *labels[3:]]
    run("classify '[b]t.csv' -k 1 --out found.parquet")
    assert pd.read_parquet("found.parquet")["prediction"].tolist()[::2] == labels
