import pickle

import dask.array as da
import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn import kernel_approximation
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import dkernel as dk
from tests import reference
from tests.lowrank import dense


@parametrize_with_checks([dk.Nystroem(), dk.Nystroem(n_components=5)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "polynomial", "cosine"])
def test_with_its_landmarks_it_equals_scikit_learn(rng, kernel):
    x, new = rng.standard_normal((200, 12)), rng.standard_normal((30, 12))
    theirs = kernel_approximation.Nystroem(kernel, n_components=10, random_state=0).fit(x)
    ours = dk.Nystroem(kernel, gamma=None, landmarks=theirs.components_).fit(x)
    got, want = ours.transform(new), theirs.transform(new)
    np.testing.assert_allclose(got @ got.T, want @ want.T, atol=1e-9)


@pytest.mark.parametrize("method", dense.METHODS)
def test_every_method_on_points_and_precomputed(rng, method):
    x, new = rng.standard_normal((150, 3)), rng.standard_normal((9, 3))
    model = dk.Nystroem(gamma=1, n_components=20, method=method)
    features, matrix = model.fit_transform(x), reference.kernel(x)
    want = dense.core_factor(matrix, model.component_indices_, np.ones(20))
    assert features.shape == (150, 20)
    np.testing.assert_allclose(features @ features.T, want @ want.T, atol=1e-9)
    np.testing.assert_array_equal(model.components_, x[model.component_indices_])
    stored = dk.Nystroem("precomputed", n_components=20, method=method)
    got = stored.fit_transform(matrix)
    np.testing.assert_allclose(
        stored.transform(reference.kernel(new, x)) @ got.T,
        model.transform(new) @ features.T,
        atol=1e-9,
    )


def test_a_precomputed_kernel_is_cut_both_ways_in_cross_validation(rng):
    x = rng.standard_normal((120, 2))
    pipeline = make_pipeline(dk.Nystroem("precomputed", n_components=30), Ridge(1e-3))
    assert cross_val_score(pipeline, reference.kernel(x, gamma=0.2), x[:, 0] ** 2).min() > 0.95


def test_the_width(rng):
    x = rng.random((3, 2))[np.arange(300) % 3]
    features = dk.Nystroem(n_components=10).fit_transform(x)
    assert features.shape == (300, 10) and not features[:, 3:].any()
    assert dk.Nystroem().fit_transform(x[:40]).shape == (40, 40)
    model = dk.Nystroem(tol=1e-6).fit(x)
    assert model.get_feature_names_out().tolist() == ["nystroem0", "nystroem1", "nystroem2"]


def test_a_tolerance_is_not_capped_at_the_default_width(rng):
    x = rng.standard_normal((800, 4))
    model = dk.Nystroem(tol=1e-3)
    features = model.fit_transform(x)
    assert features.shape[1] > 100 and dense.error(dense.rbf(x, model.gamma_), features) <= 1e-3


def test_stored_and_sparse_points(rng, put, small_plans):
    x = rng.standard_normal((2000, 6)) * (rng.random((2000, 6)) < 0.7)
    want = dk.Nystroem(n_components=10).fit_transform(x)
    model = dk.Nystroem(n_components=10)
    lazy = model.fit_transform(put(x, "zarr"))
    assert isinstance(lazy, da.Array) and len(pickle.dumps(model)) < 5000
    for got in lazy, model.transform(csr_array(x)), model.fit_transform(csr_array(x)):
        np.testing.assert_allclose(got, want, atol=1e-10)


def test_a_kernel_function_with_parameters(rng):
    x = rng.standard_normal((100, 2))
    got = dk.Nystroem(reference.kernel, kernel_params={"gamma": 2}, n_components=9).fit_transform(x)
    np.testing.assert_allclose(
        got, dk.Nystroem(gamma=2, n_components=9).fit_transform(x), atol=1e-9
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"landmarks": np.eye(3)}, "landmarks has 3 features"),
        ({"landmarks": np.eye(2), "tol": 0.1}, "tol"),
        ({"kernel": "precomputed"}, "not square"),
        ({"kernel_params": {"gamma": 1}}, "kernel_params"),
    ],
)
def test_bad_parameters(rng, options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.Nystroem(**options).fit(rng.random((9, 2)))


@pytest.mark.parametrize("gap", [0, 1e-9])
@pytest.mark.parametrize("precomputed", [False, True])
def test_landmarks_that_repeat_keep_the_triangular_product(rng, gap, precomputed):
    x = rng.standard_normal((100, 5))[np.arange(300) % 100] + gap * rng.random((300, 5))
    matrix = reference.kernel(x, gamma=0.2)
    kernel = "precomputed" if precomputed else "rbf"
    model = dk.Nystroem(kernel, gamma=0.2, n_components=60, method="uniform")
    features = model.fit_transform(matrix if precomputed else x)
    distinct = len(set(model.component_indices_ % 100))
    assert distinct < 60 and not features[:, distinct:].any()
    assert np.count_nonzero(model.normalization_) == distinct * (distinct + 1) // 2
    want = dense.core_factor(matrix, model.component_indices_, np.ones(60))
    np.testing.assert_allclose(features @ features.T, want @ want.T, atol=1e-7)
    columns = matrix[:, model.component_indices_]
    np.testing.assert_allclose(features, columns @ model.normalization_.T, atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"method": "uniform"}, {"tol": 0.01}], ids=str)
def test_a_feature_beside_unix_times_is_not_dropped_in_silence(rng, options):
    x = np.column_stack([rng.standard_normal(300), 1.7e9 + 1e6 * rng.random(300)])
    with pytest.raises(dk.InputError, match="loses some features.*StandardScaler"):
        dk.Nystroem("linear", **options).fit(x)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    features = dk.Nystroem("linear", **options).fit_transform(x)
    np.testing.assert_allclose(features @ features.T, x @ x.T, atol=1e-9)
