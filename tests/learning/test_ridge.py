"""Kernel ridge regression against scikit-learn's, and against least squares on its landmarks."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge as Exact
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import dkernel as dk
from dkernel.lowrank import gram
from tests import reference


def problem(rng, n, features=4, dtype=np.float64):
    x = rng.normal(size=(n + 50, features)).astype(dtype)
    y = np.column_stack([np.sin(x[:n, 0]) * x[:n, 1], x[:n, 2] ** 2]) + rng.normal(0, 0.1, (n, 2))
    return x[:n], y, x[n:]


def least_squares(x, y, queries, landmarks, gamma, alpha, weights=None, intercept=True):
    """By an orthogonal decomposition of the stacked system, which forms no Gram matrix."""
    columns, asked = (np.exp(-gamma * squared(each, landmarks)) for each in (x, queries))
    values, vectors = np.linalg.eigh(reference.kernel(landmarks, gamma=gamma))
    roots = np.sqrt(np.ones(len(x)) if weights is None else weights)[:, None]
    penalty = (vectors * np.sqrt(alpha * values.clip(0))).T
    if intercept:
        columns, asked = (np.column_stack([each, np.ones(len(each))]) for each in (columns, asked))
        penalty = np.pad(penalty, ((0, 0), (0, 1)))
    system = np.vstack([roots * columns, penalty])
    sides = np.vstack([roots * y, np.zeros((len(landmarks), y.shape[1]))])
    return asked @ np.linalg.lstsq(system, sides, rcond=1e-14)[0]


def squared(x, y):
    from scipy.spatial.distance import cdist

    return cdist(x, y, "sqeuclidean")


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "polynomial", "linear", "cosine"])
@pytest.mark.parametrize("alpha", [0.01, [0.1, 3.0]])
def test_all_columns_give_scikit_learns(rng, kernel, alpha):
    (x, y, queries), weights = problem(rng, 200), rng.integers(0, 4, 200)
    ours, theirs = (
        kind(alpha=alpha, kernel=kernel, gamma=0.3).fit(x, y, weights)
        for kind in (partial(dk.KernelRidge, fit_intercept=False), Exact)
    )
    np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries), atol=1e-8)
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-7)


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-6), (np.float32, 2e-3)])
@pytest.mark.parametrize(
    "features, gamma, alpha",
    [(30, 0.02, 0.01), (6, 0.1, 1.0), (6, 0.02, 1e-6), (3, 0.2, 1e-4), (4, 1e-3, 1e-3)],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_the_fit_is_the_best_on_its_landmarks(
    rng, dtype, tolerance, features, gamma, alpha, intercept
):
    (x, y, queries), weights = problem(rng, 2000, features, dtype), rng.random(2000)
    model = dk.KernelRidge(alpha, gamma=gamma, n_columns=200, fit_intercept=intercept).fit(
        x, y, weights
    )
    expected = least_squares(
        x, y, queries, x[model.landmark_indices_], gamma, alpha, weights, intercept
    )
    predicted = model.predict(queries)
    assert predicted.dtype == dtype
    assert np.linalg.norm(predicted - expected) < tolerance * np.linalg.norm(expected)


def test_a_pass_that_was_too_rough_is_made_again(rng, monkeypatch):
    x, y, queries = problem(rng, 2000, 6, np.float32)
    monkeypatch.setattr(gram, "_HOPELESS", np.inf)
    model = dk.KernelRidge(1e-6, gamma=0.02, n_columns=200).fit(x, y)
    expected = least_squares(x, y, queries, x[model.landmark_indices_], 0.02, 1e-6)
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-3)


@pytest.mark.parametrize("columns", [15, 40])
@pytest.mark.parametrize("intercept", [True, False])
def test_scores_are_those_of_leaving_each_row_out(rng, columns, intercept):
    (x, y, _), weights = problem(rng, 40), rng.random(40) * (rng.random(40) > 0.2)
    model = dk.KernelRidge("cv", gamma=0.2, n_columns=columns, fit_intercept=intercept).fit(
        x, y, weights
    )
    values, scores = model.cv_results_["value"], model.cv_results_["score"]
    assert model.alpha_ == values[scores.argmax()]
    landmarks = x[model.landmark_indices_]
    for at in (10, 25):
        left_out = [
            least_squares(
                x,
                y,
                x[[row]],
                landmarks,
                0.2,
                values[at],
                weights * (np.arange(40) != row),
                intercept,
            )
            for row in range(40)
        ]
        errors = ((np.vstack(left_out) - y) ** 2).mean(axis=1)
        assert -scores[at] == pytest.approx(np.average(errors, weights=weights), rel=1e-6)
    fixed = dk.KernelRidge(model.alpha_, gamma=0.2, n_columns=columns, fit_intercept=intercept).fit(
        x, y, weights
    )
    np.testing.assert_allclose(model.predict(x), fixed.predict(x), atol=1e-8)
    for each in model, fixed:
        assert each.validation_error_**2 == pytest.approx(-scores.max(), rel=1e-6)


@pytest.mark.parametrize("noise", [0.0, 0.1, 2.0])
def test_the_chosen_penalty_is_nearly_the_best(rng, noise):
    x, queries = rng.normal(size=(2, 1500, 3))
    y, truth = np.sin(2 * x[:, 0]) + rng.normal(0, noise, 1500), np.sin(2 * queries[:, 0])
    errors = [
        np.mean((dk.KernelRidge(alpha, n_columns=150).fit(x, y).predict(queries) - truth) ** 2)
        for alpha in ["cv", *10.0 ** np.arange(-8, 3)]
    ]
    assert errors[0] < 1.6 * min(errors[1:])


def test_validation_finds_the_few_rows_that_have_weight(rng):
    x = rng.normal(size=(200_000, 1))
    weights = np.isin(np.arange(len(x)), np.arange(5) * 1000 + 1)
    model = dk.KernelRidge("cv", n_columns=8, fit_intercept=False).fit(x, x[:, 0], weights)
    assert np.isfinite(model.cv_results_["score"]).all()
    assert model.cv_results_["score"][0] == pytest.approx(-np.mean(x[weights] ** 2), rel=0.1)


@pytest.mark.parametrize("columns", [20, 100])
@pytest.mark.parametrize("alpha", [0, "cv"])
def test_a_singular_system_has_its_least_squares_solution(rng, columns, alpha):
    x = np.repeat(rng.normal(size=(10, 2)), 5, axis=0)
    model = dk.KernelRidge(alpha, gamma=2.0, n_columns=columns).fit(x, x[:, 0])
    np.testing.assert_allclose(model.predict(x), x[:, 0], atol=1e-4)


@pytest.mark.parametrize("columns", [60, 300])
def test_sparse_points_and_the_matrix_itself_give_the_same_fit(rng, columns):
    x, y, queries = problem(rng, 300)
    options = {"n_columns": columns, "method": "uniform"}
    expected = dk.KernelRidge(gamma=0.3, **options).fit(x, y).predict(queries)
    model = dk.KernelRidge(gamma=0.3, **options).fit(sparse.csr_array(x), y)
    np.testing.assert_allclose(model.predict(sparse.csr_array(queries)), expected, atol=1e-8)
    model = dk.KernelRidge(kernel="precomputed", **options).fit(reference.kernel(x, gamma=0.3), y)
    similarities = reference.kernel(queries, x, gamma=0.3)
    np.testing.assert_allclose(model.predict(similarities), expected, atol=1e-8)


def test_it_works_in_a_search(rng):
    x, y, _ = problem(rng, 300)
    search = GridSearchCV(dk.KernelRidge(0.01, n_columns=80), {"gamma": [0.1, 100.0]}, cv=2)
    assert search.fit(x, y).best_params_ == {"gamma": 0.1}


@pytest.mark.parametrize("container", ["numpy", "zarr"])
@pytest.mark.parametrize("columns", [10, 100])
def test_bad_targets_are_refused_by_name(rng, put, container, columns):
    x, y, _ = problem(rng, 50)
    model = dk.KernelRidge(n_columns=columns)
    with pytest.raises(dk.InputError, match="y has 49 rows, but 50"):
        model.fit(x, put(y[1:], container))
    y[17, 1] = np.nan
    with pytest.raises(dk.InputError, match="y contains NaN at row 17, column 1"):
        model.fit(x, put(y, container))


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": -1},
        {"alpha": "auto"},
        {"alpha": [1, 2, 3]},
        {"n_columns": 0},
        {"method": "x"},
        {"nu": 1.0},
        {"fit_intercept": "no"},
    ],
)
def test_bad_parameters_are_refused_by_name(rng, options):
    with pytest.raises(dk.InputError, match=next(iter(options))):
        dk.KernelRidge(**options).fit(*problem(rng, 20)[:2])


@pytest.mark.parametrize("columns", [130, 1000])
@pytest.mark.parametrize("scale", [0.0, 1e-200, 1e200])
def test_targets_of_any_size_give_the_same_fit(rng, columns, scale):
    x, y, queries = problem(rng, 800, 10)
    model = dk.KernelRidge("cv", n_columns=columns)
    expected = model.fit(x, y).predict(queries)
    predicted = model.fit(x, y * scale).predict(queries)
    np.testing.assert_allclose(predicted, expected * scale, atol=1e-8 * scale)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_weights_beyond_float32_give_the_same_fit(rng, scale):
    x, y, queries = problem(rng, 800, 10, np.float32)
    expected = dk.KernelRidge(1, n_columns=130).fit(x, y).predict(queries)
    model = dk.KernelRidge(scale, n_columns=130).fit(x, y, np.full(800, scale))
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-3)


@pytest.mark.parametrize("columns", [50, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_target_far_from_zero(rng, columns, dtype):
    x, y, queries = problem(rng, 300, dtype=dtype)
    near, far = (dk.KernelRidge(n_columns=columns).fit(x, y + shift) for shift in (0, 1e9))
    np.testing.assert_allclose(far.predict(queries) - 1e9, near.predict(queries), atol=1e-3)
    columns = reference.kernel(queries, x[near.landmark_indices_], gamma=near.gamma_)
    expected = columns @ near.dual_coef_ + near.intercept_
    np.testing.assert_allclose(near.predict(queries), expected, atol=1e-3)


def test_a_linear_kernel_gives_ridge_regression_with_its_intercept(rng):
    (x, y, queries), weights = problem(rng, 100), rng.random(100)
    for alpha in 0, 2:
        ours = dk.KernelRidge(alpha, kernel="linear").fit(x + 3, y, weights)
        theirs = Ridge(alpha).fit(x + 3, y, weights)
        np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries), atol=1e-7)


@pytest.mark.parametrize("options", [{"n_columns": 100}, {"kernel": "laplacian", "alpha": 0.1}])
def test_deviations_cover_new_observations_and_grow_away_from_the_data(rng, options):
    x, y, _ = problem(rng, 5000)
    model = dk.KernelRidge(**options).fit(x[:1000], y[:1000])
    means, deviations = model.predict(x[1000:], return_std=True)
    covered = np.mean(np.abs(means - y[1000:]) < 1.645 * deviations, axis=0)
    np.testing.assert_allclose(covered, 0.9, atol=0.05)
    assert (model.predict(x[:1] + 50, return_std=True)[1] > 2 * np.median(deviations, 0)).all()


def test_a_precomputed_matrix_has_no_deviations(rng):
    x, y, _ = problem(rng, 30)
    model = dk.KernelRidge(kernel="precomputed").fit(x @ x.T, y)
    with pytest.raises(dk.InputError, match="return_std"):
        model.predict(x @ x.T, return_std=True)
