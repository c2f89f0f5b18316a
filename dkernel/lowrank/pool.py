"""A weighted sample that stands for all the rows, so that further pivots need no pass."""

import numpy as np

from dkernel.lowrank import triangular
from dkernel.lowrank.entries import squares
from dkernel.lowrank.pivoting import CONTEST, Pivots

#: The share of the draws that go by the matrix's own diagonal. They find the rows near a pivot,
#: which have no residual now, but would have one if it were dropped.
_PLAIN = 0.25
MODE = [0]


class Pool:
    """Rows drawn mostly by the residual's diagonal, with their rows of the Cholesky factor."""

    def __init__(self, pivots: Pivots, size: int, most: int) -> None:
        self.pivots, entries = pivots, pivots.entries
        if size >= entries.n:
            indices, self.weights = np.arange(entries.n), np.ones(entries.n)
        else:  # at even steps, so that a row that is worth a step or more is certain to be drawn
            lottery = pivots.bounds.blended(entries.by_diagonal, _PLAIN)
            drawn, chances = lottery.at((pivots.rng.random(size) + np.arange(size)) / size)
            indices, first, counts = np.unique(drawn, return_index=True, return_counts=True)
            self.weights = counts / (size * chances[first])
        self.rows = entries.sample(indices)
        self._own = entries.diagonal_of(self.rows)
        self._factor = np.empty((len(indices), most))
        self._residuals = self._own.copy()
        self._follow(0)

    def _follow(self, start: int) -> None:
        """Add the factor's columns for the pivots from `start` on."""
        pivots = self.pivots
        columns = pivots.entries.block(self.rows, pivots.sample[start:])
        if start:
            columns -= self._factor[:, :start] @ pivots.upper[:start, start:]
        triangular.solve(columns, pivots.upper[start:, start:])
        self._factor[:, start : len(pivots)] = columns
        self._residuals -= squares(columns)

    def _masses(self) -> np.ndarray:
        """The part of the residual's trace that each row stands for."""
        real = self._residuals > 2 * self.pivots.noise * self._own
        return np.where(real, self._residuals * self.weights, 0)

    @property
    def evenness(self) -> float:
        """Its effective size as a sample of the residual, over its size."""
        masses = self._masses()
        return masses.mean() ** 2 / np.mean(masses**2) if masses.any() else 0

    def extend(self, count: int) -> None:
        """Draw pivots among these rows, until there are `count` or their residual is gone."""
        pivots, rng = self.pivots, self.pivots.rng
        while (start := len(pivots)) < count and (masses := self._masses()).any():
            size = min(CONTEST, 2 * (count - start) + 16)
            rivals = rng.choice(len(masses), size, p=masses / masses.sum())
            hurdles = rng.random(size) * self._residuals[rivals]
            pivots.settle(self.rows[rivals], self._factor[rivals, :start], hurdles, count)
            if len(pivots) == start:
                return
            self._follow(start)

    def gram(self, root: np.ndarray) -> np.ndarray:
        """Estimates the Gram matrix of the weights by which the pivots interpolate all rows.

        `root` is the inverse of their Cholesky factor. The pool is used up.
        """
        count = len(self.pivots)
        rows = self._factor[:, :count]
        # A pivot interpolates itself perfectly, but not the other rows that it was drawn for.
        weights = np.where(np.isin(self.rows.indices, self.pivots.sample.indices), 0, self.weights)
        rows *= np.sqrt(weights)[:, None]
        triangular.multiply(rows, root, transposed=True)
        return rows.T @ rows + np.eye(count)
