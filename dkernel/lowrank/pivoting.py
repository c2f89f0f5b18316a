"""Randomly pivoted Cholesky: each pivot is drawn in proportion to the residual's diagonal.

Only that diagonal is held for all rows, and it is rarely brought up to date. A stale one is an
upper bound, so drawing from it and rejecting keeps the draws exact (arXiv 2410.03969).
"""

from functools import partial

import numpy as np

from dkernel.engine import limits
from dkernel.engine.results import keep
from dkernel.engine.rows import like, map_rows
from dkernel.lowrank import triangular
from dkernel.lowrank.core import CLEARLY, eigenpairs, require_symmetric
from dkernel.lowrank.drawing import Lottery
from dkernel.lowrank.entries import Entries, Sample, squares

#: The most proposals that are settled against each other, one by one.
_CONTEST = 256
#: The most proposals in a batch, and the most values in their points.
_PROPOSALS, _PROPOSED_VALUES = 1 << 16, 1 << 23


def _residual(upper: np.ndarray, noise: float, block: np.ndarray, own: np.ndarray) -> np.ndarray:
    residual = own - squares(triangular.solve(block.copy(), upper))
    return np.where(residual > noise * own, residual, 0)


class Pivots:
    """A sequence of pivots that can be extended."""

    def __init__(self, entries: Entries, rng: np.random.Generator) -> None:
        self.entries, self.rng = entries, rng
        self.sample = Sample(np.empty(0, np.int64))
        #: Draws by the matrix's diagonal, and by the last residual diagonal that was computed.
        self.first = self.bounds = entries.by_diagonal
        #: A residual below this share of its row's diagonal entry is rounding.
        self._noise = max(1e-12, 8 * entries.rounding)
        self._upper = np.zeros((0, 0))
        #: The share of proposals that would be accepted now.
        self._rate = 1.0

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def upper(self) -> np.ndarray:
        """The Cholesky factor of the pivots' core."""
        return self._upper[: len(self), : len(self)]

    def extend(self, count: int, refresh: bool = True) -> None:
        """Draw until there are `count` pivots, or the residual is gone.

        Without `refresh`, stop early rather than make a pass over the rows.
        """
        if count > len(self._upper):
            self._upper = np.pad(self._upper, (0, count - len(self._upper)))
        n, points = self.entries.n, self.entries.width
        most = max(2 * _CONTEST, min(n // 4, _PROPOSALS, _PROPOSED_VALUES // points))
        while len(self) < count and self.bounds.total:
            wanted = min(_CONTEST, 2 * (count - len(self)) + 16)
            if wanted > 4 * most * self._rate:
                if not refresh:
                    return
                self._refresh()
            else:
                self._propose(min(most, int(wanted / self._rate)), count)

    def _refresh(self) -> None:
        residual = partial(_residual, self.upper.copy(), 2 * self._noise)
        inputs = self.entries.column_rows(self.sample), self.entries.diagonal
        rows = map_rows(residual, *inputs, like=like(np.float64), work=len(self) ** 2 / 2)
        self.bounds, self._rate = Lottery(keep(rows, "residual-diagonal")), 1.0

    def factor(self, rows: Sample) -> np.ndarray:
        """Some rows of the Cholesky factor of the whole matrix."""
        return triangular.solve(self.entries.block(rows, self.sample), self.upper)

    def _propose(self, size: int, count: int) -> None:
        indices, bounds = self.bounds.draw(size, self.rng)
        proposals = self.entries.sample(indices)
        own = self.entries.diagonal_of(proposals)
        hurdles = np.maximum(self.rng.random(size) * bounds, self._noise * own)
        survivors, factors, tried = [], [], 0
        for start, tried in limits.spans(0, size, limits.block_rows(len(self))):
            factor = self.factor(proposals[start:tried])
            residuals = own[start:tried] - squares(factor)
            self._check(proposals[start:tried], residuals, own[start:tried])
            passed = np.flatnonzero(residuals > hurdles[start:tried])
            survivors.append(start + passed)
            factors.append(factor[passed])
            if sum(map(len, survivors)) >= _CONTEST:
                break
        alive = np.concatenate(survivors)
        self._rate = len(alive) / tried
        if len(alive := alive[:_CONTEST]):
            known = np.concatenate(factors)[:_CONTEST]
            left = self._settle(proposals[alive], known, hurdles[alive], count)
            self._rate *= left

    def _settle(self, rivals: Sample, known: np.ndarray, hurdles: np.ndarray, count: int) -> float:
        """Accept, in turn, each proposal whose residual still clears its hurdle. Returns the
        share that was accepted toward the end."""
        block = self.entries.block(rivals, rivals)
        require_symmetric(block, rivals.indices)
        own = block.diagonal().copy()
        block -= known @ known.T
        residuals, size = block.diagonal().copy(), len(self)
        columns = np.empty((min(count - size, len(rivals)), len(rivals)))
        accepted: list[int] = []
        for at in range(len(rivals)):
            if residuals[at] > hurdles[at]:
                earlier = columns[: len(accepted)]
                column = (block[at] - earlier[:, at] @ earlier) / residuals[at] ** 0.5
                column[at] = residuals[at] ** 0.5
                columns[len(accepted)] = column
                residuals -= column * column
                accepted.append(at)
                if len(accepted) == len(columns):
                    break
        new = slice(size, size + len(accepted))
        self._upper[:size, new] = known[accepted].T
        self._upper[new, new] = np.triu(columns[: len(accepted), accepted])
        self.sample += rivals[np.array(accepted, np.int64)]
        self._check(rivals, residuals, own)
        late = at - at // 3
        return (1 + np.count_nonzero(np.array(accepted) >= late)) / (2 + at - late)

    def _check(self, rows: Sample, residuals: np.ndarray, own: np.ndarray) -> None:
        """A negative residual shows that the entries are noisy, or the matrix not semidefinite."""
        shares = residuals / own
        if shares[at := shares.argmin()] < -max(self._noise, CLEARLY):
            suspects = self.sample + rows[at : at + 1]
            eigenpairs(self.entries.block(suspects, suspects))
        self._noise = max(self._noise, min(-shares[at], CLEARLY))
