"""Spectral clustering on the graph of nearest neighbours: known groups, and awkward data."""

import pickle

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import dkernel as dk
from dkernel.learning import neighbor_clusters
from dkernel.learning.graph_eigen import graph_eigenpairs


def agreement(x, groups, count=None, **options):
    model = dk.SpectralClustering(count or len(set(groups)), **options)
    return adjusted_rand_score(groups, model.fit_predict(x))


def spirals(rng, count, noise):
    arms, angles = np.arange(count) % 2, 10 * np.sqrt(rng.uniform(0.02, 1, count))
    turned = angles + np.pi * arms
    points = angles[:, None] * np.column_stack([np.cos(turned), np.sin(turned)])
    return points + rng.normal(0, noise, points.shape), arms


@pytest.mark.parametrize("assign_labels", ["kmeans", "discretize", "cluster_qr"])
def test_standardised_digits(assign_labels):
    x, classes = load_digits(return_X_y=True)
    assert agreement(scale(x), classes, assign_labels=assign_labels) > 0.68


@pytest.mark.parametrize("count, noise", [(1000, 0.2), (8000, 0)])
def test_spirals_even_if_ten_neighbours_would_break_them(rng, count, noise):
    assert agreement(*spirals(rng, count, noise)) == 1


def test_rings_whose_tails_meet():
    assert agreement(*make_circles(20_000, noise=0.08, factor=0.5, random_state=0)) > 0.99


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count, chain", [(6, False), (40, False), (3, True)])
def test_eigenpairs_are_those_of_the_dense_matrix(rng, count, chain, seed):
    x = rng.random((450, 1 if chain else 4))
    half = dk.NearestNeighbors(12).fit(x).kneighbors_graph()
    graph = sparse.block_diag([half + half.T] * 2).toarray()  # so that every eigenvalue repeats
    matrix = graph / np.sqrt(np.outer(graph.sum(axis=1), graph.sum(axis=1)))
    pairs = graph_eigenpairs(sparse.csr_array(matrix), count, seed)
    values, vectors = (each[..., :count] for each in pairs)
    expected = np.linalg.eigvalsh(matrix)[::-1][:count]
    np.testing.assert_allclose(values, expected, atol=0.01 * (1 - expected[-1]))
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(count), atol=1e-4)
    np.testing.assert_allclose(np.einsum("ij,ij->j", vectors, matrix @ vectors), values, atol=1e-5)


def test_neither_the_order_of_rows_nor_sparse_storage_matters(rng):
    x = rng.integers(0, 4, (1500, 5)).astype(float)  # full of ties and copies
    order = rng.permutation(len(x))
    model = dk.SpectralClustering(5).fit(x)
    assert agreement(x[order], model.labels_[order]) == 1
    assert agreement(sparse.csr_array(x), model.labels_) == 1
    np.testing.assert_array_equal(model.predict(x), model.labels_)
    assert (np.diff(np.unique(model.labels_, return_index=True)[1]) > 0).all()


def test_cosine_groups_texts_of_any_length(rng):
    topics = rng.integers(0, 3, 600)
    rates = np.where(np.arange(300) % 3 == topics[:, None], 0.06, 0.004)
    counts = rng.poisson(rates) * rng.integers(1, 200, (600, 1))
    counts[:20] = 0
    labels = dk.SpectralClustering(3, metric="cosine").fit_predict(sparse.csr_array(counts))
    assert adjusted_rand_score(topics[20:], labels[20:]) > 0.9 and len(set(labels[:20])) == 1


AWKWARD = {
    "constant": lambda x, rng: np.column_stack([x, np.full(len(x), 1e9)]),
    "duplicated": lambda x, rng: np.hstack([x, x]),
    "irrelevant": lambda x, rng: np.hstack([x, rng.normal(size=(len(x), 10))]),
    "jitter": lambda x, rng: np.hstack([x, rng.normal(0, 1e-12, (len(x), 2))]),
    "time": lambda x, rng: np.column_stack([x, 1.7e9 + 3e7 * rng.random(len(x))]),
    "wide": lambda x, rng: x @ rng.normal(size=(3, 2000)),
    "outliers": lambda x, rng: np.vstack([x, rng.normal(0, 1e6, (25, 3))]),
    "sentinels": lambda x, rng: np.vstack([x, np.full((8, 3), -9999) + np.eye(8, 3)]),
    "copies": lambda x, rng: np.vstack([x, x[:5].repeat(40, axis=0)]),
    "tiny": lambda x, rng: 1e-170 * x,
    "huge": lambda x, rng: 1e160 * x,
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_leaves_the_clusters(rng, name):
    x, groups = make_blobs(600, centers=5 * np.eye(3), random_state=0)
    points = AWKWARD[name](x, rng)
    model = dk.SpectralClustering(3).fit(points)
    assert adjusted_rand_score(groups, model.labels_[:600]) > 0.93
    assert (model.feature_scales_ is not None) == (name == "time")
    np.testing.assert_array_equal(model.predict(points), model.labels_)


def test_a_wide_feature_is_left_alone_if_it_has_gaps_or_the_metric_is_named(rng):
    groups = np.arange(400) % 2
    x = np.column_stack([1e6 * (groups + 0.4 * rng.random(400)), rng.normal(size=(400, 30))])
    assert agreement(x, groups) == 1
    x[:, 0] = np.linspace(0, 1e6, 400)
    assert agreement(x, x[:, 0] > 5e5, metric="euclidean") > 0.9


def test_a_small_group_is_a_cluster_only_if_it_lies_apart():
    x, groups = make_blobs([2000, 2000, 20], centers=[[0, 0], [6, 0], [0, 30]], random_state=0)
    assert agreement(x, groups) > 0.98


def test_surplus_groups_stay_whole_and_join_the_nearest():
    centres = [[0, 0], [100, 0], [0, 20], [100, 20]]
    x, groups = make_blobs([300, 300, 200, 200], centers=centres, random_state=0)
    assert agreement(x, groups % 2) == 1


def test_very_few_rows(rng):
    x, groups = make_blobs(10, centers=[[0, 0], [9, 9]], random_state=0)
    assert agreement(x, groups) == 1
    assert agreement(x, np.arange(10)) == 1
    assert agreement(x[:3].repeat(50, axis=0), np.arange(150) // 50) == 1
    assert dk.SpectralClustering(1).fit_predict(np.ones((4, 2))).tolist() == [0] * 4
    with pytest.raises(dk.InputError, match="too few distinct rows, 3"):
        dk.SpectralClustering(4).fit(x[:3].repeat(50, axis=0))


@pytest.fixture(params=[1 << 16, 700], ids=["whole", "sample"])
def moons(request, monkeypatch):
    monkeypatch.setattr(neighbor_clusters, "_MOST_ROWS", request.param)
    x, groups = make_moons(3000, noise=0.07, random_state=0)
    model = dk.SpectralClustering(2).fit(x)
    assert adjusted_rand_score(groups, model.labels_) > 0.99
    assert len(model.landmark_indices_) == min(request.param, 3000)
    return x, model.labels_


def compare(moons, source):
    x, expected = moons
    model = pickle.loads(pickle.dumps(dk.SpectralClustering(2).fit(source)))
    for labels in (model.labels_, model.predict(source)):
        assert isinstance(labels, da.Array)
        np.testing.assert_array_equal(labels, expected)
    return model


@pytest.mark.parametrize("container", ["zarr", "dask"])
def test_containers_and_plans_change_nothing(moons, put, small_plans, container, tmp_path):
    model = compare(moons, put(moons[0], container))
    dk.to_zarr(model.labels_, tmp_path / "labels.zarr")
    np.testing.assert_array_equal(da.from_zarr(tmp_path / "labels.zarr"), moons[1])


def test_a_cluster_changes_nothing(moons, put, client):
    compare(moons, put(moons[0], "zarr"))


def test_the_model_keeps_the_data_as_it_was_given():
    x = make_moons(300, noise=0.05, random_state=0)[0]
    given = x.copy()
    model = dk.SpectralClustering(2).fit(given)
    given *= -3
    np.testing.assert_array_equal(model.predict(x), model.labels_)


@pytest.mark.parametrize("given", [{"kernel": "rbf"}, {"affinity": "rbf"}, {"n_columns": 1000}])
def test_a_kernels_parameter_selects_landmarks(rng, given):
    x = rng.normal(size=(200, 2))
    model = dk.SpectralClustering(3, **given).fit(x)
    assert model.gamma_ == dk.SpectralClustering(3, gamma="neighbors").fit(x).gamma_ > 0
    assert model.n_neighbors_ is None


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 0},
        {"n_neighbors": 5, "gamma": 1},
        {"gamma": 1, "kernel": "nearest_neighbors"},
        {"affinity": "rbf", "kernel": "matern"},
        {"metric": "dot"},
        {"n_components": 21},
        {"n_components": 2, "assign_labels": "cluster_qr"},
        {"assign_labels": "nearest"},
    ],
)
def test_bad_parameters_are_refused_by_name(rng, options):
    with pytest.raises(dk.InputError, match=next(iter(options))):
        dk.SpectralClustering(**options).fit(rng.normal(size=(20, 2)))
