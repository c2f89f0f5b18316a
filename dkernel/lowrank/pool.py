"""A weighted sample that stands for all the rows, so that further pivots need no pass."""

from functools import partial

import numpy as np

from dkernel.engine.bands import in_bands
from dkernel.engine.persist import persist
from dkernel.engine.rows import like, map_rows, view_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.linalg import triangular
from dkernel.lowrank.entries import squares
from dkernel.lowrank.products import column_products, subtract_product
from dkernel.lowrank.rpcholesky import CONTEST, Pivots

#: The share of the draws that go by the matrix's own diagonal.
_PLAIN = 0.3


def by_bound(pivots: Pivots) -> WeightedSampler:
    """Draws by the last residual diagonal. It needs no pass, and serves if that is still close."""
    return pivots.bounds.blended(pivots.entries.by_diagonal, _PLAIN)


def _stakes(root: np.ndarray, loads: np.ndarray, block: np.ndarray, own: np.ndarray) -> np.ndarray:
    factor = triangular.multiply(block.copy(), root)
    residual = np.maximum(own - squares(factor), 0)
    weights = triangular.multiply(factor, root, transposed=True)
    return np.column_stack([residual, np.square(weights, weights) @ (1 / loads)])


def _column(at: int, block: np.ndarray) -> np.ndarray:
    return block[:, at]


def by_stake(pivots: Pivots, root: np.ndarray, loads: np.ndarray) -> WeightedSampler:
    """Draws by the present residual and, as often, by how much a row relies on the pivots.

    A small cluster around a pivot has no residual, yet must be seen before that pivot is dropped.
    Dividing by `loads`, the diagonal of `Pool.gram`, gives each pivot about as many rows.
    """
    entries = pivots.entries
    inputs = entries.column_rows(pivots.sample), entries.diagonal
    rows = map_rows(partial(_stakes, root, loads), *inputs, like=like(float, 2), work=root.size)
    rows = persist(rows, "residual-diagonal")
    residual, reliance = (
        WeightedSampler(view_rows(partial(_column, at), rows, like=like(float))) for at in (0, 1)
    )
    return residual.blended(reliance, 0.5).blended(entries.by_diagonal, _PLAIN)


class Pool:
    """At most `size` rows from a lottery, their weights, and their rows of the factor."""

    def __init__(self, pivots: Pivots, lottery: WeightedSampler, size: int, most: int) -> None:
        self.pivots, entries = pivots, pivots.entries
        if size >= entries.n:
            indices, self.weights = np.arange(entries.n), np.ones(entries.n)
        else:  # at even steps, so that a row that is worth a step or more is certain to be drawn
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
        above, corner = pivots.upper[:start, start:], pivots.upper[start:, start:]

        def follow(band: slice) -> None:
            subtract_product(columns[band], self._factor[band, :start], above)
            self._factor[band, start : len(pivots)] = triangular.solve(columns[band], corner)
            self._residuals[band] -= squares(columns[band])

        in_bands("follow-pivots", follow, len(columns), columns.size * (start + len(corner) / 2))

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

        def interpolate(band: slice) -> None:
            rows[band] *= np.sqrt(weights[band])[:, None]
            triangular.multiply(rows[band], root, transposed=True)

        in_bands("interpolate", interpolate, len(rows), rows.size * count / 2)
        gram = column_products(rows)
        gram.flat[:: count + 1] += 1
        return gram
