"""Whitening, x ↦ L⁻¹x: the coordinates in which a window of covariance LLᵀ is round."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from dkernel.backend.arrays import require_width
from dkernel.backend.compiling import compiled, frozen
from dkernel.backend.cpu.exact import squared_norm

#: Rows are solved so many at a time, so that the loops run on vectors.
_BATCH = 64
#: From so many features, that is slower than a row at a time.
_WIDE = 16
#: Where solving magnifies rounding more than this, it does so for direct differences too.
_MOST_GROWTH = 1e3


@compiled
def _substitute(
    rows: np.ndarray, centre: np.ndarray, lower: np.ndarray, out: np.ndarray, norms: np.ndarray
) -> None:
    """Forward substitution."""
    count, features = rows.shape
    solved = np.empty((features, _BATCH))
    current = np.zeros(_BATCH)
    squares = np.empty(_BATCH)
    for start in range(0, count, _BATCH):
        size = min(_BATCH, count - start)
        squares[:] = 0
        for feature in range(features):
            for at in range(size):
                current[at] = rows[np.uint64(start + at), feature] - centre[feature]
            for earlier in range(feature if len(lower) > 1 else 0):
                factor = lower[feature, earlier]
                for at in range(_BATCH):
                    current[at] -= factor * solved[earlier, at]
            pivot = lower[min(feature, len(lower) - 1), feature]
            for at in range(_BATCH):
                solved[feature, at] = value = current[at] / pivot
                squares[at] += value * value
            for at in range(size):
                out[np.uint64(start + at), feature] = solved[feature, at]
        for at in range(size):
            norms[start + at] = np.sqrt(squares[at])


@compiled
def _divide(
    rows: np.ndarray, centre: np.ndarray, lower: np.ndarray, out: np.ndarray, norms: np.ndarray
) -> None:
    """For a diagonal L, and rows that fill vectors by themselves."""
    values = np.empty(len(centre))
    for row in range(len(rows)):
        for feature in range(len(centre)):
            values[feature] = (rows[row, feature] - centre[feature]) / lower[0, feature]
            out[row, feature] = values[feature]
        norms[row] = np.sqrt(squared_norm(values))


@dataclass(frozen=True, eq=False)
class Whitening:
    """`lower` is the triangle L or, as a single row, its diagonal."""

    lower: np.ndarray

    @property
    def triangle(self) -> np.ndarray:
        return np.diag(self.lower[0]) if len(self.lower) == 1 else self.lower

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.lower[0] if len(self.lower) == 1 else self.lower.diagonal()).sum())

    @cached_property
    def exact(self) -> bool:
        """Whether it only divides by powers of two."""
        return len(self.lower) == 1 and bool((np.frexp(self.lower)[0] == 0.5).all())

    @cached_property
    def growth(self) -> float:
        """About how much solving magnifies rounding: the largest row of L⁻¹ with L's rows at 1."""
        if len(self.lower) == 1:
            return 1
        from scipy.linalg.lapack import dtrtri

        inverse = dtrtri(self.lower, lower=True)[0] * np.hypot.reduce(self.lower, axis=1)
        return min(math.sqrt(np.vecdot(inverse, inverse).max()), _MOST_GROWTH)

    def apply(
        self, rows: np.ndarray, centre: np.ndarray, dtype: DTypeLike = np.float64
    ) -> tuple[np.ndarray, np.ndarray]:
        """L⁻¹(row − centre) for each row, computed in float64, and its length.

        Unlike with BLAS, equal rows give equal results wherever they lie in a block.
        """
        require_width(rows.shape, len(centre))
        require_width(rows.shape, self.lower.shape[1])
        assert len(self.lower) in (1, len(centre))
        out = np.empty(rows.shape, dtype)
        norms = np.empty(len(rows))
        solve = _divide if len(self.lower) == 1 and len(centre) >= _WIDE else _substitute
        solve(frozen(rows), frozen(centre, np.float64), frozen(self.lower), out, norms)
        return out, norms
