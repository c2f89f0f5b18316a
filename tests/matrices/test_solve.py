"""`solve`, against a dense solution."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import dkernel as dk
from dkernel.matrices.solve import conjugate_gradients
from dkernel.matrices.vecchia import precondition
from tests import reference


def residual(matrix, alpha, x, b):
    return (np.linalg.norm(matrix @ x + alpha * x - b, axis=0) / np.linalg.norm(b, axis=0)).max()


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "matern", "polynomial", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_residual_is_within_the_tolerance(rng, kernel, dtype):
    x, b = rng.normal(size=(500, 4)).astype(dtype), rng.normal(size=(500, 3)) * (1e-150, 1, 1e150)
    found = dk.KernelMatrix(x, kernel=kernel, gamma=1.0).solve(b, 1e-3, tol=1e-6)
    assert (
        residual(reference.kernel(x.astype(float), None, kernel, gamma=1.0), 1e-3, found, b) < 1e-6
    )


@pytest.mark.parametrize("kind", ["points", "sparse", "function", "numpy", "zarr", "dask"])
def test_few_products_solve_a_narrow_kernel_wherever_it_is(rng, put, small_plans, kind):
    x, b = rng.random((1200, 2)), rng.normal(size=1200)
    options = {"kernel": "matern", "gamma": 30.0}
    dense = np.asarray(dk.KernelMatrix(x, **options).to_dask())
    if kind in ("points", "sparse"):
        W = dk.KernelMatrix(csr_array(x) if kind == "sparse" else put(x, "zarr"), **options)
    elif kind == "function":
        W = dk.KernelMatrix(x, kernel=dk.KernelMatrix(x, **options).kernel.__call__)
    else:
        W = dk.StoredMatrix(put(dense, kind))
    assert residual(dense, 1e-4, W.solve(b, 1e-4, max_products=20), b) < 1e-4


@pytest.mark.parametrize("count", [1, 2, 7])
def test_tiny_systems_and_a_side_of_zeros(rng, count):
    x, b = rng.normal(size=(count, 9)), rng.normal(size=(count, 2)) * (1, 0)
    found = dk.StoredMatrix(x @ x.T).solve(b, 0, tol=1e-10)
    np.testing.assert_allclose(found, np.linalg.solve(x @ x.T, b), atol=1e-8)


def test_alpha_can_make_an_indefinite_matrix_definite(rng):
    matrix = reference.kernel(rng.normal(size=(300, 3)), gamma=0.5).round(1)
    least, b = np.linalg.eigvalsh(matrix)[0], rng.normal(size=300)
    assert residual(matrix, -1.1 * least, dk.StoredMatrix(matrix).solve(b, -1.1 * least), b) < 1e-4
    with pytest.raises(dk.InputError, match="not positive definite"):
        dk.StoredMatrix(matrix).solve(b, -least / 10)


def test_a_solve_that_does_not_converge_gives_its_residual(rng):
    x, b = rng.normal(size=(600, 8)), rng.normal(size=600)
    with pytest.warns(dk.AccuracyWarning, match="did not converge") as caught:
        found = dk.KernelMatrix(x, gamma=0.05).solve(b, 1e-6, max_products=3)
    true = residual(reference.kernel(x, gamma=0.05), 1e-6, found, b)
    assert f"is {true:.2g}," in str(caught[0].message)


def test_a_singular_system_is_not_taken_for_solved():
    with pytest.warns(dk.AccuracyWarning, match="did not converge"):
        found = dk.KernelMatrix([[0.0], [0.0], [1.0]]).solve([1, 2, 3], 0)
    assert np.isfinite(found).all()


@pytest.mark.parametrize(
    ("matrix", "b", "alpha", "words"),
    [
        (np.eye(3), [1, 2], 1, "b has shape"),
        (np.eye(3), [1, np.nan, 2], 1, "NaN"),
        (np.eye(3), [1, 2, 3], -1, "alpha"),
        (np.tri(3), [1, 2, 3], 1, "not symmetric"),
    ],
)
def test_bad_input_is_refused(matrix, b, alpha, words):
    with pytest.raises(dk.InputError, match=words):
        dk.StoredMatrix(matrix).solve(b, alpha)


@pytest.mark.parametrize("gamma", [1, 1.0001, 5], ids=["rounded", "near", "useless"])
def test_a_rough_copy_of_the_matrix_costs_no_accuracy(rng, gamma):
    x, b, noise = rng.random((500, 4)), rng.normal(size=(500, 1)), np.full(500, 1e-3)
    matrix, rough = dk.KernelMatrix(x, gamma=1), dk.KernelMatrix(x.astype("f4"), gamma=gamma)
    system = matrix, noise, b, precondition(matrix, noise, 0)
    found = conjugate_gradients(*system, 1e-8, 300, rough=rough)
    assert residual(reference.kernel(x, gamma=1), 1e-3, found.values, b) < 1e-8
