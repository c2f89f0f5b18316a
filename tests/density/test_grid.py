import numpy as np
import pytest

import dkernel as dk


def exact_on(model, axes):
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return np.exp(model.score_samples(nodes.reshape(-1, len(axes)))).reshape(nodes.shape[:-1])


@pytest.mark.parametrize(
    ("kernel", "tolerance"),
    [("gaussian", 0.01), ("epanechnikov", 0.01), ("exponential", 0.02), ("box", 0.06)],
)
@pytest.mark.parametrize("shape", [(101,), (40, 57), (24, 21, 22)])
def test_it_is_close_to_the_exact_density(rng, kernel, tolerance, shape):
    x = rng.standard_normal((1000, len(shape))) @ (np.eye(len(shape)) + 0.2) + 1e4
    model = dk.KernelDensity(kernel=kernel, bandwidth="scott")
    axes, densities = model.fit(x, sample_weight=rng.random(1000)).grid(shape)
    expected = exact_on(model, axes)
    assert densities.shape == shape and densities.min() >= 0
    assert np.abs(densities - expected).max() < tolerance * expected.max()
    volume = np.prod([axis[1] - axis[0] for axis in axes])
    assert densities.sum() * volume == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("ends", [[(0, 0.5), None], [(-9, 0), (1, 9)], [(0, 1e-9), (0, 1e-9)]])
def test_samples_outside_a_range_still_count(rng, ends):
    model = dk.KernelDensity(bandwidth=0.4).fit(rng.standard_normal((500, 2)))
    axes, densities = model.grid(30, ends)
    assert (axes[0][0], axes[0][-1]) == ends[0]
    np.testing.assert_allclose(densities, exact_on(model, axes), atol=1e-3)


def test_a_window_too_narrow_for_any_lattice_is_evaluated_exactly(rng):
    model = dk.KernelDensity(bandwidth=1e-3).fit(rng.random((2000, 2)) * [1, 50])
    axes, densities = model.grid(50)
    np.testing.assert_allclose(densities, exact_on(model, axes), 1e-9)


def test_bad_requests_are_refused():
    with pytest.raises(dk.InputError, match="one to three features, not 4"):
        dk.KernelDensity().fit(np.eye(4)).grid()
    for shape, message in [(1, "at least 2"), ((5, 5), "one for each"), (10**5, "smaller shape")]:
        with pytest.raises(dk.InputError, match=message):
            dk.KernelDensity().fit(np.eye(3)).grid(shape)


@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_densities_beyond_the_range_are_refused(rng, scale):
    model = dk.KernelDensity(bandwidth=scale).fit(rng.standard_normal((50, 2)) * scale)
    with pytest.raises(dk.InputError, match="float64's range"):
        model.grid()


@pytest.mark.parametrize("outlier", [1e3, 1e12])
@pytest.mark.parametrize("options", [{}, {"bandwidth": 0.2}])
def test_an_outlier_costs_neither_the_mass_nor_the_peak(rng, outlier, options):
    x = np.append(rng.standard_normal(2000), outlier)[:, None]
    (axis,), densities = dk.KernelDensity(**options).fit(x).grid()
    assert len(axis) == 128 and (np.diff(axis) > 0).all()
    assert np.trapezoid(densities, axis) == pytest.approx(1, abs=0.01)
    assert densities.max() == pytest.approx(0.39, abs=0.04)


def test_axes_are_uneven_only_where_they_must_be(rng):
    x = np.column_stack([rng.standard_normal(2000), rng.lognormal(0, 1.5, 2000)])
    assert np.allclose(np.diff(dk.KernelDensity(adaptive=0.5).fit(x[:, :1]).grid()[0][0], 2), 0)
    model = dk.KernelDensity().fit(x)
    (across, up), densities = model.grid()
    assert not np.allclose(np.diff(up, 2), 0)
    assert np.trapezoid(np.trapezoid(densities, up), across) == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(densities, exact_on(model, [across, up]), 2e-3, 1e-300)
    assert np.allclose(model.grid(9, [None, (0, 8)])[0][1], range(9))
