"""The relative Frobenius error, from a sample of the residual's columns, at a cost linear in n.

The residual R is positive semidefinite, so ‖Rⱼ‖² ≤ Rⱼⱼ trace(R). Drawing columns by its diagonal
therefore bounds what any one can add to the estimate, however few rows carry the error.
"""

from dataclasses import dataclass

import numpy as np

from dkernel.engine.passes import reduce_rows, take
from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows, like, map_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.entries import Entries, Sample, out_of_range, squares
from dkernel.lowrank.error import as_type, combination, frobenius, residual_diagonal
from dkernel.lowrank.features import FeatureMap

#: The columns of a rough estimate, the least of a full one, and the most in one pass and in all.
_ROUGH, _FIRST, _ROUND, _MOST = 64, 256, 1024, 4096
#: Rounds end once `high` / `low` is below this.
_NARROW = 1.15
#: The share of the draws that go by W's own diagonal, for the sake of its norm.
_PLAIN = 0.25
#: Standard errors on each side. More than a normal's 1.96, since the terms are skewed.
_SIDE = 2.2
#: Up to this many rows, the exact error costs no more.
_EXACT_ROWS = 1500


@dataclass(frozen=True)
class Estimate:
    """A relative Frobenius error, `value`, and a 95% interval from `low` to `high`."""

    value: float
    low: float
    high: float
    #: ‖W − F Fᵀ‖ itself.
    absolute: float

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"Estimate(value={self.value:.3g}, low={self.low:.3g}, high={self.high:.3g})"


def _column_squares(columns: np.ndarray, approximated: np.ndarray) -> np.ndarray:
    return np.stack([squares((columns - approximated).T), squares(columns.T)])


def _interval(terms: np.ndarray) -> Estimate:
    """From draws whose means are ‖R‖² and ‖W‖², by the linearised variance of their ratio."""
    means = terms.mean(axis=1)
    if not np.isfinite(means).all():
        raise out_of_range()
    if not means.all():
        return Estimate(0.0, 0.0, 0.0, 0.0)
    spread = np.std(terms[0] / means[0] - terms[1] / means[1], ddof=1) / np.sqrt(terms.shape[1])
    spread = np.hypot(spread, 1 / terms.shape[1])  # for what is too rare to have been drawn
    value, margin = float(np.sqrt(means[0] / means[1])), float(np.exp(_SIDE * spread / 2))
    return Estimate(value, value / margin, value * margin, float(np.sqrt(means[0])))


def _sum_of_squares(values: np.ndarray) -> float:
    return values @ values


class _Residual:
    """Draws columns of W − F Fᵀ."""

    def __init__(self, entries: Entries, inputs: Rows, features: FeatureMap) -> None:
        self.entries, self.inputs, self.features = entries, inputs, features
        self.factor = as_type(features.rows(inputs))
        rows = map_rows(residual_diagonal, self.factor, entries.diagonal, like=like(float))
        self.diagonal = persist(rows, "residual-diagonal")
        self.on_diagonal = reduce_rows("total", _sum_of_squares, self.diagonal)
        own, plain = WeightedSampler(self.diagonal), entries.by_diagonal
        self.lottery = own.blended(plain, _PLAIN)
        # One product gives columns of F Fᵀ without F, but also without F's own rounding.
        self.fused = inputs.dtype != np.float32 or own.total > 1e-3 * plain.total

    def terms(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Two rows of independent values, whose expectations are ‖R‖² and ‖W‖². One pass."""
        drawn, chances = self.lottery.draw(count, rng)
        distinct, order = np.unique(drawn, return_inverse=True)
        right = take(self.factor, distinct).T
        if self.fused:
            approximated = self.features.then(right).rows(self.inputs, np.float64)
        else:
            approximated = combination((self.factor, right))
        inputs = self.entries.column_rows(self.entries.sample(distinct)), approximated
        costs: dict = {"work": 4 * count, "scratch": 8 * count}
        sums = reduce_rows("estimate-error", _column_squares, *inputs, **costs)
        # The diagonal's part is known, and is most of what isolated rows add.
        sums[0] = np.maximum(sums[0] - take(self.diagonal, distinct) ** 2, 0)
        return sums[:, order] / chances + [[self.on_diagonal], [0]]


@one_blas_thread()
def estimate(
    entries: Entries, landmarks: Sample, features: FeatureMap, seed: int, tol: float | None = None
) -> Estimate:
    """With `tol`, a rough estimate will do if it lies far to one side of that."""
    inputs = entries.inputs(landmarks)
    if entries.n <= _EXACT_ROWS:
        size, whole = map(float, frobenius(entries.matrix, features.rows(inputs)))
        value = size / (whole or 1)
        return Estimate(value, value, value, size)
    residual, rng = _Residual(entries, inputs, features), np.random.default_rng([seed, 1])
    terms = residual.terms(_ROUGH if tol else _FIRST, rng)
    while True:
        result, done = _interval(terms), terms.shape[1]
        if tol and is_far(result, tol):
            return result
        excess = (np.log(result.high / result.low) / np.log(_NARROW)) ** 2 if result.low else 0
        if done >= _MOST or (done >= _FIRST and excess <= 1):
            return result
        wanted = _FIRST if done < _FIRST else min(1.3 * excess * done, done + _ROUND, _MOST)
        terms = np.hstack([terms, residual.terms(int(wanted) - done, rng)])


def is_far(found: Estimate, tol: float) -> bool:
    return found.low > 1.1 * tol or found.high < tol / 1.3
