"""Gaussian sums over small cells of rows, each by a Taylor series with a bound on its remainder.

In bandwidths, let u lead from a cell's centre to the query and δ from there to a row. The row's
term is exp(−u²/2) exp(−δ²/2) exp(u·δ). The last factor's series, cut before the power p, is off
by at most (|u||δ|)ᵖ exp(|u||δ|) / p!.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np

from dkernel.backend.compiling import compiled, frozen
from dkernel.backend.cpu.code import Variable
from dkernel.backend.cpu.profiles import LOG2_E
from dkernel.backend.cpu.reductions import add_to_totals
from dkernel.backend.cpu.tile import Reduction, Tile
from dkernel.backend.cpu.vector import Value, exp2_neg

#: The power p, for each number of features that is worth a series.
ORDERS = {1: 12, 2: 8, 3: 6}
#: Cells more halvings away than this are left out, since their polynomials could overflow.
FARTHEST = 120


@cache
def exponents(features: int) -> tuple[tuple[int, ...], ...]:
    """Of each monomial of the series. Each comes after those that divide it."""
    every = itertools.product(range(ORDERS[features]), repeat=features)
    return tuple(powers for powers in every if sum(powers) < ORDERS[features])


@compiled
def _label(rows: np.ndarray, middle: np.ndarray, side: float, across: int) -> np.ndarray:
    table, count = np.zeros(across ** rows.shape[1], np.uint32), 0
    labels = np.empty(len(rows), np.uint32)
    for row in range(len(rows)):
        cell, inside = 0, True
        for feature in range(rows.shape[1]):
            place = (rows[row, feature] - middle[feature]) / side + across / 2
            inside &= 0 <= place < across
            cell = cell * across + (int(place) if inside else 0)
        if inside and table[cell]:
            labels[row] = table[cell] - 1
        else:
            labels[row], count = count, count + 1
            if inside:
                table[cell] = count
    return labels


def cell_labels(rows: np.ndarray, middle: np.ndarray, side: float) -> np.ndarray:
    """The number of each row's cube. Rows far from the middle each get a cube of their own."""
    across = int(2 ** (21 / rows.shape[1]))
    return _label(frozen(rows), frozen(middle, np.float64), side, across)


@compiled
def _add_moments(
    rows: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    radius: float,
    order: int,
    moments: np.ndarray,
) -> None:
    features, terms = rows.shape[1], moments.shape[1] - 2
    powers = np.ones((3, order))  # the leading ones stand in for features that are not there
    for row in range(len(rows)):
        cell, square = labels[row], 0.0
        for feature in range(features):
            offset = (np.float64(rows[row, feature]) - centres[cell, feature]) / radius
            square, power = square + offset * offset, 1.0
            for exponent in range(1, order):
                powers[3 - features + feature, exponent] = power = power * offset
        weight, at = weights[row] * np.exp(-square / 2), 0
        for first in range(order if features > 2 else 1):
            for second in range(order - first if features > 1 else 1):
                factor = weight * powers[0, first] * powers[1, second]
                for third in range(order - first - second):
                    moments[cell, np.uint32(at + third)] += factor * powers[2, np.uint32(third)]
                at += order - first - second
        moments[cell, terms] += weight * square ** (order // 2)
        moments[cell, terms + 1] = max(moments[cell, terms + 1], square)


def cell_series(
    rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, centres: np.ndarray, radius: float
) -> np.ndarray:
    """For each cell: its polynomial's coefficients, its remainder's factor, and its reach.

    They apply to a difference in the rows' units, and to u²/2 in halvings. `radius` is the
    bandwidth.
    """
    order, powers = ORDERS[rows.shape[1]], exponents(rows.shape[1])
    moments = np.zeros((len(centres), len(powers) + 2))
    _add_moments(frozen(rows), frozen(weights), labels, frozen(centres), radius, order, moments)
    moments[:, :-2] /= [
        math.prod(map(math.factorial, each)) * radius ** sum(each) for each in powers
    ]
    moments[:, -2] *= (2 / LOG2_E) ** (order / 2) / math.factorial(order)
    moments[:, -1] = np.sqrt(moments[:, -1] * 2 * LOG2_E)
    return moments


@dataclass(frozen=True)
class Series(Reduction):
    """Add the cells' sums to `totals`, and bounds on their errors to `errors`.

    The rows are the cells' centres, and `series` is what `cell_series` gave for them.
    """

    def update(self, tile: Tile) -> int:
        features, width = tile.formula.features, tile.formula.width
        terms, order = exponents(features), ORDERS[features]
        rows, panels, series = (tile.array(name) for name in ("rows", "panels", "series"))
        sums, errors = ([Variable(tile.zeros()) for _ in tile.queries] for _ in range(2))

        def polynomial(origin: Value, u: list[Value], fixed: tuple[int, ...] = ()) -> Value:
            if len(fixed) == features:
                return series.broadcast(origin + terms.index(fixed))
            powers = reversed(range(order - sum(fixed)))
            parts = (polynomial(origin, u, (*fixed, power)) for power in powers)
            return reduce(lambda total, part: total * u[len(fixed)] + part, parts)

        for row in tile.loop(tile.start, tile.stop):
            origin = row * (len(terms) + 2)
            factor, reach = (series.broadcast(origin + len(terms) + at) for at in (0, 1))
            for total, error, offset in zip(sums, errors, tile.offsets, strict=True):
                u = [
                    panels.load((tile.panel * features + at) * width + offset)
                    - rows.broadcast(row * features + at)
                    for at in range(features)
                ]
                value: Any = reduce(Value.__add__, [each * each for each in u])
                value = value * tile.number("scale")
                near, growth = value < FARTHEST, np.sqrt(value) * reach
                total.value += near.choose(exp2_neg(value) * polynomial(origin, u), 0)
                remainder = exp2_neg(value - growth) * value ** (order // 2) * factor
                error.value += near.choose(remainder, 0)
        add_to_totals(tile, sums)
        add_to_totals(tile, errors, "errors")
        return 0

    def matters(self, tile: Tile, values: list[Value]) -> list[Value]:
        """As for `Decays`, but a row may be nearer than its cell's centre, by `margin` at most."""
        masks = []
        for query, value in zip(tile.queries, values, strict=True):
            gap: Any = np.maximum(np.sqrt(value) - tile.number("margin"), 0)  # type: ignore
            total = tile.array("totals", np.float64).load(query).astype(tile.dtype)
            masks.append(exp2_neg(gap * gap) > total * tile.number("share"))
        return masks
