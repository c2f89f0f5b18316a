import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid

import dkernel as dk
from tests.density.test_kde import KERNELS


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("bounds", [None, (0, None), (None, 1), (0, 1)])
def test_the_cdf_is_the_integral_and_quantiles_invert_it(rng, kernel, bounds):
    model = dk.KernelDensity(kernel=kernel, bandwidth=0.3, adaptive=0.3, bounds=bounds)
    model.fit(rng.beta(1, 3, (30, 1)), sample_weight=rng.random(30))
    low, high = model.quantile([1e-7, 1 - 1e-7])
    axis = np.linspace(low, high, 10_001)
    integral = cumulative_trapezoid(np.exp(model.score_samples(axis[:, None])), axis, initial=0)
    np.testing.assert_allclose(model.cdf(axis), integral, atol=2e-4)
    shares = np.array([[0, 1e-6, 0.3], [0.5, 0.999, 1]])
    np.testing.assert_allclose(model.cdf(model.quantile(shares).ravel()), shares.ravel(), 0, 1e-12)


@pytest.mark.parametrize("container", ["numpy", "zarr", "dask"])
def test_many_values_in_many_blocks(rng, put, small_plans, container):
    x, values = rng.standard_normal((2500, 1)), rng.normal(0, 2, 1500)
    model = dk.KernelDensity(bandwidth=0.3).fit(put(x, container))
    shares = model.cdf(put(values, container))
    assert isinstance(shares, np.ndarray) == (container == "numpy")
    wanted = stats.norm.cdf(values, x, 0.3).mean(axis=0)
    np.testing.assert_allclose(np.asarray(shares), wanted, 0, 1e-13)
    assert model.quantile(wanted[0]) == pytest.approx(values[0])


def test_numbers_give_numbers_and_a_series_is_one_feature():
    model = dk.KernelDensity(bandwidth=2, bounds=(None, 9)).fit(pd.Series([1.0]))
    assert model.quantile(0) == -np.inf and model.quantile(1) == 9
    assert isinstance(model.cdf(1), float) and model.cdf([-np.inf, 9, np.inf]).tolist() == [0, 1, 1]


def test_bad_requests_are_refused():
    model = dk.KernelDensity().fit([[0], [1]])
    for share in (-0.1, [0.5, 1.5], np.nan):
        with pytest.raises(dk.InputError, match="quantile q must be from 0 to 1"):
            model.quantile(share)
    for values, message in [([np.nan], "NaN"), (np.eye(2), "one column"), (["a"], "numbers")]:
        with pytest.raises(dk.InputError, match=message):
            model.cdf(values)
    with pytest.raises(dk.InputError, match="cdf takes one feature"):
        dk.KernelDensity().fit(np.eye(2)).cdf(0)
