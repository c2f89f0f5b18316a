"""Indexes that are saved, opened and added to."""

import pickle
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import dkernel as dk
from dkernel import storage
from tests import reference

pytestmark = pytest.mark.usefixtures("small_plans")


@pytest.mark.parametrize(
    ("options", "features", "hold"),
    [
        ({}, 3, np.asarray),
        ({"p": np.inf}, 17, np.asarray),
        ({"metric": "mahalanobis"}, 3, pd.DataFrame),
        ({"metric": "cosine"}, 17, csr_array),
        ({"metric": "jaccard"}, 17, lambda x: x > 0.5),
        ({"metric": "canberra", "metric_params": {"w": [1, 2, 3]}}, 3, np.asarray),
    ],
)
def test_a_saved_index_answers_as_the_model_did(rng, tmp_path, options, features, hold):
    points, queries = hold(rng.random((900, features))), hold(rng.random((30, features)))
    model = dk.NearestNeighbors(4, radius=0.2, **options).fit(points)
    model.to_zarr(tmp_path / "index.zarr")
    opened = pickle.loads(pickle.dumps(dk.NearestNeighbors.from_zarr(tmp_path / "index.zarr")))
    for asked in (queries, None):
        np.testing.assert_array_equal(opened.kneighbors(asked), model.kneighbors(asked))
    assert (opened.radius_neighbors_graph() != model.radius_neighbors_graph()).nnz == 0


def test_one_query_reads_only_the_cells_near_it(rng, tmp_path, monkeypatch):
    points = rng.random((20_000, 2))
    dk.NearestNeighbors(1).fit(points).to_zarr(tmp_path / "index.zarr")
    kind = type(storage.open_store(tmp_path / "index.zarr").arrays["X"])
    rows, read = [], kind.read

    def counted(self, *place):
        block = read(self, *place)
        rows.append(len(block) if self.shape[0] == 20_000 else 0)
        return block

    monkeypatch.setattr(kind, "read", counted)
    found = dk.NearestNeighbors.from_zarr(tmp_path / "index.zarr").kneighbors([[0.3, 0.6]])[1]
    assert found == reference.neighbors(points, np.array([[0.3, 0.6]]), 1)[1]
    assert 0 < sum(rows) < 200


@pytest.mark.parametrize("start", ["memory", "saved", "wide", "sparse"])
def test_added_rows_take_the_next_indices(rng, tmp_path, start):
    points = rng.random((1600, 17 if start == "wide" else 3))
    points[905] = points[4]
    model = dk.NearestNeighbors(3).partial_fit(
        csr_array(points[:900]) if start == "sparse" else points[:900]
    )
    if start == "saved":
        model.to_zarr(tmp_path / "first.zarr")
        model = dk.NearestNeighbors.from_zarr(tmp_path / "first.zarr")
    for first, end in [(900, 901), (901, 950), (950, 1600)]:
        more = points[first:end].copy()
        model.partial_fit(more)
        more[:] = 0
        for asked in (points[:50] + 0.01, None):
            want = reference.neighbors(points[:end], asked, 3)[1]
            np.testing.assert_array_equal(model.kneighbors(asked)[1], want)
        model.to_zarr(tmp_path / "later.zarr", overwrite=True)
        np.testing.assert_array_equal(
            dk.NearestNeighbors.from_zarr(tmp_path / "later.zarr").kneighbors()[1], want
        )


@pytest.mark.parametrize("more", [[[0.1, np.nan]], [[0.1, 0.2, 0.3]], [[50.0, 8.0]]])
def test_a_failed_addition_changes_nothing(rng, more):
    model = dk.NearestNeighbors(metric="haversine").fit(rng.random((20, 2)))
    with pytest.raises(dk.InputError):
        model.partial_fit(more)
    assert model.n_samples_fit_ == len(model.kneighbors()[1]) == 20


def test_an_interrupted_write_is_unreadable_and_resumes(rng, put, tmp_path, monkeypatch):
    points, path = rng.random((3000, 3)), tmp_path / "index.zarr"
    source = put(points, "zarr")
    written, write = [], storage.Sink.write

    def failing(self, *chunk):
        if len(written) >= 100:
            raise KeyboardInterrupt
        write(self, *chunk)
        written.append(1)

    monkeypatch.setattr(storage.Sink, "write", failing)
    with pytest.raises(KeyboardInterrupt):
        dk.NearestNeighbors().fit(source).to_zarr(path)
    with pytest.raises(dk.StoreError):
        dk.NearestNeighbors.from_zarr(path)
    again = []
    monkeypatch.setattr(storage.Sink, "write", lambda *a: again.append(1) or write(*a))
    dk.NearestNeighbors().fit(source).to_zarr(path)
    assert len(again) <= storage.describe(path)["chunks_total"] - 100
    found = dk.NearestNeighbors.from_zarr(path).kneighbors(points[:9])[1]
    np.testing.assert_array_equal(found, reference.neighbors(points, points[:9], 5)[1])


# Saves an index over another, and is killed at the tenth write of a stage.
KILLED = """
import itertools, os, signal, sys
import dkernel as dk
from dkernel.engine import limits, spool
from dkernel.storage import Sink

source, path, stage = sys.argv[1:]
vars(limits).update({limits})
owner, name = (spool.Spool, "__setitem__") if stage == "sorting" else (Sink, "write")
method, calls = getattr(owner, name), itertools.count()
die = lambda: os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, lambda *a: method(*a) if next(calls) < 9 else die())
dk.NearestNeighbors().fit(source).to_zarr(path, overwrite=True)
"""


@pytest.mark.parametrize("stage", ["sorting", "writing"])
def test_a_kill_while_an_index_is_built_loses_nothing(rng, put, tmp_path, monkeypatch, stage):
    old, points, path = rng.random((50, 3)), rng.random((3000, 3)), tmp_path / "index.zarr"
    source, scratch = put(points, "zarr"), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    dk.NearestNeighbors().fit(old).to_zarr(path)
    sizes = {name: value for name, value in vars(dk.engine.limits).items() if name.isupper()}
    job = subprocess.run([sys.executable, "-c", KILLED.format(limits=sizes), source, path, stage])
    assert job.returncode == -signal.SIGKILL
    assert sys.platform != "linux" or not list(scratch.iterdir())
    found = dk.NearestNeighbors.from_zarr(path).kneighbors(points[:9])[1]
    np.testing.assert_array_equal(found, reference.neighbors(old, points[:9], 5)[1])
    dk.NearestNeighbors().fit(source).to_zarr(path, overwrite=True)
    found = dk.NearestNeighbors.from_zarr(path).kneighbors(points[:9])[1]
    np.testing.assert_array_equal(found, reference.neighbors(points, points[:9], 5)[1])


def test_what_cannot_be_saved_or_opened(rng, tmp_path):
    points, path = rng.random((900, 3)), tmp_path / "index.zarr"
    with pytest.raises(dk.InputError, match="metric function"):
        dk.NearestNeighbors(metric=lambda x, y: 0).fit(points).to_zarr(path)
    dk.NearestNeighbors().fit(points).to_zarr(path)
    with pytest.raises(dk.StoreError, match="input"):
        dk.NearestNeighbors.from_zarr(path).partial_fit(points).to_zarr(path, overwrite=True)
    dk.to_zarr({"X": points}, tmp_path / "other.zarr")
    with pytest.raises(dk.StoreError, match="not a 'index'"):
        dk.NearestNeighbors.from_zarr(tmp_path / "other.zarr")
