"""Distances in float64, from direct differences. A key orders rows as their distance does."""

import math
from enum import IntEnum

import numpy as np

from dkernel.backend.compiling import inlined, inlined_sum


class Key(IntEnum):
    #: Σ(x − y)², and its root.
    SQUARES = 0
    EUCLIDEAN = 1
    #: Σ|x − y|.
    ABSOLUTES = 2
    #: (Σ|x − y|ᵖ)^(1/p).
    MINKOWSKI = 3
    #: `SQUARES` of unit vectors, where a zero row is at right angles to every row.
    UNIT_SQUARES = 4
    #: Half the chord between two (latitude, longitude) pairs on the unit sphere.
    HAVERSINE = 5
    #: −x·y.
    PRODUCTS = 6


#: A smaller sum of squares or of products may have lost terms to underflow.
LEAST_SUM = 1e-300
#: Stands for a sum that underflow has spoilt, so that it is not taken for a true zero.
UNDERFLOW = 5e-324


@inlined
def _gap(x: np.ndarray, y: np.ndarray, at: int) -> float:
    return np.float64(x[at]) - np.float64(y[at])


@inlined_sum
def squares(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for at in range(len(x)):
        gap = _gap(x, y, at)
        total += gap * gap
    return total


@inlined_sum
def squared_norm(row: np.ndarray) -> float:
    total = 0.0
    for feature in range(len(row)):
        total += np.float64(row[feature]) * np.float64(row[feature])
    return total


@inlined_sum
def _absolutes(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for at in range(len(x)):
        total += abs(_gap(x, y, at))
    return total


@inlined_sum
def _products(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for at in range(len(x)):
        total += np.float64(x[at]) * y[at]
    return total


@inlined
def _is_zero(x: np.ndarray) -> bool:
    at = 0
    while at < len(x) and x[at] == 0:
        at += 1
    return at == len(x)


@inlined
def _minkowski(p: float, x: np.ndarray, y: np.ndarray) -> float:
    largest = 0.0
    for at in range(len(x)):
        largest = max(largest, abs(_gap(x, y, at)))
    if p == np.inf or largest == 0 or largest == np.inf:
        return largest
    # Scaled only where powers could leave the range, so that whole numbers keep their exact ties.
    unit = largest if abs(math.log2(largest)) * p > 900 else 1.0
    total = 0.0
    for at in range(len(x)):
        gap = abs(_gap(x, y, at)) / unit
        total += gap * gap * gap if p == 3 else gap**p
    return unit * total ** (1 / p)


@inlined
def _underflows(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether a term of the inner product is too small for float64."""
    lost = False
    for at in range(len(x)):
        lost |= (x[at] != 0) & (y[at] != 0) & (abs(np.float64(x[at]) * y[at]) < LEAST_SUM)
    return lost


@inlined
def _differ(x: np.ndarray, y: np.ndarray) -> bool:
    differ = False
    for at in range(len(x)):
        differ |= x[at] != y[at]
    return differ


@inlined
def _half_chord(x: np.ndarray, y: np.ndarray) -> float:
    rings = max(math.cos(np.float64(x[0])) * math.cos(np.float64(y[0])), 0.0)
    along = math.sin(_gap(x, y, 0) / 2)
    across = math.sin(_gap(x, y, 1) / 2)
    square = along * along + rings * across * across
    return math.sqrt(square) if square > LEAST_SUM else math.hypot(along, math.sqrt(rings) * across)


@inlined
def key(kind: int, p: float, x: np.ndarray, y: np.ndarray) -> float:
    """Of a row `x` and a query `y`."""
    if kind in (Key.EUCLIDEAN.value, Key.SQUARES.value, Key.UNIT_SQUARES.value):
        total = squares(x, y)
        if kind == Key.EUCLIDEAN.value:
            if LEAST_SUM < total < np.inf:
                return math.sqrt(total)
            return _minkowski(2.0, x, y) if _differ(x, y) else 0.0
        if kind == Key.SQUARES.value:
            return UNDERFLOW if total == 0 and _differ(x, y) else total
        suspect = total == 0 or abs(total - 1) < 1e-9
        return 2.0 if suspect and (_is_zero(x) or _is_zero(y)) else total
    if kind == Key.ABSOLUTES.value:
        return _absolutes(x, y)
    if kind == Key.PRODUCTS.value:
        total = _products(x, y)
        return -UNDERFLOW if total == 0 and _underflows(x, y) else 0.0 - total
    if kind == Key.HAVERSINE.value:
        return _half_chord(x, y)
    return _minkowski(p, x, y)
