"""The improved fast Gauss transform: a Taylor series for each small cell of rows, with a bound.

In the cell's own bandwidth, let u lead from its centre to the query and δ from there to a row. Let
t be the square of that bandwidth over the row's, and ε = 1 − t. The row's term is

    exp(−t|u − δ|²/2) = exp(−u²/2) exp(−tδ²/2) exp(t u·δ + εu²/2).

Along one feature, the last factor is Σ Hₖ uᵏ/k!, with Hₖ₊₁ = tδ Hₖ + kε Hₖ₋₁. Cut before the even
power p, it is off by at most Hₚ |u|ᵖ/p! × exp(t|u||δ| + |ε|u²/2), with Hₚ taken at |δ| and |ε|.
Each query adds up those bounds beside its sum. For windows of one width, ε = 0.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from dkernel.backend.compiling import compiled, frozen
from dkernel.backend.cpu.code import Variable
from dkernel.backend.cpu.frames import (
    Arguments,
    Frame,
    Placed,
    node_minima,
    node_sums,
    sweep_rows,
)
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
_CELLS_IN_A_LEAF = 12
#: Skipping may bring the error up to the first share of the tolerance. One node takes at most the
#: second of what is left. The third counts as left in any case, so that a failing walk ends soon.
_SKIPPING, _PART_OF_SPARE, _LEAST_SPARE = 0.8, 1 / 8, 1 / 256
#: With unequal widths, the terms in both δ and ε must fit too. These shares of the step and the
#: side that each allows alone were fastest on Student's t. With a fifth more, most queries fail.
_STEP_SHARE, _SIDE_SHARE = 0.28, 0.72


@cache
def _exponents(features: int) -> tuple[tuple[int, ...], ...]:
    """Of each monomial of the series. Each comes after those that divide it."""
    every = itertools.product(range(_ORDERS[features]), repeat=features)
    return tuple(powers for powers in every if sum(powers) < _ORDERS[features])


def _log_moment(features: int) -> float:
    """log E|u|ᵖ, for u normal."""
    order = _ORDERS[features]
    return order / 2 * math.log(2) + math.lgamma((order + features) / 2) - math.lgamma(features / 2)


def _cell_side(features: int, tolerance: float) -> float:
    """In bandwidths: the side at which E|u|ᵖ |δ|ᵖ / p!, the usual bound, is within tolerance.

    This and `_width_step` decide only the speed.
    """
    order = _ORDERS[features]
    usual = math.exp(_log_moment(features)) / math.factorial(order)
    return min(1, 2 * (tolerance / usual) ** (1 / order) / math.sqrt(features))


def _width_step(features: int, tolerance: float) -> float:
    """The range of log widths in one cell, which is also the largest |ε|.

    The bound is E|u|ᵖ (|ε|/2)ᵐ / m! with m = p/2.
    """
    half = _ORDERS[features] // 2
    usual = math.exp(_log_moment(features)) / (2**half * math.factorial(half))
    return min(0.1, _STEP_SHARE * (tolerance / usual) ** (1 / half))


@compiled
def _label(rows: np.ndarray, ratios: np.ndarray | None, side: float) -> np.ndarray:
    """Number the rows by their ratio and by their cube, whose side is `side` over that ratio."""
    size = 2
    while size < 2 * len(rows):
        size *= 2
    table = np.zeros(size, np.uint32)  # a label plus 1, by open addressing
    keys = np.empty(len(rows), np.uint64)
    labels = np.empty(len(rows), np.uint32)
    count = 0
    for row in range(len(rows)):
        ratio = 1.0 if ratios is None else ratios[row]
        key = np.float64(ratio).view(np.uint64)
        for feature in range(rows.shape[1]):
            place = np.float64(np.floor(rows[row, feature] * (ratio / side)))
            key = (key ^ (key >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
            key ^= place.view(np.uint64)
        key = (key ^ (key >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(key >> np.uint64(32)) & (size - 1)
        while table[slot] and keys[table[slot] - 1] != key:
            slot = (slot + 1) & (size - 1)
        if not table[slot]:
            keys[count] = key
            count += 1
            table[slot] = count
        labels[row] = table[slot] - 1
    return labels


@compiled
def _add_moments(
    rows: np.ndarray,
    peaks: np.ndarray,
    squared_ratios: np.ndarray | None,
    labels: np.ndarray,
    centres: np.ndarray,
    rates: np.ndarray,
    hermite: np.ndarray,
    moments: np.ndarray,
) -> None:
    """For each cell: Σ peak × exp(−tδ²/2) × each monomial's product of H, and × Hₚ; the most t²δ².

    `squared_ratios` are the rows' t, and `rates` the cells' inverse bandwidths. `hermite` has the
    coefficients of Hₚ, from the highest power of δ² down.
    """
    features = rows.shape[1]
    terms = moments.shape[1] - 3
    order = 2 * (len(hermite) - 1)
    powers = np.ones((3, order))  # the leading ones stand in for features that are not there
    for row in range(len(rows)):
        cell = labels[row]
        t = 1.0 if squared_ratios is None else squared_ratios[row]
        square = 0.0
        for feature in range(features):
            offset = t * (np.float64(rows[row, feature]) - centres[cell, feature]) * rates[cell]
            square += offset * offset
            before = 0.0
            power = 1.0
            for exponent in range(1, order):
                following = power * offset
                if squared_ratios is not None:
                    following += (exponent - 1) * (1 - t) * before
                before = power
                powers[3 - features + feature, exponent] = power = following
        weight = peaks[row] * np.exp(-square / (2 * t))
        at = 0
        for first in range(order if features > 2 else 1):
            for second in range(order - first if features > 1 else 1):
                factor = weight * powers[0, first] * powers[1, second]
                for third in range(order - first - second):
                    moments[cell, np.uint32(at + third)] += factor * powers[2, np.uint32(third)]
                at += order - first - second
        remainder = 1.0
        power = 1.0
        for term in range(1, len(hermite)):
            remainder *= square
            if squared_ratios is not None:
                power *= abs(1 - t)
                remainder += hermite[term] * power
        moments[cell, terms] += weight * remainder
        moments[cell, terms + 1] = max(moments[cell, terms + 1], square)


def _cell_series(
    frame: Frame,
    squared_ratios: np.ndarray | None,
    labels: np.ndarray,
    centres: np.ndarray,
    rates: np.ndarray,
) -> np.ndarray:
    """For each cell: its polynomial's coefficients, its remainder's factor, its reach, its scale.

    The scale takes a difference to v = u √(log₂e / 2), so that exp(−u²/2) is 2^−v². The rest apply
    to v.
    """
    order = _ORDERS[frame.features]
    powers = _exponents(frame.features)
    hermite = np.array(
        [math.comb(order, 2 * m) * math.prod(range(1, 2 * m, 2)) for m in range(order // 2 + 1)],
        np.float64,
    )
    peaks = frozen(np.ones(len(labels)) if frame.peaks is None else frame.peaks)
    moments = np.zeros((len(centres), len(powers) + 3))
    _add_moments(
        frozen(frame.rows), peaks, squared_ratios, labels, centres, rates, hermite, moments
    )
    unit = math.sqrt(LOG2_E / 2)
    moments[:, :-3] /= [math.prod(map(math.factorial, each)) * unit ** sum(each) for each in powers]
    moments[:, -3] /= math.factorial(order) * unit**order
    moments[:, -2] = 2 * unit * np.sqrt(moments[:, -2])
    moments[:, -1] = unit * rates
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
            origin = row * (len(terms) + 3)
            factor, reach, scale = (series.broadcast(origin + len(terms) + at) for at in range(3))
            for total, error, offset in zip(sums, errors, tile.offsets, strict=True):
                u = [
                    panels.load((tile.panel * features + at) * tile.formula.width + offset)
                    - rows.broadcast(row * features + at)
                    for at in range(features)
                ]
                u = [each * scale for each in u]
                value = reduce(Value.__add__, [each * each for each in u])
                near = value < _FARTHEST
                total.value += near.choose(exp2_neg(value) * polynomial(origin, u), 0)
                growth = np.sqrt(value) * reach
                exponent = value * tile.number("least_t") - growth
                remainder = exp2_neg(exponent) * value ** (order // 2) * factor
                error.value += near.choose(remainder, 0)
        add_to_totals(tile, sums)
        add_to_totals(tile, errors, "errors")
        return 0

    def matters(self, tile: Tile, values: list[Value]) -> list[Value]:
        """A node is skipped if it takes a small part of the error that each query has to spare.

        The most that it could have added then goes to `errors`.
        """
        ratio, margin, drop = (
            tile.array(name).broadcast(tile.start)
            for name in ("node_ratios", "node_margins", "node_drops")
        )
        bounds = []
        masks = []
        for query, value in zip(tile.queries, values, strict=True):
            gap = np.maximum(np.sqrt(value) * ratio - margin, 0)
            total, error = (
                tile.array(name, np.float64).load(query).astype(tile.dtype)
                for name in ("totals", "errors")
            )
            allowed = total * tile.number("allowed")
            spare = np.maximum(allowed - error, allowed * _LEAST_SPARE)
            bounds.append(Variable(exp2_neg(gap * gap + drop)))
            masks.append(bounds[-1].value > spare * _PART_OF_SPARE)
        with tile.when(tile.mask_bits(masks).equals(0)):
            add_to_totals(tile, bounds, "errors")
        return masks


@dataclass(frozen=True)
class GaussTransform:
    """A frame's rows as cells, in a k-d tree of their centres."""

    tree: KDTree
    centres: np.ndarray
    series: np.ndarray
    #: For each node of the tree: the least of its rows' ratios, the most by which a row's v falls
    #: short of its cell's, and −log₂ of the sum of their peaks.
    node_ratios: np.ndarray
    node_margins: np.ndarray
    node_drops: np.ndarray
    #: A lower bound on 1 − |ε|.
    least_t: float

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
            "node_ratios": self.node_ratios,
            "node_margins": self.node_margins,
            "node_drops": self.node_drops,
            "least_t": self.least_t,
            "allowed": _SKIPPING * tolerance,
        }
        sweep_rows(formula, self.tree, len(self.centres), queries.points, arguments)
        others = totals = totals[:count]
        if queries.own is not None:  # a query's own term is its row's peak
            peaks = 1 if frame.peaks is None else frame.peaks[frame.positions[queries.own]]
            others = totals - np.where(queries.own >= 0, peaks, 0)
        logs = np.log(others)
        log_mean = logs - math.log(frame.mass)
        # The last term covers the cells that were too far to be evaluated.
        bound = errors[:count] + 2.0**-78 * frame.mass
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
    tolerance = window_sum.truncation_tol
    step = 0.0
    ratios = None  # each row's, rounded to that of its cell
    if frame.widths is not None:
        step = _width_step(features, tolerance)
        ratios = np.exp(np.rint(np.log(frame.widths.ratios) / step) * step)
    labels = _label(
        frozen(frame.rows),
        ratios,
        _cell_side(features, tolerance) * (_SIDE_SHARE if step else 1) * window_sum.radius,
    )
    sizes = np.bincount(labels)
    # Queries tend to lie where the rows do, so what counts is the crowd around the usual row. A
    # cell costs an operation for each term and 45 more, and a row costs 9.
    if sizes @ sizes < len(labels) * (len(_exponents(features)) + 45) / 9:
        return None
    sums = np.stack([np.bincount(labels, column) for column in frame.rows.T], axis=1)
    centres = (sums / sizes[:, None]).astype(frame.dtype)
    cell_ratios = np.ones(len(sizes))
    squared_ratios = None
    if frame.widths is not None:
        cell_ratios[labels] = ratios
        squared_ratios = (frame.widths.ratios / ratios) ** 2
    series = _cell_series(frame, squared_ratios, labels, centres, cell_ratios / window_sum.radius)
    tree, centres, order = build_tree(centres, _CELLS_IN_A_LEAF, features)
    least_ratios = cell_ratios * math.exp(-step / 2)
    least_t = 2 - math.exp(step)
    margins = series[:, -2] / (2 * math.sqrt(least_t))
    with np.errstate(divide="ignore"):
        drops = -np.log2(node_sums(tree, np.bincount(labels, frame.peaks)[order]))
    return GaussTransform(
        tree,
        centres,
        series[order].astype(frame.dtype),
        node_minima(tree, least_ratios[order].astype(frame.dtype)),
        -node_minima(tree, -margins[order].astype(frame.dtype)),
        drops.astype(frame.dtype),
        least_t,
    )
