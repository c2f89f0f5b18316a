"""Parzen estimates against the oracle, wherever rounding or pruning could spoil them."""

import numpy as np
import pytest
from scipy.stats import gaussian_kde, kstest
from sklearn.datasets import load_digits

import dkernel as dk
from dkernel.backend.cpu.gauss_transform import GaussTransform
from tests import reference

KERNELS = ["gaussian", "exponential", "box", "tophat", "epanechnikov", "linear", "cosine"]


def assert_promised(logs, expected, dtype=np.float64):
    finite = np.isfinite(expected)
    assert np.array_equal(np.isfinite(logs), finite)
    errors = np.abs(logs[finite] - expected[finite]) / np.maximum(1, np.abs(expected[finite]))
    assert errors.max(initial=0) <= (1e-9 if dtype == np.float64 else 1e-4)


def check(x, queries, weights=None, **options):
    model = dk.KernelDensity(**options).fit(x, sample_weight=weights)
    window = model.kernel, model.bandwidth_, model.covariance_
    logs = model.score_samples(queries)
    assert_promised(logs, reference.parzen(x, queries, *window, weights), x.dtype)
    return logs


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("features", "dtype"), [(2, "f8"), (2, "f4"), (7, "f8"), (7, "f4")])
def test_each_window_matches_the_definition(rng, kernel, features, dtype):
    x = (rng.standard_t(5, (2300, features)) @ rng.random((features, features)) + 50).astype(dtype)
    assert np.isfinite(check(x[300:], x[:300], kernel=kernel, bandwidth="scott")).mean() > 0.5


@pytest.mark.parametrize("features", [16, 17])
def test_many_panels_walk_together(rng, monkeypatch, features):
    monkeypatch.setattr("dkernel.engine.limits.INLINE_WORK", 1e12)  # one long strip
    x = rng.standard_normal((1500, features))
    logs = dk.KernelDensity(bandwidth=0.8).fit(x).score_samples(np.tile(x[:100], (40, 1)))
    assert_promised(logs, np.tile(reference.parzen(x, x[:100], bandwidth=0.8), 40))


@pytest.mark.parametrize("kernel", ["gaussian", "box", "epanechnikov"])
@pytest.mark.parametrize("weighted", [False, True])
def test_rows_leave_themselves_out_but_not_their_copies(rng, kernel, weighted):
    x = rng.standard_normal((1600, 2))
    x[:50], x[50] = x[100:150], 40
    weights = rng.integers(0, 4, len(x)) * 1.0 if weighted else None
    check(x, None, weights, kernel=kernel, bandwidth=0.4)


def test_leaving_out_a_row_of_overwhelming_weight_does_not_cancel(rng):
    x, weights = rng.standard_normal((40, 2)), np.ones(40)
    weights[3], weights[4] = 1e30, 1e-200
    check(x, None, weights, bandwidth=0.3)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
def test_far_tails_stay_finite_and_accurate(rng, kernel, dtype):
    x = rng.standard_normal((2000, 2)).astype(dtype)
    queries = (rng.standard_normal((200, 2)) * np.logspace(0, 12, 200)[:, None]).astype(dtype)
    assert np.isfinite(check(x, queries, kernel=kernel, bandwidth=0.05)).all()


def test_a_query_a_thousand_bandwidths_away():
    assert check(np.zeros((3, 1)), [[1000.0]], bandwidth=1)[0] == pytest.approx(-5e5, rel=1e-5)


@pytest.mark.parametrize("covariance", ["identity", np.eye(7) * 0.7 + 0.4])
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "box"])
@pytest.mark.parametrize(("dtype", "gap"), [("f8", 1e9), ("f4", 1e4)])
def test_tight_clusters_far_apart(rng, covariance, kernel, dtype, gap):
    x = (rng.standard_normal((1700, 7)) * 0.3 + gap * rng.integers(0, 2, (1700, 1))).astype(dtype)
    check(x[100:], x[:100], kernel=kernel, bandwidth=0.9, covariance=covariance)


@pytest.mark.parametrize("kernel", ["box", "tophat", "epanechnikov"])
@pytest.mark.parametrize("covariance", ["identity", np.diag([4.0, 1, 1, 0.25, 16, 1, 9])])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_exactly_on_the_edge(rng, kernel, covariance, dtype):
    x = (rng.integers(0, 4, (1660, 7)) * [2, 1, 1, 1, 4, 1, 3] + 1001).astype(dtype)
    check(x[60:], x[:60], kernel=kernel, bandwidth=4, covariance=covariance)


def test_the_boundary_of_a_box_counts():
    model = dk.KernelDensity(kernel="box", bandwidth=2).fit([[0], [1]])
    assert np.exp(model.score_samples([[0], [2], [2.001]])) == pytest.approx([0.5, 0.25, 0])


@pytest.mark.parametrize(("dtype", "bandwidth"), [("f8", 0.5), ("f8", 8), ("f4", 0.5), ("f4", 8)])
def test_digits(dtype, bandwidth):
    x = load_digits().data.astype(dtype)
    check(x[60:], x[:70], bandwidth=bandwidth)


def test_coordinates_that_overflow_are_centred_on_the_query():
    logs = dk.KernelDensity(bandwidth=1e-300).fit([[0], [1e20]]).score_samples([[1e20]])
    assert logs[0] == pytest.approx(300 * np.log(10) - np.log(8 * np.pi) / 2)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_extreme_units(rng, scale):
    x = rng.standard_normal((50, 2))
    scaled = dk.KernelDensity(bandwidth=0.3 * scale).fit(x * scale).score_samples(x * scale)
    assert_promised(scaled, reference.parzen(x, x, bandwidth=0.3) - 2 * np.log(scale))


@pytest.mark.parametrize(
    ("features", "rtol", "bandwidth"),
    [(1, 0, 0.1), (1, 1e-6, 0.1), (2, 1e-3, 0.4), (2, 0.1, 0.3), (3, 1e-2, 1.0)],
)
@pytest.mark.parametrize("leave_out", [False, True])
def test_series_keep_their_bound(rng, monkeypatch, features, rtol, bandwidth, leave_out):
    passed, attempt = [], GaussTransform.sums

    def watched(*arguments):
        sums = attempt(*arguments)
        passed.extend(sums.sound)
        return sums

    monkeypatch.setattr(GaussTransform, "sums", watched)
    x, weights = rng.standard_normal((6000, features)), rng.random(6000)
    x[:150] *= np.linspace(1, 30, 150)[:, None]  # lone rows, whose series may fail
    model = dk.KernelDensity(bandwidth=bandwidth, rtol=rtol).fit(x, sample_weight=weights)
    logs = model.score_samples(None if leave_out else x[:300] + 0.01)[:300]
    if leave_out:
        others = (np.where(np.arange(len(x)) == at, 0, weights) for at in range(300))
        expected = [
            reference.parzen(x, [row], "gaussian", bandwidth, None, shares)[0]
            for row, shares in zip(x, others, strict=False)
        ]
    else:
        expected = reference.parzen(x, x[:300] + 0.01, "gaussian", bandwidth, None, weights)
    assert np.abs(np.expm1(logs - expected)).max() <= max(rtol, 1e-10)
    assert np.mean(passed) > 0.3


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "epanechnikov"])
def test_rtol_bounds_every_density_even_in_the_tails(rng, kernel):
    x = rng.standard_t(2, (2300, 7))
    logs = (
        dk.KernelDensity(kernel=kernel, bandwidth=2, rtol=1e-3).fit(x[300:]).score_samples(x[:300])
    )
    np.testing.assert_allclose(logs, reference.parzen(x[300:], x[:300], kernel, 2), 0, 1e-3)


@pytest.mark.parametrize("rule", ["scott", "silverman"])
@pytest.mark.parametrize("weighted", [False, True])
def test_rules_agree_with_scipy(rng, rule, weighted):
    x, weights = rng.standard_normal((300, 3)) @ rng.random((3, 3)), rng.random(300)
    weights = weights if weighted else None
    model = dk.KernelDensity(bandwidth=rule).fit(x, sample_weight=weights)
    assert_promised(model.score_samples(x), gaussian_kde(x.T, rule, weights).logpdf(x.T))


@pytest.mark.parametrize("kernel", ["gaussian", "box", "linear"])
def test_whole_weights_equal_repeated_rows(rng, kernel):
    x, weights = rng.standard_normal((200, 2)), rng.integers(0, 4, 200)
    model = dk.KernelDensity(kernel=kernel, bandwidth=0.7)
    repeated = model.fit(x.repeat(weights, axis=0)).score_samples(x)
    assert_promised(model.fit(x, sample_weight=weights).score_samples(x), repeated)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("features", [1, 2, 3, 4])
def test_each_estimate_integrates_to_one(rng, kernel, features):
    x, count = rng.standard_normal((5, features)) * 0.3, 40_000
    covariance = 0.7 * np.eye(features) + 0.3
    model = dk.KernelDensity(kernel=kernel, bandwidth="scott", covariance=covariance).fit(x)
    # Importance sampling from a logistic density, whose tails are heavier than any window's.
    points = rng.logistic(0, 0.7, (count, features))
    proposal = -np.log(4 * 0.7 * np.cosh(points / 1.4) ** 2).sum(axis=1)
    ratios = np.exp(model.score_samples(points) - proposal)
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / count**0.5 < 0.06


@pytest.mark.parametrize("kernel", KERNELS)
def test_draws_follow_the_estimate(rng, kernel):
    x, weights = np.array([[0.0], [3.0], [50.0]]), [1, 3, 0]
    model = dk.KernelDensity(kernel=kernel, bandwidth=1.5).fit(x, sample_weight=weights)
    axis = np.linspace(-25, 28, 20_001)
    cumulative = np.cumsum(np.exp(model.score_samples(axis[:, None]))) * (axis[1] - axis[0])
    assert (
        kstest(model.sample(5000)[:, 0], lambda at: np.interp(at, axis, cumulative)).pvalue > 0.01
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_rule_gives_every_window_the_same_variance(kernel):
    covariance = np.array([[2.0, 1, 0], [1, 1, 0], [0, 0, 3]])
    model = dk.KernelDensity(kernel=kernel, bandwidth="scott", covariance=covariance)
    drawn = model.fit(np.zeros((128, 3))).sample(40_000)
    np.testing.assert_allclose(np.cov(drawn.T), covariance / 4, atol=0.025)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bandwidth": 0}, "bandwidth must be a positive"),
        ({"bandwidth": -1.0}, "bandwidth must be a positive"),
        ({"bandwidth": np.nan}, "bandwidth must be a positive"),
        ({"bandwidth": "auto"}, "bandwidth must be .* 'scott'"),
        ({"kernel": "rbf"}, "kernel must be one of"),
        ({"rtol": -1}, "rtol must be"),
        ({"covariance": "tied"}, "covariance must be one of"),
        ({"covariance": [[1, 2], [2, 1]]}, "covariance is not positive definite"),
        ({"covariance": [[1, 0], [0, -1]], "bandwidth": 1}, "covariance is not positive definite"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "covariance is not symmetric"),
        ({"covariance": np.eye(3)}, "2 × 2 matrix"),
    ],
)
def test_bad_parameters_are_refused_by_name(rng, options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.KernelDensity(**options).fit(rng.random((20, 2)))


def test_bad_samples_are_refused(rng):
    with pytest.raises(dk.InputError, match="sample_weight is negative at row 1"):
        dk.KernelDensity().fit([[0], [1]], sample_weight=[1, -1])
    with pytest.raises(dk.InputError, match="variance of feature 1"):
        dk.KernelDensity().fit(rng.random((20, 2)) * [1, 1e200])
    with pytest.raises(dk.InputError, match="cannot be left out"):
        dk.KernelDensity().fit([[0]]).score_samples()
