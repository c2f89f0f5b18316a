"""The relative Frobenius error, by importance sampling of the residual's columns.

The residual R is positive semidefinite, so ‖Rⱼ‖² ≤ Rⱼⱼ trace(R). Drawing columns by its diagonal
therefore bounds what any one can add to the estimate, however few rows carry the error. The cost is
linear in n.
"""

from dataclasses import dataclass

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.engine.passes import reduce_rows, take
from dkernel.engine.persist import persist
from dkernel.engine.rows import like, map_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.core import diagonal_sampler, out_of_range
from dkernel.lowrank.error import frobenius, residual_diagonal
from dkernel.lowrank.factor import Factor
from dkernel.matrices import tall
from dkernel.matrices.matrix import Matrix

#: The columns of a rough estimate, and the fewest of a full one.
_ROUGH = 64
_FIRST = 256
#: The most columns in one pass, and in all.
_ROUND = 1024
_MOST = 4096
#: Rounds end once `high` / `low` is below this.
_NARROW = 1.15
#: The share of the draws that go by W's own diagonal, for the sake of its norm.
_DEFENSIVE = 0.25
#: Standard errors on each side. More than a normal's 1.96, since the terms are skewed.
_SIDE = 2.2
#: Up to this many rows, the exact error costs no more.
_EXACT_ROWS = 1500


@dataclass(frozen=True)
class Estimate:
    """A relative Frobenius error.

    Attributes
    ----------
    value : float
        The estimate.
    low, high : float
        A 95% interval.
    absolute : float
        The estimate of the residual's own norm.
    """

    value: float
    low: float
    high: float
    absolute: float

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"Estimate(value={self.value:.3g}, low={self.low:.3g}, high={self.high:.3g})"


def _column_squares(columns: np.ndarray, approximated: np.ndarray) -> np.ndarray:
    return np.stack([squared_lengths((columns - approximated).T), squared_lengths(columns.T)])


def _interval(terms: np.ndarray) -> Estimate:
    """From draws whose means are ‖R‖² and ‖W‖², by the delta method for the log of their ratio."""
    count = terms.shape[1]
    residual, whole = means = terms.mean(axis=1)
    if not np.isfinite(means).all():
        raise out_of_range()
    if not means.all():
        return Estimate(0.0, 0.0, 0.0, 0.0)
    spread = np.std(terms[0] / residual - terms[1] / whole, ddof=1) / np.sqrt(count)
    spread = np.hypot(spread, 1 / count)  # for what is too rare to have been drawn
    value = float(np.sqrt(residual / whole))
    margin = float(np.exp(_SIDE * spread / 2))
    return Estimate(value, value / margin, value * margin, float(np.sqrt(residual)))


def _sum_of_squares(values: np.ndarray) -> float:
    return values @ values


class _Residual:
    """Draws columns of R = W − F Fᵀ."""

    def __init__(self, matrix: Matrix, factor: Factor) -> None:
        self._matrix = matrix
        self._factor = factor
        self._rounded = tall.as_type(factor.rows())
        inputs = self._rounded, matrix.diagonal_rows()
        diagonal = map_rows(residual_diagonal, *inputs, like=like(np.float64))
        self._diagonal = persist(diagonal, "residual-diagonal")
        self._on_diagonal = reduce_rows("total", _sum_of_squares, self._diagonal)
        by_residual = WeightedSampler(self._diagonal)
        by_matrix = diagonal_sampler(matrix)
        self._sampler = by_residual.blended(by_matrix, _DEFENSIVE)
        # One product gives columns of F Fᵀ without F, but also without F's own rounding.
        self._fused = matrix.dtype != np.float32 or by_residual.total > 1e-3 * by_matrix.total

    def terms(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Two rows of independent values, whose expectations are ‖R‖² and ‖W‖². One pass."""
        drawn, chances = self._sampler.draw(count, rng)
        distinct, order = np.unique(drawn, return_inverse=True)
        right = take(self._rounded, distinct).T
        if self._fused:
            approximated = self._factor.rows(right, np.float64)
        else:
            approximated = tall.combination((self._rounded, right))
        inputs = self._matrix.subset_columns(self._matrix.subset(distinct)), approximated
        sums = reduce_rows(
            "estimate-error", _column_squares, *inputs, work=4 * count, scratch=8 * count
        )
        # The diagonal's part is known, and is most of what isolated rows add.
        sums[0] = np.maximum(sums[0] - take(self._diagonal, distinct) ** 2, 0)
        return sums[:, order] / chances + [[self._on_diagonal], [0]]


def _columns_wanted(result: Estimate, done: int) -> int:
    """In all, after the next round. The interval's width falls with their square root."""
    if done < _FIRST:
        return _FIRST
    excess = (np.log(result.high / result.low) / np.log(_NARROW)) ** 2 if result.low else 0
    return done if excess <= 1 else int(min(1.3 * excess * done, done + _ROUND, _MOST))


@one_blas_thread()
def estimate(matrix: Matrix, factor: Factor, seed: int, tol: float | None = None) -> Estimate:
    """With `tol`, a rough estimate will do if it lies far to one side of that."""
    if matrix.shape[0] <= _EXACT_ROWS:
        size, whole = map(float, frobenius(matrix, factor.rows()))
        value = size / (whole or 1)
        return Estimate(value, value, value, size)
    residual = _Residual(matrix, factor)
    rng = np.random.default_rng([seed, 1])
    terms = residual.terms(_ROUGH if tol else _FIRST, rng)
    while True:
        result = _interval(terms)
        more = _columns_wanted(result, terms.shape[1]) - terms.shape[1]
        if more <= 0 or (tol and is_far(result, tol)):
            return result
        terms = np.hstack([terms, residual.terms(more, rng)])


def is_far(found: Estimate, tol: float) -> bool:
    return found.low > 1.1 * tol or found.high < tol / 1.3
