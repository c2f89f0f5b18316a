"""Spectral clustering from landmarks, against known groups and the whole normalised matrix."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel

import dkernel as dk

SHAPES = {
    "rings": lambda n, seed: make_circles(n, noise=0.05, factor=0.5, random_state=seed),
    "moons": lambda n, seed: make_moons(n, noise=0.05, random_state=seed),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n, columns", [(300, 1000), (1000, 1000), (6000, 300)])
def test_rings_and_moons_need_no_gamma(shape, n, columns):
    (x, groups), (queries, their_groups) = SHAPES[shape](n, 0), SHAPES[shape](200, 1)
    model = dk.SpectralClustering(2, n_columns=columns).fit(1e6 + 50 * x)
    labels = np.r_[model.labels_, model.predict(1e6 + 50 * queries)]
    assert adjusted_rand_score(np.r_[groups, their_groups], labels) >= 0.98
    assert model.labels_[0] == 0


def test_it_follows_the_whole_normalised_matrix():
    x = load_digits(n_class=5).data
    whole, part = (dk.SpectralClustering(5, gamma=1e-3, n_columns=c).fit(x) for c in (1000, 400))
    matrix = rbf_kernel(x, gamma=1e-3)
    roots = np.sqrt(matrix.sum(axis=1))
    values, vectors = (
        each[..., :-6:-1] for each in np.linalg.eigh(matrix / np.outer(roots, roots))
    )
    np.testing.assert_allclose(whole.eigenvalues_, values, rtol=1e-8)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = KMeans(5, n_init=10, random_state=0).fit_predict(vectors)
    assert adjusted_rand_score(expected, whole.labels_) > 0.99
    assert adjusted_rand_score(expected, part.labels_) > 0.97


@pytest.mark.parametrize("columns", [100, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_isolated_points_join_the_nearest_cluster(columns, dtype):
    x, groups = make_blobs(400, centers=[[-9, 0], [9, 0]], random_state=0)
    far = np.array([[-500, 0], [500, 0], [-16, 0], [1e6, 1e5]], dtype)
    model = dk.SpectralClustering(2, n_columns=columns).fit(np.vstack([x.astype(dtype), far]))
    assert adjusted_rand_score([*groups, 0, 1, 0, 1], model.labels_) == 1
    np.testing.assert_array_equal(model.predict(3 * far), model.labels_[400:])


def test_a_small_cluster_is_not_missed_by_the_sample():
    x, groups = make_blobs([30_000, 30_000, 12], centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    x[groups == 2] = [0, 20] + (x[groups == 2] - [0, 20]) / 5
    assert adjusted_rand_score(groups, dk.SpectralClustering(3, n_columns=150).fit_predict(x)) == 1


def test_degrees_estimated_below_zero_leave_sound_labels():
    x, groups = SHAPES["moons"](3000, 0)
    model = dk.SpectralClustering(2, gamma=100, n_columns=120, method="uniform").fit(x)
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 3, 60)] * 2), axis=-1).reshape(-1, 2)
    landmarks = x[model.landmark_indices_]
    totals = rbf_kernel(landmarks, x, gamma=100).sum(axis=1)
    weights = np.linalg.solve(rbf_kernel(landmarks, gamma=100), totals)
    lost = grid[rbf_kernel(grid, landmarks, gamma=100) @ weights <= 0]
    assert len(lost) > 10 and adjusted_rand_score(groups, model.labels_) > 0.98
    nearest = ((lost[:, None] - landmarks) ** 2).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(model.predict(lost), model.predict(landmarks[nearest]))


@pytest.mark.parametrize("columns", [10, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_points_that_are_all_far_apart_are_refused(rng, columns, dtype):
    x = rng.normal(0, 500, (30, 3)).astype(dtype)
    with pytest.raises(dk.InputError, match="Lower gamma"):
        dk.SpectralClustering(3, gamma=1, n_columns=columns).fit(x)


@pytest.mark.parametrize("columns", [50, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_there_are_no_more_clusters_than_distinct_rows(rng, columns, dtype):
    groups = rng.integers(0, 3, 200)
    x = rng.normal(size=(3, 2)).astype(dtype)[groups]
    labels = dk.SpectralClustering(3, n_columns=columns).fit_predict(x)
    assert adjusted_rand_score(groups, labels) == 1
    with pytest.raises(dk.InputError, match="too few distinct rows"):
        dk.SpectralClustering(4, n_columns=columns).fit(x)
    assert not dk.SpectralClustering(1, n_columns=columns).fit_predict(x[groups == 0]).any()


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "matern"])
def test_every_kernel_of_distance_finds_blobs(kernel):
    x, groups = make_blobs(600, 6, centers=4, random_state=1)
    model = dk.SpectralClustering(4, kernel=kernel, n_columns=100)
    for points in [x] if kernel == "laplacian" else [x, sparse.csr_array(x)]:
        assert adjusted_rand_score(groups, model.fit_predict(points)) == 1


@pytest.mark.parametrize(
    "options",
    [{"n_clusters": 21}, {"n_columns": 7}, {"gamma": "auto"}, {"kernel": "lineal"}, {"n_init": 0}],
)
def test_bad_parameters_are_refused_by_name(rng, options):
    with pytest.raises(dk.InputError, match=next(iter(options))):
        dk.SpectralClustering(**options).fit(rng.normal(size=(20, 2)))
