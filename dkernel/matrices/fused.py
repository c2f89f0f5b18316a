"""Sums over a named kernel of dense points, whose entries never leave the registers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dkernel.backend.entries import PreparedQueries
from dkernel.engine.blocks import Block
from dkernel.engine.pairs import Reduction
from dkernel.engine.passes import add
from dkernel.matrices.kernels import NamedKernel
from dkernel.matrices.reductions import EntryReduction, State, row_count, within_range

#: With more vectors than this, a product is quicker by BLAS, from entries in the cache.
MOST_FUSED = 8


class _Queries(NamedTuple):
    prepared: PreparedQueries
    rows: Block


@dataclass(frozen=True)
class _Fused(Reduction):
    kernel: NamedKernel
    dtype: np.dtype

    strip_rows = EntryReduction.strip_rows

    def weights(self, rows: Block) -> np.ndarray | None:
        """What the entries are multiplied by, with a column for each sum."""
        raise NotImplementedError

    def state(self, sums: np.ndarray, rows: Block) -> State:
        raise NotImplementedError

    def update(self, state: State, strip: _Queries, block: Block) -> State:
        sums = strip.prepared.sums(self.kernel.points(block.arrays[0]), self.weights(block))
        return state[0] + sums.reshape(state[0].shape), *state[1:]

    def _both(
        self, strip: _Queries, block: Block, on_diagonal: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        points = self.kernel.points(block.arrays[0])
        weights = self.weights(block), self.weights(strip.rows)
        return strip.prepared.mirrored_sums(points, on_diagonal, *weights)

    def mirror(self, strip: _Queries, block: Block) -> tuple[State, State]:
        own, other = self._both(strip, block, on_diagonal=False)
        return self.state(own, strip.rows), self.state(other, block)

    def diagonal(self, strip: _Queries, block: Block) -> State:
        own, other = self._both(strip, block, on_diagonal=True)
        return self.state(own + other, strip.rows)

    def merge(self, first: State, second: State) -> State:
        return add(first, second)


@dataclass(frozen=True)
class FusedSquares(_Fused):
    """Does the work of `Squares`."""

    #: Whether the matrix has a diagonal, where a point that is not zero has an entry that is not.
    square: bool

    def prepare(self, strip: Block) -> _Queries:
        return _Queries(self.kernel.squares_against(strip.arrays[0], self.dtype), strip)

    def weights(self, rows: Block) -> None:
        return None

    def state(self, sums: np.ndarray, rows: Block) -> State:
        doubtful = self.square and not self.kernel.bounded
        return sums.ravel(), rows.arrays[0].any(axis=1) if doubtful else np.zeros(len(sums), bool)

    def start(self, strip: _Queries) -> State:
        return self.state(np.zeros(row_count(strip.rows)), strip.rows)

    def finish(self, state: State) -> State:
        return within_range(state)


@dataclass(frozen=True)
class FusedProduct(_Fused):
    """Does the work of `Product`, for a kernel that cannot overflow."""

    shape: tuple[int, ...]

    def prepare(self, strip: Block) -> _Queries:
        return _Queries(self.kernel.prepared(strip.arrays[0], self.dtype), strip)

    def weights(self, rows: Block) -> np.ndarray:
        return rows.arrays[1].reshape(row_count(rows), -1)

    def state(self, sums: np.ndarray, rows: Block) -> State:
        return (sums.reshape(-1, *self.shape),)

    def start(self, strip: _Queries) -> State:
        return (np.zeros((row_count(strip.rows), *self.shape)),)
