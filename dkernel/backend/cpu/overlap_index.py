"""Sparse rows under Σ f(x − y), where f is the absolute value or counts what is not zero.

The sum is Σ f(x) + Σ f(y), corrected over the features that both rows have, which inverted lists
give.
"""

import numpy as np

from dkernel.backend.arrays import require_width
from dkernel.backend.compiling import frozen, in_place, inlined
from dkernel.backend.cpu.sparse import as_csr, on_features
from dkernel.backend.cpu.table_index import TableIndex
from dkernel.backend.entries import Block

#: Below this share of Σ|x| + Σ|y| the sum has cancelled, and differences are taken instead.
_CANCELLED = 1 / 16

#: The index pointers, indices and values of a CSR or CSC matrix.
_Lists = tuple[np.ndarray, np.ndarray, np.ndarray]


def _lists(matrix: Block) -> _Lists:
    assert not isinstance(matrix, np.ndarray)
    return frozen(matrix.indptr, np.int64), frozen(matrix.indices, np.int64), frozen(matrix.data)


class OverlapIndex(TableIndex):
    """Its key is Σ|x − y| or, if `counting`, the number of features that differ."""

    def __init__(self, rows: Block, counting: bool) -> None:
        self.count, self._features = rows.shape
        self._counting = counting
        rows = as_csr(rows)
        self._rows = _lists(rows)
        self._used = np.unique(self._rows[1])
        self._by_feature = _lists(on_features(rows, self._used).tocsc())
        self.sizes = self.sizes_of(rows)

    def sizes_of(self, points: Block) -> np.ndarray:
        """Σ f(x) for each."""
        starts, _, values = _lists(as_csr(points))
        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        terms = values != 0 if self._counting else abs(values)
        return np.bincount(owners, terms, len(starts) - 1).astype(float)

    def keys(self, queries: Block) -> np.ndarray:
        require_width(queries.shape, self._features)
        queries = as_csr(queries)
        slots = _lists(on_features(queries, self._used))[1]
        table = np.empty((queries.shape[0], self.count))
        sides = self._rows, self._by_feature, self.sizes, _lists(queries), self.sizes_of(queries)
        _fill_table(*sides, slots, self._counting, table)
        return table


@inlined
def _term(value: float, counting: bool) -> float:
    return 1.0 if counting and value != 0 else abs(value)


@inlined
def _absolute_differences(rows: _Lists, row: int, queries: _Lists, query: int) -> float:
    at, stop = rows[0][row : row + 2]
    total = 0.0
    for other in range(queries[0][query], queries[0][query + 1]):
        while at < stop and rows[1][at] < queries[1][other]:
            total += abs(rows[2][at])
            at += 1
        shared = at < stop and rows[1][at] == queries[1][other]
        total += abs(queries[2][other] - (rows[2][at] if shared else 0.0))
        at += 1 if shared else 0
    for rest in range(at, stop):
        total += abs(rows[2][rest])
    return total


@in_place
def _fill_table(
    rows: _Lists,
    by_feature: _Lists,
    row_sizes: np.ndarray,
    queries: _Lists,
    query_sizes: np.ndarray,
    slots: np.ndarray,
    counting: bool,
    table: np.ndarray,
) -> None:
    starts, members, values = by_feature
    for query in range(len(table)):
        out = table[query]
        for row in range(len(out)):
            out[row] = row_sizes[row] + query_sizes[query]
        for at in range(queries[0][query], queries[0][query + 1]):
            y = queries[2][at]
            for entry in range(starts[slots[at]], starts[slots[at] + 1]):
                x = values[entry]
                apart = _term(x, counting) + _term(y, counting)
                out[members[entry]] += _term(x - y, counting) - apart
        for row in range(0 if counting else len(out)):
            if not _CANCELLED * (row_sizes[row] + query_sizes[query]) < out[row]:
                out[row] = _absolute_differences(rows, row, queries, query)
