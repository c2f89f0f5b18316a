"""The rows that a density is estimated from, and what one pass over them shows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dkernel.engine.moments import Moments, measure_moments
from dkernel.engine.passes import check, reduce_rows, take
from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.errors import InputError


class Mass(NamedTuple):
    """The weights' sum in two parts, so that no weight need be taken from a sum that it swamps."""

    largest: float
    rest: float
    #: The sum of the products of all pairs of different rows' weights, over the total squared.
    crossed: float

    @property
    def total(self) -> float:
        return self.largest + self.rest

    def without(self, weights: np.ndarray | float) -> np.ndarray | float:
        """The total weight of the other rows."""
        return self.rest + (self.largest - weights)


def _block_mass(weights: np.ndarray) -> Mass:
    at = int(np.argmax(weights))
    mass = Mass(float(weights[at]), float(weights[:at].sum() + weights[at + 1 :].sum()), 0)
    total = mass.total or 1
    return mass._replace(crossed=float((weights / total) @ (mass.without(weights) / total)))


def _joint_mass(first: Mass, second: Mass) -> Mass:
    lesser, largest = sorted([first.largest, second.largest])
    total = (first.total + second.total) or 1
    a = first.total / total
    b = second.total / total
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
        """Kish's: (Σw)² / Σw²."""
        return 1 / max(1 - self.mass.crossed, 1 / self.count) if self.weights else self.count

    @cached_property
    def moments(self) -> Moments:
        return measure_moments(*self.inputs, scatter="full")

    @cached_property
    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's least and greatest value."""
        moments = vars(self).get("moments") or measure_moments(*self.inputs, scatter="none")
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

    def check(self) -> None:
        """Read stored rows, unless that has been done, so that a bad value is reported now."""
        if not {"moments", "extent"} & vars(self).keys():
            check(self.inputs[0])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The positions and the rows of independent draws, each by its weight."""
        points, *weights = self.inputs
        if weights:
            positions, _ = WeightedSampler(weights[0]).draw(count, rng)
        else:
            positions = rng.integers(self.count, size=count)
        return positions, take(points, positions)

    def require_others(self) -> None:
        if not self.mass.rest:
            raise InputError(
                "A row cannot be left out of 1 sample. Fit on more rows, or give points to score."
            )
