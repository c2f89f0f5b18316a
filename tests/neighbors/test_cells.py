"""Searches through the partition into cells, which `small_plans` brings on at 500 rows."""

import dask
import numpy as np
import pytest
import zarr

import dkernel as dk
from dkernel.backend.search import DenseIndex
from dkernel.neighbors.routing import Router
from tests import reference

pytestmark = pytest.mark.usefixtures("small_plans")


def layouts(rng, count=2500):
    x = rng.standard_normal((count, 3))
    copies = x.copy()
    copies[rng.random(count) < 0.6] = x[0]
    return {
        "normal": x,
        "sorted": x[np.argsort(x[:, 0])],
        "giant cluster": x * np.where(rng.random((count, 1)) < 0.95, 1e-6, 10),
        "copies": copies,
        "lattice": np.rint(x * 2),
    }


@pytest.mark.parametrize("layout", ["normal", "sorted", "giant cluster", "copies", "lattice"])
def test_any_layout_gives_the_exact_neighbours(rng, layout):
    points = layouts(rng)[layout]
    queries = np.vstack([points[:200] + 0.25, rng.standard_normal((20, 3)) * 1e6])
    model = dk.NearestNeighbors(4, radius=0.3).fit(points)
    assert len(model._model.searcher.partition().layout.boxes) > 4
    for asked in (queries, None):
        distances, indices = model.kneighbors(asked)
        want = reference.neighbors(points, asked, 4)
        np.testing.assert_allclose(distances, want[0], rtol=1e-13)
        np.testing.assert_array_equal(indices, want[1])
    within = reference.distances(queries, points) <= 0.3
    np.testing.assert_array_equal(model.radius_neighbors_graph(queries).toarray(), within)


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "cosine", "haversine", "sqeuclidean"])
def test_boxes_bound_every_metric(rng, metric):
    points = rng.uniform(-1.5, 1.5, (1500, 2 if metric == "haversine" else 3))
    found = dk.NearestNeighbors(6, metric=metric).fit(points).kneighbors()
    np.testing.assert_array_equal(found[1], reference.neighbors(points, None, 6, metric=metric)[1])


def test_more_neighbours_than_a_cell_has(rng):
    points = rng.random((1500, 2))
    found = dk.NearestNeighbors(700).fit(points).kneighbors(points[:30])
    np.testing.assert_array_equal(found[1], reference.neighbors(points, points[:30], 700)[1])


def test_targets_travel_with_their_cells(rng):
    points, targets = rng.random((2000, 2)), rng.random((2000, 2))
    want = targets[reference.neighbors(points, None, 5)[1]].mean(axis=1)
    np.testing.assert_allclose(dk.KNeighborsRegressor().fit(points, targets).predict(), want)


@pytest.mark.parametrize("layout", ["normal", "sorted", "giant cluster", "copies"])
def test_from_zarr_to_zarr(rng, put, tmp_path, layout):
    points = layouts(rng)[layout]
    distances, indices = dk.NearestNeighbors(3).fit(put(points, "zarr")).kneighbors()
    dk.to_zarr({"distances": distances, "indices": indices}, tmp_path / "out.zarr")
    stored, want = zarr.open_group(tmp_path / "out.zarr"), reference.neighbors(points, None, 3)
    np.testing.assert_array_equal(stored["indices"][:], want[1])
    np.testing.assert_allclose(stored["distances"][:], want[0], rtol=1e-13)
    np.testing.assert_array_equal(indices[5:9].compute(), want[1][5:9])


def test_rows_are_indexed_a_few_times_whatever_their_number(rng, put, monkeypatch):
    indexed, build = [], DenseIndex.__init__
    monkeypatch.setattr(DenseIndex, "__init__", lambda *a: indexed.append(len(a[2])) or build(*a))
    indices = dk.NearestNeighbors(1).fit(put(rng.random((20_000, 2)), "npy")).kneighbors()[1]
    assert not indexed
    indices.compute()
    assert 20_000 <= sum(indexed) < 3 * 20_000


@pytest.mark.parametrize("where", ["small_plans", "client"])
def test_stored_queries_votes_and_radii(request, rng, put, where):
    request.getfixturevalue(where)
    points, y = rng.random((1500, 3)), rng.choice(["no", "yes"], 1500)
    queries = np.vstack([rng.random((400, 3)), [[1e9, 0, 0]]])
    near = reference.neighbors(points, queries, 1)[1][:, 0]
    voter = dk.KNeighborsClassifier(1).fit(put(points, "zarr"), y)
    np.testing.assert_array_equal(voter.predict(put(queries, "dask")).compute(), y[near])
    graph = dk.NearestNeighbors(radius=0.1).fit(put(points, "npy")).radius_neighbors_graph(queries)
    np.testing.assert_array_equal(graph.toarray(), reference.distances(queries, points) <= 0.1)


def test_dask_computes_a_cluster_s_search_through_the_cells(rng, put, client, monkeypatch):
    points = rng.random((1500, 3))
    want = reference.neighbors(points, None, 3)
    model = dk.NearestNeighbors(3).fit(put(points, "zarr"))
    assert model.kneighbors()[0].sum().compute() == pytest.approx(want[0].sum())
    plans, plan = [], Router.plan
    monkeypatch.setattr(Router, "plan", lambda *a: plans.append(1) or plan(*a))
    found = model.kneighbors()
    assert not plans
    np.testing.assert_allclose(dask.compute(*found), want, rtol=1e-13)
    assert len(plans) == 1
