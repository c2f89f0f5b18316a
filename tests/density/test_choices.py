"""Bandwidths and bins chosen from the data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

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


def test_the_scores_are_leave_one_out_likelihoods_with_nothing_trimmed(rng):
    x = rng.standard_normal((300, 1))
    model = dk.KernelDensity(adaptive=0).fit(x)
    values, scores = model.cv_results_["value"], model.cv_results_["score"]
    for value, score in zip(values, scores, strict=True):
        logs = reference.parzen(x, None, "gaussian", value, model.covariance_)
        assert score == pytest.approx(logs.mean(), abs=3e-3)
    assert values.min() < values[scores.argmax()] <= model.bandwidth_ < values.max()


@pytest.mark.parametrize("outlier", [0, 1e3, 1e12])
@pytest.mark.parametrize("covariance", [None, "identity", "full"])
def test_an_outlier_does_not_set_the_bandwidth(rng, outlier, covariance):
    x = np.append(rng.standard_normal(1000), outlier)[:, None]
    assert 0.1 < width(dk.KernelDensity(covariance=covariance).fit(x)) < 0.5


def test_chance_does_not_make_the_window_narrow(rng):
    assert all(0.1 < width(dk.KernelDensity().fit(x)) < 0.5 for x in rng.normal(size=(12, 1000, 1)))


@pytest.mark.parametrize("surveyed", [300, 2000])
def test_an_outlier_does_not_set_the_shape_even_if_the_survey_misses_it(rng, monkeypatch, surveyed):
    monkeypatch.setattr("dkernel.density.survey.SURVEYED", surveyed)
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


def peaks(model, low, high):
    logs = model.score_samples(np.linspace(low, high, 4000)[:, None])
    return np.count_nonzero((logs[1:-1] > logs[2:]) & (logs[1:-1] > logs[:-2]))


def test_heaps_are_smoothed_away(rng):
    x = np.rint(rng.lognormal(6, 0.5, (8000, 1)))
    heaped = np.vstack([x[:800].round(-2), x[800:]])
    model = dk.KernelDensity().fit(heaped)
    assert width(model) > 10 and peaks(model, 0, 1200) <= 3
    assert 0.5 < dk.HistogramDensity().fit(heaped).bins_ / dk.HistogramDensity().fit(x).bins_ < 2


def test_house_values_get_a_smooth_curve(data_folder):
    values = np.load(data_folder / "real" / "california_housing.npz")["y"][:, None]
    model = dk.KernelDensity().fit(values)
    assert width(model) > 3000 and peaks(model, 0, 520_000) < 15
    assert dk.HistogramDensity().fit(values).bins_ < 100


def test_a_constant_column_changes_nothing_for_the_others(rng):
    x = rng.standard_normal((5000, 1))
    alone = width(dk.KernelDensity().fit(x))
    assert 0.1 < alone < 0.3
    assert width(dk.KernelDensity().fit(np.c_[x, np.full(5000, 7)])) == pytest.approx(alone)


def test_a_heavy_tail_is_nearly_as_likely_as_under_the_truth(rng):
    x, held = rng.lognormal(0, 1.5, (2, 4000, 1))
    logs = dk.KernelDensity().fit(x).score_samples(held)
    assert logs.mean() > stats.lognorm(1.5).logpdf(held).mean() - 0.05


@pytest.mark.parametrize(("share", "surveyed"), [(0.5, 8192), (0.97, 8192), (0.5, 512)])
def test_zeros_leave_the_other_values_as_they_are(rng, monkeypatch, share, surveyed):
    monkeypatch.setattr("dkernel.density.survey.SURVEYED", surveyed)
    x = rng.gamma(2, 50, (5000, 1)) * (rng.random((5000, 1)) > share)
    others, axis = x[x[:, 0] > 0], np.linspace(5, 400, 50)[:, None]
    logs = dk.KernelDensity().fit(x).score_samples(axis) - np.log(len(others) / len(x))
    np.testing.assert_allclose(logs, dk.KernelDensity().fit(others).score_samples(axis), atol=0.02)
    assert 0.5 < dk.HistogramDensity().fit(x).bins_ / dk.HistogramDensity().fit(others).bins_ < 2


@pytest.mark.parametrize("model", [dk.KernelDensity, dk.HistogramDensity])
@pytest.mark.parametrize("features", [1, 2])
def test_counts_as_weights_give_what_the_repeated_rows_give(rng, model, features):
    x = rng.normal(50, 6, (3000, features)).round()
    rows, counts = np.unique(x, axis=0, return_counts=True)
    weighted = model().fit(rows, sample_weight=counts).score_samples(rows)
    np.testing.assert_allclose(weighted, model().fit(x).score_samples(rows), 1e-9)


def test_the_order_of_the_rows_changes_nothing_and_the_seed_little(rng, monkeypatch):
    monkeypatch.setattr("dkernel.density.survey.SURVEYED", 1024)
    x = rng.standard_t(3, (6000, 2))
    widths = [width(dk.KernelDensity(random_state=seed).fit(x)) for seed in range(3)]
    assert 1 < max(widths) / min(widths) < 1.5
    assert width(dk.KernelDensity().fit(x[np.argsort(x[:, 0])])) == pytest.approx(widths[0])


def test_detail_too_fine_for_the_survey_is_found_in_the_whole_sample(rng, monkeypatch):
    monkeypatch.setattr("dkernel.density.survey.SURVEYED", 256)
    x = rng.standard_normal((600, 3)).repeat(20, axis=0) + rng.normal(0, 0.01, (12_000, 3))
    assert width(dk.KernelDensity().fit(x)) < 0.03


def test_the_window_moves_from_the_shape_of_the_whole_toward_the_clusters(rng):
    x = rng.standard_normal((2000, 2)) * [0.02, 1] + rng.integers(0, 8, (2000, 1)) * [1, 0]
    across, up = np.sqrt(dk.KernelDensity().fit(x).covariance_.diagonal())
    assert up / across > 3 * x[:, 1].std() / x[:, 0].std()


def test_the_shuttles_outliers_have_low_densities(data_folder):
    arrays = np.load(data_folder / "real" / "shuttle.npz")
    x, y = arrays["X"][arrays["y"] != 4], arrays["y"][arrays["y"] != 4]
    assert roc_auc_score(y != 1, -dk.KernelDensity(rtol=1e-3).fit(x).score_samples()) > 0.85


def test_unevenly_spaced_levels_hold_their_shares(rng):
    levels = np.array([0, 1, 2.5, 5, 10, 20, 25, 50, 100, 250.0])
    counts = np.array([90, 2, 60, 140, 45, 3, 12, 70, 25, 9])
    model = dk.KernelDensity().fit(rng.permutation(levels.repeat(counts))[:, None])
    shares = model.cdf(levels + 0.75) - model.cdf(levels - 0.75)
    frequent = counts > 3
    np.testing.assert_allclose(shares[frequent], counts[frequent] / counts.sum(), rtol=0.03)
    assert model.score_samples([[35.0]])[0] > -15  # a level that was not seen


def test_a_lone_level_does_not_blur_the_others():
    x = np.array([1, 2, 3, 4, 5, 40.0]).repeat([30, 150, 20, 120, 40, 12])[:, None]
    model = dk.KernelDensity().fit(x)
    assert model.cdf(3.5) - model.cdf(2.5) < 0.15


def test_an_atom_is_narrow_however_few_the_other_values_are():
    model = dk.KernelDensity().fit(np.r_[np.zeros(500), 3, 40, 41, 170, 900][:, None])
    assert model.cdf(10) - model.cdf(-10) > 0.98
