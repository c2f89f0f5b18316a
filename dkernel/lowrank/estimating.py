"""The relative Frobenius error, from a sample of the residual's columns, at a cost linear in n.

The residual R is positive semidefinite, so ‖Rⱼ‖² ≤ Rⱼⱼ trace(R). Drawing columns by its diagonal
therefore bounds what any one can add to the estimate, however few rows carry the error.
"""

from dataclasses import dataclass

import numpy as np

from dkernel.engine.blas import one_blas_thread
from dkernel.engine.passes import reduce_rows, take
from dkernel.engine.results import keep
from dkernel.engine.rows import like, map_rows
from dkernel.lowrank import measuring
from dkernel.lowrank.drawing import Lottery
from dkernel.lowrank.entries import Entries, Sample, squares
from dkernel.lowrank.features import FeatureMap

#: The columns in the first round, and the most in one round and in all.
_FIRST, _ROUND, _MOST = 256, 1024, 4096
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
    if not means.all():
        return Estimate(0.0, 0.0, 0.0, 0.0)
    spread = np.std(terms[0] / means[0] - terms[1] / means[1], ddof=1) / np.sqrt(terms.shape[1])
    value, margin = float(np.sqrt(means[0] / means[1])), float(np.exp(_SIDE * spread / 2))
    return Estimate(value, value / margin, value * margin, float(np.sqrt(means[0])))


@one_blas_thread()
def estimate(entries: Entries, landmarks: Sample, features: FeatureMap, seed: int) -> Estimate:
    inputs = entries.inputs(landmarks)
    if entries.n <= _EXACT_ROWS:
        residual, whole = measuring.frobenius(entries.matrix, features.rows(inputs))
        value = float(residual / (whole or 1))
        return Estimate(value, value, value, float(residual))
    factor = measuring.as_type(features.rows(inputs))
    diagonal = map_rows(measuring.residual_diagonal, factor, entries.diagonal, like=like(float))
    residual = Lottery(keep(diagonal, "residual-diagonal"))
    lottery = residual.blended(entries.by_diagonal, _PLAIN)
    # One product gives columns of F Fᵀ without F, but also without F's own rounding.
    rounded = inputs.dtype == np.float32 and residual.total < 1e-3 * entries.by_diagonal.total
    rng, terms, size = np.random.default_rng([seed, 1]), np.empty((2, 0)), _FIRST
    while size:
        drawn, chances = lottery.draw(size, rng)
        distinct, order = np.unique(drawn, return_inverse=True)
        right = take(factor, distinct).T
        if rounded:
            approximated = measuring.combination((factor, right))
        else:
            approximated = features.then(right).rows(inputs, np.float64)
        columns = entries.column_rows(entries.sample(distinct))
        sums = reduce_rows("estimate-error", _column_squares, columns, approximated, work=4 * size)
        terms = np.hstack([terms, sums[:, order] / chances])
        result, done = _interval(terms), terms.shape[1]
        if result.high <= _NARROW * result.low:
            break
        excess = (np.log(result.high / result.low) / np.log(_NARROW)) ** 2
        size = min(int(done * (1.3 * excess - 1)), _ROUND, _MOST - done)
    return result
