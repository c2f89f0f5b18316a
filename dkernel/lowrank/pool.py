"""An importance sample that stands for all the rows, so that further pivots need no pass."""

from functools import partial

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.engine.bands import in_bands
from dkernel.engine.persist import persist
from dkernel.engine.rows import like, map_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.linalg import triangular
from dkernel.linalg.blas import subtract_product
from dkernel.lowrank.products import column_products
from dkernel.lowrank.rpcholesky import BLOCK_SIZE, Pivots
from dkernel.matrices import tall

#: The share of the draws that go by the matrix's own diagonal: a defensive mixture.
_DEFENSIVE = 0.3


def by_bound(pivots: Pivots) -> WeightedSampler:
    """Draws by the last residual diagonal. It needs no pass, and serves if that is still close."""
    return pivots.bounds.blended(pivots.by_diagonal, _DEFENSIVE)


def _importances(
    root: np.ndarray, totals: np.ndarray, columns: np.ndarray, diagonal: np.ndarray
) -> np.ndarray:
    """Each row's residual, and its leverage Σⱼ wⱼ² / totalⱼ, where w = U⁻¹ c interpolates it."""
    factor = triangular.multiply(columns.copy(), root)
    residual = np.maximum(diagonal - squared_lengths(factor), 0)
    weights = triangular.multiply(factor, root, transposed=True)
    return np.column_stack([residual, np.square(weights, weights) @ (1 / totals)])


def by_importance(pivots: Pivots, root: np.ndarray, totals: np.ndarray) -> WeightedSampler:
    """Draws by the present residual and, as often, by a row's leverage on the pivots. One pass.

    A small cluster around a pivot has no residual, yet must be seen before that pivot is dropped.
    Dividing by `totals`, the diagonal of `Pool.gram`, gives each pivot about as many rows.
    """
    matrix = pivots.matrix
    inputs = matrix.subset_columns(pivots.chosen), matrix.diagonal_rows()
    function = partial(_importances, root, totals)
    rows = map_rows(function, *inputs, like=like(np.float64, 2), work=root.size)
    rows = persist(rows, "residual-diagonal")
    residual, leverage = (WeightedSampler(tall.column(rows, at)) for at in (0, 1))
    return residual.blended(leverage, 0.5).blended(pivots.by_diagonal, _DEFENSIVE)


class Pool:
    """At most `size` rows, their importance weights, and their rows of the Cholesky factor."""

    def __init__(self, pivots: Pivots, sampler: WeightedSampler, size: int, most: int) -> None:
        self.pivots = pivots
        matrix = pivots.matrix
        if size >= matrix.shape[0]:
            indices = np.arange(matrix.shape[0])
            self.weights = np.ones(matrix.shape[0])
        else:  # Stratified, so that a row that fills a stratum is certain to be drawn.
            drawn, chances = sampler.at((pivots.rng.random(size) + np.arange(size)) / size)
            indices, first, counts = np.unique(drawn, return_index=True, return_counts=True)
            self.weights = counts / (size * chances[first])
        self.rows = matrix.subset(indices)
        self._diagonal = matrix.subset_diagonal(self.rows)
        self._factor = np.empty((len(indices), most))
        self._residuals = self._diagonal.copy()
        self._extend_factor(0)

    def _extend_factor(self, start: int) -> None:
        """Add the columns for the pivots from `start` on: F₂ = (C₂ − F₁ R₁₂) R₂₂⁻¹."""
        pivots = self.pivots
        columns = pivots.matrix.block(self.rows, pivots.chosen[start:])
        above = pivots.upper[:start, start:]
        corner = pivots.upper[start:, start:]

        def fill(band: slice) -> None:
            subtract_product(columns[band], self._factor[band, :start], above)
            self._factor[band, start : len(pivots)] = triangular.solve(columns[band], corner)
            self._residuals[band] -= squared_lengths(columns[band])

        in_bands("extend-factor", fill, len(columns), columns.size * (start + len(corner) / 2))

    def _masses(self) -> np.ndarray:
        """The part of the residual's trace that each row stands for."""
        above_noise = self._residuals > 2 * self.pivots.noise * self._diagonal
        return np.where(above_noise, self._residuals * self.weights, 0)

    @property
    def efficiency(self) -> float:
        """Its effective sample size for the residual's trace, (Σm)² / Σm², over its size."""
        masses = self._masses()
        return masses.mean() ** 2 / np.mean(masses**2) if masses.any() else 0

    def extend(self, count: int) -> None:
        """Draw pivots among these rows, until there are `count` or their residual is gone."""
        pivots = self.pivots
        while (start := len(pivots)) < count and (masses := self._masses()).any():
            size = min(BLOCK_SIZE, 2 * (count - start) + 16)
            proposed = pivots.rng.choice(len(masses), size, p=masses / masses.sum())
            thresholds = pivots.rng.random(size) * self._residuals[proposed]
            pivots.accept(self.rows[proposed], self._factor[proposed, :start], thresholds, count)
            if len(pivots) == start:
                return
            self._extend_factor(start)

    def gram(self, root: np.ndarray) -> np.ndarray:
        """Estimates M = Σᵢ wᵢ wᵢᵀ over all rows, where wᵢ = U⁻¹ cᵢ interpolates row i.

        `root` is R⁻¹. The pool is used up.
        """
        count = len(self.pivots)
        rows = self._factor[:, :count]
        # A pivot interpolates itself perfectly, but not the other rows that it was drawn for. So
        # the pivots count for themselves alone, and add the identity.
        is_pivot = np.isin(self.rows.indices, self.pivots.chosen.indices)
        roots = np.sqrt(np.where(is_pivot, 0, self.weights))

        def interpolate(band: slice) -> None:
            rows[band] *= roots[band, None]
            triangular.multiply(rows[band], root, transposed=True)

        in_bands("interpolate", interpolate, len(rows), rows.size * count / 2)
        gram = column_products(rows)
        gram.flat[:: count + 1] += 1
        return gram
