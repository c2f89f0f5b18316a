"""The Tikhonov-regularised system (H + αI) x = b, for one α or for many."""

from __future__ import annotations

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.linalg import symmetric
from dkernel.lowrank.products import product, solve_upper

#: Candidates for α: this many to a factor of ten, down to this share of the largest eigenvalue.
_STEPS, _LEAST = 4, 1e-12


class Spectrum:
    """H's eigenpairs, which solve the system for any α, and in least squares if it is singular."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.values, self.vectors = np.linalg.eigh(matrix)

    def inverses(self, alphas: np.ndarray) -> np.ndarray:
        """1 / (λ + α), with a column for each α, and zero where the sum is lost in rounding."""
        sums = self.values[:, None] + alphas
        largest = np.abs(self.values).max()
        # Rounding that has pushed one eigenvalue below zero has pushed others as far above it.
        shown = min(-4 * self.values[0], _LEAST * largest)
        noise = max(np.sqrt(len(sums)) * np.finfo(float).eps * largest, shown)
        return np.divide(1, sums, out=np.zeros_like(sums), where=np.abs(sums) > noise)

    def solve(self, sides: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        return self.vectors @ (self.inverses(alphas) * (self.vectors.T @ sides))

    def quadratic_forms(self, rows: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """qᵀ (H + αI)⁻¹ q for each row q, which it may overwrite, and a column for each α."""
        return product(rows, self.vectors) ** 2 @ self.inverses(alphas)

    def candidates(self) -> np.ndarray:
        """Values of α from next to none to nearly flattening the fit, largest first."""
        largest = np.abs(self.values).max() or 1.0
        least = max(_LEAST * largest, -10 * self.values[0])
        top = np.ceil(_STEPS * np.log10(100 * largest))
        bottom = np.ceil(_STEPS * np.log10(least))
        return 10 ** (np.arange(top, bottom - 1, -1) / _STEPS)


class Cholesky:
    """For one α, at a tenth of the cost."""

    def __init__(self, factor: np.ndarray) -> None:
        self.factor = factor

    def solve(self, sides: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        from scipy.linalg.lapack import dpotrs

        return dpotrs(self.factor, sides, lower=True)[0]

    def quadratic_forms(self, rows: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        return squared_lengths(solve_upper(rows, self.factor.T))[:, None]


def factorise(matrix: np.ndarray, alphas: np.ndarray) -> Cholesky | Spectrum:
    """From H's lower triangle, which it overwrites."""
    from scipy.linalg.lapack import dpotrf

    diagonal = matrix.diagonal().copy()
    alpha = alphas[0]
    if (alphas != alpha).any():
        return Spectrum(matrix)
    symmetric.mirror(matrix)  # the factor goes above the diagonal, so H survives a failure
    np.fill_diagonal(matrix, diagonal + alpha)
    factor, failed = dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
    if not failed and factor.diagonal().min() ** 2 > _LEAST * diagonal.max():
        return Cholesky(factor)
    np.fill_diagonal(matrix, diagonal)
    return Spectrum(matrix)
