"""One block of sparse reference rows. Its keys are accurate as they come, and need no filter."""

from typing import Any

import numpy as np

from dkernel.backend.arrays import magnitudes
from dkernel.backend.cpu import exact
from dkernel.backend.cpu.sparse import SparsePairs, as_csr, sparse_unit_rows
from dkernel.backend.cpu.top_k import offer_all
from dkernel.engine import limits
from dkernel.errors import InputError
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.screening import Tally

_TABLE_VALUES = 1 << 20


class SparseIndex:
    """It has the interface of `Index`."""

    def __init__(self, metric: Metric, first: int, rows: Any, *carried: np.ndarray) -> None:
        if metric.kind not in (exact.SQUARES, exact.UNIT_SQUARES, exact.PRODUCTS):
            raise InputError(
                f"The {metric.name} metric does not take sparse input. Use euclidean, sqeuclidean, "
                "cosine or dot, or make X dense."
            )
        self.metric, self.first, self.count, self.carried = metric, first, rows.shape[0], carried
        self.pairs = SparsePairs(self._placed(rows), metric.kind == exact.UNIT_SQUARES)
        if metric.kind == exact.PRODUCTS:
            self.least, self.greatest = magnitudes(rows.data)

    def _placed(self, points: Any) -> Any:
        return sparse_unit_rows(points) if self.metric.kind == exact.UNIT_SQUARES else points

    def _keys(self, queries: Any) -> np.ndarray:
        if self.metric.kind != exact.PRODUCTS:
            return self.pairs.squared_distances(queries)
        least, greatest = magnitudes(as_csr(queries).data)
        if least * self.least < exact.LEAST_SUM or greatest * self.greatest > 1e290:
            raise self.metric.out_of_range()
        products = self.pairs.products(queries)
        return np.subtract(0, products, out=products)

    def search(self, points: Any, tally: Tally) -> None:
        points = self._placed(points)
        for start, stop in limits.spans(0, points.shape[0], max(1, _TABLE_VALUES // self.count)):
            keys = self._keys(points[start:stop])
            if not tally.grow:
                offer_all(keys, self.first, *(lists[start:stop] for lists in tally.found[:3]))
                continue
            owners, rows = np.nonzero(keys <= tally.found.radius)
            new = slice(tally.total, tally.total + len(rows))
            while new.stop > len(tally.found.counts):
                tally.found = tally.grow(tally.found)
            found, tally.total = tally.found, new.stop
            found.keys[0, new], found.indices[0, new] = keys[owners, rows], rows + self.first
            found.counts[new] = owners + start
