"""The relative Frobenius error, by importance sampling of the residual's columns.

If the residual R is positive semidefinite, ‖Rⱼ‖² ≤ Rⱼⱼ trace(R). Drawing columns by its diagonal
then bounds what any one can add to the estimate, however few rows carry the error. The cost is
linear in n.

Otherwise the diagonal says nothing. Columns are then drawn by their rows' entries in some pilot
columns of R, and by how far their norms are from W's own, which shows even one stray entry.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.engine.passes import reduce_rows, take
from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows, like, map_rows, view_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.core import out_of_range
from dkernel.lowrank.error import frobenius, residual_diagonal, signed
from dkernel.lowrank.factor import Factor
from dkernel.lowrank.gram import gram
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


def _pilot_squares(columns: np.ndarray, approximated: np.ndarray) -> np.ndarray:
    return squared_lengths(columns - approximated)


def _norm_gap(inner: np.ndarray, factor: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """|‖Wⱼ‖² − ‖F S fⱼ‖²|, where `inner` is S Fᵀ F S."""
    return np.abs(squares - np.einsum("ij,ij->i", factor @ inner, factor))


class _Residual:
    """Draws columns of R = W − F S Fᵀ."""

    def __init__(
        self, matrix: Matrix, factor: Factor, signs: np.ndarray | None, rng: np.random.Generator
    ) -> None:
        self._matrix = matrix
        self._factor = factor
        self._signs = signs
        self._rng = rng
        self._rounded = tall.as_type(factor.rows())
        inputs = self._rounded, matrix.diagonal_rows()
        diagonal = map_rows(partial(residual_diagonal, signs), *inputs, like=like(np.float64))
        self._diagonal = persist(diagonal, "residual-diagonal")
        self._on_diagonal = reduce_rows("total", _sum_of_squares, self._diagonal)
        # One product gives columns of F S Fᵀ without F, but also without F's own rounding.
        self._fused = matrix.dtype != np.float32
        self._sampler = self._by_diagonal() or self._by_pilot()

    def _by_diagonal(self) -> WeightedSampler | None:
        """None if W may be indefinite, so that a row with a zero diagonal may hold anything."""
        matrix = self._matrix
        if self._signs is not None:
            return None
        diagonal = matrix.diagonal_rows()
        if not matrix.known_semidefinite and reduce_rows("least", np.min, diagonal, merge=min) <= 0:
            return None
        by_residual = WeightedSampler(self._diagonal)
        by_matrix = WeightedSampler(diagonal)
        if not by_matrix.total:
            return None
        self._fused = self._fused or by_residual.total > 1e-3 * by_matrix.total
        return by_residual.blended(by_matrix, _DEFENSIVE)

    def _by_pilot(self) -> WeightedSampler:
        n = self._matrix.shape[0]
        result = like(np.float64)
        pilot = self._columns(np.sort(self._rng.choice(n, min(n, _ROUGH), replace=False)))
        squares = map_rows(_pilot_squares, *pilot, like=result, scratch=_ROUGH)
        by_pilot = WeightedSampler(persist(squares, "pilot-residual"))
        uniform = WeightedSampler(view_rows(np.ones_like, self._diagonal, like=result))
        sampler = by_pilot.blended(uniform, _DEFENSIVE)
        if self._matrix.affords_passes:
            norms = self._matrix.squared_norms()
            inner = signed(signed(gram(self._rounded), self._signs).T, self._signs)
            gaps = map_rows(
                partial(_norm_gap, inner), self._rounded, norms, like=result, work=inner.size
            )
            for weights in norms, persist(gaps, "norm-gaps"):
                if (other := WeightedSampler(weights)).total:
                    sampler = sampler.blended(other, _DEFENSIVE)
        return sampler

    def _columns(self, indices: np.ndarray) -> tuple[Rows, Rows]:
        """Of W, and of its approximation."""
        right = signed(take(self._rounded, indices), self._signs).T
        if self._fused:
            approximated = self._factor.rows(right, np.float64)
        else:
            approximated = tall.combination((self._rounded, right))
        return self._matrix.subset_columns(self._matrix.subset(indices)), approximated

    def terms(self, count: int) -> np.ndarray:
        """Two rows of independent values, whose expectations are ‖R‖² and ‖W‖². One pass."""
        drawn, chances = self._sampler.draw(count, self._rng)
        distinct, order = np.unique(drawn, return_inverse=True)
        inputs = self._columns(distinct)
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
def estimate(
    matrix: Matrix, factor: Factor, signs: np.ndarray | None, seed: int, tol: float | None = None
) -> Estimate:
    """With `tol`, a rough estimate will do if it lies far to one side of that."""
    if matrix.shape[0] <= _EXACT_ROWS:
        size, whole = map(float, frobenius(matrix, factor.rows(), signs))
        value = size / (whole or 1)
        return Estimate(value, value, value, size)
    residual = _Residual(matrix, factor, signs, np.random.default_rng([seed, 1]))
    terms = residual.terms(_ROUGH if tol else _FIRST)
    while True:
        result = _interval(terms)
        more = _columns_wanted(result, terms.shape[1]) - terms.shape[1]
        if more <= 0 or (tol and is_far(result, tol)):
            return result
        terms = np.hstack([terms, residual.terms(more)])


def is_far(found: Estimate, tol: float) -> bool:
    return found.low > 1.1 * tol or found.high < tol / 1.3
