"""Geometry for SciPy sparse rows, in float64, at a cost that follows the stored values."""

from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.arrays import require_width
from dkernel.backend.compiling import frozen, in_place, inlined
from dkernel.backend.cpu.exact import LEAST_SUM, UNDERFLOW

#: A feature that this share of the queries have is held densely, so that vectors can add it.
_COMMON = 1 / 10
#: Below this share of |x|² + |y|² the expansion has cancelled, and differences are taken instead.
_CANCELLED = 1 / 16
#: Up to this many features, a table with an entry for each is faster than a search among them.
_TABLED_FEATURES = 1 << 20


class _Lists(NamedTuple):
    """A CSR or CSC matrix's arrays."""

    starts: np.ndarray
    places: np.ndarray
    values: np.ndarray


def _lists(matrix: Any) -> _Lists:
    return _Lists(
        frozen(matrix.indptr, np.uint64),
        frozen(matrix.indices, np.uint32 if max(matrix.shape) <= 1 << 32 else np.uint64),
        frozen(matrix.data, float),
    )


def as_csr(rows: Any) -> Any:
    from scipy.sparse import csr_array

    rows = csr_array(rows, dtype=np.float64)
    return rows if rows.has_sorted_indices else rows.sorted_indices()


def on_features(rows: Any, features: np.ndarray) -> Any:
    """CSR rows with a column for each of the sorted `features`, and a last one for all others."""
    from scipy.sparse import csr_array

    places = np.searchsorted(features, rows.indices)
    places[np.append(features, -1)[places] != rows.indices] = len(features)
    return csr_array((rows.data, places, rows.indptr), (rows.shape[0], len(features) + 1))


@np.errstate(over="ignore")
def squared_lengths(rows: Any) -> np.ndarray:
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    return np.bincount(owners, np.square(rows.data, dtype=np.float64), rows.shape[0]).astype(float)


def sparse_unit_rows(rows: Any) -> Any:
    """Rows scaled to length 1. A zero row stays zero."""
    rows = as_csr(rows).copy()
    for length in (
        lambda: abs(rows).max(axis=1).toarray().ravel(),
        lambda: squared_lengths(rows) ** 0.5,
    ):
        lengths = length()  # the largest value goes first, since squares could leave the range
        rows.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(rows.indptr))
    return rows


@in_place
def _products(
    rows: _Lists, by_feature: _Lists, slots: np.ndarray, common: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        sums = out[row]
        sums[:] = 0
        for at in range(rows.starts[row], rows.starts[row + 1]):
            feature = rows.places[at]
            value = rows.values[at]
            if slots[feature] >= 0:
                column = common[slots[feature]]
                for query in range(len(sums)):
                    sums[query] += value * column[query]
            else:
                for entry in range(by_feature.starts[feature], by_feature.starts[feature + 1]):
                    sums[by_feature.places[entry]] += value * by_feature.values[entry]


@inlined
def _differences(rows: _Lists, row: int, queries: _Lists, query: int) -> float:
    at = np.int64(rows.starts[row])
    stop = np.int64(rows.starts[row + 1])
    other = np.int64(queries.starts[query])
    end = np.int64(queries.starts[query + 1])
    total = 0.0
    differ = False
    while at < stop or other < end:
        left = at < stop and (other == end or rows.places[at] <= queries.places[other])
        right = other < end and (at == stop or queries.places[other] <= rows.places[at])
        gap = (rows.values[at] if left else 0) - (queries.values[other] if right else 0)
        total += gap * gap
        differ |= gap != 0
        at = at + left
        other = other + right
    return max(total, UNDERFLOW) if differ else 0.0


@in_place
def _expand(
    rows: _Lists, row_norms: np.ndarray, queries: _Lists, query_norms: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        doubtful = 0
        own = row_norms[row]
        padded = own + LEAST_SUM / _CANCELLED  # so that sums which may have underflowed fail too
        for query in range(out.shape[1]):
            out[row, query] = own + query_norms[query] - 2 * out[row, query]
            doubtful += not _CANCELLED * (padded + query_norms[query]) <= out[row, query]
        for query in range(out.shape[1] if doubtful else 0):
            if not _CANCELLED * (padded + query_norms[query]) <= out[row, query]:
                out[row, query] = _differences(rows, row, queries, query)


class SparsePairs:
    """Queries listed by feature, to meet any number of blocks of rows. Either may be dense.

    With `on_sphere`, every row counts as of length 1, so a zero row is at right angles to all.
    """

    def __init__(self, queries: Any, on_sphere: bool = False) -> None:
        queries = as_csr(queries)
        self.on_sphere = on_sphere
        self.width = queries.shape[1]
        #: The features that the queries use, if all are too many to list.
        self.used: np.ndarray | None = None
        if self.width > max(_TABLED_FEATURES, queries.nnz):
            self.used = np.unique(queries.indices).astype(np.int64)
        by_feature = self._listed(queries).tocsc()
        self.queries = _lists(queries)
        self.by_feature = _lists(by_feature)
        self.norms = self._norms(queries)
        common = np.flatnonzero(np.diff(by_feature.indptr) > _COMMON * queries.shape[0] + 4)
        self.slots = np.full(by_feature.shape[1], -1, np.int32)
        self.slots[common] = np.arange(len(common))
        self.common = by_feature[:, common].T.toarray(order="C")

    def _listed(self, rows: Any) -> Any:
        return rows if self.used is None else on_features(rows, self.used)

    def _norms(self, rows: Any) -> np.ndarray:
        """NaN where the expansion could overflow, which leaves such rows to differences."""
        norms = np.ones(rows.shape[0]) if self.on_sphere else squared_lengths(rows)
        return np.where(norms < 1e307, norms, np.nan)

    def products(self, rows: Any) -> np.ndarray:
        """The matrix of rows × queries."""
        require_width(rows.shape, self.width)
        out = np.empty((rows.shape[0], len(self.norms)))
        _products(_lists(self._listed(as_csr(rows))), self.by_feature, self.slots, self.common, out)
        return out

    def squared_distances(self, rows: Any) -> np.ndarray:
        """The matrix of rows × queries, each entry to within a few rounding units of itself."""
        rows = as_csr(rows)
        out = self.products(rows)
        _expand(_lists(rows), self._norms(rows), self.queries, self.norms, out)
        return out
