"""Distances in float64, from direct differences. A key orders rows as their distance does."""

import math

import numpy as np

from dkernel.tiles.compiling import inlined, inlined_sum

SQUARES, ABSOLUTES, MINKOWSKI, UNIT_SQUARES, HAVERSINE, PRODUCTS = range(6)


@inlined_sum
def squares(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for at in range(len(x)):
        total += (x[at] - y[at]) * (x[at] - y[at])
    return total


@inlined_sum
def _absolutes(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for at in range(len(x)):
        total += abs(x[at] - y[at])
    return total


@inlined_sum
def _products(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for at in range(len(x)):
        total += x[at] * y[at]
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
        largest = max(largest, abs(x[at] - y[at]))
    if p == np.inf or largest == 0:
        return largest
    # Scaled only where powers could leave the range, so that whole numbers keep their exact ties.
    unit, total = largest if abs(math.log2(largest)) * p > 900 else 1.0, 0.0
    for at in range(len(x)):
        gap = abs(x[at] - y[at]) / unit
        total += gap * gap * gap if p == 3 else gap**p
    return unit * total ** (1 / p)


@inlined
def key(kind: int, p: float, x: np.ndarray, y: np.ndarray) -> float:
    """Of a row `x` and a float64 query `y`."""
    if kind in (SQUARES, UNIT_SQUARES):
        total = squares(x, y)
        # Unit vectors, or zero. A zero row counts as at right angles to every row.
        suspect = kind == UNIT_SQUARES and (total == 0 or abs(total - 1) < 1e-9)
        return 2.0 if suspect and (_is_zero(x) or _is_zero(y)) else total
    if kind == ABSOLUTES:
        return _absolutes(x, y)
    if kind == PRODUCTS:
        return 0.0 - _products(x, y)
    if kind == HAVERSINE:
        across = math.cos(np.float64(x[0])) * math.cos(y[0]) * math.sin((x[1] - y[1]) / 2) ** 2
        return max(math.sin((x[0] - y[0]) / 2) ** 2 + across, 0.0)
    return _minkowski(p, x, y)
