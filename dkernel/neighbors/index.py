"""One block of reference rows, made ready to search: its tree, and the filters that suit it."""

import math

import numpy as np

from dkernel.backend.arrays import require_width, robust_centre, spatial_order
from dkernel.backend.compiling import frozen
from dkernel.backend.cpu.kdtree import build_tree, into_regions
from dkernel.backend.cpu.panels import lengths
from dkernel.backend.cpu.repeats import find_repeats
from dkernel.backend.cpu.rerank import Truth
from dkernel.backend.cpu.walk import LONGEST_RUN
from dkernel.neighbors.components import find_projection
from dkernel.neighbors.filters import Filter, Frame, filters_for
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.screening import Queries, Tally, Walk, screen

#: Boxes cover at most this many leading coordinates.
_BOXED = 16
#: Queries whose working arrays stay in the cache together.
_BATCH = 6144


class Index:
    """`first` is the index of the block's first row. `carried` arrays have a row for each."""

    @np.errstate(over="ignore")  # a size that overflows leaves the float64 filter alone
    def __init__(self, metric: Metric, first: int, rows: np.ndarray, *carried: np.ndarray) -> None:
        self.metric, self.first, self.count, self.carried = metric, first, len(rows), carried
        placed = metric.place_rows(rows)
        repeats = find_repeats(placed.exact)
        space = placed.space.take(repeats.firsts, axis=0) if repeats else placed.space
        centre = robust_centre(space)
        self.projection = find_projection(space, centre) if metric.power == 2 else None
        if self.projection:
            space = self.projection(space)
            centre = np.zeros(space.shape[1])
        self.length, self.tight = placed.length, placed.tight and not self.projection
        self.features, boxed = _telling_features(space), min(space.shape[1], _BOXED)
        self.walk = _walk_for(self.features, bool(self.projection))
        tree, ordered, order = build_tree(space, self.walk.leaf, boxed)
        corner = np.abs(tree.boxes[0] - centre[:boxed]).max(axis=0)
        radius = math.hypot(*corner) if len(centre) < 6 else float(lengths(space, centre).max())
        self.filters = sharp_enough(filters_for(Frame(ordered, tree, metric.power, centre, radius)))
        self.filters[0].prepare()
        self.ordered = placed.exact is placed.space and not self.projection
        self.exact = ordered if self.ordered else placed.exact
        self.order = repeats.firsts[order] if repeats else order
        self.later = repeats.later if repeats else np.empty(0, np.int32)

    def __sizeof__(self) -> int:
        """Roughly. Dask asks, to know when a worker must spill."""
        return self.exact.nbytes + 2 * self.filters[0].frame.rows.nbytes

    def search(self, points: np.ndarray, tally: Tally) -> None:
        """Add this block's rows to the tally. Each query goes to the first filter that takes it."""
        require_width(points.shape, self.exact.shape[1])
        metric = self.metric
        exact, space, gain, base, *_ = metric.place_queries(points, self.length)
        noise = metric.noise(points.shape[1])
        gains, bases = np.full(len(points), gain), np.full(len(points), base + noise)
        if self.projection:
            space, gains, bases = self.projection.queries(space, gains, bases)
        sizes = lengths(space, self.filters[0].frame.centre)
        queries = Queries(
            space, sizes, gains, bases, metric.exponent, noise if self.tight else None
        )
        rows = frozen(self.exact), self.ordered, frozen(self.order), frozen(self.later)
        truth = Truth(metric.kind, float(metric.p), *rows, self.first, frozen(exact, float))
        if len(space) > 16 and self.count > LONGEST_RUN:
            waiting = spatial_order(space)
        else:
            waiting = np.arange(len(space), dtype=np.uint32)
        for sieve in self.filters:
            with np.errstate(over="ignore"):
                fits = sizes[waiting] * sieve.scale <= sieve.reach
            chosen, waiting = waiting[fits], waiting[~fits]
            for start in range(0, len(chosen), _BATCH):
                screen(sieve, self.walk, truth, queries, chosen[start : start + _BATCH], tally)
            if not len(waiting):
                break

    def regions(self, points: np.ndarray) -> np.ndarray:
        """An order of the queries in which each strip is a region, rather than a thin sample."""
        space = self.metric.place_queries(points, self.length).space
        if self.projection:
            space = self.projection._replace(basis=self.projection.basis[:, :_BOXED])(space)
        return into_regions(space[:, :_BOXED], 128)


def _telling_features(points: np.ndarray) -> int:
    """Features that vary far less than the widest hardly count."""
    if not 4 < points.shape[1] <= _BOXED:
        return points.shape[1]
    sample = np.sort(points[:: max(1, len(points) // 64)], axis=0)
    spreads = sample[-1 - len(sample) // 8] / 2 - sample[len(sample) // 8] / 2
    return int(np.count_nonzero(spreads >= spreads.max() / 8))


def _walk_for(features: int, projected: bool) -> Walk:
    """With few features it pays to prune finely; with many, to share rows that are not cached."""
    if features <= 8:
        return Walk(96, True, 1) if features <= 4 else Walk(120, True, 4)
    if features <= 12:
        return Walk(192, False, 4)
    return Walk(384, False, 8) if projected or features <= 2 * _BOXED else Walk(1536, False, 12)


def sharp_enough(filters: list[Filter]) -> list[Filter]:
    """Without the first filters, if their error is large beside the gaps between near rows.

    That is a matter of speed alone: a blunt filter lets too many rows through.
    """
    frame = filters[0].frame
    starts = np.arange(0, len(frame.rows) - 8, max(8, len(frame.rows) // 32))
    if len(starts) < 8:
        return filters[-2:]
    probes = frame.rows[starts].astype(np.float64)
    others = frame.rows[starts[:, None] + np.arange(1, 9)]
    with np.errstate(over="ignore", under="ignore"):
        gaps = np.linalg.norm(others - probes[:, None], frame.power, axis=2)
    gaps, sizes = np.where(gaps > 0, gaps, np.inf).min(axis=1), lengths(probes, frame.centre)
    for at, sieve in enumerate(filters[:-1]):
        slack = sieve.margins(sizes * sieve.scale)[1]
        blunt = slack * (min(sieve.features, 32) + 16) > (gaps * sieve.scale) ** sieve.degree
        if blunt.mean() < 0.1:
            return filters[at:]
    return filters[-1:]
