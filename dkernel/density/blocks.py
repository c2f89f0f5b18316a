"""A block's window sums, each by the cheapest means that is accurate enough for its query.

In order: series, float32, the expansion, float64, and coordinates centred on the query itself.
Nothing passes from one block to the next, so no result depends on how tasks share the blocks.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkernel.backend.arrays import robust_centre
from dkernel.backend.cpu.windows import Omit
from dkernel.density.attempts import Queries, Summation
from dkernel.density.frames import Frame, Whitening, local_order
from dkernel.density.summaries import summarise

#: A tree pays for itself from about this many queries, and this many rows.
INDEXED_QUERIES, INDEXED_ROWS = 192, 1500
#: In a frame's units. Squares of larger coordinates could overflow float32.
_FARTHEST_SINGLE = 1e12


@dataclass(frozen=True, eq=False)
class Plan:
    """Windows of one shape and any number of sizes, which share each block's coordinates."""

    whitening: Whitening
    tasks: tuple[Summation, ...]
    indexed: bool
    summarised: bool


class Block:
    def __init__(self, plan: Plan, start: int, rows: np.ndarray, weights: Any = None) -> None:
        self.plan, self.start, self.count = plan, start, len(rows)
        self.kept, self.log_weight = None, 0.0
        if weights is not None and (heaviest := weights.max()):
            self.log_weight, weights = math.log(heaviest), weights / heaviest
        if weights is not None and not weights.all():
            self.kept = np.where(weights > 0, np.cumsum(weights > 0) - 1, -1)
            rows, weights = rows[weights > 0], weights[weights > 0]
        self.rows, self.weights = rows, weights
        if len(rows):
            self.frame = self._frame(self._precision(), plan.indexed)
            if self.frame.dtype == np.float32 and not self.frame.farthest < _FARTHEST_SINGLE:
                self.frame = self._frame(np.float64, plan.indexed)
            self.summaries = [
                plan.summarised and summarise(each, self.frame) for each in plan.tasks
            ]

    def __sizeof__(self) -> int:
        """About; a cluster's workers decide by it when to spill."""
        return 2 * self.rows.nbytes + 12 * self.count

    def _precision(self) -> Any:
        task, features = self.plan.tasks[0], self.rows.shape[1]
        single = task.rtol >= 1e-4 if task.rtol else task.single
        if not task.window.decay:
            # Near a sloped edge float32 fails too often, and with few features it gains nothing.
            single = task.window.flat and self.weights is None and features > 3
        return np.float32 if single and len(self.rows) >= INDEXED_ROWS else np.float64

    def _frame(self, dtype: Any, indexed: bool, raw: bool = False) -> Frame:
        whitening, (count, features) = self.plan.whitening, self.rows.shape
        expands = count >= INDEXED_ROWS and self.plan.tasks[0].may_expand(features)
        raw = raw or (dtype == np.float64 and whitening.exact and not expands)
        large = count >= INDEXED_ROWS  # if not, a poor centre costs less than finding a good one
        centre = None if raw else robust_centre(self.rows) if large else self.rows[count // 2]
        return Frame(whitening, self.rows, self.weights, centre, dtype, indexed and large)

    def log_sums(self, points: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
        """Windows × queries. `positions` are the rows of the whole sample that they leave out."""
        logs = np.full((len(self.plan.tasks), len(points)), -np.inf)
        if not len(self.rows):
            return logs
        own = None
        if positions is not None:
            own = positions - self.start
            own[(own < 0) | (own >= self.count)] = -1
            own = own if self.kept is None else np.where(own < 0, -1, self.kept[own])
        queries, order = Queries(*self.frame.place(points), own), np.arange(len(points))
        if self.frame.tree and len(points) > 32 and queries.norms.max() < 1e15:
            order = local_order(queries.points)
            queries = queries.pick(order)
        with np.errstate(all="ignore"):  # what overflows fails its check
            for task, summary, out in zip(self.plan.tasks, self.summaries, logs, strict=True):
                work = _Work(self, task, points, own, out, order)
                left = queries
                if summary and task.omit is not Omit.COPIES:
                    result = summary.attempt(task, self.frame, queries, self._own_weights(queries))
                    left = queries.pick(work.accept(np.arange(len(order)), *result))
                work.attempt(self.frame, left)
                work.finish()
        return logs + self.log_weight

    def _own_weights(self, queries: Queries) -> Any:
        if queries.own is None:
            return 0
        return (queries.own >= 0) * (1 if self.weights is None else self.weights[queries.own])

    def finer_frames(self, queries: int) -> Iterator[Frame]:
        frame = self.frame
        if frame.dtype == np.float32:
            yield (frame := self._frame(np.float64, queries >= INDEXED_QUERIES))
        if self.plan.whitening.exact and not frame.exact:
            yield self._frame(np.float64, queries >= INDEXED_QUERIES, raw=True)


@dataclass
class _Work:
    """The sums of one window over one block, and the queries that still lack theirs."""

    block: Block
    task: Summation
    points: np.ndarray
    own: np.ndarray | None
    out: np.ndarray
    waiting: np.ndarray

    def accept(self, tried: np.ndarray, logs: np.ndarray, sound: Any) -> np.ndarray:
        """Take the results of some waiting queries. Returns the places of those still left."""
        self.out[self.waiting[tried]] = logs
        left = np.ones(len(self.waiting), bool)
        left[tried] = ~sound
        self.waiting = self.waiting[left]
        return np.flatnonzero(left)

    def _placed(self, frame: Frame) -> Queries:
        own = None if self.own is None else self.own[self.waiting]
        return Queries(*frame.place(self.points[self.waiting]), own)

    def attempt(self, frame: Frame, queries: Queries, among: Any = True) -> None:
        large = len(frame.rows) >= INDEXED_ROWS and len(self.waiting) > 1
        for expanded in (True, False)[not (large and self.task.may_expand(frame.features)) :]:
            if not len(self.waiting):
                return
            final = frame.exact and not expanded
            hopeful = np.ones(len(self.waiting), bool) & among
            if expanded or frame.dtype == np.float32:  # plain float64 hardly ever fails
                hopeful &= self.task.promising(frame, queries.norms, expanded)
            if len(tried := np.flatnonzero(hopeful)):
                chosen = queries if len(tried) == len(hopeful) else queries.pick(tried)
                logs, sound = self.task.attempt(frame, chosen, expanded)
                left = self.accept(tried, logs, sound | (final & (chosen.norms < np.inf)))
                queries, among = queries.pick(left), among if among is True else among[left]

    def finish(self) -> None:
        block, last = self.block, self.block.frame
        frames = block.finer_frames(len(self.waiting))
        while len(self.waiting) and (frame := next(frames, None)):
            self.attempt(last := frame, self._placed(frame))
        while len(self.waiting):
            # Around a query, coordinates are its direct differences. Those near it gain too.
            centre, before = self.points[self.waiting[0]], self._placed(last).norms
            frame = Frame(block.plan.whitening, block.rows, block.weights, centre, np.float64)
            queries = self._placed(frame)
            there = np.flatnonzero(queries.norms == 0)
            logs, _ = self.task.attempt(frame, queries.pick(there), False)
            left = self.accept(there, logs, np.True_)
            queries = queries.pick(left)
            near = self.task.promising(frame, queries.norms, False)
            self.attempt(frame, queries, near & (queries.norms < before[left] / 256))
