"""Spectral clustering of a given matrix, as a graph in memory and by sweeps."""

import pickle

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import SpectralClustering
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph

import dkernel as dk
from dkernel.engine import limits

X, GROUPS = make_blobs(560, centers=4 * np.eye(3), random_state=0)
W, NEW = rbf_kernel(X[:500], gamma=0.3), rbf_kernel(X[500:], X[:500], gamma=0.3)


def fit(matrix, count=3, **options):
    return dk.SpectralClustering(count, **{"affinity": "precomputed"} | options).fit(matrix)


@pytest.fixture(params=["graph", "sweeps"])
def route(request, monkeypatch):
    if request.param == "sweeps":
        monkeypatch.setattr(limits, "KEPT_BYTES", 1 << 20)


def test_it_follows_the_whole_normalised_matrix(route):
    model = fit(W)
    hollow = W - np.eye(len(W))
    roots = np.sqrt(hollow.sum(axis=1).clip(0.05 * np.median(hollow.sum(axis=1))))
    expected = np.linalg.eigvalsh(hollow / np.outer(roots, roots))[:-4:-1]
    np.testing.assert_allclose(model.eigenvalues_, expected, atol=1e-4)
    theirs = SpectralClustering(3, affinity="precomputed", random_state=0).fit_predict(W)
    assert adjusted_rand_score(theirs, model.labels_) > 0.98
    assert adjusted_rand_score(GROUPS, np.r_[model.labels_, model.predict(NEW)]) > 0.95
    for same in (hollow, 1e-12 * W + np.eye(len(W)), sparse.csr_array(W), dk.StoredMatrix(W)):
        np.testing.assert_array_equal(fit(same).labels_, model.labels_)
    np.testing.assert_array_equal(model.predict(sparse.csr_array(NEW)), model.predict(NEW))


def test_faint_groups_in_a_flat_spectrum(route, rng):
    groups = rng.integers(0, 4, 600)
    noise = rng.random((600, 600))
    matrix = noise + noise.T + 0.25 * (groups[:, None] == groups)
    assert adjusted_rand_score(groups, fit(matrix, 4).labels_) == 1


def test_outliers_take_no_cluster(route):
    far = [[16, 0, 0], [0, 0, 18], [99, 99, 99], [0, -30, 0], [0, -30.5, 0]]
    labels = fit(rbf_kernel(np.vstack([X, far]), gamma=0.3)).labels_
    assert adjusted_rand_score([*GROUPS, 0, 2], labels[:-3]) > 0.95
    assert labels[-5] == labels[np.argmax(X[:, 0])] and labels[-4] == labels[np.argmax(X[:, 2])]


def test_a_neighbour_graph_need_not_be_symmetric():
    x, groups = make_moons(3000, noise=0.06, random_state=0)
    graph = sparse.block_diag([kneighbors_graph(x, 10), np.ones((3, 3)), np.zeros((2, 2))])
    for matrix in (graph, dk.StoredMatrix(graph)):
        assert adjusted_rand_score(groups, fit(matrix, 2).labels_[:3000]) > 0.99


@pytest.mark.parametrize("kind", ["similarities", "distances", "sparse distances"])
def test_each_rows_nearest_make_a_graph(kind):
    x, groups = make_moons(700, noise=0.06, random_state=0)
    matrix = pairwise_distances(x, x[:600])
    options = {"affinity": "precomputed_nearest_neighbors"}
    if kind == "similarities":
        matrix, options = 0.5 - matrix, {"n_neighbors": 10}
    elif kind == "sparse distances":
        matrix = sparse.csr_array(np.where(matrix < 0.4, matrix, 0))
    model = fit(matrix[:600], 2, **options)
    assert adjusted_rand_score(groups, np.r_[model.labels_, model.predict(matrix[600:])]) > 0.99


def test_a_stray_group_of_distances_joins_the_nearest_cluster():
    x, groups = make_blobs([400, 300, 20], centers=[[0, 0], [50, 0], [50, 20]], random_state=0)
    model = fit(pairwise_distances(x), 2, affinity="precomputed_nearest_neighbors")
    assert adjusted_rand_score(groups > 0, model.labels_) == 1


def compare(source):
    model = pickle.loads(pickle.dumps(fit(source)))
    assert isinstance(model.labels_, da.Array)
    np.testing.assert_array_equal(model.labels_, EXPECTED)
    assert adjusted_rand_score(EXPECTED, model.predict(source)) > 0.98


EXPECTED = fit(W).labels_


@pytest.mark.parametrize("container", ["zarr", "npy", "dask"])
def test_containers_and_plans_change_nothing(put, small_plans, container):
    compare(put(W, container))


def test_a_cluster_changes_nothing(put, client):
    compare(dk.StoredMatrix(put(W, "zarr")))


def spoilt(value, both=True):
    matrix = W.copy()
    matrix[7, 300] = value
    matrix[300, 7] = value if both else matrix[300, 7]
    return matrix


@pytest.mark.parametrize(
    "matrix, message",
    [
        (spoilt(-0.5), "row 7, column 300 holds the similarity -0.5"),
        (spoilt(np.nan), "NaN at row 7, column 300"),
        (spoilt(3, both=False), "not symmetric: row (7|300), column (7|300)"),
        (W[:, :9], "not square"),
        (sparse.csr_array(W[:, :9]), "not square"),
        (np.eye(20), "No row is similar"),
    ],
    ids=range(6),
)
def test_bad_matrices_are_refused(route, matrix, message):
    with pytest.raises(dk.InputError, match=message):
        fit(matrix)


def test_similarities_are_refused_as_distances():
    with pytest.raises(dk.InputError, match="diagonal is not zero"):
        fit(W, affinity="precomputed_nearest_neighbors")
