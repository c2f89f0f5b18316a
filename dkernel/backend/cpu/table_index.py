"""Indexes that compute a key for every pair, a table at a time, and so need no filter."""

from collections.abc import Iterator

import numpy as np

from dkernel.backend.compiling import frozen
from dkernel.backend.cpu.top_k import Pairs, TopK, offer_table
from dkernel.backend.entries import Block

#: The keys in one table.
_TABLE_VALUES = 1 << 18


class TableIndex:
    """An `Index` of `count` rows. Subclasses define `keys`."""

    count: int

    def keys(self, queries: Block) -> np.ndarray:
        """The float64 table of queries × rows."""
        raise NotImplementedError

    def _tables(self, queries: Block) -> Iterator[tuple[slice, np.ndarray]]:
        height = max(1, _TABLE_VALUES // self.count)
        for start in range(0, queries.shape[0], height):
            some = slice(start, start + height)
            yield some, self.keys(queries[some])

    def top_k(self, queries: Block, best: TopK, indices: np.ndarray) -> None:
        for some, table in self._tables(queries):
            offer_table(table, frozen(indices), best.pick(some))
        best.sort()

    def within_radius(self, queries: Block, radii: np.ndarray) -> Iterator[Pairs]:
        for some, table in self._tables(queries):
            owners, rows = np.nonzero(table <= radii[some, None])
            yield Pairs(owners + some.start, rows, table[owners, rows])

    def with_copies(self, pairs: Pairs) -> Iterator[Pairs]:
        return iter([pairs])
