"""Randomly pivoted Cholesky: each pivot is drawn in proportion to the residual's diagonal.

Only that diagonal is held for all rows, and it is rarely brought up to date. A stale one is an
upper bound, so drawing from it and rejecting keeps the draws exact (arXiv 2410.03969).
"""

import math
from functools import partial

import numpy as np

from dkernel.engine.persist import persist
from dkernel.engine.rows import like, map_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.linalg import triangular
from dkernel.lowrank.cholesky import accept_in_turn, draw_in_turn
from dkernel.lowrank.core import PSD_RTOL, eigenpairs
from dkernel.lowrank.entries import Entries, Sample, squares

#: The most proposals that are settled against each other, one by one.
CONTEST = 256
#: The most proposals that are drawn at once, and the most values in their points.
_PROPOSALS, _PROPOSED_VALUES = 1 << 16, 1 << 23
#: The most values in the factor of those that are tried at once.
_FACTOR_VALUES = 1 << 22
#: Up to so many rows, an eighth of the columns cost as much to propose as all do to compute.
_SMALL = 768


def _residual(upper: np.ndarray, noise: float, block: np.ndarray, own: np.ndarray) -> np.ndarray:
    residual = own - squares(triangular.solve(block.copy(), upper))
    return np.where(residual > noise * own, residual, 0)


class Pivots:
    """A sequence of pivots that can be extended, up to `most`."""

    def __init__(self, entries: Entries, rng: np.random.Generator, most: int) -> None:
        self.entries, self.rng = entries, rng
        self.sample = Sample(np.empty(0, np.int64))
        #: Draws by the last residual diagonal that was computed.
        self.bounds = entries.by_diagonal
        #: A residual below this share of its row's diagonal entry is rounding.
        self.noise = max(1e-12, 8 * entries.rounding)
        self._upper = np.zeros((most, most))
        #: The share of proposals that would be accepted now.
        self._rate = 1.0
        #: Proposals that have been drawn but not yet tried, and the bounds that they were drawn by.
        self._stock = self.sample, np.empty(0)

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def upper(self) -> np.ndarray:
        """The Cholesky factor of the pivots' core."""
        return self._upper[: len(self), : len(self)]

    def factor(self, rows: Sample) -> np.ndarray:
        """Some rows of the Cholesky factor of the whole matrix."""
        return triangular.solve(self.entries.block(rows, self.sample), self.upper)

    def extend(self, count: int) -> None:
        """Draw until there are `count` pivots, or the residual is gone."""
        if not len(self) and self.entries.n <= min(_SMALL, 8 * count):
            return self._draw_from_whole(count)
        n = max(self.entries.n, 4 * CONTEST)
        most = max(CONTEST, min(n, _PROPOSALS, _PROPOSED_VALUES // self.entries.width))
        refreshed = -1
        while len(self) < count and self.bounds.total:
            needed = 2 * (count - len(self)) + 16
            size = math.ceil(min(needed, CONTEST) / max(self._rate, 1e-9))
            if self._rate < 0.5 and (needed > n * self._rate or size > 8 * most):
                if refreshed == len(self):  # what the last pass found was rounding
                    return
                refreshed = len(self)
                self._refresh()  # which is now cheaper than more proposals
                continue
            if not len(self._stock[1]):  # many at once, since their points may cost a pass to read
                rows, bounds = self.bounds.draw(min(most, max(size, 16 * needed)), self.rng)
                self._stock = self.entries.sample(rows), bounds
            proposals, bounds = self._stock
            size = min(size, _FACTOR_VALUES // max(len(self), 1))
            self._stock = proposals[size:], bounds[size:]
            self._try(proposals[:size], bounds[:size], count)

    def _refresh(self) -> None:
        """Bring the residual's diagonal up to date, by a pass over the rows."""
        residual = partial(_residual, self.upper.copy(), 2 * self.noise)
        inputs = self.entries.column_rows(self.sample), self.entries.diagonal
        rows = map_rows(residual, *inputs, like=like(np.float64), work=len(self) ** 2 / 2)
        self.bounds, self._rate = WeightedSampler(persist(rows, "residual-diagonal")), 1.0
        self._stock = self.sample[:0], np.empty(0)

    def _try(self, proposals: Sample, bounds: np.ndarray, count: int) -> None:
        own, factor = self.entries.diagonal_of(proposals), self.factor(proposals)
        residuals = own - squares(factor)
        self._check(proposals, residuals, own)
        hurdles = self.rng.random(len(own)) * bounds
        alive = np.flatnonzero(residuals > np.maximum(hurdles, self.noise * own))
        # The mean chance of acceptance, leaning on the last estimate if the proposals were few.
        chances = np.where(residuals > self.noise * own, residuals / bounds, 0).sum()
        self._rate = (chances + 0.5) / (len(own) + 0.5 / self._rate)
        if len(alive := alive[:CONTEST]):
            self._rate *= self.settle(proposals[alive], factor[alive], hurdles[alive], count)

    def settle(self, rivals: Sample, known: np.ndarray, hurdles: np.ndarray, count: int) -> float:
        """Accept, in turn, each proposal whose residual still clears its hurdle.

        `known` holds their rows of the factor. Returns the share accepted toward the end.
        """
        own, explained = self.entries.diagonal_of(rivals), known @ known.T
        hurdles, residuals = np.maximum(hurdles, self.noise * own), own - explained.diagonal()
        block, filled = np.empty(explained.shape), np.zeros(len(own), bool)
        chosen = np.empty(min(count - len(self), len(own)), np.int64)
        columns, at, made = np.empty((len(chosen), len(own))), 0, 0
        while True:
            at, made = accept_in_turn(block, filled, residuals, hurdles, columns, chosen, at, made)
            if made == len(chosen) or at == len(own):
                break
            which, rows = self.entries.rows_with(rivals, at)
            block[which], filled[which] = rows - explained[which], True
        chosen, at = chosen[:made], at - 1
        self._upper[: len(self), len(self) : len(self) + made] = known[chosen].T
        self._append(rivals, chosen, columns, residuals, own)
        late = at - at // 3
        return (1 + np.count_nonzero(chosen >= late)) / (2 + at - late)

    def _draw_from_whole(self, count: int) -> None:
        """The first pivots, from all of a small matrix, whose residual is then always known."""
        rows = self.entries.sample(np.arange(self.entries.n))
        block, own = self.entries.diagonal_block(rows), self.entries.diagonal_of(rows)
        columns, chosen = np.empty((count, len(own))), np.empty(count, np.int64)
        residuals, draws = own.astype(np.float64), self.rng.random(count)
        made = draw_in_turn(block, residuals, self.noise, PSD_RTOL, draws, columns, chosen)
        self._append(rows, chosen[:made], columns, residuals, own)

    def _append(
        self,
        rows: Sample,
        chosen: np.ndarray,
        columns: np.ndarray,
        residuals: np.ndarray,
        own: np.ndarray,
    ) -> None:
        new = slice(len(self), len(self) + len(chosen))
        self._upper[new, new] = np.triu(columns[: len(chosen), chosen])
        self.sample += rows[chosen]
        self._check(rows, residuals, own)

    def _check(self, rows: Sample, residuals: np.ndarray, own: np.ndarray) -> None:
        """A negative residual shows that the entries are noisy, or the matrix not semidefinite."""
        shares = residuals / np.where(own > 0, own, 1)
        if shares[at := int(shares.argmin())] < -PSD_RTOL:
            eigenpairs(self.entries.diagonal_block(self.sample + rows[at : at + 1]))
        self.noise = max(self.noise, min(-shares[at], PSD_RTOL))
