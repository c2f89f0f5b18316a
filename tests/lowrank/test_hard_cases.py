import numpy as np
import pytest

import dkernel as dk
from tests import reference
from tests.lowrank import dense

every_method = pytest.mark.parametrize("method", dense.METHODS)


@every_method
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_scale_of_a_linear_kernel_does_not_matter(rng, method, dtype):
    x = rng.standard_normal((200, 20)).astype(dtype)
    errors = [
        dk.approximate(dk.KernelMatrix(x * scale, kernel="linear"), 10, method=method).error()
        for scale in (1, 1e-8, 1e8)
    ]
    np.testing.assert_allclose(errors, errors[0], rtol=1e-5)


@every_method
def test_three_distinct_rows(rng, method):
    x = rng.standard_normal((3, 4))[np.arange(60) % 3]
    A = dk.approximate(dk.KernelMatrix(x), 50, method=method)
    assert (
        A.rank == 3
        and dense.error(reference.kernel(x, gamma=A.features.kernel.gamma), A.factor) < 1e-12
    )
    assert A.n_columns == (3 if method in ("adaptive", "rpcholesky") else 50)


@every_method
def test_more_columns_than_rows(rng, method):
    A = dk.approximate(dk.KernelMatrix(rng.standard_normal((20, 4))), 10**9, method=method)
    assert sorted(A.indices) == list(range(20)) and A.error() < 1e-12


@every_method
def test_not_symmetric(rng, method):
    matrix = reference.kernel(rng.random((50, 3))) + np.triu(np.full((50, 50), 0.01), 1)
    with pytest.raises(dk.InputError, match="not symmetric: row"):
        dk.approximate(dk.StoredMatrix(matrix), 10, method=method)


@every_method
@pytest.mark.parametrize("source", ["points", "float32", "widened"])
def test_float32_noise_is_not_inverted(rng, method, source):
    W = dk.KernelMatrix(rng.standard_normal((700, 3)).astype(np.float32), gamma=0.005)
    if source != "points":
        W = dk.StoredMatrix(W.columns(range(700)).astype(float if source == "widened" else "f"))
    few, many = (dk.approximate(W, count, method=method).error() for count in (50, 500))
    assert many <= max(few, 1e-6)


def test_a_narrow_kernel_is_named_as_the_cause(rng):
    W = dk.KernelMatrix(100 * rng.standard_normal((200, 5)), gamma=1)
    with pytest.warns(dk.AccuracyWarning, match="200 of the 200 columns.*gamma.*scale the feat"):
        assert dk.approximate(W, tol=0.01).error() < 0.01
    with pytest.warns(dk.AccuracyWarning, match="error is 0.866 .*gamma.*scale the features"):
        assert dk.approximate(W, 50, tol=0.01).n_columns == 50


@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 1e-9), (np.float64, 1e-17)])
def test_a_tolerance_below_the_rounding(rng, dtype, tol):
    W = dk.KernelMatrix(rng.random((1600, 2)).astype(dtype))
    with pytest.warns(dk.AccuracyWarning, match="not reached.*rounding"):
        A = dk.approximate(W, tol=tol)
    assert A.error() < (1e-7 if dtype is np.float32 else 1e-11)


@every_method
def test_a_bad_value_in_the_last_block(rng, put, small_plans, method):
    x = rng.random((3000, 4))
    x[2999, 2] = np.nan
    with pytest.raises(dk.InputError, match="NaN at row 2999, column 2"):
        dk.approximate(dk.KernelMatrix(put(x, "zarr"), gamma=1), 5, method=method).factor.compute()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_columns": 0}, "n_columns"),
        ({"rank": 2.5}, "rank"),
        ({"tol": -1}, "tol"),
        ({"rank": 3, "tol": 0.1}, "only one"),
        ({"rank": 9, "n_columns": 4}, "rank=9"),
        ({"method": "best"}, "'adaptive'"),
        ({"random_state": "x"}, "random_state"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.approximate(dk.KernelMatrix(np.eye(20)), **options)


def test_bad_matrices_and_points():
    x = np.eye(5)
    with pytest.raises(dk.InputError, match="KernelMatrix"):
        dk.approximate(x)
    with pytest.raises(dk.InputError, match="square"):
        dk.approximate(dk.KernelMatrix(x, x[:2]))
    with pytest.raises(dk.InputError, match="4 features"):
        dk.approximate(dk.KernelMatrix(x), 2).transform(x[:, :4])
    with pytest.raises(dk.InputError, match="2 selected columns"):
        dk.approximate(dk.StoredMatrix(x), 2).transform(x)
    with pytest.raises(dk.InputError, match="core of 900,000 columns would take"):
        dk.approximate(dk.KernelMatrix(np.zeros((10**6, 1)), gamma=1), 900_000)


def test_a_spent_residual_is_finished_without_losing_far_rows(rng):
    x = np.vstack([rng.random((70_000, 2)), [[50, 50], [-9, 3]]])
    A = dk.approximate(dk.KernelMatrix(x), 300, method="rpcholesky")
    assert {70_000, 70_001} <= set(A.indices.tolist())
    np.testing.assert_allclose((A.factor**2).sum(axis=1), 1, atol=1e-9)
