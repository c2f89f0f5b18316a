"""Rows: an array that may be far larger than memory, and that tasks read a window at a time."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dkernel.engine import limits
from dkernel.engine.cache import Cache
from dkernel.engine.nodes import Call, Constant, Inline, Node
from dkernel.engine.readers import DerivedReader, PositionReader, SlabReader, StoreReader

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from dkernel.engine.origins import Origins
    from dkernel.engine.readers import Array


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """An input, or a result with a row for each row of an input. It is read only on demand."""

    shape: tuple[int, ...]
    dtype: np.dtype
    _: KW_ONLY

    # What a pass costs. These set the plan, so they are the same for every container.
    #: Values in a row: on average, if they are sparse.
    width: int = 0
    #: The multiply-adds that a row costs to read or compute.
    work: float = -1
    #: The bytes that a row may bring into a task.
    held: int = -1
    #: The most rows to work on at once.
    piece: int = 0
    #: If tasks of their own compute these rows: the rows in one, and in each of its parts.
    unit: int = 0
    part: int = 0

    # Where the values are.
    #: The whole array, if it is in this process's memory.
    array: Any = None
    #: Whether blocks are SciPy CSR arrays.
    sparse: bool = False
    #: Whether reading again costs little. If not, `persist` makes it so.
    cheap: bool = True
    #: Whether a task can go through any number of rows, because it reads them itself.
    streams: bool = False
    #: If a cluster or a temporary file holds them: what they were persisted from, and for which
    #: client.
    original: Rows | None = None
    place: str | None = None

    # Where the values come from.
    #: Whether from a store or a dask collection, whose results the user gets as dask arrays.
    lazy: bool = False
    #: Whether from the user's dask graph, which may give other values if it runs again.
    volatile: bool = False
    #: Whether from the user's own array, who may change it. See `snapshot`.
    borrowed: bool = False
    #: The stores behind them, which no write may touch.
    origins: Origins = frozenset()
    #: What decides them, for a fingerprint; None if they have to be hashed.
    recipe: object = None
    #: Whether they are known to be finite floats in C order, or are checked when read.
    checked: bool = False
    #: A hash of `volatile` rows as they were first computed, once `pin` has taken it.
    digest: list[int] = field(default_factory=list)

    cache: Cache = field(default_factory=Cache, init=False)

    def __post_init__(self) -> None:
        shape = tuple(map(int, self.shape))
        width = self.width or math.prod(shape[1:])
        vars(self).update(
            shape=shape,
            dtype=np.dtype(self.dtype),
            width=width,
            work=limits.READ_WORK * width if self.work < 0 else self.work,
            held=8 * width if self.held < 0 else self.held,
            piece=min(self.piece or shape[0] + 256, limits.piece_rows(width, shape[0])),
        )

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

    def replace(self, **fields: Any) -> Self:
        """The same values, with other fields."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), cache=Cache(), **fields)
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle outlives clusters and temporary files, so it holds where the rows came from."""
        if self.original is not None:
            return Rows.replace, (self.original,)
        return super().__reduce_ex__(protocol)


def provenance(*inputs: Any) -> dict[str, Any]:
    """The fields that pass from rows or grids to whatever is computed from them."""
    return {
        "lazy": inputs[0].lazy,  # A result has a row for each of the first's.
        "volatile": any(each.volatile for each in inputs),
        "origins": frozenset().union(*(each.origins for each in inputs)),
    }


class Positions(Rows):
    """Each row's own index."""

    def __init__(self, count: int) -> None:
        recipe = "positions", count
        super().__init__((count,), np.dtype(np.int64), work=0, held=0, streams=True, recipe=recipe)

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        return Inline(PositionReader)


class SlabRows(Rows):
    """Rows in consecutive slabs, each the value of a node, or the `member`-th item of that."""

    #: Each slab's first row.
    edges: Sequence[int]
    member: int | None = None

    def slab(self, index: int) -> Node:
        raise NotImplementedError

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        first = bisect_right(self.edges, start) - 1
        last = bisect_right(self.edges, stop - 1)
        slabs = [self.slab(index) for index in range(first, last)]
        return Inline(SlabReader, tuple(self.edges[first:last]), slabs, self.member)


class ArrayRows(SlabRows):
    """A NumPy array or a SciPy CSR array."""

    edges: range

    def __init__(self, array: Array, **fields: Any) -> None:
        sparse = not isinstance(array, np.ndarray)
        # A stored value takes about as much again for its index.
        width = 1 + 2 * array.size // max(array.shape[0], 1) if sparse else 0
        super().__init__(
            array.shape, array.dtype, array=array, sparse=sparse, width=width, **fields
        )
        self.edges = range(0, len(self), limits.block_rows(self.width))

    def slab(self, index: int) -> Node:
        """One node for good, so that a cluster is sent each slab once."""
        rows = slice(self.edges[index], self.edges[index] + self.edges.step)
        whole = len(self.edges) == 1  # A slice of sparse rows is a copy.
        return self.cache.get(index, lambda: Constant(self.array if whole else self.array[rows]))


class ComputedRows(SlabRows):
    """The results of tasks that each make `size` rows."""

    def __init__(
        self,
        like: np.ndarray,
        count: int,
        size: int,
        nodes: Sequence[Node],
        member: int | None = None,
        **fields: Any,
    ) -> None:
        fields = {"cheap": False, "unit": size, "part": size} | fields
        super().__init__((count, *like.shape[1:]), like.dtype, **fields)
        self.edges = range(0, count, size)
        self.nodes = nodes
        self.member = member

    def slab(self, index: int) -> Node:
        return self.nodes[index]


class StoredRows(SlabRows):
    """A zarr array or a ``.npy`` file, as a `storage.StoredArray`."""

    edges: range

    def __init__(self, stored: Any) -> None:
        origins = frozenset([stored.location.without_credentials()] if stored.location else [])
        super().__init__(stored.shape, stored.dtype, lazy=True, streams=True, origins=origins)
        self.stored = stored
        self.edges = range(0, len(self), max(stored.inner_chunks[0], 1))

    def __getstate__(self) -> dict[str, Any]:
        """Tasks carry the stored array and its credentials. Only the user's pickles carry rows."""
        return vars(self) | {"stored": self.stored.with_credentials(None)}

    def __deepcopy__(self, memo: object) -> Self:
        return self.replace()

    def slab(self, index: int) -> Node:
        rows = slice(self.edges[index], self.edges[index] + self.edges.step)
        return self.cache.get(index, lambda: Call("read", self.stored.read, rows))

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        if shared and 2 * (stop - start) < min(self.edges.step, len(self)):
            return super().window(start, stop)  # Many small windows share one read of a chunk.
        return Inline(StoreReader, self.stored, stop)


class DerivedRows(Rows):
    """A function of other rows, row by row. See `map_rows`."""

    def __init__(
        self,
        function: Callable,
        inputs: Sequence[Rows],
        like: np.ndarray,
        fills: bool,
        work: float,
        piece: int,
        cheap: bool,
    ) -> None:
        super().__init__(
            (len(inputs[0]), *like.shape[1:]),
            like.dtype,
            work=work + sum(rows.work for rows in inputs),
            held=sum(rows.held for rows in inputs),
            piece=min(piece, *(rows.piece for rows in inputs)),
            unit=max(rows.unit for rows in inputs),
            part=max(rows.part for rows in inputs),
            cheap=cheap,
            streams=all(rows.streams for rows in inputs),
            recipe=(function, tuple(inputs), like),
            **provenance(*inputs),
        )
        self.function = Constant(function)
        self.inputs = tuple(inputs)
        self.like = like
        self.fills = fills

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        readers = [rows.window(start, stop, shared) for rows in self.inputs]
        piece = 0 if self.cheap else self.piece
        return Inline(DerivedReader, self.function, readers, self.like, piece, self.fills)


def like(dtype: DTypeLike, *trailing: int) -> np.ndarray:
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
    width = math.prod(like.shape[1:])
    work += width
    piece = limits.piece_rows(scratch, len(inputs[0]))
    if fills:
        piece = min(piece, limits.cached_rows(max(width, scratch)))
    return DerivedRows(function, inputs, like, fills, work, piece, cheap=False)


def view_rows(function: Callable, *inputs: Rows, like: np.ndarray) -> Rows:
    """`map_rows` for a function that costs no more than reading does, such as a change of scale."""
    cheap = all(rows.cheap for rows in inputs)
    return DerivedRows(function, inputs, like, False, 0, inputs[0].piece, cheap)
