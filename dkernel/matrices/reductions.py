"""What a sweep makes of a matrix's entries, whether they are computed or read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dkernel.backend.entries import squared_sums
from dkernel.engine.blocks import Block
from dkernel.engine.pairs import Reduction
from dkernel.engine.passes import add
from dkernel.errors import InputError
from dkernel.matrices.kernels import Kernel

#: Arrays with a row for each of a strip's.
State = tuple[np.ndarray, ...]


class EntryReduction(Reduction):
    """A reduction along a matrix's rows. By default, states are sums.

    A subclass defines `empty` and `absorb`. The `arrays` of a strip and of a block are their parts
    of the extra inputs of `Matrix.reduce`.
    """

    strip_rows = 768

    def empty(self, rows: int) -> State:
        raise NotImplementedError

    def absorb(self, state: State, entries: np.ndarray, rows: Block, columns: Block) -> None:
        """Bring the state of some rows up to date, in place, with their entries in some columns."""
        raise NotImplementedError

    def absorb_both(
        self, state: State, other: State, entries: np.ndarray, rows: Block, columns: Block
    ) -> None:
        """`absorb` some entries, and their mirror image into the `other` state."""
        self.absorb(state, entries, rows, columns)
        self.absorb(other, entries.T, columns, rows)

    def merge(self, first: State, second: State) -> State:
        return add(first, second)


#: A smaller sum of squares has lost digits to underflow.
_LEAST_SQUARE = 1e-290


def within_range(state: State) -> State:
    """Sums of squares, from those and a mark on each row that is known not to be zero."""
    sums, nonzero = state
    if not np.isfinite(sums).all() or nonzero[sums < _LEAST_SQUARE].any():
        raise InputError(
            "The squares of the matrix's entries leave float64's range. Scale the points, or the "
            "matrix, toward 1."
        )
    return (sums,)


@dataclass(frozen=True)
class Squares(EntryReduction):
    """Each row's sum of squares, in float64."""

    def empty(self, rows: int) -> State:
        return np.zeros(rows), np.zeros(rows, bool)

    def absorb(self, state: State, entries: np.ndarray, rows: Block, columns: Block) -> None:
        self.absorb_both(state, self.empty(entries.shape[1]), entries, rows, columns)

    def absorb_both(
        self, state: State, other: State, entries: np.ndarray, rows: Block, columns: Block
    ) -> None:
        if entries.flags.f_contiguous:
            state, other, entries = other, state, entries.T
        for axis, (total, nonzero), sums in zip(
            (1, 0), (state, other), squared_sums(entries), strict=True
        ):
            total += sums
            if sums.max() < _LEAST_SQUARE:
                nonzero |= entries.any(axis=axis)

    def finish(self, state: State) -> State:
        return within_range(state)


@dataclass(frozen=True)
class Product(EntryReduction):
    """The product with the one extra input, whose rows have this `shape`."""

    shape: tuple[int, ...]

    def empty(self, rows: int) -> State:
        return (np.zeros((rows, *self.shape)),)

    def absorb(self, state: State, entries: np.ndarray, rows: Block, columns: Block) -> None:
        (total,) = state
        total += entries @ columns.arrays[0].astype(entries.dtype, copy=False)


def row_count(block: Block) -> int:
    return block.arrays[0].shape[0]


def _extras(block: Block, rows: slice = slice(None)) -> Block:
    """Some of a block's rows, without the leading array, which only the sweep needs."""
    return Block(block.first + (rows.start or 0), [array[rows] for array in block.arrays[1:]])


@dataclass(frozen=True)
class _OverEntries(Reduction):
    """Gives an `EntryReduction` the entries between a strip and a block, in `dtype`."""

    inner: EntryReduction
    dtype: np.dtype

    strip_rows = EntryReduction.strip_rows

    def meet(self, state: State, other: State | None, strip: Block, block: Block) -> None:
        """With an `other` state, that of the block's rows, the entries are mirrored."""
        raise NotImplementedError

    def start(self, strip: Block) -> State:
        return self.inner.empty(row_count(strip))

    def update(self, state: State, strip: Block, block: Block) -> State:
        self.meet(state, None, strip, block)
        return state

    def mirror(self, strip: Block, block: Block) -> tuple[State, State]:
        states = self.start(strip), self.start(block)
        self.meet(*states, strip, block)
        return states

    def merge(self, first: State, second: State) -> State:
        return self.inner.merge(first, second)

    def finish(self, state: State) -> tuple[Any, ...]:
        return self.inner.finish(state)


@dataclass(frozen=True)
class OverStored(_OverEntries):
    """Blocks bring their entries. The leading array of both sides is the rows' positions."""

    def meet(self, state: State, other: State | None, strip: Block, block: Block) -> None:
        assert block.entries is not None
        arguments = block.entries.astype(self.dtype, copy=False), _extras(strip), _extras(block)
        if other is None:
            self.inner.absorb(state, *arguments)
        else:
            self.inner.absorb_both(state, other, *arguments)


@dataclass(frozen=True)
class OverComputed(_OverEntries):
    """Entries are computed from the leading arrays, in squares that stay in the cache."""

    kernel: Kernel
    side: int

    def diagonal(self, strip: Block, block: Block) -> State:
        state = self.start(strip)
        self.meet(state, state, strip, block)
        return state

    def meet(self, state: State, other: State | None, strip: Block, block: Block) -> None:
        scratch = np.empty(self.side * self.side, self.dtype)
        for left in range(0, row_count(block), self.side):
            columns = slice(left, left + self.side)
            landmarks = block.arrays[0][columns]
            similarities = self.kernel.against(landmarks, self.dtype)
            for top in range(0, left + 1 if other is state else row_count(strip), self.side):
                rows = slice(top, top + self.side)
                points = strip.arrays[0][rows]
                shape = points.shape[0], landmarks.shape[0]
                entries = similarities(points, scratch[: shape[0] * shape[1]].reshape(shape))
                own = tuple(array[rows] for array in state)
                arguments = entries, _extras(strip, rows), _extras(block, columns)
                if other is None or (other is state and top == left):
                    self.inner.absorb(own, *arguments)
                else:
                    mirrored = tuple(array[columns] for array in other)
                    self.inner.absorb_both(own, mirrored, *arguments)
