"""The metrics. Each has an exact key, and a space in which a p-norm bounds that key."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from dkernel.backend.arrays import unit_rows
from dkernel.backend.embedding import LEAST_SUM, Embedded, Embedding, Key
from dkernel.backend.entries import squared_lengths
from dkernel.backend.search import DenseIndex, Index, OverlapIndex, SparseIndex
from dkernel.backend.sharing import Share, fill_rows, serially
from dkernel.engine.readers import Array
from dkernel.engine.rows import Rows
from dkernel.errors import InputError


@dataclass(frozen=True)
class Metric(Embedding):
    """A distance, the index that serves it, and the way from that index's keys to distances."""

    name: str = field(kw_only=True)
    #: Whether all blocks share one space, so that boxes there can bound whole cells.
    has_space: ClassVar[bool] = True
    #: Whether it takes booleans and whole numbers as they are.
    takes_bits: ClassVar[bool] = False
    #: Whether an index is made of rows. Otherwise it is given only their positions.
    has_features: ClassVar[bool] = True
    #: Whether its "distances" are similarities negated, and so may be negative.
    signed: ClassVar[bool] = False

    def for_points(self, points: Rows) -> Metric:
        """The form of this metric that suits the reference points."""
        if not points.sparse:
            return self
        if self.key == Key.EUCLIDEAN:  # every pair gets a key, so only the chosen get a root
            return RootOfSquares(Key.SQUARES, name=self.name)
        if self.key not in (*SparseIndex.KEYS, Key.ABSOLUTES) or self.name == "correlation":
            raise self.no_sparse_input()
        return self

    def index(self, rows: Array, share: Share = serially) -> Index:
        if isinstance(rows, np.ndarray):
            return DenseIndex(self, rows, share)
        if self.key == Key.ABSOLUTES:
            return OverlapIndex(rows, counting=False)
        return SparseIndex(self.key, rows, self.out_of_range)

    def pair_work(self, points: Rows) -> float | None:
        """The multiply-adds of one distance, if the index skips no pair."""
        return None

    def own_keys(self, points: Array, positions: np.ndarray) -> np.ndarray | None:
        """Each point's key with itself, unless no other row's can be less.

        Without `has_features`, the points are the rows at those `positions`.
        """
        return None

    def no_sparse_input(self) -> InputError:
        return InputError(
            f"The {self.name} metric does not take sparse input. Use euclidean, sqeuclidean, "
            "manhattan, cosine, dot, hamming or jaccard, or make X dense."
        )

    def out_of_range(self) -> InputError:
        return InputError(
            f"The {self.name} distances between some of these points leave float64's range. "
            "Scale the features toward 1, or round values that are nearly zero."
        )

    def distances(self, keys: np.ndarray) -> np.ndarray:
        """It may overwrite the keys."""
        if keys.max(initial=0) == np.inf:
            raise self.out_of_range()
        if self._sums_products and ((np.abs(keys) < LEAST_SUM) & (keys != 0)).any():
            raise self.out_of_range()
        return keys

    @property
    def _sums_products(self) -> bool:
        return self.key in (Key.SQUARES, Key.PRODUCTS)

    def largest_keys(self, distances: np.ndarray) -> np.ndarray:
        """No less than the key of any row within those distances."""
        if not self._sums_products:
            return distances
        return np.where(abs(distances) < LEAST_SUM, LEAST_SUM, distances)  # so spoilt keys are seen


@dataclass(frozen=True)
class RootOfSquares(Metric):
    """The Euclidean distance, with its square as the key."""

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return np.sqrt(super().distances(keys), out=keys)

    def largest_keys(self, distances: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return super().largest_keys(distances**2 * (1 + 1e-15))


@dataclass(frozen=True)
class Cosine(Metric):
    """Half the squared distance between unit vectors, which does not cancel as 1 − cos does."""

    def embed_rows(self, rows: np.ndarray, share: Share = serially) -> Embedded:
        units = unit_rows(rows, share)
        return Embedded(units, units, tight=bool(units[units[:, 0] == 0].any(axis=1).all()))

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return np.minimum(keys / 2, 2)

    def largest_keys(self, distances: np.ndarray) -> np.ndarray:
        return np.where(distances < 2, 2 * distances.clip(max=2), np.inf)


@dataclass(frozen=True)
class Correlation(Cosine):
    """The cosine distance between rows less their own means. A constant row is then zero."""

    def embed_rows(self, rows: np.ndarray, share: Share = serially) -> Embedded:
        centred = np.subtract(rows, rows[:, :1], dtype=np.float64)
        centred -= centred.mean(axis=1, keepdims=True)
        return super().embed_rows(centred, share)


@dataclass(frozen=True)
class Mapped(Metric):
    """A p-norm after the map (x − centre) × factor, which is a matrix or its diagonal."""

    centre: np.ndarray = field(kw_only=True)
    factor: np.ndarray = field(kw_only=True)

    def embed_rows(self, rows: np.ndarray, share: Share = serially) -> Embedded:
        (mapped,) = fill_rows(
            share, self._map, rows, (rows.shape[1:], float), work=self.factor.size
        )
        if not np.isfinite(mapped).all():
            raise self.out_of_range()
        return super().embed_rows(mapped)

    @np.errstate(over="ignore", invalid="ignore")
    def _map(self, rows: np.ndarray, out: np.ndarray) -> None:
        if self.factor.ndim == 1:
            np.multiply(rows - self.centre, self.factor, out=out)
        else:  # unlike with BLAS, equal rows give equal results wherever they lie in a block
            np.einsum("ij,jk->ik", rows - self.centre, self.factor, out=out)


@dataclass(frozen=True)
class Haversine(Metric):
    """The key is half the chord between points on the unit sphere."""

    def noise(self, features: int) -> float:
        return 1e-14

    def embed_rows(self, rows: np.ndarray, share: Share = serially) -> Embedded:
        if rows.shape[1] != 2 or np.abs(rows).max() > 2 * np.pi + 1e-6:
            raise InputError(
                "The haversine metric needs two features, latitude and longitude, in radians. "
                "Convert degrees with numpy.radians."
            )
        latitude, longitude = rows.T.astype(np.float64)
        if (farthest := np.abs(latitude).max()) > np.pi / 2 + 1e-6:
            raise InputError(
                f"The haversine metric takes the latitude first, but a first feature of size "
                f"{farthest:.4g} lies beyond π/2. Swap the two features if they are (longitude, "
                "latitude), give them in radians, and do not scale them."
            )
        ring = np.cos(latitude)
        sphere = np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], 1)
        return Embedded(rows, sphere, gain=4.0)

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return 2 * np.arcsin(np.minimum(keys, 1))

    def largest_keys(self, distances: np.ndarray) -> np.ndarray:
        return np.sin(distances.clip(max=np.pi) / 2) * (1 + 1e-14)


@dataclass(frozen=True)
class Dot(Metric):
    """An extra coordinate puts every row on a sphere of radius M, the longest row's length. A
    query scaled onto it is then at squared distance 2M² − 2M x·y / |y|."""

    has_space = False
    signed = True

    def own_keys(self, points: Array, positions: np.ndarray) -> np.ndarray | None:
        return -squared_lengths(points)

    def noise(self, features: int) -> float:
        return 1e-15 * (features + 8)

    def embed_rows(self, rows: np.ndarray, share: Share = serially) -> Embedded:
        lengths = _lengths(rows)
        longest = lengths.max() or np.float64(1)
        if longest == np.inf:
            raise self.out_of_range()
        space = np.column_stack([rows, longest * np.sqrt(1 - (lengths / longest) ** 2)]) / longest
        return Embedded(rows, space, unit=float(longest))

    def embed_queries(self, queries: np.ndarray, unit: float) -> Embedded:
        lengths = _lengths(queries)
        with np.errstate(over="ignore"):
            reach = np.where(lengths > 0, unit * lengths, 1)
        if not 1e-280 < reach.min() <= reach.max() < 1e300:
            raise self.out_of_range()
        space = np.column_stack([unit_rows(queries), np.zeros(len(queries))])
        return Embedded(queries, space, 2 / reach, base=2.0)


@np.errstate(over="ignore")
def _lengths(rows: np.ndarray) -> np.ndarray:
    squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    lengths = np.sqrt(squares)
    extreme = (squares < LEAST_SUM) | (squares == np.inf)
    lengths[extreme] = np.hypot.reduce(rows[extreme], axis=1, dtype=np.float64, initial=0)
    return lengths
