"""The cumulative distribution of a KDE of one feature, and its inverse."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from dkernel.backend.compiling import compiled, frozen, inlined
from dkernel.density.domains import Box, Space
from dkernel.density.kde import KDE, weights_and_widths
from dkernel.density.shapes import WINDOWS
from dkernel.engine.blocks import Block, References
from dkernel.engine.pairs import Reduction, all_pairs
from dkernel.engine.passes import reduce_rows
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like

_NAMES = "gaussian", "exponential", "epanechnikov", "linear", "cosine", "tophat", "box"
_GAUSSIAN, _EXPONENTIAL, _PARABOLA, _CONE, _ARCH = range(5)
#: In radii, for each decay: beyond this, a window has less than 1e-17 of its mass.
_REACH = {0: 1.0, 1: 39.0, 2: 8.5}
#: Over two deviations, a polynomial through so many Chebyshev nodes gives a normal CDF to 1e-15.
_NODES = 20


@inlined
def _tail(kind: int, r: float) -> float:
    """The share of a window's mass that lies over r radii to one side."""
    if kind == _GAUSSIAN:
        return math.erfc(r / math.sqrt(2)) / 2
    if kind == _EXPONENTIAL:
        return math.exp(-r) / 2
    rest = max(1 - r, 0.0)
    if kind == _PARABOLA:
        return rest * rest * (3 - rest) / 4
    if kind == _CONE:
        return rest * rest / 2
    if kind == _ARCH:
        return math.sin(rest * math.pi / 4) ** 2
    return rest / 2


class _Group(NamedTuple):
    """Samples in increasing order, whose radii are within a factor of two."""

    values: np.ndarray
    weights: np.ndarray
    radii: np.ndarray
    #: The weight before each.
    before: np.ndarray


@compiled
def _add_masses(
    kind: int, reach: float, group: _Group, points: np.ndarray, out: np.ndarray
) -> None:
    for at in range(len(points)):
        start = np.searchsorted(group.values, points[at] - reach)
        stop = np.searchsorted(group.values, points[at] + reach, "right")
        total = 0.0
        for row in range(start, stop):
            r = (points[at] - group.values[row]) / group.radii[row]
            tail = _tail(kind, abs(r))
            total += group.weights[row] * (1 - tail if r > 0 else tail)
        out[at] += group.before[start] + total


def _or_ones(weighted: bool, count: int, more: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    return [np.ones(count) if each is None else each for each in weights_and_widths(weighted, more)]


def _groups(
    radius: float, weighted: bool, first: int, rows: np.ndarray, *more: np.ndarray
) -> list[_Group]:
    weights, widths = _or_ones(weighted, len(rows), more)
    octaves = np.frexp(widths)[1]
    groups = []
    for octave in np.unique(octaves):
        members = np.flatnonzero(octaves == octave)
        members = members[np.argsort(rows[members, 0])]
        before = np.append(0, np.cumsum(weights[members]))
        values = rows[members, 0].astype(np.float64)
        groups.append(_Group(values, weights[members], widths[members] * radius, before))
    return groups


@dataclass(frozen=True)
class _MassBelow(Reduction):
    kind: int
    reach: float
    domain: Space
    total: float
    #: Queries that crowd together are interpolated, so strips are cut by shape alone.
    strip_rows: int = 4096

    def prepare(self, strip: Block) -> np.ndarray:
        return strip.arrays[0].ravel().astype(np.float64)

    def start(self, strip: np.ndarray) -> np.ndarray:
        return np.zeros(len(strip))

    def update(self, state: np.ndarray, strip: np.ndarray, block: list[_Group]) -> np.ndarray:
        for group in block:
            state += self._folded(group, strip)
        return state

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second

    def finish(self, state: np.ndarray) -> tuple[np.ndarray, ...]:
        return ((state / self.total).clip(0, 1),)

    def _folded(self, group: _Group, points: np.ndarray) -> np.ndarray:
        """Within bounds: the mass between the lower bound and the point, in every mirror image."""
        box = self.domain
        if not isinstance(box, Box):
            return self._plain(group, points)
        low, high = box.low[0], box.high[0]
        points = points.clip(low, high)
        if math.isinf(low):
            mirrored = self._plain(group, box.mirror(points, 0, 1))
            return self._plain(group, points) + (group.before[-1] - mirrored)
        period = 2 * (high - low)
        periods = math.ceil(self.reach * group.radii.max() / period)
        shifts = np.arange(-periods, periods + 1) * period if periods else [0]
        mirrored = box.mirror(points, 0, -1)
        masses = sum(
            self._plain(group, points + s) - self._plain(group, mirrored + s) for s in shifts
        )
        return np.where(points > low, np.where(points < high, masses, group.before[-1]), 0)

    def _direct(self, group: _Group, points: np.ndarray) -> np.ndarray:
        out = np.zeros(len(points))
        _add_masses(self.kind, self.reach * group.radii.max(), group, frozen(points), out)
        return out

    def _plain(self, group: _Group, points: np.ndarray) -> np.ndarray:
        """The mass of a group's windows below each point."""
        if self.kind != _GAUSSIAN or len(group.values) < 8 * _NODES:
            return self._direct(group, points)
        half = 2.0 ** math.floor(math.log2(group.radii.min()))
        panels, kinds, sizes = np.unique(
            np.rint(points / (2 * half)), return_inverse=True, return_counts=True
        )
        # Far from the origin, the nodes would be rounded.
        crowded = (sizes > 2 * _NODES) & (abs(panels) < 2**10)
        inside = crowded[kinds]
        out = np.empty(len(points))
        out[~inside] = self._direct(group, points[~inside])
        if inside.any():
            nodes = chebyshev.chebpts1(_NODES)
            values = self._direct(group, ((2 * panels[crowded] + nodes[:, None]) * half).ravel())
            series = chebyshev.chebfit(nodes, values.reshape(_NODES, -1), _NODES - 1)
            offsets = points[inside] / half - 2 * panels[kinds[inside]]
            own = series[:, (np.cumsum(crowded) - 1)[kinds[inside]]]
            out[inside] = chebyshev.chebval(offsets, own, tensor=False)
        return out


class Cumulative:
    def __init__(self, kde: KDE) -> None:
        self.kde = kde
        windows = kde.windows
        sample = kde.sample
        self._radius = windows.shape.radius(kde.bandwidth) * math.sqrt(windows.covariance[0, 0])
        kind = [WINDOWS[name] for name in _NAMES].index(windows.shape)
        self._reduction = _MassBelow(
            kind, _REACH[windows.shape.decay], windows.domain, sample.mass.total
        )
        prepare = partial(_groups, self._radius, sample.weights is not None)
        self._references = References(kde.inputs, prepare, work=1000)

    def cdf(self, points: Rows) -> Rows:
        work = 100 * self.kde.sample.count
        result = [like(np.float64)]
        return all_pairs(
            "cdf", self._reduction, [points], self._references, result, work, 16 * _NODES
        )[0]

    def _at(self, values: np.ndarray) -> np.ndarray:
        return collect("cdf", self.cdf(ArrayRows(values.reshape(-1, 1))))[0].reshape(values.shape)

    def _support(self) -> np.ndarray:
        """The ends beyond which there is no mass, or next to none."""
        reach = self._reduction.reach * self._radius
        ends = partial(_ends, reach, self.kde.sample.weights is not None)
        return reduce_rows("support", ends, *self.kde.inputs, merge=_widest)

    def quantile(self, shares: np.ndarray) -> np.ndarray:
        """By Chandrupatla's method, from brackets between some of the samples."""
        from scipy.optimize.elementwise import find_root

        domain = self.kde.windows.domain
        limits = (domain.low[0], domain.high[0]) if isinstance(domain, Box) else (-np.inf, np.inf)
        support = self._support().clip(*limits)
        results = np.where(shares < 0.5, *(limits if self.kde.windows.shape.decay else support))
        inner = (shares > 0) & (shares < 1)
        if not inner.any():
            return results
        wanted = shares[inner]
        _, drawn = self.kde.sample.draw(16, np.random.default_rng(0))
        marks = np.unique(np.append(drawn, support))
        reached = np.maximum.accumulate(self._at(marks))
        wanted = wanted.clip(reached[0], reached[-1])
        above = np.searchsorted(reached, wanted).clip(1, len(marks) - 1)
        found = find_root(
            lambda at, share: self._at(at) - share,
            (marks[above - 1], marks[above]),
            args=(wanted,),
            tolerances={"xatol": 1e-13 * self._radius},
        )
        # Rounding can undo a bracket, if the root is at one of its ends.
        nearer = np.where(abs(found.f_bracket[0]) < abs(found.f_bracket[1]), *found.bracket)
        results[inner] = np.where(found.success, found.x, nearer)
        return results


def _ends(reach: float, weighted: bool, rows: np.ndarray, *more: np.ndarray) -> np.ndarray:
    weights, widths = _or_ones(weighted, len(rows), more)
    values = rows[:, 0].astype(np.float64)
    low = (values - reach * widths).min(where=weights > 0, initial=np.inf)
    return np.array([low, (values + reach * widths).max(where=weights > 0, initial=-np.inf)])


def _widest(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([min(first[0], second[0]), max(first[1], second[1])])
