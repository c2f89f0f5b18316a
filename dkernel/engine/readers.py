"""What a task reads rows through. A reader covers a window of rows, and is used by one task."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dkernel.engine import limits

#: A block of rows: a NumPy array, or a SciPy CSR array. SciPy has no type that covers both.
Array = Any


def join(blocks: Sequence[Array]) -> Array:
    if len(blocks) == 1:
        return blocks[0]
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from scipy.sparse import vstack

    return vstack(blocks, format="csr")


class Reader:
    """Rows are counted from the start of the whole input. What is read must not be changed."""

    def read(self, start: int, stop: int) -> Array:
        raise NotImplementedError

    def borrow(self, start: int, stop: int) -> Array:
        """`read`, into memory that the next call may use again.

        Dask's workers return freed memory at once, and each new page costs the system a fault.
        """
        return self.read(start, stop)

    def fetch(self, start: int, stop: int) -> Array:
        """`read`, where the rows after these are not likely to be wanted."""
        return self.read(start, stop)

    def take(self, rows: np.ndarray) -> Array:
        """Some rows, given in increasing order."""
        raise NotImplementedError

    def fill(self, start: int, stop: int, out: np.ndarray) -> None:
        out[...] = self.read(start, stop)


class PositionReader(Reader):
    def read(self, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return rows


class SlabReader(Reader):
    """Arrays in memory, of which the i-th starts at row `edges[i]`."""

    def __init__(self, edges: Sequence[int], slabs: Sequence[Array], member: int | None) -> None:
        self.edges = edges
        self.slabs = slabs if member is None else [slab[member] for slab in slabs]

    def read(self, start: int, stop: int) -> Array:
        first, last = (bisect_right(self.edges, row) - 1 for row in (start, stop - 1))
        parts = zip(self.edges[first : last + 1], self.slabs[first : last + 1], strict=True)
        return join([slab[max(start - edge, 0) : stop - edge] for edge, slab in parts])

    def take(self, rows: np.ndarray) -> Array:
        groups = np.split(rows, np.searchsorted(rows, self.edges[1:]))
        parts = zip(self.edges, self.slabs, groups, strict=True)
        return join([slab[group - edge] for edge, slab, group in parts if len(group)])


class StoreReader(Reader):
    """Reads whole chunks and keeps the last ones, so that a pass in order reads each once."""

    def __init__(self, array: Any, stop: int) -> None:
        self.array = array
        self.stop = stop
        self._ahead = limits.block_rows(int(np.prod(array.shape[1:]))) // 4
        self._start = 0
        self._held = np.empty(0)

    def read(self, start: int, stop: int) -> np.ndarray:
        end = self._start + len(self._held)
        if not self._start <= start < end:
            self._load(start, stop)
        elif stop > end:
            head = self._held[start - self._start :]
            self._load(end, stop)
            return np.concatenate([head, self._held[: stop - end]])
        return self._held[start - self._start : stop - self._start]

    def fetch(self, start: int, stop: int) -> np.ndarray:
        return self.array.read(slice(start, stop))

    def _load(self, start: int, stop: int) -> None:
        self._held = np.empty(0)  # before the next is read
        chunk = self.array.inner_chunks[0]
        stop = min(-(-max(stop, start + self._ahead) // chunk) * chunk, self.stop)
        self._held = self.array.read(slice(start, stop))
        self._start = start

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.array.take(rows)


class DerivedReader(Reader):
    """Applies a function to other readers' rows, on a grid of `piece` rows if that is given."""

    def __init__(
        self,
        function: Callable,
        inputs: Sequence[Reader],
        like: np.ndarray,
        piece: int,
        fills: bool,
    ) -> None:
        self.function = function
        self.inputs = inputs
        self.like = like
        self.piece = piece
        self.fills = fills
        self._lent = like

    def _empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, *self.like.shape[1:]), self.like.dtype)

    def _apply(self, blocks: list[Array], out: np.ndarray | None = None) -> Array:
        if self.fills:
            out = self._empty(blocks[0].shape[0]) if out is None else out
            self.function(*blocks, out=out)
        elif out is None:
            return self.function(*blocks)
        else:
            out[...] = self.function(*blocks)
        return out

    def _is_one_piece(self, start: int, stop: int) -> bool:
        return not self.piece or start // self.piece == (stop - 1) // self.piece

    def read(self, start: int, stop: int) -> Array:
        if self._is_one_piece(start, stop):
            return self._apply([reader.read(start, stop) for reader in self.inputs])
        out = self._empty(stop - start)
        self.fill(start, stop, out)
        return out

    def borrow(self, start: int, stop: int) -> Array:
        if not self.fills and self._is_one_piece(start, stop):
            return self._apply([reader.borrow(start, stop) for reader in self.inputs])
        if len(self._lent) < stop - start:
            self._lent = self._empty(stop - start)
        self.fill(start, stop, out := self._lent[: stop - start])
        return out

    def fill(self, start: int, stop: int, out: np.ndarray) -> None:
        piece = self.piece or limits.block_rows(int(np.prod(out.shape[1:])))
        for low, high in limits.spans(start, stop, piece):
            blocks = [reader.borrow(low, high) for reader in self.inputs]
            self._apply(blocks, out[low - start : high - start])

    def take(self, rows: np.ndarray) -> Array:
        parts = limits.spans(0, len(rows), self.piece or len(rows))
        return join([self._apply([each.take(rows[a:b]) for each in self.inputs]) for a, b in parts])
