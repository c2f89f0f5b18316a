"""Programs written for scikit-learn's estimators, with only the import changed."""

import inspect
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.metrics import DistanceMetric, adjusted_rand_score, pairwise_distances
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils import all_estimators

import dkernel as dk

THEIRS = {name: kind for name, kind in all_estimators() if name in dk.__all__}
X, QUERIES = np.random.default_rng(0).random((2, 40, 3))
Y = np.arange(40) % 2
LEFT_OUT = {
    "KernelDensity": {"tree_"},
    "KernelPCA": {"X_fit_"},
    "SpectralClustering": {"affinity_matrix_"},
    "ClassicalMDS": {"dissimilarity_matrix_"},
}


def overlap(first, second, scale=1):
    return scale * np.minimum(first, second).sum()


@pytest.mark.parametrize("name", THEIRS)
def test_parameters_and_attributes(name):
    theirs = THEIRS[name]()
    if name == "KernelPCA":
        theirs.set_params(fit_inverse_transform=True)
    ours = getattr(dk, name)(**theirs.get_params()).fit(X, Y)
    positional = [
        [key for key, each in inspect.signature(kind).parameters.items() if each.kind < 3]
        for kind in (type(theirs), type(ours))
    ]
    assert positional[0] == positional[1][: len(positional[0])]
    documented = set(re.findall(r"^    (\w+_) :", type(theirs).__doc__, re.MULTILINE))
    missing = {each for each in documented - {"feature_names_in_"} if not hasattr(ours, each)}
    assert missing == LEFT_OUT.get(name, set())
    for each in missing:
        with pytest.raises(AttributeError, match=f"has no {each}: .*\\. "):
            getattr(ours, each)


@pytest.mark.parametrize(
    ("name", "method", "ways"),
    [
        ("KNeighborsRegressor", "predict", {"algorithm": "ball_tree", "leaf_size": 2}),
        ("KernelDensity", "score_samples", {"atol": 0.1, "breadth_first": False, "metric": "l2"}),
        ("KernelPCA", "transform", {"eigen_solver": "arpack", "tol": 0.1, "max_iter": 1}),
        ("SpectralClustering", "predict", {"eigen_tol": 0.1, "verbose": True, "n_jobs": 1}),
    ],
)
def test_ways_to_compute_change_nothing(name, method, ways):
    plain, told = (getattr(dk, name)(**options).fit(X, Y) for options in ({}, ways))
    assert_array_equal(getattr(plain, method)(QUERIES), getattr(told, method)(QUERIES))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p": 1},
        {"p": 3},
        {"p": None, "metric_params": {"p": 1}},
        {"metric_params": {"w": [1.0, 2.0, 3.0]}},
        {"metric": "seuclidean", "metric_params": {"V": [1.0, 2.0, 3.0]}},
        {"metric": overlap},
    ],
)
def test_the_effective_metric(options):
    ours = dk.NearestNeighbors(**options).fit(X)
    theirs = neighbors.NearestNeighbors(**options).fit(X)
    assert ours.effective_metric_ == theirs.effective_metric_
    assert ours.effective_metric_params_ == theirs.effective_metric_params_


@pytest.mark.parametrize(
    ("metric", "form"),
    [
        (DistanceMetric.get_metric("minkowski", p=3), np.asarray),
        (lambda first, second: abs(first - second).sum(), sparse.csr_matrix),
    ],
)
def test_metric_objects_and_functions_of_sparse_rows(metric, form):
    models = dk.NearestNeighbors(metric=metric), neighbors.NearestNeighbors(metric=metric)
    ours, theirs = (model.fit(form(X[:12])).kneighbors(form(QUERIES[:4])) for model in models)
    assert_allclose(ours, theirs)


@pytest.mark.parametrize("container", ["numpy", "zarr", "dask"])
def test_nan_euclidean(rng, put, small_plans, container):
    points = np.where(rng.random((300, 4)) < 0.3, np.nan, rng.random((300, 4)))
    points = points[np.isfinite(points).any(axis=1)]
    table = np.nan_to_num(pairwise_distances(points, metric="nan_euclidean"), nan=np.inf)
    np.fill_diagonal(table, np.inf)
    model = dk.NearestNeighbors(metric="nan_euclidean").fit(put(points + 1e6, container))
    distances, indices = map(np.asarray, pickle.loads(pickle.dumps(model)).kneighbors())
    assert_allclose(distances, np.sort(table)[:, :5], atol=1e-7)
    assert_allclose(distances, np.take_along_axis(table, indices, 1), atol=1e-7)
    with pytest.raises(dk.InputError, match="shares a feature"):
        model.kneighbors(np.full((1, 4), np.nan))
    with pytest.raises(dk.InputError, match="infinity"):
        model.kneighbors(np.full((1, 4), np.inf))


def test_a_tree_or_an_index_stands_for_its_points():
    index = dk.NearestNeighbors().fit(X)
    for given in (index, neighbors.KDTree(X), neighbors.NearestNeighbors().fit(X)):
        assert_array_equal(dk.NearestNeighbors().fit(given).kneighbors(), index.kneighbors())


@pytest.mark.parametrize("container", ["numpy", "zarr"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_each_column_of_labels_votes_as_it_would_alone(rng, put, small_plans, container, weights):
    points, queries = rng.integers(0, 6, (2, 1500, 3)).astype(float)  # full of ties
    labels = np.column_stack([rng.integers(0, 2, 1500), rng.integers(5, 9, 1500)])
    masses = rng.random(1500)

    def fitted(y, k=5):
        return dk.KNeighborsClassifier(k, weights=weights).fit(points, y, masses)

    model = fitted(put(labels, container))
    alone = [fitted(column) for column in labels.T]
    assert model.outputs_2d_ and not alone[0].outputs_2d_
    assert [each.tolist() for each in model.classes_] == [[0, 1], [5, 6, 7, 8]]
    expected = np.column_stack([each.predict(queries) for each in alone])
    assert_array_equal(model.predict(put(queries, container)), expected)
    for shares, each in zip(model.predict_proba(put(queries, container)), alone, strict=True):
        assert_allclose(shares, each.predict_proba(queries))
    if container == "zarr":
        right = (expected == labels).all(axis=1).mean()
        assert model.score(put(queries, container), labels) == pytest.approx(right)
    else:
        scores = [fitted(y, "cv").cv_results_["score"] for y in (labels, *labels.T)]
        assert_allclose(scores[0], np.mean(scores[1:], axis=0))


KERNELS = [
    ("sigmoid", {"gamma": 0.2, "coef0": 0.1}),
    ("chi2", {"gamma": 0.5}),
    ("additive_chi2", {}),
    ("poly", {"gamma": 0.5, "degree": 2.5}),
    (overlap, {"kernel_params": {"scale": 2}}),
    (np.dot, {}),
]


@pytest.mark.parametrize(("kernel", "options"), KERNELS)
def test_their_other_kernels(kernel, options):
    parameters = options.get("kernel_params", options)
    matrix = pairwise_kernels(X, metric=kernel, **parameters)
    nystroem = dk.Nystroem(kernel, n_components=40, **options)
    features = nystroem.fit_transform(X)
    assert_allclose(features * nystroem.signs_ @ features.T, matrix, atol=1e-5)

    ours = dk.KernelPCA(2, kernel=kernel, **options).fit(X).transform(QUERIES)
    theirs = THEIRS["KernelPCA"](2, kernel="precomputed").fit(matrix)
    expected = theirs.transform(pairwise_kernels(QUERIES, X, kernel, **parameters))
    assert_allclose(abs(ours), abs(expected), atol=1e-8)

    if kernel != "additive_chi2":  # which is far from semidefinite
        ridge = dk.KernelRidge(1, kernel=kernel, fit_intercept=False, **options).fit(X, Y)
        assert_allclose(ridge.predict(X), matrix @ np.linalg.solve(matrix + np.eye(40), Y), 1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("n_columns", [10, 40])
def test_ridge_is_its_coefficients_of_x_fit(kernel, n_columns):
    model = dk.KernelRidge(kernel=kernel, gamma=1, n_columns=n_columns).fit(X + 5, Y)
    columns = pairwise_kernels(QUERIES + 5, model.X_fit_, kernel, filter_params=True, gamma=1)
    assert_allclose(columns @ model.dual_coef_ + model.intercept_, model.predict(QUERIES + 5))
    with pytest.raises(AttributeError, match=r"X\[landmark_indices_\]"):
        _ = dk.KernelRidge(kernel="precomputed").fit(X @ X.T, Y).X_fit_


def test_kernel_pca_can_remove_zeros_and_shows_its_inverse():
    options = {"kernel": "linear", "remove_zero_eig": True, "fit_inverse_transform": True}
    ours, theirs = (kind(6, alpha=1, **options) for kind in (dk.KernelPCA, THEIRS["KernelPCA"]))
    assert_allclose(abs(ours.fit_transform(X)), abs(theirs.fit_transform(X)))
    assert_allclose(abs(ours.transform(QUERIES)), abs(theirs.transform(QUERIES)))
    assert ours.eigenvectors_.shape == (40, 3)
    assert_allclose(abs(ours.X_transformed_fit_), abs(theirs.X_transformed_fit_))
    assert_allclose(ours.dual_coef_, theirs.dual_coef_)


@pytest.mark.parametrize("affinity", ["cosine", "poly", "chi2", overlap, "rbf"])
def test_clusters_by_any_affinity(affinity):
    shift = 3 * np.eye(3)[Y]
    model = dk.SpectralClustering(2, affinity=affinity, n_neighbors=10).fit(X + shift)
    assert adjusted_rand_score(model.labels_, Y) == 1
    assert_array_equal(model.predict(QUERIES + shift), model.labels_)


def test_a_graph_ignores_gamma_under_the_name_affinity():
    told = dk.SpectralClustering(2, affinity="nearest_neighbors", gamma=1.0).fit(X)
    assert_array_equal(told.labels_, dk.SpectralClustering(2).fit(X).labels_)


@pytest.mark.parametrize(
    ("metric", "params", "count"), [("cosine", {}, 40), ("minkowski", {"p": 3}, 1100)]
)
def test_scaling_by_any_metric(rng, metric, params, count):
    points = rng.random((count, 3)) * [3, 2, 1]
    distances = pairwise_distances(points, metric=metric, **params)
    expected = dk.ClassicalMDS(metric="precomputed").fit_transform(distances)
    found = dk.ClassicalMDS(metric=metric, metric_params=params).fit_transform(points)
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (dk.KernelDensity(metric="manhattan"), "'manhattan'. Shape the windows with covariance"),
        (dk.KernelDensity(metric_params={"p": 1}), "metric_params is not supported"),
        (dk.ClassicalMDS(metric="seuclidean"), "'V' parameter"),
        (dk.Nystroem("chi"), "kernel must be one of .*'chi2'"),
        (dk.NearestNeighbors(metric="nan_euclidean", metric_params={"w": 1}), "no metric_params"),
    ],
)
def test_what_is_missing_is_refused_by_name(model, message):
    with pytest.raises(dk.InputError, match=message):
        model.fit(X)
