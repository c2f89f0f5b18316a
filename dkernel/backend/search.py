"""Exact searches of one block of rows: `top_k` and `within_radius`.

An index deals in keys, which order rows as their distances do. See `embedding`.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from dkernel.backend.cpu.bit_index import BitIndex
from dkernel.backend.cpu.boxes import bounding_boxes, reach
from dkernel.backend.cpu.cell_index import CellIndex, cell_count
from dkernel.backend.cpu.dense_index import DenseIndex
from dkernel.backend.cpu.kdtree import Splits
from dkernel.backend.cpu.largest import offer_entries
from dkernel.backend.cpu.overlap_index import OverlapIndex
from dkernel.backend.cpu.repeats import Repeats, find_repeats
from dkernel.backend.cpu.sparse_index import SparseIndex
from dkernel.backend.cpu.table_index import TableIndex
from dkernel.backend.cpu.top_k import NO_INDEX, Pairs, TopK, drop_self, gather_lists
from dkernel.backend.entries import Block

__all__ = [
    "NO_INDEX",
    "BitIndex",
    "CellIndex",
    "DenseIndex",
    "Index",
    "OverlapIndex",
    "Pairs",
    "Repeats",
    "SparseIndex",
    "Splits",
    "TableIndex",
    "TopK",
    "bounding_boxes",
    "cell_count",
    "drop_self",
    "find_repeats",
    "gather_lists",
    "offer_entries",
    "reach",
]


class Index(Protocol):
    """A block of reference rows, made ready to search. Threads may share it."""

    def top_k(self, queries: Block, best: TopK, indices: np.ndarray) -> None:
        """Offer the rows to each query's list, under their `indices`, which grow among copies."""

    def within_radius(self, queries: Block, radii: np.ndarray) -> Iterator[Pairs]:
        """The pairs whose key is at most the query's radius, in batches of bounded size.

        A row may stand for its copies too.
        """

    def with_copies(self, pairs: Pairs) -> Iterator[Pairs]:
        """Those pairs, and those of the rows that they stand for."""
