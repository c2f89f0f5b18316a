"""scikit-learn's conventions, the classifier, and the same answers from every container."""

import pickle

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import dkernel as dk
from tests import reference

DENSITIES = [dk.KernelDensity(), dk.HistogramDensity(), dk.KNeighborsDensity()]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("model", [*DENSITIES, dk.DensityClassifier()], ids=repr)
def test_scikit_learns_checks(model):
    check_estimator(model)


def test_score_is_the_total_log_likelihood_that_searches_use(rng):
    x = rng.standard_normal((200, 1))
    search = GridSearchCV(dk.KernelDensity(), {"bandwidth": [0.01, 0.4, 10]}).fit(x)
    assert search.best_params_ == {"bandwidth": 0.4}
    assert search.score(x) == pytest.approx(reference.parzen(x, x, bandwidth=0.4).sum())


def test_probabilities_are_prior_times_density(rng):
    x, y, priors = rng.standard_normal((90, 2)), rng.choice(["a", "b", "c"], 90), [5, 0, 3]
    model = dk.DensityClassifier(dk.KernelDensity(bandwidth=0.5), priors=priors).fit(x, y)
    joint = np.exp([reference.parzen(x[y == name], x, bandwidth=0.5) for name in "abc"]).T * priors
    np.testing.assert_allclose(model.predict_proba(x), joint / joint.sum(axis=1, keepdims=True))
    assert model.predict(x).tolist() == ["abc"[at] for at in joint.argmax(axis=1)]
    assert np.isfinite(model.predict_log_proba([[1e3, 0]])[0, [0, 2]]).all()


def test_where_every_density_is_zero_the_priors_decide():
    model = dk.DensityClassifier(dk.HistogramDensity(4)).fit([[0], [1], [2], [3]], [0, 1, 1, 1])
    assert model.predict_proba([[9]])[0] == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize("density", DENSITIES, ids=repr)
def test_classes_of_one_or_two_rows_claim_their_surroundings(rng, density):
    x = np.vstack([rng.standard_normal((200, 2)), [[9, 9], [9, 9.001], [-9, 9]]])
    model = dk.DensityClassifier(density).fit(x, [0] * 200 + [1, 1, 2])
    assert model.predict([[0, 0], [8.8, 8.8], [-8.8, 8.8]]).tolist() == [0, 1, 2]


def test_constant_features_in_digits_do_no_harm():
    x, y = load_digits(return_X_y=True)
    assert dk.DensityClassifier().fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.95


def test_ecoli(data_folder):
    table = pd.read_csv(data_folder / "as-published" / "ecoli.data", sep=r"\s+", header=None)
    x, y = table.iloc[:, 1:8].to_numpy(), table[8].to_numpy()
    assert dk.DensityClassifier().fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.8


def test_bad_classifier_parameters_are_refused():
    for options, message in [({"priors": [1, -1]}, "priors must"), ({"estimator": 3}, "estimator")]:
        with pytest.raises(dk.InputError, match=message):
            dk.DensityClassifier(**options).fit([[0], [1]], [0, 1])


def answers(put, container):
    rng = np.random.default_rng(1)
    x, weights = rng.standard_normal((2200, 2)).round(1), rng.integers(0, 3, 2200)
    x, y, queries = x[np.argsort(x[:, 0])], (x[:, 1] > 0.5) * 1, x[:200]
    x, y, queries, weights = (put(each, container) for each in (x, y, queries, weights))
    kernel = dk.KernelDensity(bandwidth="scott", rtol=1e-2).fit(x, sample_weight=weights)
    chosen, histogram = dk.KernelDensity().fit(x), dk.HistogramDensity().fit(x, None, weights)
    balls, box = dk.KNeighborsDensity(3).fit(x), dk.KernelDensity(kernel="box", bandwidth=1)
    classifier = dk.DensityClassifier(dk.KernelDensity(bandwidth="scott")).fit(x, y)
    lazy = [kernel.score_samples(), box.fit(x).score_samples(queries), histogram.score_samples()]
    lazy += [balls.score_samples(queries), classifier.predict_proba(queries)]
    assert all(isinstance(each, np.ndarray) == (container == "numpy") for each in lazy)
    eager = [chosen.bandwidth_, histogram.bins_, kernel.grid(16)[1], kernel.sample(5)]
    return [*map(np.asarray, lazy), *eager, classifier.score(x, y)]


def assert_same_answers(put, container, expected):
    for got, wanted in zip(answers(put, container), expected, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-9, 1e-12)


@pytest.fixture
def coarse_plans(small_plans, monkeypatch):
    """Several blocks and streams, but not hundreds of tasks."""
    monkeypatch.setattr("dkernel.engine.limits.INLINE_WORK", 1e7)
    monkeypatch.setattr("dkernel.engine.limits.TASK_BYTES", 1 << 20)


@pytest.mark.parametrize("container", ["zarr", "npy", "dask"])
def test_every_container_gives_the_same(put, coarse_plans, container):
    assert_same_answers(put, container, answers(put, "numpy"))


def test_a_cluster_gives_the_same(put, coarse_plans, request):
    expected = answers(put, "numpy")
    request.getfixturevalue("client")
    assert_same_answers(put, "zarr", expected)


def adaptive_answers(put, container, folder):
    rng = np.random.default_rng(2)
    prices = rng.lognormal(0, 1, (1500, 1)) * (rng.random((1500, 1)) > 0.2)
    bounded = dk.KernelDensity(bounds=(0, None)).fit(put(prices, container))
    places = put(rng.standard_t(3, (1500, 2)).clip(-30, 30) / 20, container)
    sphere = dk.KernelDensity(metric="haversine").fit(places)
    assert bounded.adaptive_ > 0 and sphere.adaptive_ > 0
    logs = bounded.score_samples()
    if container != "numpy":
        dk.to_zarr(logs, folder / "logs.zarr")
        logs = zarr.open_array(folder / "logs.zarr", mode="r")[:]
    results = [logs, bounded.cdf(put(prices[:99], container)), bounded.grid(32)[1]]
    return [*map(np.asarray, results), np.asarray(sphere.score_samples()), sphere.sample(5)]


@pytest.mark.parametrize("container", ["zarr", "dask"])
def test_adaptive_windows_bounds_and_the_sphere_on_a_cluster(
    put, coarse_plans, monkeypatch, request, tmp_path, container
):
    monkeypatch.setattr("dkernel.density.survey.SURVEYED", 256)
    expected = adaptive_answers(put, "numpy", tmp_path)
    request.getfixturevalue("client")
    for got, wanted in zip(adaptive_answers(put, container, tmp_path), expected, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-9, 1e-12)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_many_blocks_give_the_definition(rng, small_plans, kernel):
    x, weights = np.sort(rng.standard_normal((2200, 2)), axis=0), rng.random(2200)
    weights[:1024] = 0
    model = dk.KernelDensity(kernel=kernel, bandwidth=0.05).fit(x, sample_weight=weights)
    expected = reference.parzen(x, None, kernel, 0.05, None, weights)
    np.testing.assert_allclose(model.score_samples(), expected, 1e-9, 1e-9)


@pytest.mark.parametrize("model", [*DENSITIES, dk.DensityClassifier()], ids=repr)
def test_a_pickle_holds_only_the_path_of_stored_rows(rng, put, model):
    x, y = rng.standard_normal((5000, 2)), rng.integers(0, 2, 5000)
    model = clone(model).fit(put(x, "npy"), put(y, "npy"))
    score = model.score(x[:20], y[:20])
    assert len(saved := pickle.dumps(model)) < x.nbytes / 4
    assert pickle.loads(saved).score(x[:20], y[:20]) == pytest.approx(score)


@pytest.mark.parametrize("model", [*DENSITIES, dk.KernelDensity(bandwidth=1)], ids=repr)
def test_a_bad_value_in_a_store_is_reported_by_fit(rng, put, model):
    x = rng.random((900, 2))
    x[899, 1] = np.nan
    with pytest.raises(dk.InputError, match="row 899, column 1"):
        clone(model).fit(put(x, "zarr"))
