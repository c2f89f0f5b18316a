"""Putting features on one scale, as measured on the training points."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import ArrayRows, Rows, like, view_rows
from dkernel.errors import InputError

METHODS = ("standard", "minmax")


class _Moments(NamedTuple):
    """Of each feature, over some rows."""

    n_rows: int
    mean: np.ndarray
    squared_deviations: np.ndarray
    low: np.ndarray
    high: np.ndarray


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


def _moments(block: np.ndarray) -> _Moments:
    with np.errstate(over="ignore", invalid="ignore"):
        mean = block.mean(axis=0, dtype=np.float64)
        squares = np.square(block - mean).sum(axis=0)
    return _Moments(len(block), mean, squares, block.min(axis=0), block.max(axis=0))


def _merge(a: _Moments, b: _Moments) -> _Moments:
    """The pairwise update of Chan, Golub and LeVeque."""
    n_rows = a.n_rows + b.n_rows
    gap = b.mean - a.mean
    mean = a.mean + gap * (b.n_rows / n_rows)
    squares = a.squared_deviations + b.squared_deviations + gap**2 * (a.n_rows * b.n_rows / n_rows)
    return _Moments(n_rows, mean, squares, np.minimum(a.low, b.low), np.maximum(a.high, b.high))


def measure_scaling(points: Rows, method: str) -> Scaling:
    """A constant feature becomes zero: the rounding of its mean is not taken for a spread."""
    _require_dense(points)
    count, mean, squares, low, high = reduce_rows("measure-scale", _moments, points, merge=_merge)
    low = low.astype(np.float64)
    varies = high > low
    offset = np.where(varies, mean, low) if method == "standard" else low
    spread = np.where(varies, np.sqrt(squares / count) if method == "standard" else high - low, 1.0)
    if not (usable := np.isfinite(spread) & (spread > 0)).all():
        raise InputError(
            f"The spread of feature {np.argmin(usable)} (counted from 0) leaves float64's range. "
            "Give it in other units."
        )
    return Scaling(method, offset, spread)
