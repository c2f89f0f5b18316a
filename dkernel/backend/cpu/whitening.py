"""Points in the coordinates in which a window is round."""

from typing import Any

import numpy as np

from dkernel.backend.arrays import require_width
from dkernel.backend.compiling import compiled, frozen

_BATCH = 64


@compiled
def _substitute(
    rows: np.ndarray, centre: np.ndarray, lower: np.ndarray, out: np.ndarray, norms: np.ndarray
) -> None:
    count, features = rows.shape
    solved, current, squares = np.empty((features, _BATCH)), np.zeros(_BATCH), np.empty(_BATCH)
    for start in range(0, count, _BATCH):
        size, squares[:] = min(_BATCH, count - start), 0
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


def whitened(
    rows: np.ndarray, centre: np.ndarray, lower: np.ndarray, dtype: Any
) -> tuple[np.ndarray, np.ndarray]:
    """L⁻¹(row − centre) for each row, computed in float64, and its length.

    `lower` is the triangle L or, as a single row, its diagonal. Unlike with BLAS, equal rows give
    equal results wherever they lie in a block.
    """
    require_width(rows.shape, len(centre))
    require_width(rows.shape, lower.shape[1])
    assert len(lower) in (1, len(centre))
    out, norms = np.empty(rows.shape, dtype), np.empty(len(rows))
    _substitute(frozen(rows), frozen(centre, np.float64), frozen(lower), out, norms)
    return out, norms
