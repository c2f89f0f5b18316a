"""Where the blocks of an all-pairs sweep come from: reference rows, or a stored matrix's cells."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkernel.engine import limits
from dkernel.engine.cache import Cache
from dkernel.engine.executor import active_client
from dkernel.engine.grids import Grid
from dkernel.engine.limits import Span, spans
from dkernel.engine.nodes import Call, Constant, Inline, Node
from dkernel.engine.persist import persist, persist_values
from dkernel.engine.readers import Reader
from dkernel.engine.rows import Rows

#: A block is in memory as it was read, as it was checked, and in the form that is worked on.
COPIES = 3


class Block(NamedTuple):
    """Some consecutive rows."""

    #: The index of the first.
    first: int
    #: Their part of each input.
    arrays: list[Any]
    #: In a sweep of a stored matrix: its entries between the strip's rows and these.
    entries: np.ndarray | None = None


#: Inside a task, gives the block of some reference rows.
Feed = Callable[[Span], Any]


class BlockSource:
    """The reference side of a sweep."""

    #: The reference rows in all, and in a block.
    count: int
    block: int
    #: The memory that a task needs for its blocks.
    block_bytes: int
    #: What the blocks come from, and all that decides them.
    inputs: tuple[Rows | Grid, ...]
    recipe: object
    #: The multiply-adds of going through all the blocks once.
    reading: float = 0
    #: Whether blocks are prepared once and kept, rather than by each task that streams them.
    kept = False
    #: The queries that a block is for, if it is not for all.
    cell_rows = 0
    #: The fewest tasks that could hold all the blocks between them.
    fewest_groups = 1

    def most_blocks(self, strips: int) -> int:
        """That one task may be given, if each block goes to so many tasks."""
        return self.count

    def feeds(self, groups: Sequence[Span]) -> Callable[[Span, Span], Node]:
        """For some queries and one of these spans of reference rows, the node of a `Feed`."""
        raise NotImplementedError


def as_read(first: int, *arrays: Any) -> Block:
    return Block(first, list(arrays))


def _prepared(prepare: Callable, readers: list[Reader], rows: Span) -> Any:
    return prepare(rows[0], *(reader.read(*rows) for reader in readers))


def _held(blocks: list[Any], first: int, size: int, rows: Span) -> Any:
    return blocks[(rows[0] - first) // size]


class References(BlockSource):
    """Points and whatever travels with them, prepared a block at a time.

    Parameters
    ----------
    prepare
        Takes a block's first row and its part of each input, and gives what `update` takes.
    block
        Rows in a block, if not the engine's choice.
    work
        The multiply-adds that `prepare` spends on a row.
    keep
        Whether prepared blocks are worth keeping, if they fit.
    """

    inputs: tuple[Rows, ...]

    def __init__(
        self,
        inputs: Sequence[Rows],
        prepare: Callable = as_read,
        block: int = 0,
        work: float = 0,
        keep: bool = True,
    ) -> None:
        self.inputs = tuple(inputs)
        self.prepare = prepare
        self.recipe = self.inputs, prepare
        self.count = len(inputs[0])
        self.block = block or limits.block_rows(sum(rows.width for rows in inputs))
        self._row_bytes = sum(rows.row_bytes for rows in inputs)
        self._work = work + sum(rows.work for rows in inputs)
        self._cache = Cache()

        size = self.count * self._row_bytes
        # An index takes up to twice its rows again, and an array "in memory" may be a memmap.
        fits = size <= limits.KEPT_BYTES or (not inputs[0].lazy and 3 * size < limits.free_memory())
        self.kept = keep and prepare is not as_read and fits
        self.reading = 0 if self.kept else self._work * self.count
        self.block_bytes = 0 if self.kept else COPIES * min(size, self.block * self._row_bytes)
        # On a cluster, a task holds all its blocks at once unless it reads them from a store.
        held = sum(rows.nbytes for rows in inputs if not rows.streams)
        self.fewest_groups = max(1, math.ceil(held / (limits.LARGEST_TASK * limits.TASK_BYTES)))

    def prepared(self) -> list[Node]:
        """A node for each prepared block, if they are `kept`."""
        return self._cache.get("blocks", self._prepare_all, getattr(active_client(), "id", None))

    def _prepare_all(self) -> list[Node]:
        prepare = Constant(self.prepare)
        # A dask input may be the queries too, and is computed only once.
        inputs = [persist(rows) if rows.volatile else rows for rows in self.inputs]
        calls = []
        for start, stop in spans(0, self.count, self.block):
            arguments = prepare, [rows.window(start, stop) for rows in inputs], (start, stop)
            work = self._work * (stop - start)
            size = COPIES * self._row_bytes * (stop - start)
            calls.append(Call("index", _prepared, *arguments, work=work, nbytes=size))
        return persist_values(calls)

    def most_blocks(self, strips: int) -> int:
        if not active_client() or self.count * self._row_bytes <= limits.KEPT_BYTES:
            return self.count
        if not self.kept and all(persist(rows).streams for rows in self.inputs):
            return self.count
        # The worker has to hold all of a task's blocks before the task starts. It holds more of
        # them where that spares the scheduler a great many tasks.
        usual = limits.TASK_BYTES / (self.block * self._row_bytes)
        sparing = math.ceil(self.count / self.block * strips / limits.MOST_PARTS)
        return max(1, int(min(max(sparing, usual), limits.LARGEST_TASK * usual)))

    def feeds(self, groups: Sequence[Span]) -> Callable[[Span, Span], Node]:
        nodes: dict[Span, Node] = {}
        if self.kept:
            blocks = self.prepared()
            for start, stop in groups:
                held = blocks[start // self.block : math.ceil(stop / self.block)]
                nodes[start, stop] = Inline(partial, _held, held, start, self.block)
        else:
            prepare = Constant(self.prepare)
            inputs = [persist(rows) for rows in self.inputs]
            for span in groups:
                readers = [rows.window(*span, shared=False) for rows in inputs]
                nodes[span] = Inline(partial, _prepared, prepare, readers)
        return lambda rows, columns: nodes[columns]


def _with_entries(entries: np.ndarray, readers: list[Reader], rows: Span) -> Block:
    return Block(rows[0], [reader.read(*rows) for reader in readers], entries)


class Cells(BlockSource):
    """A stored matrix in its own cells, and `extras` that have a row for each of its columns."""

    def __init__(self, grid: Grid, extras: Sequence[Rows] = ()) -> None:
        self._grid = grid
        self._extras = tuple(extras)
        self.inputs = (grid, *self._extras)
        self.recipe = self.inputs
        self.count = grid.shape[1]
        self.cell_rows, self.block = grid.cell_shape
        self.block_bytes = COPIES * grid.cell_bytes

    def feeds(self, groups: Sequence[Span]) -> Callable[[Span, Span], Node]:
        extras = [persist(rows) for rows in self._extras]
        readers = {span: [rows.window(*span, shared=False) for rows in extras] for span in groups}

        def feed(rows: Span, columns: Span) -> Node:
            return Inline(partial, _with_entries, self._grid.cell(rows, columns), readers[columns])

        return feed
