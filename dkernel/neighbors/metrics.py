"""The metrics. Each has an exact key, and a space in which a p-norm bounds that key."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.arrays import unit_rows
from dkernel.backend.cpu import exact
from dkernel.errors import InputError
from dkernel.parameters import number, one_of


class Placed(NamedTuple):
    """Points as a metric wants them."""

    #: What exact keys are computed from.
    exact: np.ndarray
    #: What is filtered: its `Metric.power` distance is at most gain × key ** exponent + base.
    space: np.ndarray
    gain: Any = 1.0
    base: Any = 0.0
    #: Whether it is also at least that, so that filtered values can bound the keys from above.
    tight: bool = True
    #: What queries need to know of these rows.
    length: float = 1.0


@dataclass(frozen=True)
class Metric:
    """A p-norm of the differences. Subclasses move the points first."""

    name: str
    kind: int
    p: float = 2

    @property
    def power(self) -> float:
        """The filter's p: one that vectors compute cheaply, and whose norm is no larger."""
        return max(1, math.ceil(4 * self.p) / 4) if self.p <= 6 else np.inf

    def noise(self, features: int) -> float:
        """How far rounding on the way to the space can move a value there, beyond a tiny share."""
        return 0.0

    @property
    def exponent(self) -> float:
        rooted = self.kind in (exact.MINKOWSKI, exact.EUCLIDEAN, exact.HAVERSINE)
        return self.power if rooted and self.power < np.inf else 1.0

    def for_sparse(self) -> Metric:
        """Sparse rows give a key for every pair, so roots are taken of the chosen ones alone."""
        return RootOfSquares(self.name, exact.SQUARES) if self.kind == exact.EUCLIDEAN else self

    def out_of_range(self) -> InputError:
        return InputError(
            f"The {self.name} distances between some of these points leave float64's range. "
            "Scale the features toward 1, or round values that are nearly zero."
        )

    def place_rows(self, rows: np.ndarray) -> Placed:
        return Placed(rows, rows, tight=self.power == self.p)

    def place_queries(self, queries: np.ndarray, length: float) -> Placed:
        return self.place_rows(queries)

    def distances(self, keys: np.ndarray) -> np.ndarray:
        """It may overwrite the keys."""
        if keys.max(initial=0) == np.inf:
            raise self.out_of_range()
        if self._sums_products and ((np.abs(keys) < exact.LEAST_SUM) & (keys != 0)).any():
            raise self.out_of_range()
        return keys

    @property
    def _sums_products(self) -> bool:
        return self.kind in (exact.SQUARES, exact.PRODUCTS)

    def key(self, distance: float) -> float:
        """No less than the key of any row within that distance."""
        doubtful = self._sums_products and abs(distance) < exact.LEAST_SUM
        return exact.LEAST_SUM if doubtful else distance  # so that spoilt keys are seen


@dataclass(frozen=True)
class RootOfSquares(Metric):
    """The Euclidean distance, with its square as the key."""

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return np.sqrt(super().distances(keys), out=keys)

    def key(self, distance: float) -> float:
        return super().key(distance * distance * (1 + 1e-15))


@dataclass(frozen=True)
class Cosine(Metric):
    """Half the squared distance between unit vectors, which does not cancel as 1 − cos does."""

    def place_rows(self, rows: np.ndarray) -> Placed:
        units = unit_rows(rows)
        return Placed(units, units, tight=bool(units[units[:, 0] == 0].any(axis=1).all()))

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return np.minimum(keys / 2, 2)

    def key(self, distance: float) -> float:
        return 2 * distance if distance < 2 else np.inf


@dataclass(frozen=True)
class Haversine(Metric):
    """The key is half the chord between points on the unit sphere."""

    def noise(self, features: int) -> float:
        return 1e-14

    def place_rows(self, rows: np.ndarray) -> Placed:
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
        return Placed(rows, sphere, gain=4.0)

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return 2 * np.arcsin(np.minimum(keys, 1))

    def key(self, distance: float) -> float:
        return math.sin(distance / 2) * (1 + 1e-14) if distance < np.pi else np.inf


@dataclass(frozen=True)
class Dot(Metric):
    """An extra coordinate puts every row on a sphere of radius M, the longest row's length. A
    query scaled onto it is then at squared distance 2M² − 2M x·y / |y|."""

    def noise(self, features: int) -> float:
        return 1e-15 * (features + 8)

    def place_rows(self, rows: np.ndarray) -> Placed:
        lengths = _lengths(rows)
        longest = lengths.max() or np.float64(1)
        if longest == np.inf:
            raise self.out_of_range()
        space = np.column_stack([rows, longest * np.sqrt(1 - (lengths / longest) ** 2)]) / longest
        return Placed(rows, space, length=float(longest))

    def place_queries(self, queries: np.ndarray, length: float) -> Placed:
        lengths = _lengths(queries)
        with np.errstate(over="ignore"):
            reach = np.where(lengths > 0, length * lengths, 1)
        if not 1e-280 < reach.min() <= reach.max() < 1e300:
            raise self.out_of_range()
        space = np.column_stack([unit_rows(queries), np.zeros(len(queries))])
        return Placed(queries, space, 2 / reach, base=2.0)


@np.errstate(over="ignore")
def _lengths(rows: np.ndarray) -> np.ndarray:
    squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    lengths = np.sqrt(squares)
    extreme = (squares < exact.LEAST_SUM) | (squares == np.inf)
    lengths[extreme] = np.hypot.reduce(rows[extreme], axis=1, dtype=np.float64, initial=0)
    return lengths


_METRICS = {
    metric.name: metric
    for metric in [
        Metric("euclidean", exact.EUCLIDEAN),
        Metric("sqeuclidean", exact.SQUARES),
        Metric("manhattan", exact.ABSOLUTES, 1),
        Metric("chebyshev", exact.MINKOWSKI, np.inf),
        Metric("minkowski", exact.MINKOWSKI),
        Cosine("cosine", exact.UNIT_SQUARES),
        Haversine("haversine", exact.HAVERSINE),
        Dot("dot", exact.PRODUCTS),
    ]
}
#: scikit-learn's other names, and the metrics that some values of p amount to.
_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}
_BY_POWER = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


def metric_of(name: Any, p: Any = 2) -> Metric:
    name = one_of("metric", _ALIASES.get(str(name), name), _METRICS)
    if name != "minkowski":
        return _METRICS[name]
    p = np.inf if p == np.inf else number("p", p)
    return _METRICS[_BY_POWER[p]] if p in _BY_POWER else Metric(name, exact.MINKOWSKI, p)
