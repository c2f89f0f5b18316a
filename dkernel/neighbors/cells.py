"""One partition of all the reference rows into cells with boxes, and queries routed through it.

A k-d tree on a sample cuts space into regions, and the rows are sorted by region. So are the
queries. A strip of them searches its home cells, and then only the cells whose boxes some query's
bound still reaches. With few features that is a thin shell, so the cost grows as n log n.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.search import Splits, bounding_boxes, reach
from dkernel.engine import limits
from dkernel.engine.blocks import COPIES
from dkernel.engine.blocks import Block as Strip
from dkernel.engine.executor import active_client, run
from dkernel.engine.limits import Span
from dkernel.engine.nodes import Call, Constant, Inline, Node
from dkernel.engine.partition import task_count
from dkernel.engine.passes import sample
from dkernel.engine.persist import persist_values
from dkernel.engine.readers import Reader
from dkernel.engine.results import costs, read_all
from dkernel.engine.rows import Rows, like, map_rows
from dkernel.engine.shuffle import Sorted, sort_rows
from dkernel.neighbors.blocks import IndexedBlock, Search, index_block
from dkernel.neighbors.metrics import Metric

#: With more features, boxes this large rule out too little to pay for the sorting.
MOST_FEATURES = 10
#: A block, which gets one index, has about this many regions. Of those, so many rows are sampled.
_REGIONS_EACH = 64
_SAMPLED_EACH = 16
_DEEPEST = 15
#: The multiply-adds of finding a row's region, and of indexing a row.
_ROUTING_WORK = 200
_INDEX_WORK = 600

#: Inside a task, gives some cells as one block.
Feed = Callable[[np.ndarray], IndexedBlock]


def block_rows() -> int:
    """Rows that get one index: enough for most queries to need no other."""
    return limits.BLOCK_VALUES // 16


def _regions(metric: Metric, splits: Splits, points: np.ndarray) -> np.ndarray:
    return splits.route(metric.embed_rows(points).space)


def _sorted(metric: Metric, splits: Splits, inputs: Sequence[Rows], in_memory: bool) -> Sorted:
    route = partial(_regions, metric, splits)
    regions = map_rows(route, inputs[0], like=like(np.uint16), work=_ROUTING_WORK)
    return sort_rows("partition", inputs, regions, splits.regions, in_memory)


def _cut(edges: np.ndarray, most: int) -> np.ndarray:
    """Edges without empty runs, and with more where a run would have over `most` rows."""
    edges = np.unique(edges)
    pieces = -(-np.diff(edges) // most)
    long = np.flatnonzero(pieces > 1)
    more = [np.linspace(edges[at], edges[at + 1], pieces[at] + 1).astype(np.int64) for at in long]
    return np.unique(np.concatenate([edges, *more]))


def _boxes(metric: Metric, reader: Reader, starts: np.ndarray) -> np.ndarray:
    space = metric.embed_rows(reader.read(int(starts[0]), int(starts[-1]))).space
    return bounding_boxes(space, starts - starts[0])


def _batches(sizes: np.ndarray, most: float) -> Iterator[slice]:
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
        edges = np.unique(np.append(self.regions[::_REGIONS_EACH], self.regions[-1]))
        cuts = self.starts[np.searchsorted(self.starts, _cut(edges, 2 * block_rows()))]
        return np.unique(cuts)


def partition(metric: Metric, inputs: Sequence[Rows], in_memory: bool) -> tuple[Layout, list[Rows]]:
    """Cells of the points, which come first among the inputs, and all the inputs in their order."""
    blocks = len(inputs[0]) / block_rows()
    depth = min(round(math.log2(max(blocks, 1) * _REGIONS_EACH)), _DEEPEST)
    splits = Splits.of(metric.embed_rows(sample(inputs[0], _SAMPLED_EACH << depth)).space, depth)
    rows, regions = _sorted(metric, splits, inputs, in_memory)
    starts = _cut(regions, block_rows() // 4)
    calls = []
    for cells in _batches(np.diff(starts), block_rows()):
        edges = starts[cells.start : cells.stop + 1]
        span = int(edges[0]), int(edges[-1])
        reader = rows[0].window(*span, shared=False)
        calls.append(Call("partition", _boxes, metric, reader, edges, **costs(rows[:1], *span)))
    return Layout(splits, regions, starts, np.concatenate(run(calls))), rows


def _read_block(metric: Metric, readers: list[Reader], span: Span) -> IndexedBlock:
    return index_block(metric, False, 0, *read_all(readers, *span))


def _runs(starts: np.ndarray, cells: np.ndarray) -> list[Span]:
    """The rows of some cells, with adjacent ones joined."""
    cells = np.sort(cells)
    breaks = np.flatnonzero(np.diff(cells) > 1)
    firsts = starts[cells[np.append(0, breaks + 1)]]
    ends = starts[cells[np.append(breaks, -1)] + 1]
    return list(zip(firsts.tolist(), ends.tolist(), strict=True))


def _held(numbers: np.ndarray, blocks: list[IndexedBlock], cells: np.ndarray) -> IndexedBlock:
    return blocks[int(np.searchsorted(numbers, cells[0]))]


class _Task(NamedTuple):
    """What all the tasks of a search share."""

    search: Search
    layout: Layout
    #: The most rows in a block of several cells.
    most: int


def _reach(
    task: _Task, state: Any, strip: Any, cells: np.ndarray, chosen: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """`reach` for some of a strip's points."""
    metric = task.search.metric
    points = strip.points[chosen]
    embedded = metric.embed_rows(points)
    with np.errstate(over="ignore"):
        limit = embedded.gain * task.search.bounds(state, strip)[chosen] ** metric.exponent
    limit += metric.noise(points.shape[1])
    return reach(embedded.space, limit, metric.power, task.layout.boxes[cells])


def _at_home(
    task: _Task, feed: Feed, readers: list[Reader], span: Span, home: np.ndarray
) -> tuple[Any, Any, np.ndarray, np.ndarray]:
    """A strip, its state after its home cells, the points that need others, and those cells."""
    search = task.search
    strip = search.prepare(Strip(span[0], read_all(readers, *span)))
    state = search.update(search.start(strip), strip, feed(home))
    others = np.delete(np.arange(len(task.layout.boxes)), home)
    reaching, gaps = _reach(task, state, strip, others, slice(None))
    nearest_first = np.argsort(gaps)[: np.count_nonzero(~np.isnan(gaps))]
    return strip, state, np.flatnonzero(reaching), others[nearest_first]


def _search_strip(
    task: _Task, feed: Feed, readers: list[Reader], span: Span, home: np.ndarray
) -> tuple[Any, ...]:
    """The queries' positions, and then their results."""
    strip, state, waiting, cells = _at_home(task, feed, readers, span, home)
    sizes = task.layout.sizes
    seen = sizes[home].sum()
    while len(cells):
        # Bounds fall as cells are searched, so a few queries take few cells at first.
        batch = cells[next(_batches(sizes[cells], min(task.most, 4 * seen)))]
        cells = cells[len(batch) :]
        reaching, gaps = _reach(task, state, strip, batch, waiting)
        if reaching.any():
            batch = batch[~np.isnan(gaps)]
            state = task.search.update(state, strip, feed(batch), waiting[reaching])
            seen += sizes[batch].sum()
    return readers[1].read(*span), *task.search.finish(state)


class Cells:
    """The reference rows by cells, each with an index that is kept.

    `rows` are the points, their positions and what they carry.
    """

    def __init__(self, metric: Metric, layout: Layout, rows: list[Rows]) -> None:
        self.metric = metric
        self.rows = rows
        self.layout = layout.joined(layout.blocks())
        calls = []
        for span in zip(self.layout.starts.tolist(), self.layout.starts[1:].tolist(), strict=False):
            readers = [each.window(*span) for each in rows]
            count = span[1] - span[0]
            size = COPIES * count * sum(each.row_bytes for each in rows)
            calls.append(
                Call(
                    "index",
                    _read_block,
                    metric,
                    readers,
                    span,
                    work=_INDEX_WORK * count,
                    nbytes=size,
                )
            )
        self._blocks = persist_values(calls)

    def sort(self, queries: Sequence[Rows] | None) -> Sorted:
        """Queries, with what travels with them, by region. Without any, the reference rows."""
        if queries is None:
            return Sorted(self.rows, self.layout.regions)
        return _sorted(self.metric, self.layout.splits, queries, not queries[0].lazy)

    def _strips(self, regions: np.ndarray, most: int) -> Iterator[tuple[Span, np.ndarray]]:
        """Runs of at most so many sorted queries, each with its home cells."""
        layout = self.layout
        subtrees = np.append(regions[::_REGIONS_EACH], regions[-1])
        edges = _cut(subtrees, most).tolist()
        for start, stop in zip(edges, edges[1:], strict=False):
            region = np.searchsorted(regions, start, "right") - 1
            cell = np.searchsorted(layout.starts, layout.regions[region], "right") - 1
            yield (start, stop), np.array([min(cell, len(layout.boxes) - 1)])

    def plan(
        self, name: str, search: Search, queries: Sorted, work: float, state: int
    ) -> list[Call]:
        """A task for each strip, which gives its queries' positions and then their results."""
        count = len(queries.rows[0])
        query_bytes = state + sum(rows.held for rows in queries.rows)
        most = min(math.ceil(count / task_count(count * work)), limits.TASK_BYTES // query_bytes)
        task = Constant(_Task(search, self.layout, 0))
        feed: Node = Inline(partial, _held, np.arange(len(self._blocks)), self._blocks)
        if not active_client() and all(isinstance(block, Constant) for block in self._blocks):
            feed = Constant(run([feed])[0])  # one dependency for each task, rather than all
        calls = []
        for span, home in self._strips(queries.starts, max(most, 1)):
            readers = [rows.window(*span) for rows in queries.rows]
            size = span[1] - span[0]
            arguments = task, feed, readers, span, home
            calls.append(
                Call(name, _search_strip, *arguments, work=work * size, nbytes=query_bytes * size)
            )
        return calls
