"""Metrics that no p-norm bounds: those of bits and sets, and whatever SciPy's `cdist` takes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dkernel.backend.search import BitIndex, Index, OverlapIndex, TableIndex, TopK
from dkernel.backend.sharing import Share, serially
from dkernel.engine.readers import Array
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.neighbors.metrics import Metric

#: Sparse rows are packed into bits if they have at least one value for so many features.
_PACKED_UP_TO = 128

DistanceFunction = Callable[..., float]


def _dense(points: Array) -> np.ndarray:
    return points if isinstance(points, np.ndarray) else points.toarray()


def _worth_packing(rows: Array) -> bool:
    return (
        isinstance(rows, np.ndarray) or np.prod(rows.shape, dtype=float) <= _PACKED_UP_TO * rows.nnz
    )


def _is_binary(points: Array) -> bool:
    values = points if isinstance(points, np.ndarray) else points.data
    if values.dtype.kind in "bu":
        return values.dtype == bool or values.max(initial=0) <= 1
    return bool(((values == 0) | (values == 1)).all())


class _CdistIndex(TableIndex):
    def __init__(self, metric: "Cdist", rows: np.ndarray) -> None:
        self.count = rows.shape[0]
        self._metric = metric
        self._rows = rows

    def keys(self, queries: np.ndarray) -> np.ndarray:
        return self._metric.table(queries, self._rows)


@dataclass(frozen=True)
class Cdist(Metric):
    """Any metric of SciPy's, or a function of two rows."""

    function: str | DistanceFunction = field(kw_only=True)
    parameters: dict[str, Any] = field(kw_only=True)
    has_space = False

    def for_points(self, points: Rows) -> Metric:
        if points.sparse:
            raise self.no_sparse_input()
        return self

    def pair_work(self, points: Rows) -> float:
        return 10 * points.width if isinstance(self.function, str) else 30_000

    def index(self, rows: Array, share: Share = serially) -> Index:
        self.table(rows[:1], rows[:1], checked=False)  # so that a fit finds wrong parameters
        return _CdistIndex(self, rows)

    def table(self, queries: np.ndarray, rows: np.ndarray, checked: bool = True) -> np.ndarray:
        from scipy.spatial.distance import cdist

        try:
            table = cdist(queries, rows, self.function, **self.parameters)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The {self.name} metric failed with the metric_params {list(self.parameters)}: "
                f"{str(error).splitlines()[0]} It must give one number for two rows."
            ) from error
        if checked and not np.isfinite(table).all():
            raise InputError(
                f"The {self.name} distance between some of these rows is NaN or infinite, as it "
                "often is between rows of zeros. Drop those rows, or choose another metric."
            )
        return table


class _HammingIndex(TableIndex):
    """Bits where both sides are binary, and values compared one by one where they are not."""

    def __init__(self, rows: Array) -> None:
        self.count = rows.shape[0]
        self._rows = rows
        self._bits = BitIndex(rows, False) if _worth_packing(rows) and _is_binary(rows) else None

    def keys(self, queries: Array) -> np.ndarray:
        if self._bits and _is_binary(queries):
            return self._bits.keys(queries)
        if not isinstance(self._rows, np.ndarray):
            return OverlapIndex(self._rows, counting=True).keys(queries)
        from scipy.spatial.distance import cdist

        return np.rint(cdist(_dense(queries), self._rows, "hamming") * self._rows.shape[1])

    def top_k(self, queries: Array, best: TopK, indices: np.ndarray) -> None:
        if self._bits and _is_binary(queries):
            self._bits.top_k(queries, best, indices)
        else:
            super().top_k(queries, best, indices)


@dataclass(frozen=True)
class Hamming(Metric):
    """The share of the features that differ. The key is their number."""

    features: int = field(default=1, kw_only=True)
    has_space = False
    takes_bits = True

    def for_points(self, points: Rows) -> Metric:
        return Hamming(self.key, name=self.name, features=points.shape[1])

    def pair_work(self, points: Rows) -> float:
        return 20 + points.width / 8

    def index(self, rows: Array, share: Share = serially) -> Index:
        if isinstance(rows, np.ndarray) or (_worth_packing(rows) and _is_binary(rows)):
            return _HammingIndex(rows)
        return OverlapIndex(rows, counting=True)

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return keys / self.features

    def largest_keys(self, distances: np.ndarray) -> np.ndarray:
        return distances.clip(max=1) * self.features + 0.5


class _SetIndex(OverlapIndex):
    """Jaccard distances between rows that are too sparse to pack."""

    def __init__(self, rows: Array) -> None:
        super().__init__(rows != 0, counting=True)

    def keys(self, queries: Array) -> np.ndarray:
        sets = queries != 0
        differing = super().keys(sets)
        return 2 * differing / np.maximum(self.sizes_of(sets)[:, None] + self.sizes + differing, 1)


@dataclass(frozen=True)
class Jaccard(Metric):
    """1 − |x ∩ y| / |x ∪ y|, of the sets of features that are not zero. Empty sets are equal."""

    has_space = False
    takes_bits = True

    def for_points(self, points: Rows) -> Metric:
        return self

    def pair_work(self, points: Rows) -> float:
        return 20 + points.width / 8

    def index(self, rows: Array, share: Share = serially) -> Index:
        return BitIndex(rows, jaccard=True) if _worth_packing(rows) else _SetIndex(rows)

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return keys

    def largest_keys(self, distances: np.ndarray) -> np.ndarray:
        return distances
