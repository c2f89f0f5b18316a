"""A KDE on a grid, whose axes are even unless that would lose the peak or the mass."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from dkernel.density.binned_kde import binned_densities, nodes_of
from dkernel.density.cells import Extent
from dkernel.density.domains import Box, Space, Sphere
from dkernel.density.kde import KDE, Windows
from dkernel.density.sample import Sample
from dkernel.density.shapes import WINDOWS
from dkernel.engine import limits
from dkernel.engine.passes import take
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, like, view_rows
from dkernel.errors import InputError

#: In radii, for each decay: how far the default range reaches past the samples.
_MARGINS = {0: 1, 1: 14, 2: 4.5}
#: In deviations. At this step, the trapezoid rule is off by 0.03% for a single Gaussian window.
_RESOLVING_STEP = 1.5
#: The mass that an axis may leave out at either end, and that even steps may misplace.
_TAIL, _MISPLACED = 2e-4, 0.03
#: The rows around which a marginal density is looked at, and how many deviations to either side.
_DRAWN, _AROUND = 4096, 10
#: Of densities that are not binned.
_RTOL = 1e-3


def _densities(kde: KDE, points: np.ndarray) -> np.ndarray:
    return np.exp(collect("density-grid", kde.log_densities(ArrayRows(points)))[0])


def _column(feature: int, rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows[:, feature : feature + 1])


def _marginal(kde: KDE, feature: int, deviation: float) -> KDE:
    """Exact for one feature or a Gaussian window, and otherwise of the same variance."""
    sample = kde.sample
    shape = kde.windows.shape if sample.features == 1 else WINDOWS["gaussian"]
    domain = kde.windows.domain
    domain = domain.for_search(np.array([feature])) if isinstance(domain, Box) else Space()
    points = sample.inputs[0]
    column = view_rows(partial(_column, feature), points, like=like(points.dtype, 1))
    windows = Windows(shape, domain, np.eye(1), (deviation / shape.deviation(1),))
    return KDE(Sample(column, sample.weights), windows, kde.widths, _RTOL)


def _fine_axis(marginal: KDE) -> np.ndarray:
    """Nodes about a third of a deviation apart, wherever there are samples."""
    sample = marginal.sample
    positions, centres = sample.draw(_DRAWN, np.random.default_rng(0))
    widths = take(marginal.widths.rows, positions) if marginal.widths else np.ones(_DRAWN)
    # Steps are powers of two, so that the nodes of near samples coincide.
    steps = np.exp2(np.floor(np.log2(widths * marginal.windows.deviations[0] / 2)))
    starts, steps = np.unique([np.rint(centres[:, 0] / steps), steps], axis=1)
    return np.unique((starts + np.arange(-4 * _AROUND, 4 * _AROUND + 1)[:, None]) * steps)


def _simplified(
    nodes: np.ndarray, heights: np.ndarray, masses: np.ndarray, count: int
) -> np.ndarray:
    """Visvalingam and Whyatt's method: drop the nodes that change the area under the line least.

    `masses` are the areas up to each node. What a new segment gains or loses of them counts too.
    """
    while len(nodes) > count:
        spans = nodes[2:] - nodes[:-2]
        line = heights[:-2] + (heights[2:] - heights[:-2]) * ((nodes[1:-1] - nodes[:-2]) / spans)
        costs = abs(heights[1:-1] - line) * spans / 2
        costs += abs((heights[2:] + heights[:-2]) * spans / 2 - (masses[2:] - masses[:-2]))
        cheap = np.argsort(costs, kind="stable")[: math.ceil((len(nodes) - count) / 3)] + 1
        dropped = np.zeros(len(nodes), bool)
        dropped[cheap] = True
        # Of adjacent ones, only every second goes in one round.
        places = np.arange(len(nodes))
        dropped &= (places - np.maximum.accumulate(np.where(dropped, 0, places))) % 2 == 1
        nodes, heights, masses = (each[~dropped] for each in (nodes, heights, masses))
    return nodes


def _areas(nodes: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(np.diff(nodes) * (heights[1:] + heights[:-1]) / 2))


def _fitted_axis(marginal: KDE, count: int, least: float, most: float) -> np.ndarray:
    """An axis within `least` and `most` for which the marginal density is nearly linear."""
    nodes = np.unique(_fine_axis(marginal).clip(least, most))
    heights = _densities(marginal, nodes[:, None])
    masses = _areas(nodes, heights)
    first = max(np.searchsorted(masses, _TAIL * masses[-1]) - 1, 0)
    last = np.searchsorted(masses, (1 - _TAIL) * masses[-1])
    even = np.linspace(nodes[first], nodes[last], count)
    coarse = np.interp(even, nodes, heights)
    fine = nodes
    nodes = np.union1d(fine[first : last + 1], even)
    heights = np.interp(nodes, fine, heights)
    misplaced = _areas(nodes, abs(heights - np.interp(nodes, even, coarse)))[-1]
    # Few nodes misplace some of any curve, and that is no reason to move them.
    lost = abs(_areas(even, coarse)[-1] - masses[last] + masses[first])
    if misplaced < _MISPLACED * max(1, 64 / count) and lost < _MISPLACED / 6:
        return even
    return _simplified(nodes, heights, _areas(nodes, heights), count)


def _limits(kde: KDE) -> Extent:
    """What no axis goes beyond."""
    domain = kde.windows.domain
    if isinstance(domain, Box):
        return domain.low, domain.high
    if isinstance(domain, Sphere):  # one turn of longitudes, around the samples'
        middle = np.clip(np.mean(kde.sample.extent, axis=0)[1], -np.pi, np.pi)
        return np.array([-np.pi / 2, middle - np.pi]), np.array([np.pi / 2, middle + np.pi])
    return np.full(kde.sample.features, -np.inf), np.full(kde.sample.features, np.inf)


def _default_axis(kde: KDE, feature: int, count: int) -> np.ndarray:
    windows = kde.windows
    least, most = (float(each[feature]) for each in _limits(kde))
    low, high = (float(each[feature]) for each in kde.sample.extent)
    deviation = float(windows.deviations[feature])
    if isinstance(windows.domain, Sphere) and feature == 1:
        # Windows span more longitude toward the poles, and all of it there.
        latitude = np.abs(kde.sample.extent)[:, 0].max() + 2 * deviation
        if latitude >= np.pi / 2 or high - low + 2 * _AROUND * deviation > 2 * np.pi:
            return np.linspace(least, most, count)
        deviation /= math.cos(latitude)
    if not kde.widths and not isinstance(windows.domain, Sphere):
        reach = np.linalg.norm(windows.whitening.triangle[feature], 1 if windows.shape.cube else 2)
        margin = _MARGINS[windows.shape.decay] * reach * windows.shape.radius(kde.bandwidth)
        if not windows.shape.decay:  # its edge falls between nodes, so it needs a little more room
            margin += (high - low + 2 * margin) / count
        axis = np.linspace(max(low - margin, least), min(high + margin, most), count)
        if axis[1] - axis[0] <= _RESOLVING_STEP * deviation:
            return axis
    return _fitted_axis(_marginal(kde, feature, deviation), count, least, most)


def grid(kde: KDE, shape: Sequence[int], ends: Extent) -> tuple[list[np.ndarray], np.ndarray]:
    """The axes and the densities. Where `ends` are NaN, the axis covers nearly all the mass."""
    limits.require_memory(64 * math.prod(shape), "The grid", "Ask for a smaller shape.")
    if abs(kde.windows.log_peaks(np.array([kde.bandwidth]))[0]) > math.log(1e280):
        raise InputError(
            "Densities at this scale leave float64's range. Scale the features, or take their "
            "logs from score_samples."
        )
    axes = [
        _default_axis(kde, feature, count) if np.isnan(low) else np.linspace(low, high, count)
        for feature, (low, high, count) in enumerate(zip(*ends, shape, strict=True))
    ]
    if not all(axis[0] < axis[-1] for axis in axes):
        raise InputError("The window is too narrow for float64 at X's offset. Give a range.")
    even = all(np.array_equal(axis, np.linspace(axis[0], axis[-1], len(axis))) for axis in axes)
    if kde.widths or type(kde.windows.domain) is not Space:
        kde = KDE(kde.sample, kde.windows, kde.widths, max(kde.rtol, _RTOL))
    elif even and (densities := binned_densities(kde, axes)) is not None:
        return axes, densities
    return axes, _densities(kde, nodes_of(axes)).reshape(shape)
