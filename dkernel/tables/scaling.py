"""Putting features on one scale, as measured on the training points."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.engine.moments import measure_moments
from dkernel.engine.rows import ArrayRows, Rows, like, view_rows
from dkernel.errors import InputError

METHODS = ("standard", "minmax")


@dataclass(frozen=True, eq=False)
class Scaling:
    """X = (values − offset) / spread, with an offset and a spread for each feature."""

    method: str
    offset: np.ndarray
    spread: np.ndarray

    def apply(self, points: Rows) -> Rows:
        _require_dense(points)
        scale = partial(_scaled, self.offset, self.spread)
        if points.array is None:
            scaled = view_rows(scale, points, like=like(points.dtype, points.shape[1]))
        else:
            scaled = ArrayRows(scale(points.array))
        return scaled.replace(checked=True)


def _require_dense(points: Rows) -> None:
    if points.sparse:
        raise InputError("Scaling would make these sparse points dense. Leave out --scale.")


def _scaled(offset: np.ndarray, spread: np.ndarray, block: np.ndarray) -> np.ndarray:
    shifted = block - offset
    shifted /= spread
    return np.ascontiguousarray(shifted, block.dtype)


def measure_scaling(points: Rows, method: str) -> Scaling:
    """A constant feature becomes zero: the rounding of its mean is not taken for a spread."""
    _require_dense(points)
    low, high, count, mean, squares = measure_moments(points, scatter="diagonal")
    varies = high > low
    offset = np.where(varies, mean, low) if method == "standard" else low
    spread = np.where(varies, np.sqrt(squares / count) if method == "standard" else high - low, 1.0)
    if not (usable := np.isfinite(spread) & (spread > 0)).all():
        raise InputError(
            f"The spread of feature {np.argmin(usable)} (counted from 0) leaves float64's range. "
            "Give it in other units."
        )
    return Scaling(method, offset, spread)
