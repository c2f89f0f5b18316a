"""Each row's largest entries, as a reduction over a computed or stored matrix."""

from dataclasses import dataclass

import numpy as np

from dkernel.backend.search import TopK, offer_entries
from dkernel.engine.blocks import Block
from dkernel.matrices.reductions import EntryReduction, State


@dataclass(frozen=True)
class Largest(EntryReduction):
    """A state is a `TopK` of the entries negated. The results are entries and their columns."""

    k: int
    dtype: np.dtype
    with_diagonal: bool

    def empty(self, rows: int) -> State:
        return tuple(TopK.empty(rows, self.k))

    def absorb(self, state: State, entries: np.ndarray, rows: Block, columns: Block) -> None:
        offer_entries(entries, (rows.first, columns.first), self.with_diagonal, TopK(*state))

    def absorb_both(
        self, state: State, other: State, entries: np.ndarray, rows: Block, columns: Block
    ) -> None:
        corner = rows.first, columns.first
        offer_entries(entries, corner, self.with_diagonal, TopK(*state), TopK(*other))

    def merge(self, first: State, second: State) -> State:
        keys, indices = (np.hstack(pair) for pair in zip(first[:2], second[:2], strict=True))
        places = np.lexsort((indices, keys))[:, : self.k]
        lists = (np.take_along_axis(each, places, axis=1) for each in (keys, indices))
        return *lists, first[2] + second[2]

    def finish(self, state: State) -> State:
        best = TopK(*state)
        best.sort()
        return (0 - best.keys).astype(self.dtype), best.indices
