"""Rows scaled to length 1."""

import numpy as np

from dkernel.backend.compiling import frozen, in_place
from dkernel.backend.cpu.panels import squared_norm


@in_place
def _normalise(rows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows)):
        square, unit = squared_norm(rows[row]), 1.0
        if not 1e-200 < square < 1e200:  # squares lose such rows, so the largest value goes first
            largest, square = 0.0, 0.0
            for value in rows[row]:
                largest = max(largest, abs(value))
            unit = largest if largest else 1.0
            for value in rows[row]:
                square += (value / unit) ** 2
        factor = 1 / np.sqrt(square) if square else 0.0
        for feature in range(rows.shape[1]):
            value = np.float64(rows[row, feature])
            out[row, feature] = (value if unit == 1 else value / unit) * factor


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """In float64. A zero row stays zero."""
    out = np.empty(rows.shape)
    _normalise(frozen(rows), out)
    return out
