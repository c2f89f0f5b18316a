"""Metrics beyond the p-norms, against SciPy."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import dkernel as dk


def assert_as_scipy(points, queries, metric, params=None, theirs=None, hold=np.asarray):
    table = cdist(
        queries,
        points,
        "cityblock" if metric == "manhattan" else metric,
        **(theirs or params or {}),
    )
    model = dk.NearestNeighbors(6, metric=metric, metric_params=params).fit(hold(points))
    distances, indices = model.kneighbors(hold(queries))
    np.testing.assert_allclose(distances, np.sort(table)[:, :6], rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(np.take_along_axis(table, indices, 1), distances, 1e-9, 1e-14)
    radii = np.sort(table)[np.arange(len(table)), np.arange(len(table))] + 1e-8
    graph = model.radius_neighbors_graph(hold(queries), radii)
    np.testing.assert_array_equal(graph.toarray(), table <= radii[:, None])
    return model, table, indices


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
@pytest.mark.parametrize("hold", [np.asarray, csr_array])
@pytest.mark.parametrize(("width", "share"), [(5, 0.4), (300, 0.2), (3000, 0.002)])
def test_bits(rng, small_plans, metric, hold, width, share):
    points, queries = np.split(rng.random((440, width)) < share, [400])
    points[3] = queries[0] = False
    model, table, indices = assert_as_scipy(points, queries, metric, hold=hold)
    np.testing.assert_array_equal(indices, np.argsort(table, kind="stable")[:, :6])
    assert hold is csr_array or model._model.searcher.points.dtype == bool


def test_stored_bits_stay_bits(rng, put):
    points = rng.integers(0, 2, (300, 70), np.uint8)
    model = dk.NearestNeighbors(metric="tanimoto").fit(put(points, "zarr"))
    assert model._model.searcher.points.dtype == np.uint8
    want = np.sort(cdist(points, points, "jaccard"))[:, 1:6]
    np.testing.assert_allclose(model.kneighbors()[0], want)


@pytest.mark.parametrize("hold", [np.asarray, csr_array])
@pytest.mark.parametrize("levels", [2, 4])
def test_hamming_on_categories(rng, hold, levels):
    assert_as_scipy(
        rng.integers(0, levels, (300, 9)), rng.integers(0, 4, (30, 9)), "hamming", hold=hold
    )


def test_sparse_manhattan_does_not_cancel(rng):
    points = rng.standard_normal((330, 40)) * (rng.random((330, 40)) < 0.1)
    points[:, 7] = 1e9
    assert_as_scipy(points[:300], points[300:], "manhattan", hold=csr_array)
    assert_as_scipy(points[:300, 8:], points[300:, 8:], "manhattan", hold=csr_array)


@pytest.mark.parametrize("features", [4, 17])
def test_metrics_of_moved_points(rng, small_plans, features):
    mixed = rng.standard_normal((730, features)) @ rng.standard_normal((features, features))
    points, queries = np.split(mixed * 10.0 ** rng.uniform(-2, 2, features) + 1e3, [700])
    covariance, weights = np.cov(points.T), rng.random(features)
    inverse = {"VI": np.linalg.inv(covariance)}
    assert_as_scipy(mixed[:700], mixed[700:], "correlation")
    assert_as_scipy(points, queries, "seuclidean", theirs={"V": covariance.diagonal()})
    assert_as_scipy(points, queries, "seuclidean", {"V": weights})
    assert_as_scipy(points, queries, "minkowski", {"w": weights, "p": 3})
    for params in (None, inverse, {"V": covariance}):
        assert_as_scipy(points, queries, "mahalanobis", params, inverse)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_a_constant_feature_counts_for_nothing(rng, metric):
    points = rng.random((100, 3))
    wider = np.column_stack([points, np.full(100, 0.1)])
    found = [dk.NearestNeighbors(metric=metric).fit(x).kneighbors()[0] for x in (points, wider)]
    np.testing.assert_allclose(*found)


def test_other_metrics_and_functions(rng):
    points, queries = np.split(rng.random((130, 5)), [110])
    assert_as_scipy(points, queries, "canberra")
    assert_as_scipy(points, queries, "cosine", {"w": np.arange(1.0, 6)})
    assert_as_scipy(points, queries, lambda x, y, top: min(abs(x - y).sum(), top), {"top": 1.2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "braycurtis"}, "NaN or infinite"),
        ({"metric": "nearest"}, "metric must be one of"),
        ({"metric": lambda x, y: x - y}, "one number for two rows"),
        ({"metric": "euclidean", "metric_params": {"V": 1}}, "has 'V'"),
        ({"metric": "seuclidean", "metric_params": {"V": [1, 2, 3]}}, r"shape \(2,\)"),
        ({"metric": "mahalanobis", "metric_params": {"VI": [[1, 2], [2, 1]]}}, "semidefinite"),
        ({"radius": [1, 2]}, "one for each query"),
        ({"radius": [1, -2, 1]}, "negative at row 1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.NearestNeighbors(1, **options).fit([[0, 0], [0, 0], [1, 2]]).radius_neighbors()
