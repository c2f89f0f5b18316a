"""Windows whose widths differ from sample to sample, against the oracle."""

import pickle

import numpy as np
import pytest

import dkernel as dk
from dkernel.backend.cpu.gauss_transform import GaussTransform
from dkernel.engine.results import collect
from tests import reference
from tests.density.test_kde import KERNELS, assert_promised


def widths_of(model):
    return collect("widths", model._model.widths.rows)[0]


def expected(model, x, queries, weights=None):
    bandwidths = model.bandwidth_ * widths_of(model)
    return reference.parzen(x, queries, model.kernel, bandwidths, model.covariance_, weights)


def test_widths_follow_the_distance_to_a_near_distinct_sample(rng):
    x = rng.standard_t(3, (400, 2))
    model = dk.KernelDensity(bandwidth=0.3, adaptive=0.5).fit(np.tile(x, (2, 1)))
    radii = np.sort(reference.distances(x, x), axis=1)[:, 10]
    wanted = np.sqrt(radii / np.exp(np.log(radii).mean()))
    np.testing.assert_allclose(widths_of(model), np.tile(wanted, 2))
    assert model.adaptive_ == 0.5 and dk.KernelDensity(bandwidth="scott").fit(x).adaptive_ == 0


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("features", "dtype"), [(2, "f8"), (7, "f4")])
def test_each_window_matches_the_definition(rng, kernel, features, dtype):
    x = (rng.standard_t(2, (1900, features)) @ rng.random((features, features)) + 50).astype(dtype)
    model = dk.KernelDensity(kernel=kernel, bandwidth="scott", adaptive=0.75).fit(x[200:])
    assert_promised(model.score_samples(x[:200]), expected(model, x[200:], x[:200]), x.dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_widths_over_many_orders_of_magnitude_and_far_queries(rng, dtype):
    x = (rng.lognormal(0, 4, (2000, 1)) * rng.standard_normal((2000, 2))).astype(dtype)
    queries = (rng.standard_normal((200, 2)) * np.logspace(-6, 18, 200)[:, None]).astype(dtype)
    model = dk.KernelDensity(bandwidth=0.3, adaptive=1).fit(x)
    assert_promised(model.score_samples(queries), expected(model, x, queries), x.dtype)


def test_leaving_out_weighted_rows_in_many_blocks(rng, small_plans, monkeypatch):
    monkeypatch.setattr("dkernel.density.survey.SURVEYED", 500)
    x, weights = rng.standard_t(3, (1500, 2)), rng.integers(0, 4, 1500) * 0.3
    model = dk.KernelDensity(bandwidth=0.2, adaptive=1).fit(x, sample_weight=weights)
    assert_promised(model.score_samples(), expected(model, x, None, weights))


@pytest.mark.parametrize(
    ("features", "rtol", "bandwidth"), [(1, 0, 0.6), (1, 1e-6, 0.1), (2, 1e-3, 0.5), (3, 0.1, 1.5)]
)
def test_series_keep_their_bound(rng, monkeypatch, features, rtol, bandwidth):
    passed, attempt = [], GaussTransform.sums

    def watched(*arguments):
        sums = attempt(*arguments)
        passed.extend(sums.sound)
        return sums

    monkeypatch.setattr(GaussTransform, "sums", watched)
    x = rng.standard_t(4, (12_000, features))
    model = dk.KernelDensity(bandwidth=bandwidth, adaptive=0.5, rtol=rtol).fit(x)
    logs = model.score_samples(x[:200] + 0.01)
    assert np.abs(np.expm1(logs - expected(model, x, x[:200] + 0.01))).max() <= max(rtol, 1e-10)
    assert np.mean(passed) > 0.3


@pytest.mark.parametrize("kernel", ["gaussian", "box", "cosine"])
def test_the_default_integrates_to_one_and_draws_follow_it(rng, kernel):
    x = np.append(rng.lognormal(0, 1, 600), np.zeros(100))[:, None]
    model = dk.KernelDensity(kernel=kernel).fit(x)
    assert np.ptp(np.log(widths_of(model))) > 3
    axis = np.sinh(np.linspace(-13, 13, 100_001)) / 1000
    densities = np.exp(model.score_samples(axis[:, None]))
    assert np.trapezoid(densities, axis) == pytest.approx(1, abs=2e-3)
    assert reference.ks_pvalue(model.sample(4000)[:, 0], axis, densities) > 0.01


def test_a_pickle_measures_the_same_widths_again(rng, put):
    x = rng.standard_t(2, (3000, 2))
    model = dk.KernelDensity().fit(put(x, "zarr"))
    assert model.adaptive_ > 0 and len(saved := pickle.dumps(model)) < x.nbytes / 4
    assert_promised(pickle.loads(saved).score_samples(x[:50]), model.score_samples(x[:50]))


@pytest.mark.parametrize("adaptive", [-0.1, 1.5, "cv", None, True, np.nan])
def test_a_bad_exponent_is_refused(adaptive):
    with pytest.raises(dk.InputError, match="adaptive must be"):
        dk.KernelDensity(adaptive=adaptive).fit([[0], [1]])
