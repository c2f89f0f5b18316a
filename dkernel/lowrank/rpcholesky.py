"""Accelerated randomly pivoted Cholesky (Epperly, Tropp and Webber, arXiv 2410.03969).

Each pivot is drawn in proportion to the residual's diagonal d. Only that diagonal is held for all
rows, and it is rarely brought up to date. A stale one, b, is an upper bound, so rejection sampling
keeps the draws exact: propose row i in proportion to bᵢ, and accept it if dᵢ exceeds the threshold
u bᵢ, with u uniform on [0, 1).
"""

import math
from functools import partial

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.engine.persist import persist
from dkernel.engine.rows import like, map_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.linalg import triangular
from dkernel.lowrank.cholesky import accept_in_turn, draw_in_turn
from dkernel.lowrank.core import PSD_RTOL, diagonal_sampler, eigenpairs
from dkernel.lowrank.products import column_products, solve_upper
from dkernel.lowrank.selection import Selection, unweighted
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.subset import Subset

#: The most proposals that are accepted or rejected in one sequence of Cholesky steps.
BLOCK_SIZE = 256
#: The most proposals that are drawn at once, and the most values in their points.
_PROPOSALS = 1 << 16
_PROPOSED_VALUES = 1 << 23
#: The most values in the factor of those that are screened at once.
_FACTOR_VALUES = 1 << 22
#: Up to so many rows, an eighth of the columns cost as much to propose as all do to compute.
_SMALL = 768
#: With a smaller share of the trace left, better pivots would not be worth another pass. Thresholds
#: are then lowered by the second figure instead, which flattens the draws among the best rows.
_SPENT, _RELAXATION = 1e-8, 32


def _residual_diagonal(
    upper: np.ndarray, noise: float, columns: np.ndarray, diagonal: np.ndarray
) -> np.ndarray:
    residual = diagonal - squared_lengths(triangular.solve(columns.copy(), upper))
    return np.where(residual > noise * diagonal, residual, 0)


class Pivots:
    """A sequence of pivots that can be extended, up to `most`."""

    def __init__(self, matrix: Matrix, rng: np.random.Generator, most: int) -> None:
        self.matrix = matrix
        self.rng = rng
        self.chosen = Subset(np.empty(0, np.int64))
        self.by_diagonal = diagonal_sampler(matrix)
        #: Draws by the last residual diagonal that was computed.
        self.bounds = self.by_diagonal
        #: A residual below this share of its row's diagonal entry is rounding.
        self.noise = max(1e-12, 8 * matrix.rounding)
        self._upper = np.zeros((most, most))
        #: The share of proposals that would be accepted now.
        self._acceptance = 1.0
        #: What the bounds are multiplied by.
        self._strictness = 1.0
        #: Proposals that have been drawn but not yet screened, and their bounds.
        self._waiting = self.chosen, np.empty(0)

    def __len__(self) -> int:
        return len(self.chosen)

    @property
    def upper(self) -> np.ndarray:
        """R, the Cholesky factor of the pivots' core U = Rᵀ R."""
        return self._upper[: len(self), : len(self)]

    @property
    def spent(self) -> bool:
        """Whether next to nothing is known to be left of the trace."""
        return self.bounds.total < _SPENT * self.by_diagonal.total

    def selection(self) -> Selection:
        return unweighted(self.chosen, self.upper)

    def extend(self, count: int) -> None:
        """Draw until there are `count` pivots, or the residual is gone."""
        if not len(self) and self.matrix.shape[0] <= min(_SMALL, 8 * count):
            return self._draw_from_whole(count)
        # A pass costs as much as so many proposals.
        pass_rows = max(self.matrix.shape[0], 4 * BLOCK_SIZE)
        most = max(
            BLOCK_SIZE, min(pass_rows, _PROPOSALS, _PROPOSED_VALUES // self.matrix.point_width)
        )
        refreshed_at = -1
        while len(self) < count and self.bounds.total:
            needed = 2 * (count - len(self)) + 16
            size = math.ceil(min(needed, BLOCK_SIZE) / max(self._acceptance, 1e-9))
            dearer_than_a_pass = needed > pass_rows * self._acceptance or size > 8 * most
            relaxes = self.spent and pass_rows > most and self._acceptance * _RELAXATION < 1
            if relaxes or (self._acceptance < 0.5 and dearer_than_a_pass):
                if refreshed_at == len(self):  # What the last pass found was rounding.
                    return
                refreshed_at = len(self)
                if relaxes:
                    self._strictness /= _RELAXATION
                    self._acceptance *= _RELAXATION
                else:
                    self._refresh_bounds()
                continue
            if not len(self._waiting[0]):  # Many at once, since their points may cost a pass.
                rows, bounds = self.bounds.draw(min(most, max(size, 16 * needed)), self.rng)
                self._waiting = self.matrix.subset(rows), bounds
            proposals, bounds = self._waiting
            size = min(size, _FACTOR_VALUES // max(len(self), 1))
            self._waiting = proposals[size:], bounds[size:]
            self._screen(proposals[:size], self._strictness * bounds[:size], count)

    def _refresh_bounds(self) -> None:
        """Bring the residual's diagonal up to date, by a pass over the rows."""
        residual = partial(_residual_diagonal, self.upper.copy(), 2 * self.noise)
        inputs = self.matrix.subset_columns(self.chosen), self.matrix.diagonal_rows()
        rows = map_rows(residual, *inputs, like=like(np.float64), work=len(self) ** 2 / 2)
        self.bounds = WeightedSampler(persist(rows, "residual-diagonal"))
        self._acceptance = self._strictness = 1.0
        self._waiting = self.chosen[:0], np.empty(0)

    def _screen(self, proposals: Subset, bounds: np.ndarray, count: int) -> None:
        """Reject those that the present pivots already rule out, and pass the others on."""
        diagonal = self.matrix.subset_diagonal(proposals)
        factor = solve_upper(self.matrix.block(proposals, self.chosen), self.upper)
        residuals = diagonal - squared_lengths(factor)
        self._check(proposals, residuals, diagonal)
        thresholds = self.rng.random(len(proposals)) * bounds
        above_noise = residuals > self.noise * diagonal
        # The mean chance of acceptance, leaning on the last estimate if the proposals were few.
        chances = np.where(above_noise, residuals / bounds, 0).clip(max=1).sum()
        self._acceptance = (chances + 0.5) / (len(proposals) + 0.5 / self._acceptance)
        kept = np.flatnonzero(above_noise & (residuals > thresholds))[:BLOCK_SIZE]
        if len(kept):
            self._acceptance *= self.accept(proposals[kept], factor[kept], thresholds[kept], count)

    def accept(
        self, proposals: Subset, factor: np.ndarray, thresholds: np.ndarray, count: int
    ) -> float:
        """Accept, in turn, each proposal whose residual still exceeds its threshold.

        `factor` has their rows of the Cholesky factor so far. Returns the share that was accepted
        among the last third of those tried.
        """
        size = len(proposals)
        diagonal = self.matrix.subset_diagonal(proposals)
        explained = column_products(factor.T)
        residuals = diagonal - explained.diagonal()
        thresholds = np.maximum(thresholds, self.noise * diagonal)

        # Rows of the residual are filled on demand, so that a rejected column is never read.
        block = np.empty((size, size))
        filled = np.zeros(size, bool)
        chosen = np.empty(min(count - len(self), size), np.int64)
        columns = np.zeros((len(chosen), size))
        row = made = 0
        while True:
            row, made = accept_in_turn(
                block, filled, residuals, thresholds, columns, chosen, row, made
            )
            if made == len(chosen) or row == size:
                break
            which, rows = self.matrix.core_rows(proposals, row)
            block[which] = rows - explained[which]
            filled[which] = True

        chosen = chosen[:made]
        self._upper[: len(self), len(self) : len(self) + made] = factor[chosen].T
        self._append(proposals, chosen, columns)
        self._check(proposals, residuals, diagonal)
        late = (row - 1) // 3
        return (1 + np.count_nonzero(chosen >= row - 1 - late)) / (2 + late)

    def _draw_from_whole(self, count: int) -> None:
        """The first pivots, from all of a small matrix, whose residual is then always known."""
        rows = self.matrix.subset(np.arange(self.matrix.shape[0]))
        block = self.matrix.core(rows)
        diagonal = self.matrix.subset_diagonal(rows)
        residuals = diagonal.astype(np.float64)
        columns = np.empty((count, len(rows)))
        chosen = np.empty(count, np.int64)
        uniforms = self.rng.random(count)
        made = draw_in_turn(block, residuals, self.noise, PSD_RTOL, uniforms, columns, chosen)
        self._append(rows, chosen[:made], columns)
        self._check(rows, residuals, diagonal)

    def _append(self, rows: Subset, chosen: np.ndarray, columns: np.ndarray) -> None:
        new = slice(len(self), len(self) + len(chosen))
        self._upper[new, new] = np.triu(columns[: len(chosen), chosen])
        self.chosen += rows[chosen]

    def _check(self, rows: Subset, residuals: np.ndarray, diagonal: np.ndarray) -> None:
        """A negative residual shows that the entries are noisy, or the matrix not semidefinite."""
        shares = residuals / np.where(diagonal > 0, diagonal, 1)
        worst = int(shares.argmin())
        if shares[worst] < -PSD_RTOL:
            eigenpairs(self.matrix.core(self.chosen + rows[worst : worst + 1]))
        self.noise = max(self.noise, min(-shares[worst], PSD_RTOL))
