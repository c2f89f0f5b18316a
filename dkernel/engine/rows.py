"""Rows: an array that may be far larger than memory, and that tasks read a window at a time."""

from __future__ import annotations

import copy
import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.nodes import Call, Constant, Inline, Node
from dkernel.engine.readers import DerivedReader, PositionReader, SlabReader, StoreReader


class Rows:
    """An input, or a result with a row for each row of an input. It is read only on demand."""

    #: Whether results for these rows go to the user as dask arrays.
    lazy = False
    #: Whether reading again costs little. If not, `results.keep` makes it so.
    cheap = True
    #: Whether the values come from the user's dask graph, which may give others if it runs again.
    volatile = False
    #: Whether they are read from the user's own array, who may change it. See `snapshot`.
    borrowed = False
    #: Whether blocks are SciPy CSR arrays.
    sparse = False
    #: Whether a task can go through any number of rows, because it reads them itself.
    streams = False
    #: The rows in each of the tasks that compute these, if any do.
    unit: int | None = None
    #: The most tasks to share a pass among, as far as memory allows, if each has a costly result.
    most_tasks: int = 1 << 30
    #: The stores that the rows come from, which no write may touch.
    origins: frozenset = frozenset()
    #: What decides the values, for a fingerprint; None if they have to be hashed.
    recipe: Any = None
    #: Whether the values are known to be finite floats in C order, or are checked when read.
    checked = False
    #: The whole array, if it is in this process's memory.
    array: Any = None
    #: If a cluster or a temporary file holds these rows: the rows that they were kept from, and
    #: the identifier of the cluster's client.
    original: Rows | None = None
    place: str | None = None

    def __init__(self, shape: Sequence[int], dtype: Any, width: int = 0) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        #: Values in a row: on average, if they are sparse.
        self.width = width or math.prod(self.shape[1:])
        #: The multiply-adds that a row costs to read, and the bytes that it may bring into a task.
        #: They set the plan, so they are the same for every container.
        self.work, self.held = float(limits.READ_WORK * self.width), 8 * self.width
        #: A hash of `volatile` rows as they were first computed, once `results.pin` has taken it.
        self.digest: list[int] = []
        #: The most rows to work on at once.
        self.piece = limits.piece_rows(self.width, len(self))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return len(self) * self.row_bytes

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        """A `Reader` of these rows, for one task. Unless `shared`, tasks read stores themselves,
        so that dask has nothing to keep in memory between them."""
        raise NotImplementedError

    def inherit(self, inputs: Sequence[Rows]) -> None:
        self.lazy = any(rows.lazy for rows in inputs)
        self.volatile = any(rows.volatile for rows in inputs)
        self.origins = frozenset().union(*(rows.origins for rows in inputs))

    def __getstate__(self) -> dict[str, Any]:
        """Without the caches, whose names start with an underscore."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __copy__(self) -> Rows:
        twin = object.__new__(type(self))
        vars(twin).update(Rows.__getstate__(self))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle outlives clusters and temporary files, so it holds where the rows came from."""
        if self.original is not None:
            return copy.copy, (self.original,)
        return super().__reduce_ex__(protocol)


class Positions(Rows):
    """Each row's own index."""

    def __init__(self, count: int) -> None:
        super().__init__([count], np.int64)
        self.recipe, self.streams, self.work, self.held = ("positions", count), True, 0, 0

    @property
    def array(self) -> Any:
        return np.arange(len(self)) if len(self) <= limits.PIECE_VALUES // 128 else None

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        return Inline(PositionReader)


class SlabRows(Rows):
    """Rows in consecutive slabs, each the value of a node, or the `member`-th item of that."""

    edges: Sequence[int]
    member: int | None = None

    def slab(self, index: int) -> Node:
        raise NotImplementedError

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        first, last = (bisect_right(self.edges, row) - 1 for row in (start, stop - 1))
        slabs = [self.slab(index) for index in range(first, last + 1)]
        return Inline(SlabReader, tuple(self.edges[first : last + 1]), slabs, self.member)


class ArrayRows(SlabRows):
    """A NumPy array or a SciPy CSR array."""

    def __init__(self, array: Any) -> None:
        self.array, self.sparse = array, not isinstance(array, np.ndarray)
        width = 1 + 2 * array.nnz // max(array.shape[0], 1) if self.sparse else 0
        super().__init__(array.shape, array.dtype, width)
        self.edges = range(0, len(self), limits.block_rows(self.width))

    @cached_property
    def _slabs(self) -> list[Node]:
        if len(self.edges) == 1:
            return [Constant(self.array)]
        spans = limits.spans(0, len(self), self.edges[1])
        return [Constant(self.array[start:stop]) for start, stop in spans]

    def slab(self, index: int) -> Node:
        return self._slabs[index]


class ComputedRows(SlabRows):
    """The results of tasks that each make `unit` rows."""

    cheap = False

    def __init__(
        self, like: np.ndarray, count: int, unit: int, nodes: list[Node], member: int | None = None
    ) -> None:
        super().__init__((count, *like.shape[1:]), like.dtype)
        self.edges, self.unit, self.nodes, self.member = range(0, count, unit), unit, nodes, member

    def slab(self, index: int) -> Node:
        return self.nodes[index]


class StoredRows(SlabRows):
    """A zarr array or a ``.npy`` file, as a `storage.StoredArray`."""

    lazy = streams = True

    def __init__(self, stored: Any) -> None:
        super().__init__(stored.shape, stored.dtype)
        self.stored = stored
        self.origins = frozenset([stored.location.without_credentials()] if stored.location else [])
        self.edges = range(0, len(self), max(stored.inner_chunks[0], 1))

    def __getstate__(self) -> dict[str, Any]:
        """Tasks carry the stored array and its credentials. Only the user's pickles carry rows."""
        return super().__getstate__() | {"stored": self.stored.with_credentials(None)}

    def __deepcopy__(self, memo: Any) -> Rows:
        return copy.copy(self)

    @cached_property
    def _chunks(self) -> dict[int, Node]:
        return {}

    def slab(self, index: int) -> Node:
        rows = slice(self.edges[index], self.edges[index] + self.stored.inner_chunks[0])
        return self._chunks.setdefault(index, Call("read", self.stored.read, rows))

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        if shared and 2 * (stop - start) < min(self.stored.inner_chunks[0], len(self)):
            return super().window(start, stop)  # many small windows share one read of a chunk
        return Inline(StoreReader, self.stored, stop)


class DerivedRows(Rows):
    """A function of other rows, row by row. See `map_rows`."""

    def __init__(
        self, function: Callable, inputs: Sequence[Rows], like: np.ndarray, fills: bool = False
    ) -> None:
        super().__init__((len(inputs[0]), *like.shape[1:]), like.dtype)
        self.function, self.inputs, self.like, self.fills = function, tuple(inputs), like, fills
        self.inherit(inputs)
        self.piece = min(self.piece, *(rows.piece for rows in inputs))
        self.work = sum(rows.work for rows in inputs)
        self.held = sum(rows.held for rows in inputs)
        self.streams = all(rows.streams for rows in inputs)
        self.unit = max((rows.unit or 0 for rows in inputs), default=0) or None
        self.cheap, self.recipe = False, (function, self.inputs, like)

    @cached_property
    def _function(self) -> Node:
        return Constant(self.function)

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        readers = [rows.window(start, stop, shared) for rows in self.inputs]
        piece = 0 if self.cheap else self.piece
        return Inline(DerivedReader, self._function, readers, self.like, piece, self.fills)


def like(dtype: Any, *trailing: int) -> np.ndarray:
    """An array of no rows, which describes the type and the shape of a result's rows."""
    return np.empty((0, *trailing), dtype)


def bytes_per_row(*likes: np.ndarray) -> int:
    """Of the results that these arrays describe, together."""
    return sum(each.itemsize * math.prod(each.shape[1:]) for each in likes)


def map_rows(
    function: Callable,
    *inputs: Rows,
    like: np.ndarray,
    work: float = 0,
    scratch: int = 0,
    fills: bool = False,
) -> Rows:
    """Rows computed on demand, inside whichever task reads them.

    Parameters
    ----------
    function
        Takes matching blocks of the inputs, and gives a block whose every row depends on the
        same row of the inputs alone. With `fills`, it writes that block into `out=` instead.
        To be fingerprinted, it is made of dkernel's functions, partials and dataclasses.
    like
        The type and trailing shape of the result.
    work, scratch
        The multiply-adds, and the values of temporary memory, that the function spends on a row.
    """
    rows = DerivedRows(function, inputs, like, fills)
    rows.piece = min(rows.piece, limits.piece_rows(scratch, len(rows)))
    rows.work += work + rows.width
    return rows


def view_rows(function: Callable, *inputs: Rows, like: np.ndarray) -> Rows:
    """`map_rows` for a function that costs no more than reading does, such as a change of scale."""
    rows = DerivedRows(function, inputs, like)
    rows.cheap = all(each.cheap for each in inputs)
    return rows


def is_trifle(inputs: Sequence[Rows], work: float) -> bool:
    """Whether rows are in memory, and planning would take longer than spending `work` on each."""
    at_hand = all(rows.array is not None for rows in inputs)
    return at_hand and work * len(inputs[0]) < limits.INLINE_WORK


def task_spans(inputs: Sequence[Rows], work: float = 0, made: float = 0) -> list[limits.Span]:
    """The rows of each task in a pass that spends `work` on a row, and holds `made` bytes of it."""
    count, piece = len(inputs[0]), min(rows.piece for rows in inputs)
    tasks = limits.task_count(count * (work + sum(rows.work for rows in inputs)))
    tasks = min(tasks, *(rows.most_tasks for rows in inputs))
    most = limits.TASK_BYTES / max(made, sum(rows.held for rows in inputs), 1)
    if unit := max(rows.unit or 0 for rows in inputs):
        return limits.spans(0, count, min(unit, max(piece, int(limits.TASK_BYTES / max(made, 1)))))
    return limits.spans(
        0, count, piece * max(1, min(-(-count // (tasks * piece)), int(most // piece)))
    )
