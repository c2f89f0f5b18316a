"""Queries routed through the cells of a partition.

A strip of queries, sorted by region, searches its home cells, and then only the cells whose boxes
some query's bound still reaches. With few features those are a thin shell, so the cost grows as
n log n.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.search import reach
from dkernel.engine import limits
from dkernel.engine.blocks import COPIES
from dkernel.engine.blocks import Block as Strip
from dkernel.engine.executor import active_client, run
from dkernel.engine.limits import Span
from dkernel.engine.nodes import Call, Constant, Inline, Node
from dkernel.engine.partition import task_count
from dkernel.engine.readers import Reader, join
from dkernel.engine.results import read_all
from dkernel.engine.rows import Rows
from dkernel.engine.shuffle import Sorted
from dkernel.neighbors.blocks import IndexedBlock, Search, index_block
from dkernel.neighbors.cells import REGIONS_EACH, Layout, batches, block_rows, cut, sort_by_region
from dkernel.neighbors.metrics import Metric

#: The multiply-adds of indexing a row.
_INDEX_WORK = 600

#: Inside a task, gives some cells as one block. It may leave out the rows beyond a box, and gives
#: None if none is left.
Feed = Callable[[np.ndarray, np.ndarray | None], Any]


def _read_block(metric: Metric, readers: list[Reader], span: Span) -> IndexedBlock:
    return index_block(metric, False, 0, *read_all(readers, *span))


def _runs(starts: np.ndarray, cells: np.ndarray) -> list[Span]:
    """The rows of some cells, with adjacent ones joined."""
    cells = np.sort(cells)
    breaks = np.flatnonzero(np.diff(cells) > 1)
    firsts = starts[cells[np.append(0, breaks + 1)]]
    ends = starts[cells[np.append(breaks, -1)] + 1]
    return list(zip(firsts.tolist(), ends.tolist(), strict=True))


def _held(blocks: list[IndexedBlock], cells: np.ndarray, box: np.ndarray | None) -> IndexedBlock:
    return blocks[cells.item()]


def _gathered(
    metric: Metric,
    make_block: Callable[..., Any],
    starts: np.ndarray,
    windows: Sequence[Span],
    readers: list[Reader],
    cells: np.ndarray,
    box: np.ndarray | None,
) -> Any:
    """A `Feed` that reads and indexes. Each window in turn has a reader for each array."""
    arrays = len(readers) // len(windows)
    firsts = [start for start, _ in windows]
    parts = []
    for span in _runs(starts, cells):
        window = int(np.searchsorted(firsts, span[0], "right")) - 1
        parts.append([each.fetch(*span) for each in readers[window * arrays :][:arrays]])
    points, *others = map(join, zip(*parts, strict=True))
    if box is not None:
        space = metric.embed_rows(points).space
        inside = np.flatnonzero(reach(space, np.zeros(len(space)), np.inf, box[None])[0])
        points, *others = (each.take(inside, axis=0) for each in (points, *others))
    return make_block(metric, points, *others) if len(points) else None


class _Shared(NamedTuple):
    """What all the tasks of a search have."""

    search: Search
    layout: Layout
    #: The most rows in a block of several cells.
    most: int
    #: Rows that were added after the partition.
    added: IndexedBlock | None


def _balls(
    search: Search, state: Any, strip: Any, chosen: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """Some of a strip's points in the metric's space, and the largest Σ|x − y|ᵖ that each wants."""
    points = strip.points[chosen]
    embedded = search.metric.embed_rows(points)
    with np.errstate(over="ignore"):
        limit = embedded.gain * search.bounds(state, strip)[chosen] ** search.metric.exponent
    return embedded.space, limit + search.metric.noise(points.shape[1])


def _around(space: np.ndarray, limit: np.ndarray, power: float) -> np.ndarray:
    """A box around some balls, with room for rounding and underflow."""
    radii = (limit * (1 + 1e-9) + 1e-290) ** (1 / power if power < np.inf else 1)
    columns = np.ascontiguousarray(space.T)
    with np.errstate(over="ignore"):
        corners = [(columns - radii).min(axis=1), (columns + radii).max(axis=1)]
    return np.nextafter(corners, [[-np.inf], [np.inf]])


def _at_home(
    shared: _Shared, feed: Feed, readers: list[Reader], span: Span, home: np.ndarray
) -> tuple[Any, Any, np.ndarray, np.ndarray]:
    """A strip, its state after its home cells, the points that need others, and those cells."""
    search = shared.search
    strip = search.prepare(Strip(span[0], read_all(readers, *span)))
    state = search.start(strip)
    for block in filter(None, [feed(home, None), shared.added]):
        state = search.update(state, strip, block)
    others = np.delete(np.arange(len(shared.layout.boxes)), home)
    balls = _balls(search, state, strip, slice(None))
    reaching, gaps = reach(*balls, search.metric.power, shared.layout.boxes[others])
    nearest_first = np.argsort(gaps)[: np.count_nonzero(~np.isnan(gaps))]
    return strip, state, np.flatnonzero(reaching), others[nearest_first]


def _cells_needed(*arguments: Any) -> np.ndarray:
    return _at_home(*arguments)[3]


def _search_strip(
    shared: _Shared, feed: Feed, readers: list[Reader], span: Span, home: np.ndarray
) -> tuple[Any, ...]:
    """The queries' positions, and then their results."""
    search, layout, most, _ = shared
    strip, state, waiting, cells = _at_home(shared, feed, readers, span, home)
    sizes = layout.sizes
    seen = sizes[home].sum()
    while len(cells):
        # Bounds fall as cells are searched, so a few queries take few cells at first.
        batch = cells[next(batches(sizes[cells], min(most, 4 * seen)))]
        cells = cells[len(batch) :]
        space, limit = _balls(search, state, strip, waiting)
        reaching, gaps = reach(space, limit, search.metric.power, layout.boxes[batch])
        if not reaching.any():
            continue
        batch = batch[~np.isnan(gaps)]
        box = _around(space[reaching], limit[reaching], search.metric.power) if most else None
        if block := feed(batch, box):
            state = search.update(state, strip, block, waiting[reaching])
        seen += sizes[batch].sum()
    return readers[1].read(*span), *search.finish(state)


class Router:
    """A partition, with the `rows` in its order: the points, their positions and what they carry.

    If `kept`, this process holds an index for each block of cells. Otherwise each task reads and
    indexes the cells that it needs.
    """

    def __init__(self, metric: Metric, layout: Layout, rows: list[Rows], kept: bool) -> None:
        self.metric = metric
        self.layout = layout
        self.rows = rows
        self._row_bytes = sum(each.row_bytes for each in rows)
        self._searched = layout.joined(layout.blocks()) if kept else layout
        self._kept = Constant(partial(_held, self._index_blocks())) if kept else None

    def _index_blocks(self) -> list[IndexedBlock]:
        edges = self._searched.starts.tolist()
        calls = []
        for start, stop in zip(edges, edges[1:], strict=False):
            arguments = self.metric, [rows.window(start, stop) for rows in self.rows], (start, stop)
            size = COPIES * self._row_bytes * (stop - start)
            calls.append(
                Call(
                    "index", _read_block, *arguments, work=_INDEX_WORK * (stop - start), nbytes=size
                )
            )
        return run(calls)

    def sort(self, queries: Sequence[Rows] | None, in_memory: bool) -> Sorted:
        """Queries, with what travels with them, by region. Without any, the reference rows."""
        if queries is None:
            return Sorted(self.rows, self.layout.regions)
        return sort_by_region(self.metric, self.layout.splits, queries, in_memory)

    def _strips(self, regions: np.ndarray, most: int) -> Iterator[tuple[Span, np.ndarray]]:
        """Runs of at most so many sorted queries, each with its home cells."""
        layout = self._searched
        edges = cut(np.append(regions[::REGIONS_EACH], regions[-1]), most).tolist()
        for start, stop in zip(edges, edges[1:], strict=False):
            first, last = np.searchsorted(regions, [start, stop - 1], "right") - 1
            asked = first + np.flatnonzero(np.diff(regions[first : last + 2]))
            home = np.searchsorted(layout.starts, layout.regions[asked], "right") - 1
            home = np.unique(home.clip(max=len(layout.boxes) - 1))
            held = 0 if self._kept else 2 * block_rows()
            yield (start, stop), home[next(batches(layout.sizes[home], held))]

    def _reading(self, search: Search, cells: np.ndarray | None) -> Node:
        """The `Feed` of some cells, or of all."""
        starts = self.layout.starts
        windows = [(0, int(starts[-1]))] if cells is None else _runs(starts, cells)
        readers = [rows.window(*span, shared=False) for span in windows for rows in self.rows]
        arguments = self.metric, search.make_block, starts, tuple(windows), readers
        return Inline(partial, _gathered, *arguments)

    def plan(
        self,
        name: str,
        search: Search,
        queries: Sorted,
        added: IndexedBlock | None,
        work: float,
        state: int,
    ) -> list[Call] | None:
        """A task for each strip, which gives its queries' positions and then their results.

        None if the workers hold the cells, and some strip needs more than one task can take.
        """
        count = len(queries.rows[0])
        query_bytes = state + COPIES * sum(rows.row_bytes for rows in queries.rows)
        tasks = (limits.task_count if search.strip_rows else task_count)(count * work)
        most = min(math.ceil(count / tasks), 2 * limits.TASK_BYTES // query_bytes)
        strips = list(self._strips(queries.starts, max(most, 1)))
        shared = Constant(
            _Shared(search, self._searched, 0 if self._kept else 4 * block_rows(), added)
        )
        reading = 0 if self._kept else 4 * block_rows() * COPIES * self._row_bytes

        def call(function: Callable, feed: Node, span: Span, home: np.ndarray) -> Call:
            readers = [rows.window(*span) for rows in queries.rows]
            size = span[1] - span[0]
            indexing = 0 if self._kept else _INDEX_WORK * int(self.layout.sizes[home].sum())
            costs = {"work": work * size + indexing, "nbytes": query_bytes * size + reading}
            return Call(name, function, shared, feed, readers, span, home, **costs)

        if not active_client() or all(rows.streams for rows in self.rows):
            feed = self._kept or self._reading(search, None)
            return [call(_search_strip, feed, *strip) for strip in strips]
        # A worker must be given its task's cells beforehand, so a first round finds them.
        needed = run(
            [call(_cells_needed, self._reading(search, home), span, home) for span, home in strips]
        )
        given = [np.append(home, others) for (_, home), others in zip(strips, needed, strict=True)]
        largest = max(self.layout.sizes[cells].sum() for cells in given) * self._row_bytes
        if largest > limits.LARGEST_TASK * limits.TASK_BYTES:
            return None
        pairs = zip(given, strips, strict=True)
        return [call(_search_strip, self._reading(search, cells), *strip) for cells, strip in pairs]
