"""The metrics. Each has an exact key, and a space in which a p-norm bounds that key."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dkernel.errors import InputError
from dkernel.parameters import number, one_of
from dkernel.tiles import exact
from dkernel.tiles.units import unit_rows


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
        return self.power if self.kind == exact.MINKOWSKI and self.power < np.inf else 1.0

    def place_rows(self, rows: np.ndarray) -> Placed:
        return Placed(rows, rows, tight=self.power == self.p)

    def place_queries(self, queries: np.ndarray, length: float) -> Placed:
        return self.place_rows(queries)

    def distances(self, keys: np.ndarray) -> np.ndarray:
        """It may overwrite the keys."""
        return np.sqrt(keys, out=keys) if self.name == "euclidean" else keys

    def key(self, distance: float) -> float:
        """No less than the key of any row within that distance."""
        return distance * distance * (1 + 1e-15) if self.name == "euclidean" else distance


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
    """The key is a quarter of the squared chord between points on the unit sphere."""

    def noise(self, features: int) -> float:
        return 1e-14

    def place_rows(self, rows: np.ndarray) -> Placed:
        if rows.shape[1] != 2 or np.abs(rows).max() > 2 * np.pi + 1e-6:
            raise InputError(
                "The haversine metric needs two features, latitude and longitude, in radians. "
                "Convert degrees with numpy.radians."
            )
        latitude, longitude = rows.T.astype(np.float64)
        ring = np.cos(latitude)
        sphere = np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], 1)
        return Placed(rows, sphere, gain=4.0)

    def distances(self, keys: np.ndarray) -> np.ndarray:
        return 2 * np.arcsin(np.sqrt(np.minimum(keys, 1)))

    def key(self, distance: float) -> float:
        return math.sin(distance / 2) ** 2 * (1 + 1e-14) if distance < np.pi else np.inf


@dataclass(frozen=True)
class Dot(Metric):
    """An extra coordinate puts every row on a sphere of radius M, the longest row's length. A
    query scaled onto it is then at squared distance 2M² − 2M x·y / |y|."""

    def noise(self, features: int) -> float:
        return 1e-15 * (features + 8)

    def place_rows(self, rows: np.ndarray) -> Placed:
        squares = _squares(rows)
        longest = squares.max() or 1.0
        space = np.column_stack([rows, np.sqrt(longest - squares)]) / np.sqrt(longest)
        return Placed(rows, space, length=np.sqrt(longest))

    def place_queries(self, queries: np.ndarray, length: float) -> Placed:
        lengths = np.sqrt(_squares(queries))
        space = np.column_stack([unit_rows(queries), np.zeros(len(queries))])
        gain = 2 / (length * np.where(lengths > 0, lengths, 1))
        return Placed(queries, space, gain, base=2.0)


def _squares(rows: np.ndarray) -> np.ndarray:
    squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    if not np.isfinite(squares.max()):
        raise InputError("The inner products of these points overflow float64. Scale them down.")
    return squares


_METRICS = {
    metric.name: metric
    for metric in [
        Metric("euclidean", exact.SQUARES),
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
