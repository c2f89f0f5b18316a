"""Tiles shaped for other CPUs. LLVM splits or joins their vectors to run on this one."""

import numpy as np
import pytest

import dkernel as dk
from dkernel.backend.cpu import machine
from dkernel.backend.cpu.machine import Machine
from tests import reference

MACHINES = {
    "AVX-512": Machine(64, 32, pair_products=True),
    "AVX2": Machine(32, 16, pair_products=True),
    "NEON": Machine(16, 32),
    "SSE": Machine(16, 16),
}


@pytest.mark.parametrize(
    ("dtype", "features"), [(np.float32, 3), (np.float32, 70), (np.float64, 14)]
)
@pytest.mark.parametrize("name", MACHINES)
def test_every_shape_of_tile_gives_the_same_answers(monkeypatch, rng, name, dtype, features):
    monkeypatch.setattr(machine, "host", lambda: MACHINES[name])
    points = rng.standard_normal((811, features)).astype(dtype)
    points[400] += 1e4
    matrix, want = (
        dk.KernelMatrix(points, gamma=0.5 / features),
        reference.kernel(points, gamma=0.5 / features),
    )
    tolerance = 1e-5 if dtype == np.float32 else 1e-12
    np.testing.assert_allclose(
        matrix.columns(np.arange(350, 451)), want[:, 350:451], atol=tolerance, rtol=0
    )
    np.testing.assert_allclose(matrix.column_norms(), np.linalg.norm(want, axis=0), rtol=tolerance)
    vectors = rng.random((811, 2)).astype(dtype)
    np.testing.assert_allclose(matrix @ vectors, want @ vectors, rtol=tolerance)
    points[400] = 0
    found = dk.NearestNeighbors(7).fit(points).kneighbors()
    np.testing.assert_allclose(found, reference.neighbors(points, None, 7), rtol=1e-13)


@pytest.mark.parametrize(
    ("kernel", "dtype", "features"),
    [("gaussian", np.float32, 1), ("gaussian", np.float64, 7), ("epanechnikov", np.float64, 2)],
)
@pytest.mark.parametrize("name", MACHINES)
def test_every_shape_of_tile_gives_the_same_densities(
    monkeypatch, rng, name, kernel, dtype, features
):
    """By series, by the expansion, and up to an edge."""
    monkeypatch.setattr(machine, "host", lambda: MACHINES[name])
    points = rng.standard_normal((1811, features)).astype(dtype)
    model = dk.KernelDensity(kernel=kernel, bandwidth=0.7).fit(points[:1600])
    want = reference.parzen(points[:1600], points[1600:], kernel, 0.7)
    tolerance = 1e-4 if dtype == np.float32 else 1e-9
    np.testing.assert_allclose(model.score_samples(points[1600:]), want, tolerance, tolerance)
