"""What the approximation says of its own error, and the requests that rest on it."""

import numpy as np
import pytest

import dkernel as dk
from dkernel.lowrank import compare, error_estimate
from tests.lowrank import dense


@pytest.fixture
def sampled(monkeypatch):
    monkeypatch.setattr(error_estimate, "_EXACT_ROWS", 0)


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
def test_the_interval_holds_when_a_few_outliers_carry_the_error(rng, sampled, method):
    x = np.concatenate([rng.standard_normal((995, 2)), 30 * rng.standard_normal((5, 2))])
    W, covered = dk.KernelMatrix(x), 0
    for seed in range(20):
        A = dk.approximate(W, 40, method=method, random_state=seed)
        found = A.estimate_error()
        assert found.low < found.value < found.high < 1.2 * found.low
        covered += found.low <= A.error() <= found.high
    assert covered >= 18


def test_the_estimate_is_the_same_out_of_core(request, rng, put, sampled):
    x = rng.standard_normal((600, 3))
    want = dk.approximate(dk.KernelMatrix(x, gamma=0.3), 20).estimate_error()
    request.getfixturevalue("small_plans")
    for W in dk.KernelMatrix(put(x, "zarr"), gamma=0.3), dk.StoredMatrix(dense.rbf(x, 0.3)):
        assert vars(dk.approximate(W, 20).estimate_error()) == pytest.approx(vars(want))


@pytest.mark.parametrize("tol", [1e-1, 1e-2, 1e-4])
def test_a_tolerance_is_met_without_waste(rng, sampled, tol):
    W = dk.KernelMatrix(rng.standard_normal((1000, 3)))
    A = dk.approximate(W, tol=tol)
    assert A.error() <= tol < dk.approximate(W, int(A.n_columns / 1.3) - 1).error()


@pytest.mark.parametrize("method", dense.METHODS)
def test_every_method_takes_a_tolerance(rng, method):
    W = dk.KernelMatrix(rng.standard_normal((400, 3)))
    assert dk.approximate(W, tol=0.03, method=method).error() <= 0.03


def test_the_default_is_one_percent(rng):
    W = dk.KernelMatrix(rng.standard_normal((400, 3)))
    assert 0.007 < dk.approximate(W).error() <= 0.01


@pytest.mark.parametrize("name", dense.UCI[:5])
def test_a_rank_alone_comes_close_to_the_best(data_folder, name):
    x = dense.uci(data_folder, name)
    W = dk.KernelMatrix(x)
    values = np.linalg.eigvalsh(dense.rbf(x, W.gamma))
    for rank in (1, 10, 40):
        A = dk.approximate(W, rank=rank)
        assert A.rank == rank and A.error(relative=False) < 1.2 * np.linalg.norm(values[:-rank])


def test_compare_reports_the_runs_that_approximate_makes(rng):
    x = rng.standard_normal((200, 3))
    W = dk.KernelMatrix(x, gamma=0.3)
    matrix = dense.rbf(x, 0.3)
    table = dk.compare(W, [10, 20], repeats=3, random_state=5)
    assert table["method"].tolist() == np.repeat(dense.METHODS, 2).tolist()
    assert (table["seconds"] > 0).all() and not table["estimated"].any()
    for row in table.itertuples():
        runs = (dk.approximate(W, row.n_columns, None, None, row.method, 5 + k) for k in range(3))
        errors = sorted(dense.error(matrix, each.factor) for each in runs)
        found = row.relative_error_min, row.relative_error, row.relative_error_max
        np.testing.assert_allclose(found, errors)
        assert row.squared_error == pytest.approx((errors[1] * np.linalg.norm(matrix)) ** 2)
        tail = np.linalg.eigvalsh(matrix)[: -row.n_columns]
        assert row.best_error == pytest.approx(np.linalg.norm(tail) / np.linalg.norm(matrix))


def test_compare_estimates_the_errors_of_a_large_matrix(rng, monkeypatch, sampled):
    W = dk.KernelMatrix(rng.standard_normal((500, 3)))
    exact = dk.compare(W, 20, 5, "nbkm", 1).iloc[0]
    for name in ("EXACT_ROWS", "SPECTRUM_ROWS"):
        monkeypatch.setattr(compare, name, 100)
    row = dk.compare(W, 20, 5, "nbkm", 1).iloc[0]
    assert row["estimated"] and np.isnan(row["best_error"])
    for column in ("relative_error", "squared_error"):
        assert row[column] == pytest.approx(exact[column], rel=0.2)
