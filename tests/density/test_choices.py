"""Bandwidths and bins chosen from the data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import dkernel as dk
from tests import reference


def width(model):
    return model.bandwidth_ * np.sqrt(model.covariance_[0, 0])


@pytest.mark.parametrize(
    "model",
    [
        dk.KernelDensity(),
        dk.KernelDensity(covariance="identity"),
        dk.KernelDensity(kernel="epanechnikov"),
        dk.KernelDensity(bandwidth="silverman", covariance="diagonal"),
        dk.HistogramDensity(),
        dk.KNeighborsDensity(),
    ],
    ids=repr,
)
def test_a_change_of_units_changes_only_the_volume(rng, model):
    x = rng.gamma(2, size=(400, 2)) @ [[1, 0.5], [0, 3]]
    logs = model.fit(x).score_samples(x)
    np.testing.assert_allclose(logs - model.fit(1024 * x).score_samples(1024 * x), 2 * np.log(1024))


def test_the_scores_are_trimmed_leave_one_out_likelihoods(rng):
    x = rng.standard_normal((300, 1))
    model = dk.KernelDensity().fit(x)
    values, scores = model.cv_results_["value"], model.cv_results_["score"]
    for value, score in zip(values, scores, strict=True):
        logs = reference.parzen(x, None, "gaussian", value, model.covariance_)
        penalty = np.sort(logs)[3:].mean() - score
        assert -2e-3 < penalty < 2e-3 + 3 * max(0, np.log(300**-0.2 / value)) / 300
    assert values.min() < model.bandwidth_ == values[scores.argmax()] < values.max()


@pytest.mark.parametrize("outlier", [0, 1e3, 1e12])
@pytest.mark.parametrize("covariance", [None, "identity", "full"])
def test_an_outlier_does_not_set_the_bandwidth(rng, outlier, covariance):
    x = np.append(rng.standard_normal(1000), outlier)[:, None]
    assert 0.1 < width(dk.KernelDensity(covariance=covariance).fit(x)) < 0.5


def test_chance_does_not_make_the_window_narrow(rng):
    assert all(0.1 < width(dk.KernelDensity().fit(x)) < 0.5 for x in rng.normal(size=(12, 1000, 1)))


@pytest.mark.parametrize("surveyed", [300, 2000])
def test_an_outlier_does_not_set_the_shape_even_if_the_survey_misses_it(rng, monkeypatch, surveyed):
    monkeypatch.setattr("dkernel.density.bandwidths.SURVEYED", surveyed)
    x = np.vstack([rng.standard_normal((1000, 2)), [1e6, 0]])
    model = dk.KernelDensity().fit(x)
    assert np.all(abs(model.bandwidth_ * np.sqrt(model.covariance_.diagonal()) - 0.35) < 0.2)


@pytest.mark.parametrize("kernel", ["box", "tophat", "cosine"])
@pytest.mark.parametrize("features", [1, 8])
def test_bounded_windows_get_finite_scores_and_a_sound_size(rng, kernel, features):
    x = rng.standard_normal((600, features))
    model, scott = (
        dk.KernelDensity(kernel=kernel, bandwidth=way).fit(x) for way in ("cv", "scott")
    )
    assert np.isfinite(model.cv_results_["score"]).all()
    assert 0.5 < model.bandwidth_ / scott.bandwidth_ < 2.5


def test_rounded_values_get_a_window_near_their_step(rng):
    x = np.clip(np.rint(rng.normal(4, 2.5, (5000, 1))), 0, 15)
    assert 0.25 <= width(dk.KernelDensity().fit(x)) <= 1
    assert dk.HistogramDensity().fit(x).bins_ == x.max() + 1


@pytest.mark.parametrize("decimals", [3, 15])
def test_duplicates_do_not_collapse_the_choice(rng, decimals):
    x = rng.standard_normal((500, 2)).round(decimals)
    once, twice = (dk.KernelDensity().fit(rows) for rows in (x, np.tile(x, (2, 1))))
    assert 0.8 < width(twice) / width(once) < 1.25
    assert dk.HistogramDensity().fit(np.tile(x, (2, 1))).bins_ < 20


def test_bins_follow_the_amount_of_data_and_stay_bounded(rng):
    x = rng.standard_normal((30_000, 1))
    few, many = (dk.HistogramDensity().fit(rows).bins_ for rows in (x[:200], x))
    assert 4 <= few < 30 < many < 200
    x[0] = 1e12
    assert dk.HistogramDensity().fit(x).bins_ <= 10_000


def test_two_narrow_modes_get_a_far_smaller_window_than_scotts(rng):
    x = rng.standard_normal((1000, 1)) + 1e7 * rng.integers(0, 2, (1000, 1))
    assert 0.1 < width(dk.KernelDensity().fit(x)) < 0.6


@pytest.mark.parametrize("model", [dk.KernelDensity, dk.HistogramDensity, dk.KNeighborsDensity])
def test_degenerate_samples_have_finite_densities(model):
    line = np.arange(30.0)[:, None] * [1, 2, 0]
    for x in (load_digits().data[:300], line, np.ones((30, 2)), line[:2], line[:1]):
        assert np.isfinite(model().fit(x).score_samples(x)).all()


def test_letter_skin_and_segment(data_folder):
    column = np.load(data_folder / "real" / "letter.npz")["X"][:, :1]
    assert 0.25 <= width(dk.KernelDensity().fit(column)) <= 1
    assert dk.HistogramDensity().fit(column).bins_ == 16
    assert width(dk.KernelDensity().fit(np.load(data_folder / "real" / "skin.npz")["X"])) > 0.25
    segment = pd.read_csv(data_folder / "uci" / "segment.csv").drop(columns="label")
    assert np.isfinite(dk.KernelDensity().fit(segment).score_samples()).all()
