"""One partition of all the reference rows into cells with boxes.

A k-d tree on a sample cuts space into regions, and the rows are sorted by region, out of core if
need be.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.backend.search import Splits, bounding_boxes
from dkernel.engine import limits
from dkernel.engine.executor import run
from dkernel.engine.nodes import Call
from dkernel.engine.passes import sample
from dkernel.engine.readers import Reader
from dkernel.engine.results import costs
from dkernel.engine.rows import Rows, like, map_rows
from dkernel.engine.shuffle import Sorted, sort_rows
from dkernel.neighbors.metrics import Metric

#: With more features, boxes this large rule out too little to pay for the sorting.
MOST_FEATURES = 10
#: A block, which gets one index, has about this many regions. Of those, so many rows are sampled.
REGIONS_EACH = 64
_SAMPLED_EACH = 16
_DEEPEST = 15
#: The multiply-adds of finding a row's region.
_ROUTING_WORK = 200


def block_rows() -> int:
    """Rows that get one index: enough for most queries to need no other."""
    return limits.BLOCK_VALUES // 16


def _regions(metric: Metric, splits: Splits, points: np.ndarray) -> np.ndarray:
    return splits.route(metric.embed_rows(points).space)


def sort_by_region(
    metric: Metric, splits: Splits, inputs: Sequence[Rows], in_memory: bool
) -> Sorted:
    route = partial(_regions, metric, splits)
    regions = map_rows(route, inputs[0], like=like(np.uint16), work=_ROUTING_WORK)
    return sort_rows("partition", inputs, regions, splits.regions, in_memory)


def cut(edges: np.ndarray, most: int) -> np.ndarray:
    """Edges without empty runs, and with more where a run would have over `most` rows."""
    edges = np.unique(edges)
    pieces = -(-np.diff(edges) // most)
    long = np.flatnonzero(pieces > 1)
    more = [np.linspace(edges[at], edges[at + 1], pieces[at] + 1).astype(np.int64) for at in long]
    return np.unique(np.concatenate([edges, *more]))


def _boxes(metric: Metric, reader: Reader, starts: np.ndarray) -> np.ndarray:
    space = metric.embed_rows(reader.read(int(starts[0]), int(starts[-1]))).space
    return bounding_boxes(space, starts - starts[0])


def batches(sizes: np.ndarray, most: float) -> Iterator[slice]:
    """Consecutive items whose sizes add up to at most `most`, or that are alone."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        stop = max(
            start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + most, "right"))
        )
        yield slice(start, stop)
        start = stop


@dataclass(frozen=True)
class Layout:
    """Where the cells are: in space, and among the sorted rows."""

    splits: Splits
    #: The first row of each region, and of each cell, and then the number of rows. A cell is a
    #: region, a run of regions, or a part of a region that has too many rows.
    regions: np.ndarray
    starts: np.ndarray
    #: Cells × (lowest, highest) × the features of the metric's space.
    boxes: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def joined(self, starts: np.ndarray) -> "Layout":
        """With runs of cells as one, between some of their starts."""
        firsts = np.searchsorted(self.starts, starts[:-1])
        corners = (
            np.minimum.reduceat(self.boxes[:, 0], firsts),
            np.maximum.reduceat(self.boxes[:, 1], firsts),
        )
        return Layout(self.splits, self.regions, starts, np.stack(corners, axis=1))

    def blocks(self) -> np.ndarray:
        """The starts of runs of cells that are subtrees, or parts of those that are too large."""
        edges = np.unique(np.append(self.regions[::REGIONS_EACH], self.regions[-1]))
        cuts = self.starts[np.searchsorted(self.starts, cut(edges, 2 * block_rows()))]
        return np.unique(cuts)


def partition(metric: Metric, inputs: Sequence[Rows], in_memory: bool) -> tuple[Layout, list[Rows]]:
    """Cells of the points, which come first among the inputs, and all the inputs in their order."""
    blocks = len(inputs[0]) / block_rows()
    depth = min(round(math.log2(max(blocks, 1) * REGIONS_EACH)), _DEEPEST)
    splits = Splits.of(metric.embed_rows(sample(inputs[0], _SAMPLED_EACH << depth)).space, depth)
    rows, regions = sort_by_region(metric, splits, inputs, in_memory)
    starts = cut(regions, block_rows() // 4)
    calls = []
    for cells in batches(np.diff(starts), block_rows()):
        edges = starts[cells.start : cells.stop + 1]
        span = int(edges[0]), int(edges[-1])
        reader = rows[0].window(*span, shared=False)
        calls.append(Call("partition", _boxes, metric, reader, edges, **costs(rows[:1], *span)))
    return Layout(splits, regions, starts, np.concatenate(run(calls))), rows
