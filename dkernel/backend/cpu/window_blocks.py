"""A block's window sums, each by the cheapest means that is accurate enough for its query.

In order: the fast Gauss transform, float32, the expansion, float64, and coordinates centred on the
query itself. Nothing passes between blocks, so no result depends on how tasks share them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from dkernel.backend.arrays import robust_centre, spatial_order
from dkernel.backend.cpu.frames import FARTHEST_INDEXED, FARTHEST_SINGLE, Frame, Placed, Widths
from dkernel.backend.cpu.gauss_transform import GaussTransform, transform_if_crowded
from dkernel.backend.cpu.profiles import LOG2_E
from dkernel.backend.cpu.whitening import Whitening
from dkernel.backend.cpu.window_sums import CheckedSums, WindowSum

#: A k-d tree pays for itself from about this many queries, and this many rows.
INDEXED_QUERIES, INDEXED_ROWS = 192, 1500
#: With a window narrower than this, against its unit, float32's range is too small.
_NARROWEST_SINGLE = 1e-5
#: The widest panel of queries that goes down a tree.
_PANEL = 16
#: A frame centred on one query is tried for those that it brings this many times nearer its centre.
_NEARER = 256


@dataclass(frozen=True, eq=False)
class WindowPlan:
    """Windows of one shape and any number of sizes, which share each block's coordinates."""

    whitening: Whitening
    sums: tuple[WindowSum, ...]
    #: Whether blocks get a k-d tree, and whether they get series too.
    indexed: bool
    transformed: bool

    @property
    def work(self) -> float:
        """The multiply-adds of preparing a row."""
        height, features = self.whitening.lower.shape
        return features * (height + 40) + (400 if self.indexed else 0)


class WindowBlock:
    """The rows of the whole sample from `first` on, ready to have their windows summed.

    `widths` multiply each row's radius, and `log_peaks` are then the logs of its window's height.
    """

    def __init__(
        self,
        plan: WindowPlan,
        first: int,
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        widths: np.ndarray | None = None,
        log_peaks: np.ndarray | None = None,
    ) -> None:
        self.plan = plan
        self.sums = plan.sums
        self.first = first
        self.count = len(rows)
        #: Each row's position among those that have any weight, or -1; None if all do.
        self.kept: np.ndarray | None = None
        #: Weights and peaks are scaled to at most 1, and this is the log of what they lost.
        self.log_factor = 0.0
        used: np.ndarray | slice = slice(None)
        if weights is not None and (heaviest := weights.max()):
            self.log_factor = math.log(heaviest)
            weights = weights / heaviest
        if weights is not None and not weights.all():
            used = weights > 0
            self.kept = np.where(used, np.cumsum(used) - 1, -1)
        self.rows = rows[used]
        self.weights = None if weights is None else weights[used]
        self.widths: Widths | None = None
        if not len(self.rows):
            return
        if widths is not None and log_peaks is not None:
            self._adapt(widths[used], log_peaks[used])
        self.frame = self._frame(self._precision(), plan.indexed)
        if self.frame.dtype == np.float32 and not self.frame.farthest < FARTHEST_SINGLE:
            self.frame = self._frame(np.float64, plan.indexed)
        self.transforms = [
            transform_if_crowded(each, self.frame) if plan.transformed else None
            for each in self.sums
        ]

    def _adapt(self, widths: np.ndarray, log_peaks: np.ndarray) -> None:
        """Describe all windows by the narrowest and the highest."""
        narrowest = float(widths.min())
        highest = float(log_peaks.max())
        drops = (highest - log_peaks) * LOG2_E
        self.widths = Widths(narrowest / widths, drops, self.sums[0].window.power)
        self.log_factor += highest
        self.sums = tuple(
            replace(each, radius=each.radius * narrowest, log_peak=each.log_peak + highest)
            for each in self.sums
        )

    def __sizeof__(self) -> int:
        """About; a cluster's workers decide by it when to spill."""
        return 2 * self.rows.nbytes + (12 if self.widths is None else 60) * self.count

    def _precision(self) -> DTypeLike:
        first = self.sums[0]
        single = first.rtol >= 1e-4 if first.rtol else first.single
        if not first.window.decay:
            # Near a sloped edge float32 fails too often, and with few features it gains nothing.
            counting = first.window.flat and self.weights is None and self.widths is None
            single = counting and self.rows.shape[1] > 3
        single = single and first.radius > _NARROWEST_SINGLE
        return np.float32 if single and len(self.rows) >= INDEXED_ROWS else np.float64

    def _frame(self, dtype: DTypeLike, indexed: bool, uncentred: bool = False) -> Frame:
        count, features = self.rows.shape
        large = count >= INDEXED_ROWS
        expands = large and self.sums[0].may_expand(features)
        if uncentred or (dtype == np.float64 and self.plan.whitening.exact and not expands):
            centre = None
        elif large:
            centre = robust_centre(self.rows)
        else:  # a poor centre costs less than finding a good one
            centre = self.rows[count // 2]
        return self.frame_around(centre, dtype, indexed and large)

    def frame_around(self, centre: np.ndarray | None, dtype: DTypeLike, indexed: bool) -> Frame:
        return Frame(
            self.plan.whitening, self.rows, self.weights, centre, dtype, indexed, self.widths
        )

    def finer_frames(self, queries: int) -> Iterator[Frame]:
        """For so many queries whose sums failed in the first frame."""
        frame = self.frame
        if frame.dtype == np.float32:
            frame = self._frame(np.float64, queries >= INDEXED_QUERIES)
            yield frame
        if self.plan.whitening.exact and not frame.exact:
            yield self._frame(np.float64, queries >= INDEXED_QUERIES, uncentred=True)

    def _own(self, positions: np.ndarray) -> np.ndarray:
        """Where rows of the whole sample lie among this block's, or -1."""
        own = positions - self.first
        own[(own < 0) | (own >= self.count)] = -1
        return own if self.kept is None else np.where(own < 0, -1, self.kept[own])

    def log_sums(self, points: np.ndarray, positions: np.ndarray | None = None) -> np.ndarray:
        """Windows × queries: log Σ weight × height. Without `log_peaks`, each window's peak is 1.

        `positions` are the rows of the whole sample that the queries leave out.
        """
        logs = np.full((len(self.sums), len(points)), -np.inf)
        if not len(self.rows):
            return logs
        own = None if positions is None else self._own(positions)
        queries = self.frame.place(points, own)
        order = np.arange(len(points))
        if self.frame.tree and len(points) > 2 * _PANEL and queries.norms.max() < FARTHEST_INDEXED:
            # Neighbours then share a panel, and so skip the same rows.
            order = spatial_order(queries.points, _PANEL).astype(np.intp)
            queries = queries.pick(order)
        with np.errstate(all="ignore"):  # what overflows fails its check
            for window_sum, transform, out in zip(self.sums, self.transforms, logs, strict=True):
                _Refinement(self, window_sum, points, own, out, order).run(queries, transform)
        return logs + self.log_factor


@dataclass
class _Refinement:
    """The sums of one window over one block, and the queries that are `waiting` for theirs."""

    block: WindowBlock
    window_sum: WindowSum
    points: np.ndarray
    own: np.ndarray | None
    out: np.ndarray
    waiting: np.ndarray

    def run(self, queries: Placed, transform: GaussTransform | None) -> None:
        frame = self.block.frame
        if transform:
            sums = transform.sums(self.window_sum, frame, queries)
            queries = queries.pick(self._accept(np.arange(len(self.waiting)), sums))
        self._try(frame, queries)
        finer = self.block.finer_frames(len(self.waiting))
        while len(self.waiting) and (following := next(finer, None)):
            frame = following
            self._try(frame, self._placed(frame))
        while len(self.waiting):
            self._recentre(frame)

    def _accept(self, tried: np.ndarray, sums: CheckedSums) -> np.ndarray:
        """Take the results of some waiting queries. Returns the places of those still left."""
        self.out[self.waiting[tried]] = sums.logs
        left = np.ones(len(self.waiting), bool)
        left[tried] = ~sums.sound
        self.waiting = self.waiting[left]
        return np.flatnonzero(left)

    def _placed(self, frame: Frame) -> Placed:
        own = None if self.own is None else self.own[self.waiting]
        return frame.place(self.points[self.waiting], own)

    def _try(self, frame: Frame, queries: Placed, among: np.ndarray | None = None) -> None:
        """Direct sums: by the expansion where that may be used, and then by differences."""
        among = np.ones(len(self.waiting), bool) if among is None else among
        large = len(frame.rows) >= INDEXED_ROWS and len(self.waiting) > 1
        expands = large and self.window_sum.may_expand(frame.features)
        for expanded in (True, False) if expands else (False,):
            hopeful = among
            if len(among) and (expanded or frame.dtype == np.float32):  # float64 hardly ever fails
                hopeful = among & self.window_sum.may_pass(frame, queries.norms, expanded)
            if not len(tried := np.flatnonzero(hopeful)):
                continue
            chosen = queries if len(tried) == len(hopeful) else queries.pick(tried)
            logs, sound = self.window_sum.direct(frame, chosen, expanded)
            if frame.exact and not expanded:  # this is the definition
                sound |= chosen.norms < np.inf
            left = self._accept(tried, CheckedSums(logs, sound))
            queries = queries.pick(left)
            among = among[left]

    def _recentre(self, last: Frame) -> None:
        """Around a query, coordinates are its direct differences. Those near it gain too."""
        before = self._placed(last).norms
        frame = self.block.frame_around(self.points[self.waiting[0]], np.float64, indexed=False)
        queries = self._placed(frame)
        there = np.flatnonzero(queries.norms == 0)
        logs, _ = self.window_sum.direct(frame, queries.pick(there), False)
        left = self._accept(there, CheckedSums(logs, np.ones(len(there), bool)))
        queries = queries.pick(left)
        near = queries.norms < before[left] / _NEARER
        self._try(frame, queries, near & self.window_sum.may_pass(frame, queries.norms, False))
