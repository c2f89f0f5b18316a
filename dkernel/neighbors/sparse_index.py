"""One block of sparse reference rows. Its keys are accurate as they come, so nothing is filtered."""

from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.errors import InputError
from dkernel.neighbors.metrics import Metric
from dkernel.tiles import exact
from dkernel.tiles.ranking import offer_all
from dkernel.tiles.settling import Found
from dkernel.tiles.sparse import SparsePairs, sparse_unit_rows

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

    def _placed(self, points: Any) -> Any:
        return sparse_unit_rows(points) if self.metric.kind == exact.UNIT_SQUARES else points

    def _keys(self, queries: Any) -> np.ndarray:
        if self.metric.kind != exact.PRODUCTS:
            return self.pairs.squared_distances(queries)
        products = self.pairs.products(queries)
        return np.subtract(0, products, out=products)

    def search(self, queries: Any, found: Found, grow_found: Any = None) -> tuple[Found, int]:
        queries, total = self._placed(queries), 0
        for start, stop in limits.spans(0, queries.shape[0], max(1, _TABLE_VALUES // self.count)):
            keys = self._keys(queries[start:stop])
            if grow_found is None:
                offer_all(keys, self.first, *(lists[start:stop] for lists in found[:3]))
                continue
            owners, rows = np.nonzero(keys <= found.radius)
            while total + len(rows) > len(found.counts):
                found = grow_found(found)
            new, total = slice(total, total + len(rows)), total + len(rows)
            found.keys[0, new], found.indices[0, new] = keys[owners, rows], rows + self.first
            found.counts[new] = owners + start
        return found, total
