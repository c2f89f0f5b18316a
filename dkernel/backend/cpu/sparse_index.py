"""A block of sparse rows, searched through inverted lists."""

from collections.abc import Callable

import numpy as np

from dkernel.backend.arrays import magnitudes
from dkernel.backend.cpu.exact import LEAST_SUM, Key
from dkernel.backend.cpu.sparse import SparsePairs, as_csr, sparse_unit_rows
from dkernel.backend.cpu.table_index import TableIndex
from dkernel.backend.entries import Block


class SparseIndex(TableIndex):
    """It raises `out_of_range()` where inner products could leave float64's range."""

    KEYS = Key.SQUARES, Key.UNIT_SQUARES, Key.PRODUCTS

    def __init__(self, key: Key, rows: Block, out_of_range: Callable[[], Exception]) -> None:
        assert key in self.KEYS
        self.count = rows.shape[0]
        self._key = key
        self._out_of_range = out_of_range
        self._pairs = SparsePairs(self._scaled(rows), key == Key.UNIT_SQUARES)
        if key == Key.PRODUCTS:
            self._least, self._greatest = magnitudes(as_csr(rows).data)

    def _scaled(self, points: Block) -> Block:
        return sparse_unit_rows(points) if self._key == Key.UNIT_SQUARES else points

    def keys(self, queries: Block) -> np.ndarray:
        if self._key != Key.PRODUCTS:
            return self._pairs.squared_distances(self._scaled(queries))
        least, greatest = magnitudes(as_csr(queries).data)
        if least * self._least < LEAST_SUM or greatest * self._greatest > 1e290:
            raise self._out_of_range()
        products = self._pairs.products(queries)
        return np.subtract(0, products, out=products)
