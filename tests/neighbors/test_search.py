import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dkernel as dk
from dkernel.backend.cpu import dense_index as index
from dkernel.backend.cpu import filters, machine
from dkernel.engine import limits
from tests import reference

METRICS = [
    *({"metric": name} for name in ("euclidean", "sqeuclidean", "manhattan", "chebyshev")),
    *({"metric": name} for name in ("cosine", "dot", "haversine")),
    *({"metric": "minkowski", "p": p} for p in (0.5, 1.5, 2.6, 3, 40)),
]


def assert_exact(points, queries, k, exact_ties=False, **options):
    got = dk.NearestNeighbors(k, **options).fit(points).kneighbors(queries)
    want = reference.neighbors(points, queries, k, **options)
    noise = 1e-14 if options.get("metric") in ("cosine", "dot") else 0
    np.testing.assert_allclose(got[0], want[0], rtol=1e-12, atol=noise)
    if exact_ties:
        np.testing.assert_array_equal(got[1], want[1])
    table = reference.distances(points if queries is None else queries, points, **options)
    np.testing.assert_allclose(
        np.take_along_axis(table, got[1], 1), want[0], rtol=1e-12, atol=noise
    )
    assert (np.diff(np.sort(got[1], axis=1), axis=1) > 0).all()


@pytest.mark.parametrize("features", [2, 17])
@pytest.mark.parametrize("options", METRICS, ids=str)
def test_every_metric(rng, options, features):
    features = 2 if options["metric"] == "haversine" else features
    points, queries = rng.standard_normal((2, 1200, features)).astype(np.float32)
    if options["metric"] == "haversine":
        points[:, 0], queries[:, 0] = np.arctan(points[:, 0]), np.arctan(queries[:, 0])
    points[7] = queries[3] = 0
    assert_exact(points, queries[:150], 7, **options)
    table = reference.distances(queries[:150], points, **options)
    radius = float(np.quantile(table, 0.013)) + 1e-9
    model = dk.NearestNeighbors(radius=radius, **options).fit(points)
    for row, distances, indices in zip(table, *model.radius_neighbors(queries[:150]), strict=True):
        assert sorted(indices) == np.flatnonzero(row <= radius).tolist()
        np.testing.assert_allclose(distances, np.sort(row[indices]), atol=1e-12)


@given(
    seed=st.integers(0, 999),
    features=st.sampled_from([2, 17]),
    offset=st.sampled_from([0, 1e5, -1e12]),
    scale=st.sampled_from([1, 1e-30, 1e18]),
    spread=st.sampled_from([0, 6]),
    outlier=st.sampled_from([0, 30, 1e7, 1e19]),
    levels=st.sampled_from([0, 2, 5]),
    dtype=st.sampled_from([np.float32, np.float64]),
    skipped=st.integers(0, 4),
)
def test_no_filter_drops_a_true_neighbour(
    seed, features, offset, scale, spread, outlier, levels, dtype, skipped
):
    """Each filter is forced on the data in turn, whether or not it would have been chosen."""
    rng = np.random.default_rng(seed)
    shape = 900, features
    points = rng.integers(0, levels, shape) * 1.0 if levels else rng.standard_normal(shape)
    points *= 10.0 ** rng.uniform(-spread, 0, features)
    points[rng.choice(900, rng.choice([3, 400]))] += outlier
    points = ((points + offset) * scale).astype(dtype)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(filters, "BYTES_FROM_ROWS", 0)
        patch.setattr(filters, "BYTES_FROM_FEATURES", 0)
        patch.setattr(index, "sharp_enough", lambda found: found[min(skipped, len(found) - 1) :])
        assert_exact(points[:800], points[800:], 6)
        assert_exact(points[:300], None, 6)


@pytest.mark.skipif(not machine.host().byte_products, reason="needs VNNI")
@pytest.mark.parametrize("kind", ["normal", "halfway", "pixels"])
def test_bytes_lose_nothing(rng, monkeypatch, kind):
    """Rows halfway between two bytes are moved the most, and some queries lie off the grid."""
    monkeypatch.setattr(filters, "BYTES_FROM_ROWS", 0)
    points = rng.standard_normal((7700, 67))
    if kind != "normal":
        points = rng.integers(0, 255, points.shape) + (0.5 if kind == "halfway" else 0)
        points[:2] = [[0], [255]]
    queries = points[:120] * rng.uniform(0.5, 2, (120, 1))
    model = dk.NearestNeighbors(6).fit(points)
    assert isinstance(model._model.searcher._first_index().filters[0], filters.RoundedToBytes)
    want = reference.neighbors(points, queries, 6)
    np.testing.assert_allclose(model.kneighbors(queries), want, rtol=1e-13)
    own = reference.neighbors(points, points[:120], 7)[0][:, 1:]
    np.testing.assert_allclose(model.kneighbors()[0][:120], own, rtol=1e-13)


@pytest.mark.parametrize("k", [1, 13, 150, 300])
@pytest.mark.parametrize("plans", [None, "small_plans"])
def test_ties_go_to_the_lower_index(request, rng, k, plans):
    plans and request.getfixturevalue(plans)
    assert_exact(rng.integers(0, 6, (2500, 3)), None, k, exact_ties=True)


def test_many_neighbours_with_many_features(rng):
    assert_exact(rng.random((6000, 40)), rng.random((70, 40)), 90, exact_ties=True)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_principal_components_lose_nothing(rng, metric):
    points = rng.standard_normal((8400, 10)) @ rng.standard_normal((10, 130))
    points = (points + 0.05 * rng.standard_normal(points.shape)).astype(np.float32)
    queries = points[:40] * np.float32(1.1)
    queries[0] *= 1e30
    model = dk.NearestNeighbors(metric=metric).fit(points)
    assert model._model.searcher.references.prepared()[0].value.index.projection is not None
    assert_exact(points, queries, 5, metric=metric)


@pytest.mark.parametrize("where", ["small_plans", "client"])
@pytest.mark.parametrize(
    ("container", "count"), [("numpy", 900), ("zarr", 900), ("dask", 5), ("npy", 5)]
)
def test_either_side_may_be_large(request, rng, put, where, container, count):
    request.getfixturevalue(where)
    points, queries = rng.random((3000, 6)), rng.random((count, 6))
    model = dk.NearestNeighbors(4).fit(put(points, container))
    got = model.kneighbors(put(queries, container))
    assert isinstance(got[0], np.ndarray if container == "numpy" else da.Array)
    want = reference.neighbors(points, queries, 4)
    np.testing.assert_allclose(dask.compute(*got), want, rtol=1e-13)
    graph = model.radius_neighbors_graph(put(queries, container), 0.3)
    np.testing.assert_array_equal(graph.toarray(), reference.distances(queries, points) <= 0.3)


def test_an_index_that_would_not_fit_is_not_kept(rng, small_plans, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 200_000)
    points = rng.random((3000, 6))
    assert not dk.NearestNeighbors().fit(points)._model.searcher.references.kept
    assert_exact(points, points[:9], 4)


def test_distances_and_indices_cost_one_search(rng, put, tmp_path, small_plans, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_VALUES", 1 << 15)  # one block
    points, searched, search = rng.random((600, 2)), [], index.DenseIndex.top_k
    monkeypatch.setattr(
        index.DenseIndex, "top_k", lambda self, *a: searched.append(len(a[0])) or search(self, *a)
    )
    distances, indices = dk.NearestNeighbors(3).fit(points).kneighbors(put(points, "zarr"))
    assert not searched
    dask.compute(distances, indices)
    assert sum(searched) == 600
    dk.to_zarr({"distances": distances, "indices": indices}, tmp_path / "out.zarr")
    assert sum(searched) == 1200
    stored = da.from_zarr(tmp_path / "out.zarr", component="indices")
    np.testing.assert_array_equal(stored, reference.neighbors(points, points, 3)[1])
