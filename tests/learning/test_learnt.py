"""The learnt kernel and its solvers, against dense algebra and on awkward tables."""

import pickle
import shutil

import dask.array as da
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import dkernel as dk
from dkernel.learning import learnt_kernel, learnt_ridge
from dkernel.learning.input_map import InputMap


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(learnt_kernel, "_BATCH", 128)


@pytest.fixture(params=["full", "neighbors", "landmarks"])
def solver(request, monkeypatch):
    """Makes a table of some hundred rows count as large, and one solver win."""
    monkeypatch.setattr(learnt_ridge, "_DENSE_ROWS", 300)
    monkeypatch.setattr(learnt_ridge, "_NOISY_ALPHA", 0)
    monkeypatch.setattr(learnt_ridge, "_TOL", 1e-9)
    monkeypatch.setattr(learnt_ridge, "_SINGLE_ALPHA", np.inf)
    monkeypatch.setattr(learnt_ridge.defaults, "N_COLUMNS", 150)
    if request.param != "full":
        monkeypatch.setattr(learnt_ridge, "_FULL_ROWS", 0)
    later = 9.0 if request.param == "neighbors" else 0.0
    loss = learnt_ridge._loss
    calls = []

    def biased(offsets, rows):
        calls.append(rows)
        of_neighbors = rows.positions is calls[0].positions and len(calls) <= 3
        return loss(offsets, rows) * (1 if of_neighbors else later)

    fit = learnt_ridge._folds
    monkeypatch.setattr(learnt_ridge, "_folds", lambda *given: calls.clear() or fit(*given))
    monkeypatch.setattr(learnt_ridge, "_loss", biased)
    return request.param


def table(rng, n, noise=0.1):
    x = rng.normal(size=(n, 3))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] + rng.normal(0, noise, n)


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


def blend(first, second, nu):
    r = cdist(first, second)
    halves = np.exp(-r) * np.array([1 + 0 * r, 1 + r, 1 + r + r**2 / 3])
    return np.tensordot((1 - np.abs(nu - np.array([0.5, 1.5, 2.5]))).clip(0), halves, 1)


@pytest.mark.parametrize("nu", [-0.3, 0.8])
def test_the_gradient_is_that_of_leaving_each_row_out(rng, nu):
    x, y, weights = rng.lognormal(size=(25, 3)), rng.normal(size=(25, 2)), rng.random(25) + 0.5
    problem = learnt_kernel._Problem(*InputMap.standardising(x), y, weights, 0.1)
    point = {name: rng.normal(0, 0.1, zero.shape) for name, zero in problem.zeros().items()}
    point["nu"] = np.array(nu)

    def loss(point):
        z = problem.inputs(point).of_squashed(problem.squashed)
        matrix = blend(z, z, problem.kernel(point).nu) + np.diag(problem.alpha(point) / weights)
        total = 0
        for row, rest in enumerate(~np.eye(25, dtype=bool)):
            guess = matrix[row, rest] @ np.linalg.solve(matrix[np.ix_(rest, rest)], y[rest])
            total += weights[row] * np.sum((guess - y[row]) ** 2)
        return np.log(total)

    for name, gradient in problem.gradient(point, np.arange(25)).items():
        step = 1e-5 * gradient / np.linalg.norm(gradient)
        ahead, behind = (loss(point | {name: point[name] + sign * step}) for sign in (1, -1))
        assert (ahead - behind) / 2 == pytest.approx(np.vdot(step, gradient), rel=1e-4), name


def test_each_solver_is_kriging_with_the_learnt_kernel(rng, solver):
    (x, y), weights = table(rng, 900), rng.integers(0, 3, 900) * 5.0
    model, queries = dk.KernelRidge().fit(x, y, weights), rng.normal(size=(20, 3))
    assert model.solver_ == solver
    learnt = model._model.learnt
    z, asked = (learnt.kernel.inputs._of_block(np.dtype(float), each) for each in (x, queries))
    mean = np.average(y, weights=weights)
    if solver == "neighbors":
        expected = []
        for query, order in zip(asked, cdist(asked, z).argsort(axis=1), strict=True):
            near = order[: learnt.n_neighbors]
            near = near[weights[near] > 0]
            system = blend(z[near], z[near], model.nu_) + np.diag(model.alpha_ / weights[near])
            duals = np.linalg.solve(system, y[near] - mean)
            expected.append(mean + blend([query], z[near], model.nu_)[0] @ duals)
    else:
        landmarks = z[model.landmark_indices_]
        expected = blend(asked, landmarks, model.nu_) @ model.dual_coef_ + model.intercept_
        # At the optimum the weighted residuals sum to zero, and balance the penalty.
        residuals = weights * (y - model.predict(x))
        assert abs(residuals.sum()) < 1e-4
        penalty = model.alpha_ * blend(landmarks, landmarks, model.nu_) @ model.dual_coef_
        np.testing.assert_allclose(blend(landmarks, z, model.nu_) @ residuals, penalty, atol=1e-3)
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-6)


def test_the_validated_error_and_the_deviations_are_those_of_new_rows(rng, solver):
    x, y = table(rng, 6000, 0)
    noise = np.where(x[:, 0] > 0, 0.4, 0.1)
    y += rng.normal(0, noise)
    model = dk.KernelRidge().fit(x[:3000], y[:3000])
    means, deviations = model.predict(x[3000:], return_std=True)
    assert rmse(means, y[3000:]) < 1.1 * rmse(noise, 0)
    assert model.validation_error_ == pytest.approx(rmse(means, y[3000:]), rel=0.1)
    assert 0.87 < np.mean(np.abs(means - y[3000:]) < 1.645 * deviations) < 0.93
    assert np.median(deviations[x[3000:, 0] > 1]) > 2 * np.median(deviations[x[3000:, 0] < -1])


def test_containers_plans_and_pickles_change_nothing(rng, put, solver, request):
    x, y = table(rng, 700)
    expected = dk.KernelRidge().fit(x, y).predict(x[:50], return_std=True)
    sparse = dk.KernelRidge().fit(csr_array(x), y).predict(csr_array(x[:50]), return_std=True)
    np.testing.assert_allclose(sparse, expected, atol=1e-7)
    for container, fixture in ("dask", "small_plans"), ("zarr", "client"):
        request.getfixturevalue(fixture)
        model = dk.KernelRidge().fit(put(x, container), put(y, container))
        found = pickle.loads(pickle.dumps(model)).predict(put(x[:50], container), return_std=True)
        assert all(isinstance(each, da.Array) for each in found)
        np.testing.assert_allclose(da.compute(*found), expected, atol=1e-7)


def test_the_model_answers_for_the_data_that_was_given(rng, put, solver):
    x, y = table(rng, 700)
    queries = x[:9].copy()
    path = put(x, "zarr")
    models = [dk.KernelRidge().fit(each, y) for each in (x, path)]
    expected = models[0].predict(queries, return_std=True)
    x[:], y[:] = 0, 0
    shutil.rmtree(path)
    for model in models:
        np.testing.assert_allclose(model.predict(queries, return_std=True), expected, atol=1e-7)


def test_length_scales_are_in_the_features_units_and_tell_which_matter(rng):
    x, y = table(rng, 400)
    x = np.column_stack([x, np.ones(400)])
    units = np.array([1e-6, 1e9, 3, 1])
    plain, scaled = dk.KernelRidge().fit(x, y), dk.KernelRidge().fit(units * (x + 7), 1e6 + y)
    np.testing.assert_allclose(scaled.length_scales_, units * plain.length_scales_, rtol=1e-3)
    np.testing.assert_allclose(scaled.predict(units * (x + 7)) - 1e6, plain.predict(x), atol=1e-3)
    assert plain.length_scales_.argsort().tolist() == [0, 1, 2, 3]
    assert plain.length_scales_[2] > 10 * plain.length_scales_[0]
    assert plain.feature_importances_[:2].sum() > 0.99


def test_the_smoothness_follows_the_function(rng):
    x = np.sort(rng.random(400))[:, None]
    walk = np.cumsum(rng.normal(0, np.sqrt(np.diff(x[:, 0], prepend=0))))
    assert dk.KernelRidge().fit(x, walk).nu_ < 1.5 <= dk.KernelRidge().fit(x, np.sin(9 * x)).nu_


@pytest.mark.parametrize("alpha", [0.3, 0, [0.01, 1e6]])
def test_a_given_penalty_and_smoothness_are_kept(rng, alpha):
    x, y = table(rng, 200)
    model = dk.KernelRidge(alpha, nu=0.5).fit(x, np.column_stack([y, y]))
    assert np.array_equal(model.alpha_, alpha) and model.nu_ == 0.5
    errors = np.std(model.predict(x) - y[:, None], axis=0)
    assert errors[0] < 0.4 and (errors[1] > 1) == isinstance(alpha, list)


@pytest.mark.parametrize(
    "given", [{"gamma": "median"}, {"n_columns": 1000}, {"method": "rpcholesky"}]
)
def test_any_word_on_the_kernel_stops_the_learning(rng, given):
    x, y = table(rng, 100)
    model = dk.KernelRidge(**given).fit(x, y)
    assert not hasattr(model, "length_scales_")
    np.testing.assert_array_equal(
        model.predict(x), dk.KernelRidge(kernel="rbf").fit(x, y).predict(x)
    )


AWKWARD = {
    "constant": lambda rng, x: np.column_stack([x, np.full(len(x), 1e300)]),
    "duplicated": lambda rng, x: np.tile(x, 4),
    "irrelevant": lambda rng, x: np.column_stack([x, rng.normal(0, 100, (len(x), 20))]),
    "unix time": lambda rng, x: np.column_stack([x * 1e-3, rng.uniform(1.6e9, 1.7e9, len(x))]),
    "outliers": lambda rng, x: np.where(np.arange(len(x))[:, None] < 5, 1e308 * np.sign(x), x),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_features_do_little_harm(rng, name):
    x, y = table(rng, 1000)
    x = AWKWARD[name](rng, x)
    assert rmse(dk.KernelRidge().fit(x[:500], y[:500]).predict(x[500:]), y[500:]) < 0.25


def test_gross_outliers_among_the_targets_are_drawn_in_and_reported(rng):
    x, y = table(rng, 1000)
    y[:3] = 999_999, -1e4, 1e300
    with pytest.warns(dk.AccuracyWarning, match="gross outlier in 3 of 500 rows"):
        model = dk.KernelRidge().fit(x[:500], y[:500])
    assert rmse(model.predict(x[500:]), y[500:]) < 0.35


@pytest.mark.filterwarnings("error")
def test_huge_targets_that_the_features_explain_are_kept(rng):
    x, y = table(rng, 800)
    y += 1000 * (x[:, 2] > 2)
    assert dk.KernelRidge().fit(x, y).predict([[0, 0, 2.5]])[0] > 800


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 2, 50])
@pytest.mark.parametrize("value", [0, 0.1, 1e200])
def test_a_constant_target(rng, count, value):
    x = rng.normal(size=(count, 2))
    means, deviations = dk.KernelRidge().fit(x, np.full(count, value)).predict(x + 1, True)
    np.testing.assert_allclose(means, value, rtol=1e-14)
    assert (deviations <= 1e-14 * value).all()


@pytest.mark.parametrize(("count", "features"), [(10, 1), (10, 5), (40, 100), (100, 20)])
def test_noise_is_not_fitted(rng, count, features):
    ratios = []
    for _ in range(6):
        x, y = rng.normal(size=(count + 300, features)), rng.normal(size=count + 300)
        predicted = dk.KernelRidge().fit(x[:count], y[:count]).predict(x[count:])
        ratios.append(rmse(predicted, y[count:]) / rmse(y[:count].mean(), y[count:]))
    assert np.mean(ratios) < 1.1


def test_more_features_than_rows_that_share_a_signal(rng):
    hidden = rng.normal(size=(240, 1))
    x, y = hidden * rng.normal(size=500) + rng.normal(size=(240, 500)), hidden[:, 0]
    assert dk.KernelRidge().fit(x[:40], y[:40]).score(x[40:], y[40:]) > 0.85


@pytest.mark.parametrize("solver", ["neighbors"], indirect=True)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_copies_in_a_sorted_table_are_met_in_no_order(rng, solver, dtype):
    x = rng.integers(2, size=(2000, 2)).astype(dtype)
    y = x[:, 0] + rng.normal(size=2000)
    order = y.argsort()
    assert rmse(dk.KernelRidge().fit(x[order], y[order]).predict(x), x[:, 0]) < 0.3
