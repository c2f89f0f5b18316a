"""Leading eigenpairs, of matrices whose spectra are known."""

import numpy as np
import pytest
from scipy.sparse import linalg

from dkernel.linalg.eigen import leading_eigenpairs

SPECTRA = {
    "falling": 0.7 ** np.arange(300),
    "repeated": np.r_[[1.0] * 5, 0.5 * 0.9 ** np.arange(295)],
    "flat": np.linspace(1, 0.99, 300),
    "rank two": np.r_[2, 1, np.zeros(298)],
    "zero": np.zeros(300),
}


def check(rng, spectrum, count):
    turn = np.linalg.qr(rng.normal(size=(300, 300)))[0]
    matrix = (turn * spectrum) @ turn.T
    values, vectors = leading_eigenpairs(matrix, count)
    np.testing.assert_allclose(values, spectrum[:count], atol=1e-12)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-10)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=1e-10)


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("count", [6, 20, None])
def test_they_are_the_leading_ones(rng, name, count):
    check(rng, SPECTRA[name], count)


def test_an_iteration_that_misses_one_is_not_believed(rng, monkeypatch):
    def without_the_largest(operator, count, **options):
        values, vectors = whole(operator, count + 1, **options)
        return values[:-1], vectors[:, :-1]

    whole = linalg.eigsh
    monkeypatch.setattr(linalg, "eigsh", without_the_largest)
    check(rng, SPECTRA["falling"], 4)
