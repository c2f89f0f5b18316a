"""Randomly pivoted Cholesky: each pivot is drawn in proportion to the residual's diagonal.

Only that diagonal is held for all rows, and it is rarely brought up to date. A stale one is an
upper bound, so drawing from it and rejecting keeps the draws exact (arXiv 2410.03969).
"""

import math
from functools import partial

import numpy as np

from dkernel.engine.results import keep
from dkernel.engine.rows import like, map_rows
from dkernel.lowrank import triangular
from dkernel.lowrank.core import CLEARLY, eigenpairs
from dkernel.lowrank.drawing import Lottery
from dkernel.lowrank.entries import Entries, Sample, squares

#: The most proposals that are settled against each other, one by one.
CONTEST = 256
#: The most proposals that are drawn at once, and the most values in their points.
_PROPOSALS, _PROPOSED_VALUES = 1 << 16, 1 << 23
#: The most values in the factor of those that are tried at once.
_FACTOR_VALUES = 1 << 22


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
        self.bounds, self._rate = Lottery(keep(rows, "residual-diagonal")), 1.0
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
        row, own = self.entries.on_demand(rivals), self.entries.diagonal_of(rivals)
        hurdles = np.maximum(hurdles, self.noise * own)
        explained = known @ known.T
        residuals, size = own - explained.diagonal(), len(self)
        columns = np.empty((min(count - size, len(rivals)), len(rivals)))
        accepted: list[int] = []
        for at in range(len(rivals)):
            if residuals[at] > hurdles[at]:
                earlier, root = columns[: len(accepted)], math.sqrt(residuals[at])
                column = columns[len(accepted)]
                np.divide(row(at) - explained[at] - earlier[:, at] @ earlier, root, column)
                column[at] = root
                residuals -= column * column
                accepted.append(at)
                if len(accepted) == len(columns):
                    break
        new, chosen = slice(size, size + len(accepted)), np.array(accepted, np.int64)
        self._upper[:size, new] = known[chosen].T
        self._upper[new, new] = np.triu(columns[: len(chosen), chosen])
        self.sample += rivals[chosen]
        self._check(rivals, residuals, own)
        late = at - at // 3
        return (1 + np.count_nonzero(chosen >= late)) / (2 + at - late)

    def _check(self, rows: Sample, residuals: np.ndarray, own: np.ndarray) -> None:
        """A negative residual shows that the entries are noisy, or the matrix not semidefinite."""
        shares = residuals / own
        if shares[at := int(shares.argmin())] < -CLEARLY:
            eigenpairs(self.entries.diagonal_block(self.sample + rows[at : at + 1]))
        self.noise = max(self.noise, min(-shares[at], CLEARLY))
