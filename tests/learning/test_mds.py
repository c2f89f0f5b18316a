"""Classical scaling against its definition, on the whole matrix and by passes."""

import pickle

import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import dkernel as dk
from dkernel.learning import mds

X = np.random.default_rng(0).normal(size=(600, 6)) * [6, 5, 4, 3, 2, 1]
MANHATTAN = cdist(X, X, "cityblock")


def definition(distances, count):
    centring = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = np.linalg.eigh(-0.5 * centring @ distances**2 @ centring)
    values, vectors = values[: -count - 1 : -1], vectors[:, : -count - 1 : -1]
    signs = np.sign(vectors[abs(vectors).argmax(axis=0), range(count)])
    return values, vectors * signs * np.sqrt(values)


def fit(distances, count=3):
    return dk.ClassicalMDS(count, metric="precomputed").fit(distances)


@pytest.fixture(params=["whole", "passes"])
def route(request, monkeypatch):
    monkeypatch.setattr(mds, "_DENSE_ROWS", 1000 if request.param == "whole" else 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint16])
def test_distances_need_not_be_euclidean(route, dtype):
    distances = (100 * MANHATTAN).astype(dtype)
    values, expected = definition(distances.astype(float), 3)
    model = fit(distances)
    np.testing.assert_allclose(model.eigenvalues_, values, rtol=1e-5)
    np.testing.assert_allclose(model.embedding_, expected, atol=1e-3 * abs(expected).max())
    assert model.embedding_.dtype == (np.float32 if dtype == np.float32 else np.float64)


def test_points_and_their_distances_agree(route):
    values, expected = definition(cdist(X, X), 6)
    for model in (dk.ClassicalMDS(8).fit(X + 1e6), fit(cdist(X, X), 8)):
        np.testing.assert_allclose(model.eigenvalues_, [*values, 0, 0], rtol=1e-7)
        np.testing.assert_allclose(model.embedding_, np.pad(expected, [(0, 0), (0, 2)]), atol=1e-5)


def test_copies_of_one_point_lie_at_zero(route):
    assert not fit(np.zeros((400, 400))).embedding_.any()


def compare(source, monkeypatch):
    monkeypatch.setattr(mds, "_DENSE_ROWS", 0)
    model = pickle.loads(pickle.dumps(fit(source)))
    assert isinstance(model.embedding_, da.Array)
    np.testing.assert_allclose(model.embedding_, fit(MANHATTAN).embedding_, atol=1e-8)


@pytest.mark.parametrize("container", ["zarr", "npy", "dask"])
def test_containers_and_plans_change_nothing(put, small_plans, monkeypatch, container):
    compare(put(MANHATTAN, container), monkeypatch)


def test_a_cluster_changes_nothing(put, client, monkeypatch):
    compare(dk.StoredMatrix(put(MANHATTAN, "zarr")), monkeypatch)


@pytest.mark.parametrize(
    "places, value, message",
    [
        (([77], [77]), 1, "diagonal is not zero: row 77, column 77"),
        (([7, 301], [301, 7]), -2, "Negative values in data: row 7, column 301"),
        (([7, 301], [301, 7]), np.nan, "NaN at row 7, column 301"),
        (([301], [7]), np.inf, "infinity at row 301, column 7"),
        (([301], [7]), 200, "not symmetric"),
    ],
)
def test_bad_distances_are_refused(route, places, value, message):
    distances = MANHATTAN.copy()
    distances[places] = value
    with pytest.raises(dk.InputError, match=message):
        fit(distances)


def test_bad_requests_are_refused():
    with pytest.raises(dk.InputError, match="not square"):
        fit(X)
    with pytest.raises(dk.InputError, match="n_components=7 exceeds"):
        dk.ClassicalMDS(7).fit(X[:5])
    with pytest.raises(dk.InputError, match="metric"):
        dk.ClassicalMDS(metric="nearest").fit(X)
