"""Bounds and the sphere."""

import itertools

import numpy as np
import pytest
from scipy import stats

import dkernel as dk
from tests import reference
from tests.density.test_kde import KERNELS, assert_promised

ROUND = [kernel for kernel in KERNELS if kernel != "box"]


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "epanechnikov", "box"])
@pytest.mark.parametrize("leave_out", [False, True])
def test_bounds_sum_the_mirror_images(rng, kernel, leave_out):
    x = rng.random((12, 3)) * [1, 2, 1] + [3, 0, 0]
    options = {"kernel": kernel, "bandwidth": 0.4, "bounds": [(3, 4), (None, 2), None]}
    logs = dk.KernelDensity(**options).fit(x).score_samples(None if leave_out else x[:4] + 1e-3)
    for at, query in enumerate(x[:4] + (0 if leave_out else 1e-3)):
        first = np.append(query[0], 6 - query[0]) + 2 * np.arange(-8, 9)[:, None]
        images = list(itertools.product(first.ravel(), [query[1], 4 - query[1]], query[2:]))
        rows = np.delete(x, at, axis=0) if leave_out else x
        wanted = np.logaddexp.reduce(reference.parzen(rows, images, kernel, 0.4), keepdims=True)
        assert_promised(logs[at : at + 1], wanted)


def test_no_dip_at_a_bound_and_nothing_beyond(rng):
    model = dk.KernelDensity(bounds=[(0, 1)]).fit(rng.random((3000, 1)))
    assert np.exp(model.score_samples([[0], [0.5], [1]])) == pytest.approx(1, abs=0.1)
    assert (model.score_samples([[-1e-9], [1.1]]) == -np.inf).all()
    falling = dk.KernelDensity(bounds=(0, None)).fit(rng.exponential(size=(5000, 1)))
    assert np.exp(falling.score([[0]])) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("options", [{}, {"bandwidth": "scott"}, {"kernel": "linear"}])
def test_a_bounded_estimate_integrates_to_one_and_draws_follow_it(rng, options):
    x = rng.beta(0.9, 2, (400, 1)) * [1, 3] + rng.exponential(size=(400, 2)) * [0, 1]
    model = dk.KernelDensity(bounds=[(0, 1), (0, None)], **options).fit(x)
    (across, up), densities = model.grid(150)
    marginal = np.trapezoid(densities, up)
    assert np.trapezoid(marginal, across) == pytest.approx(1, abs=5e-3)
    drawn = model.sample(3000)
    assert drawn.min() >= 0 and drawn[:, 0].max() <= 1 and across[0] >= 0 and across[-1] <= 1
    assert reference.ks_pvalue(drawn[:, 0], across, marginal) > 0.01


def test_the_gaussian_window_on_the_sphere_is_von_mises_fishers(rng):
    x = np.column_stack([np.arcsin(rng.uniform(-1, 1, 30)), rng.uniform(-np.pi, np.pi, 30)])
    vectors = np.column_stack(
        [np.cos(x[:, :1]) * np.c_[np.cos(x[:, 1]), np.sin(x[:, 1])], np.sin(x[:, 0])]
    )
    for bandwidth in (0.01, 0.5, 4):
        model = dk.KernelDensity(metric="haversine", bandwidth=bandwidth).fit(x[:20])
        logs = [stats.vonmises_fisher(mean, bandwidth**-2).logpdf(vectors) for mean in vectors[:20]]
        assert_promised(model.score_samples(x), np.logaddexp.reduce(logs) - np.log(20))


@pytest.mark.parametrize("kernel", ROUND)
@pytest.mark.parametrize("options", [{}, {"bandwidth": 1.6, "adaptive": 0.5}])
def test_it_integrates_to_one_over_the_sphere_and_draws_follow_it(rng, kernel, options):
    """Half the samples lie around a pole, and half astride the date line."""
    latitudes = np.append(np.pi / 2 - abs(rng.normal(0, 0.3, 60)), rng.normal(0, 0.3, 60))
    longitudes = np.append(rng.uniform(-np.pi, np.pi, 60), rng.vonmises(np.pi, 10, 60))
    model = dk.KernelDensity(kernel=kernel, metric="haversine", **options)
    (up, across), densities = model.fit(np.c_[latitudes, longitudes]).grid(
        120, [(-np.pi / 2, np.pi / 2), (-np.pi, np.pi)]
    )
    marginal = np.trapezoid(densities, across) * np.cos(up)
    assert np.trapezoid(marginal, up) == pytest.approx(1, abs=5e-3)
    assert reference.ks_pvalue(model.sample(2000)[:, 0], up, marginal) > 0.005


@pytest.mark.parametrize("middle", [(0.7, -2), (1.4, 0), (0, np.pi)])
def test_the_default_grid_holds_the_mass_on_the_sphere(rng, middle):
    x = rng.normal(middle, 0.03, (300, 2))
    x[:, 1] = (x[:, 1] + np.pi) % (2 * np.pi) - np.pi
    (up, across), densities = dk.KernelDensity(metric="haversine").fit(x).grid()
    assert np.trapezoid(np.trapezoid(densities, across) * np.cos(up), up) == pytest.approx(
        1, abs=0.02
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": [(0, 1), (0.5, None)]}, "in feature 1, outside its bounds"),
        ({"bounds": [(1, 0), None]}, "bounds of feature 0 are in the wrong order"),
        ({"bounds": (0, 1)}, "bounds must be 2 pair"),
        ({"bounds": [(0, np.nan), None]}, "bounds must be"),
        ({"bounds": [(0, 1), None], "bandwidth": 1e3}, "smaller bandwidth"),
        ({"bounds": [(0, 1), None], "covariance": [[2, 1], [1, 2]]}, "covariance correlates"),
        ({"metric": "cosine"}, "metric must be"),
        ({"metric": "haversine", "kernel": "box"}, "kernel='box' does not apply"),
        ({"metric": "haversine", "covariance": "full"}, "covariance does not apply"),
        ({"metric": "haversine", "bounds": [(0, 1)] * 2}, "bounds does not apply"),
    ],
)
def test_bad_parameters_are_refused_by_name(rng, options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.KernelDensity(**options).fit(rng.random((20, 2)))


def test_degrees_and_too_many_bounds_are_refused(rng):
    with pytest.raises(dk.InputError, match="radians"):
        dk.KernelDensity(metric="haversine").fit([[48.9, 2.4], [51.5, -0.1]])
    with pytest.raises(dk.InputError, match="at most 10"):
        dk.KernelDensity(bounds=[(0, 1)] * 11).fit(rng.random((20, 11)))
