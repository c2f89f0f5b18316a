"""Putting features on one scale, as measured on the training points."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import ArrayRows, Rows, like, view_rows
from dkernel.errors import InputError

METHODS = ("standard", "minmax")
#: A count, and each feature's mean, sum of squared deviations, least and greatest value.
Moments = tuple[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Scaling:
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
        scaled.checked = True
        return scaled


def _require_dense(points: Rows) -> None:
    if points.sparse:
        raise InputError("Scaling would make these sparse points dense. Leave out --scale.")


def _scaled(offset: np.ndarray, spread: np.ndarray, block: np.ndarray) -> np.ndarray:
    shifted = block - offset
    shifted /= spread
    return np.ascontiguousarray(shifted, block.dtype)


def _moments(block: np.ndarray) -> Moments:
    with np.errstate(over="ignore", invalid="ignore"):
        mean = block.mean(axis=0, dtype=np.float64)
        squares = np.square(block - mean).sum(axis=0)
    return len(block), mean, squares, block.min(axis=0), block.max(axis=0)


def _merge(first: Moments, second: Moments) -> Moments:
    count, gap = first[0] + second[0], second[1] - first[1]
    squares = first[2] + second[2] + gap**2 * (first[0] * second[0] / count)
    mean = first[1] + gap * (second[0] / count)
    return count, mean, squares, np.minimum(first[3], second[3]), np.maximum(first[4], second[4])


def measure_scaling(points: Rows, method: str) -> Scaling:
    """A constant feature becomes zero: the rounding of its mean is not taken for a spread."""
    _require_dense(points)
    count, mean, squares, low, high = reduce_rows("measure-scale", _moments, points, merge=_merge)
    low, varies = low.astype(np.float64), high > low
    offset, spread = (mean, np.sqrt(squares / count)) if method == "standard" else (low, high - low)
    offset, spread = np.where(varies, offset, low), np.where(varies, spread, 1.0)
    if not (usable := np.isfinite(spread) & (spread > 0)).all():
        raise InputError(
            f"The spread of feature {np.argmin(usable)} (counted from 0) leaves float64's range. "
            "Give it in other units."
        )
    return Scaling(method, offset, spread)
