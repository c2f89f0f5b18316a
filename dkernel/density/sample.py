"""The rows that a density is estimated from, and what one pass over them shows."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from dkernel.engine.passes import reduce_rows, sample_positions, take
from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows
from dkernel.errors import InputError


class Moments(NamedTuple):
    """Of the rows that have any weight."""

    low: np.ndarray
    high: np.ndarray
    total: float
    #: None where only the extent was asked for.
    mean: Any
    scatter: Any


def _block_moments(spread: bool, rows: np.ndarray, weights: Any = None) -> Moments | None:
    if weights is not None:
        rows, weights = rows[weights > 0], weights[weights > 0]
        if not len(rows):
            return None
    # NumPy reduces long contiguous axes many times faster than short ones.
    columns = np.array(rows.T, np.float64, order="C") if spread else np.ascontiguousarray(rows.T)
    total = len(rows) if weights is None else weights.sum()
    low, high, mean, scatter = columns.min(axis=1), columns.max(axis=1), None, None
    if spread:
        with np.errstate(over="ignore", invalid="ignore"):  # reported with the covariance
            mean = columns.sum(axis=1) / total if weights is None else columns @ (weights / total)
            columns -= mean[:, None]
            scaled = columns if weights is None else columns * weights
            # BLAS's matrix product is slow for so thin a result.
            thin = len(columns) < 4
            scatter = np.vecdot(scaled[:, None], columns) if thin else scaled @ columns.T
    return Moments(low.astype(np.float64), high.astype(np.float64), total, mean, scatter)


def _pooled(first: Moments | None, second: Moments | None) -> Moments | None:
    if first is None or second is None:
        return first or second
    total, mean, scatter = first.total + second.total, None, None
    if first.mean is not None:
        shift, share = second.mean - first.mean, second.total / total
        mean = first.mean + shift * share
        scatter = first.scatter + second.scatter + np.outer(shift, shift) * (first.total * share)
    extent = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
    return Moments(*extent, total, mean, scatter)


class Mass(NamedTuple):
    """The weights' sum in two parts, so that no weight need be taken from a sum that it swamps."""

    largest: float
    rest: float
    #: The sum of the products of all pairs of different rows' weights, over the total squared.
    crossed: float

    @property
    def total(self) -> float:
        return self.largest + self.rest

    def without(self, weights: Any) -> Any:
        """The total weight of the other rows."""
        return self.rest + (self.largest - weights)


def _block_mass(weights: np.ndarray) -> Mass:
    at = int(np.argmax(weights))
    mass = Mass(float(weights[at]), float(weights[:at].sum() + weights[at + 1 :].sum()), 0)
    total = mass.total or 1
    return mass._replace(crossed=float((weights / total) @ (mass.without(weights) / total)))


def _joint_mass(first: Mass, second: Mass) -> Mass:
    lesser, largest = sorted([first.largest, second.largest])
    a, b = (each.total / ((first.total + second.total) or 1) for each in (first, second))
    crossed = first.crossed * a * a + second.crossed * b * b + 2 * a * b
    return Mass(largest, first.rest + second.rest + lesser, crossed)


@dataclass(eq=False)
class Sample:
    points: Rows
    weights: Rows | None = None

    def __post_init__(self) -> None:
        self.count, self.features = self.points.shape

    @property
    def inputs(self) -> list[Rows]:
        """The points, cheap to read again, and their weights if they have any."""
        return [persist(rows) for rows in (self.points, self.weights) if rows is not None]

    @cached_property
    def mass(self) -> Mass:
        if self.weights is None:
            return Mass(1, self.count - 1, 1 - 1 / self.count)
        return reduce_rows("weigh", _block_mass, persist(self.weights), merge=_joint_mass)

    @property
    def effective_count(self) -> float:
        return 1 / max(1 - self.mass.crossed, 1 / self.count) if self.weights else self.count

    def _measure(self, spread: bool) -> Moments:
        work = self.features * (20 + self.features * spread)
        function = partial(_block_moments, spread)
        return reduce_rows("moments", function, *self.inputs, merge=_pooled, work=work)

    @cached_property
    def moments(self) -> Moments:
        return self._measure(spread=True)

    @cached_property
    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's least and greatest value."""
        moments = vars(self).get("moments") or self._measure(spread=False)
        return moments.low, moments.high

    def covariance(self) -> np.ndarray:
        """As `numpy.cov` gives it with `aweights`, and exactly zero for a constant feature."""
        moments = self.moments
        varies = moments.high > moments.low
        covariance = moments.scatter / (moments.total * (self.mass.crossed or 1))
        covariance = np.where(np.outer(varies, varies), (covariance + covariance.T) / 2, 0)
        variances = covariance.diagonal()
        if (lost := varies & ~((variances > 1e-300) & (variances < 1e300))).any():
            raise InputError(
                f"The variance of feature {np.argmax(lost)} of X is beyond the range of float64. "
                "Scale that feature."
            )
        return covariance

    def some(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(positions, rows, weights) of up to `count` rows of non-zero weight, in random order."""
        positions = sample_positions(self.count, count, seed)
        np.random.default_rng(seed).shuffle(positions)
        rows, *others = (take(each, positions) for each in self.inputs)
        weights = others[0] if others else np.ones(len(rows))
        return positions[weights > 0], rows[weights > 0], weights[weights > 0]

    def require_others(self) -> None:
        if not self.mass.rest:
            raise InputError(
                "A row cannot be left out of 1 sample. Fit on more rows, or give points to score."
            )
