"""Kernel PCA against scikit-learn's, and against the centred approximation itself."""

import numpy as np
import pytest
from sklearn.decomposition import KernelPCA as Exact

import dkernel as dk
from tests import reference


def signed_like(components, others):
    return components * np.sign((components * others).sum(axis=0))


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "cosine"])
@pytest.mark.parametrize("count", [3, None])
def test_all_columns_give_scikit_learns(rng, kernel, count):
    x, queries = rng.normal(2, 1, size=(2, 120, 4))
    ours = dk.KernelPCA(count, kernel=kernel, gamma=0.5)
    theirs = Exact(count, kernel=kernel, gamma=0.5, eigen_solver="dense")
    np.testing.assert_allclose(ours.fit_transform(x), theirs.fit_transform(x), atol=1e-7)
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=1e-7)
    np.testing.assert_allclose(ours.transform(queries), theirs.transform(queries), atol=1e-6)


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-7), (np.float32, 1e-4)])
@pytest.mark.parametrize("features, gamma", [(20, 0.03), (5, 0.1), (3, 1e-4)])
def test_they_are_the_centred_approximations(rng, dtype, tolerance, features, gamma):
    x = (rng.normal(size=(1230, features)) * np.linspace(1, 2, features)).astype(dtype)
    model = dk.KernelPCA(3, gamma=gamma, n_columns=150).fit(x[:1200])
    landmarks = x[model.landmark_indices_]
    lower = np.linalg.cholesky(reference.kernel(landmarks, gamma=gamma))
    factor = np.linalg.solve(lower, reference.kernel(landmarks, x, gamma=gamma)).T
    factor -= factor[:1200].mean(axis=0)
    _, roots, axes = np.linalg.svd(factor[:1200], full_matrices=False)
    np.testing.assert_allclose(model.eigenvalues_, roots[:3] ** 2, rtol=tolerance)
    components = model.transform(x)
    expected = signed_like(factor @ axes[:3].T, components)
    assert components.dtype == dtype
    np.testing.assert_allclose(components, expected, atol=tolerance * abs(expected).max())


def test_few_columns_come_close_from_below(rng):
    x = rng.normal(size=(900, 3)) * [1, 2, 3]
    model = dk.KernelPCA(5, n_columns=150).fit(x)
    shares = model.eigenvalues_ / Exact(5, kernel="rbf", gamma=model.gamma_).fit(x).eigenvalues_
    assert (shares > 0.9999).all() and (shares < 1 + 1e-9).all()


@pytest.mark.parametrize("columns", [40, 400])
def test_equal_eigenvalues_are_all_found(columns):
    angles = np.arange(400) * 2 * np.pi / 400
    x = np.column_stack([np.cos(angles), np.sin(angles)])
    values = dk.KernelPCA(6, gamma=1.0, n_columns=columns).fit(x).eigenvalues_
    expected = Exact(6, kernel="rbf", gamma=1.0, eigen_solver="dense").fit(x).eigenvalues_
    np.testing.assert_allclose(values, expected, rtol=1e-8)


@pytest.mark.parametrize("columns", [10, 100])
def test_components_past_the_rank_are_zero(rng, columns):
    x = rng.normal(1e3, 1, size=(60, 2))
    components = dk.KernelPCA(5, kernel="linear", n_columns=columns).fit_transform(x)
    left, roots, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    expected = signed_like(left * roots, components[:, :2])
    np.testing.assert_allclose(components[:, :2], expected, atol=1e-6)
    assert not components[:, 2:].any()
    for count in (None, 2):
        assert not dk.KernelPCA(count, n_columns=columns).fit_transform(np.ones((60, 2))).any()


@pytest.mark.parametrize("columns", [30, 100])
@pytest.mark.parametrize("container", ["numpy", "zarr"])
def test_the_matrix_itself_gives_the_same_components(rng, put, columns, container):
    x, options = rng.normal(size=(100, 3)), {"n_columns": columns, "method": "uniform"}
    expected, matrix = dk.KernelPCA(3, gamma=1, **options).fit_transform(x), reference.kernel(x)
    model = dk.KernelPCA(3, kernel="precomputed", **options)
    components = model.fit_transform(put(matrix, container))
    assert isinstance(components, np.ndarray) == (container == "numpy")
    np.testing.assert_allclose(components, expected, atol=1e-9)
    np.testing.assert_allclose(model.transform(matrix[:9]), expected[:9], atol=1e-9)


def test_what_cannot_be_done_is_refused(rng):
    x = rng.normal(size=(50, 3))
    with pytest.raises(dk.InputError, match="Raise n_columns"):
        dk.KernelPCA(20, n_columns=10).fit(x)
    with pytest.raises(dk.InputError, match="use ClassicalMDS"):
        dk.KernelPCA(kernel="precomputed").fit(reference.distances(x, x))
