import dask
import numpy as np
import pytest

from dkernel.lowrank.products import column_products, product, subtract_product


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
