"""Kernel entries keep their accuracy far from the origin, with outliers and with narrow kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dkernel as dk
from tests import reference


@given(
    seed=st.integers(0, 999),
    features=st.sampled_from([2, 20, 300]),
    offset=st.sampled_from([0, 1e4, 1e8]),
    apart=st.sampled_from([0, 3, 1e7]),
    scale=st.sampled_from([1, 1e-22, 1e19]),
    narrowness=st.sampled_from([1e-3, 0.5, 2, 7, 1e4]),
    binary=st.booleans(),
    kernel=st.sampled_from(["rbf", "matern"]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_entries(seed, features, offset, apart, scale, narrowness, binary, kernel, dtype):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((130, features))
    points = np.sign(points) if binary else points
    points[1::2] = points[::2] + rng.standard_normal((65, features)) / (1 + narrowness) ** 0.5
    points[: rng.choice([2, 64])] += apart
    points = ((points + offset) * scale).astype(dtype)
    options = {"kernel": kernel, "gamma": narrowness / features / scale**2}
    got = dk.KernelMatrix(points, **options).columns(np.arange(130))
    error = np.abs(got - reference.kernel(points, **options)).max()
    assert error <= (1e-5 if dtype == np.float32 else 1e-12)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_products_at_any_scale(rng, scale):
    points = (rng.random((60, 5)) * scale).astype(np.float32)
    for kernel in ("linear", "cosine"):
        want = np.linalg.norm(reference.kernel(points, kernel=kernel), axis=0)
        np.testing.assert_allclose(
            dk.KernelMatrix(points, kernel=kernel).column_norms(), want, 1e-5
        )
