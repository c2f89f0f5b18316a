import dask
import numpy as np
import pytest

from dkernel.linalg import triangular
from dkernel.linalg.blas import subtract_product
from dkernel.lowrank.products import (
    cholesky,
    column_products,
    product,
    upper_inverse,
)


@pytest.mark.parametrize(
    ("shape", "cut"), [("full", np.asarray), ("upper", np.triu), ("lower", np.tril)]
)
def test_bands_give_the_whole_product_on_any_threads(rng, small_plans, shape, cut):
    rows = cut(rng.standard_normal((333, 333)))
    found = column_products(rows, shape), product(rows.T, rows)
    np.testing.assert_allclose(found, [rows.T @ rows] * 2, atol=1e-11)
    with dask.config.set(scheduler="sync"):
        assert np.array_equal(found, [column_products(rows, shape), product(rows.T, rows)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("inner", [0, 1, 7])
def test_a_product_is_subtracted_from_part_of_an_array(rng, dtype, inner):
    whole, right = rng.random((50, 20), dtype), rng.random((inner, 20 - inner), dtype)
    expected = np.hstack([whole[:, :inner], whole[:, inner:] - whole[:, :inner] @ right])
    subtract_product(whole[:, inner:], whole[:, :inner], right)
    np.testing.assert_allclose(whole, expected, atol=1e-5)


@pytest.mark.parametrize("size", [1, 100, 700])
def test_the_blocked_cholesky_factor_and_its_inverse(rng, size):
    x = rng.standard_normal((size, 2 * size))
    upper = cholesky(x @ x.T)
    np.testing.assert_allclose(upper, np.linalg.cholesky(x @ x.T, upper=True), atol=1e-11)
    np.testing.assert_allclose(upper_inverse(upper), np.linalg.inv(upper), atol=1e-13)
    assert cholesky(x @ x.T - np.diag(np.arange(size) == size - 1) * 1e6) is None


@pytest.mark.parametrize("size", [0, 90, 301])
def test_many_rows_are_solved_against_a_graded_triangle(rng, size):
    upper = (np.triu(rng.normal(0, 0.1, (size, size)), 1) + np.eye(size)) * np.logspace(0, -6, size)
    rows = rng.standard_normal((400, size))
    np.testing.assert_allclose(triangular.solve(rows @ upper, upper), rows, atol=1e-12)
