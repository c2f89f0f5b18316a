"""Distances that are given: a query is its row of them, with a column for each reference row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dkernel.backend.embedding import Key
from dkernel.backend.search import Index, Pairs, TableIndex, TopK
from dkernel.backend.sharing import Share, serially
from dkernel.engine.passes import reduce_rows
from dkernel.engine.readers import Array
from dkernel.engine.rows import Positions, Rows
from dkernel.errors import InputError
from dkernel.neighbors.metrics import Metric


def _require_not_negative(block: Array) -> None:
    if (least := block.min()) < -64 * np.finfo(block.dtype).eps:  # as 1 − correlation rounds
        raise InputError(
            f"Negative values in data passed as precomputed distances, such as {least:.6g}. If "
            "they are similarities, turn them into distances, or use StoredMatrix.neighbors."
        )


def _require_distances(block: Array, positions: np.ndarray) -> int:
    _require_not_negative(block)
    diagonal = block.diagonal(positions[0])
    rounding = 4 * np.sqrt(np.finfo(block.dtype).eps)  # of the root of a difference of squares
    if diagonal.any() and diagonal.max() > rounding * block.max():
        raise InputError(
            f"The diagonal is {diagonal.max():.6g} at row {positions[diagonal.argmax()]}, but a "
            "point's distance to itself is zero. If the entries are similarities, turn them into "
            "distances, or use StoredMatrix.neighbors."
        )
    return 0


class _Columns(TableIndex):
    """A run of the queries' columns. In a sparse query, an entry that is not stored is far."""

    def __init__(self, metric: "Precomputed", positions: np.ndarray) -> None:
        self.count = len(positions)
        self._metric = metric
        self._columns = slice(positions[0], positions[-1] + 1)

    def keys(self, queries: np.ndarray) -> np.ndarray:
        return self._metric.keys(queries[:, self._columns])

    def _stored(self, queries: Array) -> Pairs:
        entries = queries[:, self._columns].tocoo()
        owners, rows = (each.astype(np.int64) for each in entries.coords)
        return Pairs(owners, rows, self._metric.keys(entries.data))

    def top_k(self, queries: Array, best: TopK, indices: np.ndarray) -> None:
        if isinstance(queries, np.ndarray):
            return super().top_k(queries, best, indices)
        pairs = self._stored(queries)
        count, places = best.keys.shape
        owners = np.concatenate([np.arange(count).repeat(places), pairs.queries])
        keys = np.concatenate([best.keys.ravel(), pairs.keys])
        listed = np.concatenate([best.indices.ravel(), indices[pairs.rows]])
        order = np.lexsort((listed, keys, owners))
        chosen = order[owners[order].searchsorted(np.arange(count))[:, None] + np.arange(places)]
        best.put(slice(None), TopK(keys[chosen], listed[chosen], best.counts + places))

    def within_radius(self, queries: Array, radii: np.ndarray) -> Iterator[Pairs]:
        if isinstance(queries, np.ndarray):
            return super().within_radius(queries, radii)
        pairs = self._stored(queries)
        return iter([pairs.pick(pairs.keys <= radii[pairs.queries])])


@dataclass(frozen=True)
class Precomputed(Metric):
    has_space = False
    has_features = False

    def for_points(self, points: Rows) -> Metric:
        if points.shape[0] != points.shape[1]:
            raise InputError(
                f'With metric="precomputed", X must be square, but its shape is {points.shape}. '
                "Give the distances between all the training rows, or choose a metric for points."
            )
        if not self.signed:
            reduce_rows("check", _require_distances, points, Positions(len(points)))
        return self

    def keys(self, entries: np.ndarray) -> np.ndarray:
        if entries.size:
            _require_not_negative(entries)
        return np.maximum(entries, 0, dtype=np.float64)

    def pair_work(self, points: Rows) -> float:
        return 30 * points.width / points.shape[1]

    def index(self, rows: Array, share: Share = serially) -> Index:
        return _Columns(self, rows)

    def own_keys(self, points: Array, positions: np.ndarray) -> np.ndarray:
        if isinstance(points, np.ndarray):
            return self.keys(points[np.arange(len(points)), positions])
        entries = points.tocoo()
        own = entries.col == positions[entries.row]
        keys = np.full(len(positions), np.inf)
        keys[entries.row[own]] = self.keys(entries.data[own])
        return keys

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return keys

    def largest_keys(self, distances: np.ndarray) -> np.ndarray:
        return distances


@dataclass(frozen=True)
class Similarities(Precomputed):
    """Given similarities, negated so that the most similar row is the nearest."""

    signed = True

    def keys(self, entries: np.ndarray) -> np.ndarray:
        return np.negative(entries, dtype=np.float64)


DISTANCES = Precomputed(Key.ABSOLUTES, name="precomputed")
SIMILARITIES = Similarities(Key.ABSOLUTES, name="precomputed")
