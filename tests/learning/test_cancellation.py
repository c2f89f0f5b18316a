"""Kernels on points that are far from the origin, or of extreme size."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import dkernel as dk


def survey(rng, count):
    return rng.standard_normal((count, 3)) * (30, 10, 1) + (5e5, 5.5e6, 200)


def pca(x):
    left, roots, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    return roots**2, np.abs(left * roots)


@pytest.mark.parametrize("count", [200, 3000])
@pytest.mark.parametrize("container", ["numpy", "zarr", "dask", "sparse", "float32"])
def test_linear_components_far_from_the_origin(rng, put, count, container):
    x = survey(rng, count).astype(np.float32 if container == "float32" else float)
    hold = {"sparse": csr_array, "float32": np.array}.get(container, lambda x: put(x, container))
    values, components = pca(x.astype(float))
    model = dk.KernelPCA(kernel="linear")
    for found in (model.fit_transform(hold(x)), model.transform(x)):
        np.testing.assert_allclose(abs(np.asarray(found)), components, atol=1e-3)
    np.testing.assert_allclose(model.eigenvalues_, values, rtol=1e-5)


@pytest.mark.parametrize("count", [200, 3000])
def test_cosine_components_far_from_the_origin(rng, count):
    x = survey(rng, count)
    values = pca(x / np.linalg.norm(x, axis=1, keepdims=True))[0]
    np.testing.assert_allclose(dk.KernelPCA(2, kernel="cosine").fit(x).eigenvalues_, values[:2])


@pytest.mark.parametrize("count", [200, 3000])
def test_components_that_rounding_hides_are_refused(rng, count):
    with pytest.raises(dk.InputError, match="rounding"):
        dk.KernelPCA(3, kernel="poly").fit(survey(rng, count))
    x = rng.standard_normal((count, 2)) * (1e8, 1)
    with pytest.raises(dk.InputError, match="rounding"):
        dk.KernelPCA(2, kernel="linear").fit(x)
    np.testing.assert_allclose(dk.KernelPCA(1, kernel="linear").fit(x).eigenvalues_, pca(x)[0][0])


@pytest.mark.parametrize("count", [200, 3000])
@pytest.mark.parametrize("hold", [np.array, csr_array])
@pytest.mark.parametrize(
    ("kernel", "alpha"), [("linear", 1), ("linear", "cv"), ("poly", 1), ("cosine", "cv")]
)
def test_ridge_beside_unix_times(rng, count, hold, kernel, alpha):
    x, times = rng.standard_normal(count), 1.7e9 + rng.uniform(0, 3e7, count)
    with pytest.raises(dk.InputError, match="Unix times"):
        dk.KernelRidge(alpha, kernel=kernel).fit(hold(np.column_stack([x, times])), 2 * x)


def test_ridge_on_the_gap_between_two_times(rng):
    starts, gaps = 1.7e9 + rng.uniform(0, 3e8, 300), rng.uniform(0, 1e5, 300)
    x = np.column_stack([starts, starts + gaps])
    assert dk.KernelRidge(kernel="linear").fit(x, gaps).score(x, gaps) > 0.9999
    with pytest.raises(dk.InputError, match="Unix times"):
        dk.KernelRidge(kernel="linear").fit(np.column_stack([starts, starts + gaps / 10]), gaps)


@pytest.mark.parametrize("count", [200, 3000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 1e3, 1e5])
def test_ridge_with_milder_offsets_and_dependent_features(rng, count, dtype, offset):
    x, other = rng.standard_normal((2, count))
    points = np.column_stack([x, other + offset, x / 3]).astype(dtype)
    assert dk.KernelRidge(kernel="linear").fit(points, 2 * x).score(points, 2 * x) > 0.999


@pytest.mark.parametrize("scale", [1e-170, 1e160])
@pytest.mark.parametrize("hold", [np.array, csr_array])
def test_a_median_beyond_the_range(rng, scale, hold):
    x = rng.standard_normal((100, 3))
    x[10:] *= scale
    with pytest.raises(dk.InputError, match="float64's range"):
        dk.KernelMatrix(hold(x))


@pytest.mark.parametrize("scale", [1e-170, 1e-100, 1e100, 1e160, np.float32(1e-25)])
@pytest.mark.parametrize("method", ["adaptive", "uniform"])
def test_errors_that_would_underflow_or_overflow(rng, scale, method):
    x = rng.standard_normal((100, 9)).astype(type(scale)) * scale
    with pytest.raises(dk.InputError, match="Scale the features"):
        dk.approximate(dk.KernelMatrix(x, kernel="linear"), 3, method=method).error()
    with pytest.raises(dk.InputError, match="Scale the features"):
        dk.KernelPCA(2, kernel="linear").fit(x)


@pytest.mark.parametrize("kernel", ["linear", "poly", "cosine"])
def test_reported_errors_far_from_the_origin(rng, kernel):
    x = survey(rng, 300)
    A = dk.approximate(dk.KernelMatrix(x, kernel=kernel), 1)
    x, factor = x.astype(np.longdouble), A.factor.astype(np.longdouble)
    if kernel == "cosine":
        x /= np.linalg.norm(x, axis=1, keepdims=True)
    matrix = (x @ x.T / 3 + 1) ** 3 if kernel == "poly" else x @ x.T
    error = float(np.linalg.norm(matrix - factor @ factor.T) / np.linalg.norm(matrix))
    np.testing.assert_allclose([A.error(), A.estimate_error().value], error, rtol=1e-3)
