"""The improved fast Gauss transform: a Taylor series for each small cell of rows, with a bound.

In bandwidths, let u lead from a cell's centre to the query and δ from there to a row. The row's
term is exp(−u²/2) exp(−δ²/2) exp(u·δ). The last factor's series, cut before the power p, is off
by at most (|u||δ|)ᵖ exp(|u||δ|) / p!. Each query adds up those bounds beside its sum.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from dkernel.backend.arrays import robust_centre
from dkernel.backend.compiling import compiled, frozen
from dkernel.backend.cpu.code import Variable
from dkernel.backend.cpu.frames import Arguments, Frame, Placed, sweep_rows
from dkernel.backend.cpu.geometry import Differences
from dkernel.backend.cpu.kdtree import KDTree, build_tree
from dkernel.backend.cpu.panels import pack
from dkernel.backend.cpu.profiles import LOG2_E
from dkernel.backend.cpu.reductions import add_to_totals
from dkernel.backend.cpu.tile import Formula, Reduction, Tile, identity
from dkernel.backend.cpu.vector import Value, exp2_neg
from dkernel.backend.cpu.window_sums import CheckedSums, WindowSum

#: The power p, for each number of features that is worth a series.
_ORDERS = {1: 12, 2: 8, 3: 6}
#: Cells whose exp(−u²/2) is below 2 to minus this are left out: their polynomials could overflow.
_FARTHEST = 120
#: Cells are numbered through a table with 2 to this power of entries.
_TABLE_BITS = 21
_CELLS_IN_A_LEAF = 12


@cache
def _exponents(features: int) -> tuple[tuple[int, ...], ...]:
    """Of each monomial of the series. Each comes after those that divide it."""
    every = itertools.product(range(_ORDERS[features]), repeat=features)
    return tuple(powers for powers in every if sum(powers) < _ORDERS[features])


def _cell_side(features: int, tolerance: float) -> float:
    """In bandwidths: the side at which the bound, amid evenly spread rows, is within tolerance.

    That bound is E|u|ᵖ |δ|ᵖ / p!, with u normal. This decides only the speed.
    """
    order = _ORDERS[features]
    log_moment = math.lgamma((order + features) / 2) - math.lgamma(features / 2)
    usual = 2 ** (order / 2) * math.exp(log_moment) / math.factorial(order)
    return min(1, 2 * (tolerance / usual) ** (1 / order) / math.sqrt(features))


@compiled
def _label(rows: np.ndarray, middle: np.ndarray, side: float, across: int) -> np.ndarray:
    """The number of each row's cube. Rows far from the middle each get a cube of their own."""
    table = np.zeros(across ** rows.shape[1], np.uint32)
    labels = np.empty(len(rows), np.uint32)
    count = 0
    for row in range(len(rows)):
        cell = 0
        inside = True
        for feature in range(rows.shape[1]):
            place = (rows[row, feature] - middle[feature]) / side + across / 2
            inside &= 0 <= place < across
            cell = cell * across + (int(place) if inside else 0)
        if inside and table[cell]:
            labels[row] = table[cell] - 1
        else:
            labels[row] = count
            count += 1
            if inside:
                table[cell] = count
    return labels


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
    """For each cell: Σ w exp(−δ²/2) δᵅ for each monomial, the same of |δ|ᵖ, and the largest δ²."""
    features = rows.shape[1]
    terms = moments.shape[1] - 2
    powers = np.ones((3, order))  # the leading ones stand in for features that are not there
    for row in range(len(rows)):
        cell = labels[row]
        square = 0.0
        for feature in range(features):
            offset = (np.float64(rows[row, feature]) - centres[cell, feature]) / radius
            square += offset * offset
            power = 1.0
            for exponent in range(1, order):
                powers[3 - features + feature, exponent] = power = power * offset
        weight = weights[row] * np.exp(-square / 2)
        at = 0
        for first in range(order if features > 2 else 1):
            for second in range(order - first if features > 1 else 1):
                factor = weight * powers[0, first] * powers[1, second]
                for third in range(order - first - second):
                    moments[cell, np.uint32(at + third)] += factor * powers[2, np.uint32(third)]
                at += order - first - second
        moments[cell, terms] += weight * square ** (order // 2)
        moments[cell, terms + 1] = max(moments[cell, terms + 1], square)


def _cell_series(
    frame: Frame, labels: np.ndarray, centres: np.ndarray, radius: float
) -> np.ndarray:
    """For each cell: its polynomial's coefficients, its remainder's factor, and its reach.

    They apply to a difference in the rows' units, and to u²/2 as an exponent of 2.
    """
    order = _ORDERS[frame.features]
    powers = _exponents(frame.features)
    weights = np.ones(len(labels)) if frame.weights is None else frame.weights
    moments = np.zeros((len(centres), len(powers) + 2))
    _add_moments(
        frozen(frame.rows), frozen(weights), labels, frozen(centres), radius, order, moments
    )
    moments[:, :-2] /= [
        math.prod(map(math.factorial, each)) * radius ** sum(each) for each in powers
    ]
    moments[:, -2] *= (2 / LOG2_E) ** (order / 2) / math.factorial(order)
    moments[:, -1] = np.sqrt(moments[:, -1] * 2 * LOG2_E)
    return moments


@dataclass(frozen=True)
class _SeriesSum(Reduction):
    """Add the cells' sums to `totals`, and bounds on their errors to `errors`.

    The rows are the cells' centres, and `series` is what `_cell_series` gave for them.
    """

    def update(self, tile: Tile) -> int:
        features = tile.formula.features
        terms = _exponents(features)
        order = _ORDERS[features]
        rows, panels, series = (tile.array(name) for name in ("rows", "panels", "series"))
        sums = [Variable(tile.zeros()) for _ in tile.queries]
        errors = [Variable(tile.zeros()) for _ in tile.queries]

        def polynomial(origin: Value, u: list[Value], fixed: tuple[int, ...] = ()) -> Value:
            """Horner's rule, a feature at a time."""
            if len(fixed) == features:
                return series.broadcast(origin + terms.index(fixed))
            powers = reversed(range(order - sum(fixed)))
            parts = (polynomial(origin, u, (*fixed, power)) for power in powers)
            return reduce(lambda total, part: total * u[len(fixed)] + part, parts)

        for row in tile.loop(tile.start, tile.stop):
            origin = row * (len(terms) + 2)
            factor = series.broadcast(origin + len(terms))
            reach = series.broadcast(origin + len(terms) + 1)
            for total, error, offset in zip(sums, errors, tile.offsets, strict=True):
                u = [
                    panels.load((tile.panel * features + at) * tile.formula.width + offset)
                    - rows.broadcast(row * features + at)
                    for at in range(features)
                ]
                value = reduce(Value.__add__, [each * each for each in u]) * tile.number("scale")
                near = value < _FARTHEST
                total.value += near.choose(exp2_neg(value) * polynomial(origin, u), 0)
                growth = np.sqrt(value) * reach
                remainder = exp2_neg(value - growth) * value ** (order // 2) * factor
                error.value += near.choose(remainder, 0)
        add_to_totals(tile, sums)
        add_to_totals(tile, errors, "errors")
        return 0

    def matters(self, tile: Tile, values: list[Value]) -> list[Value]:
        """As for `LogSumExp`, but a row may be nearer than its cell's centre, by `margin`."""
        masks = []
        for query, value in zip(tile.queries, values, strict=True):
            gap = np.maximum(np.sqrt(value) - tile.number("margin"), 0)
            total = tile.array("totals", np.float64).load(query).astype(tile.dtype)
            masks.append(exp2_neg(gap * gap) > total * tile.number("share"))
        return masks


@dataclass(frozen=True)
class GaussTransform:
    """A frame's rows as cells, in a k-d tree of their centres."""

    tree: KDTree
    centres: np.ndarray
    series: np.ndarray

    def sums(self, window_sum: WindowSum, frame: Frame, queries: Placed) -> CheckedSums:
        count, features = queries.points.shape
        tolerance = window_sum.truncation_tol
        formula = Formula(Differences(2), identity, _SeriesSum(), frame.dtype, features, features)
        panels = pack(queries.points, formula.width)
        totals, errors = np.zeros((2, len(panels) * formula.width))
        arguments: Arguments = {
            "rows": self.centres,
            "series": self.series,
            "panels": panels,
            "totals": totals,
            "errors": errors,
            "scale": LOG2_E / 2 / window_sum.radius**2,
            "margin": float(self.series[:, -1].max()) / 2,
            "share": tolerance / 4 / frame.mass,
        }
        sweep_rows(formula, self.tree, len(self.centres), queries.points, arguments)
        others = totals = totals[:count]
        if queries.own is not None:  # a query's own term is its row's weight
            weights = 1 if frame.weights is None else frame.weights[frame.positions[queries.own]]
            others = totals - np.where(queries.own >= 0, weights, 0)
        logs = np.log(others)
        log_mean = logs - math.log(frame.mass)
        # The last term covers the cells that were too far to be evaluated.
        bound = errors[:count] + tolerance / 4 * totals + 2.0**-90 * frame.mass
        rounding = (
            window_sum.rounding_error(frame, queries.norms, log_mean, False) * totals / others
        )
        sound = (bound <= tolerance * others) & (rounding <= window_sum.rounding_tol(log_mean))
        return CheckedSums(logs, sound)


def transform_if_crowded(window_sum: WindowSum, frame: Frame) -> GaussTransform | None:
    """None unless the window is Gaussian, and cells are crowded enough to beat their rows."""
    features = frame.features
    if window_sum.window.decay != 2 or features not in _ORDERS or frame.tree is None:
        return None
    side = _cell_side(features, window_sum.truncation_tol) * window_sum.radius
    across = int(2 ** (_TABLE_BITS / features))
    labels = _label(frozen(frame.rows), frozen(robust_centre(frame.rows)), side, across)
    sizes = np.bincount(labels)
    # Queries tend to lie where the rows do, so what counts is the crowd around the usual row. A
    # cell costs an operation for each term and 45 more, and a row costs 9.
    if sizes @ sizes < len(labels) * (len(_exponents(features)) + 45) / 9:
        return None
    sums = np.stack([np.bincount(labels, column) for column in frame.rows.T], axis=1)
    centres = (sums / sizes[:, None]).astype(frame.dtype)
    series = _cell_series(frame, labels, centres, window_sum.radius)
    tree, centres, order = build_tree(centres, _CELLS_IN_A_LEAF, features)
    return GaussTransform(tree, centres, series[order].astype(frame.dtype))
