"""Rows that were left out of a fit, and what they say of its errors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dkernel.engine.passes import sample_positions, take
from dkernel.engine.rows import Rows, like, map_rows
from dkernel.engine.sampling import WeightedSampler

#: The most rows that are left out. They measure a coverage of 90% to within 0.7 points.
MOST_LEFT_OUT = 2048
#: A normal value is within so many deviations of its mean with this probability.
_DEVIATIONS, _COVERAGE = 1.6449, 0.9
#: This share of the median variance is added to each, since a local estimate can be near zero.
_FLOOR = 0.1


@dataclass(frozen=True, eq=False)
class LeftOut:
    """Some rows, each with its prediction from all the others. Their weights are positive."""

    positions: np.ndarray
    targets: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray

    def squared_errors(self) -> np.ndarray:
        """The weighted mean for each target."""
        return np.average((self.predictions - self.targets) ** 2, axis=0, weights=self.weights)

    @property
    def error(self) -> float:
        return float(self.squared_errors().mean())

    @property
    def misclassified(self) -> float:
        """The share that is wrong, if the targets are indicators of ±1."""
        if self.targets.shape[1] == 1:
            wrong = (self.predictions > 0) != (self.targets > 0)
        else:
            wrong = self.predictions.argmax(axis=1) != self.targets.argmax(axis=1)
        return float(np.average(wrong.ravel(), weights=self.weights))


@dataclass(frozen=True, eq=False)
class Deviations:
    """Turns a model's variances into standard deviations, by split conformal calibration."""

    floors: np.ndarray
    factors: np.ndarray

    @classmethod
    def calibrate(cls, left_out: LeftOut, variances: np.ndarray) -> Deviations:
        """So that ±1.645 of them covers 90% of the errors of the rows left out."""
        floors = _FLOOR * np.median(variances, axis=0)
        errors = np.abs(left_out.predictions - left_out.targets)
        deviations = np.sqrt(variances + floors)
        ratios = np.divide(errors, deviations, out=np.zeros_like(errors), where=deviations > 0)
        level = min(_COVERAGE * (1 + 1 / len(errors)), 1)
        bounds = np.quantile(ratios, level, axis=0, weights=left_out.weights, method="inverted_cdf")
        return cls(floors, bounds / _DEVIATIONS)

    def __call__(self, variances: np.ndarray) -> np.ndarray:
        return self.factors * np.sqrt(variances + self.floors)


def weighted_sample(
    weights: Rows | None, count: int, most: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of at most so many rows of positive weight, and their weights."""
    positions = sample_positions(count, most, seed)
    if weights is None:
        return positions, np.ones(len(positions))
    shares = take(weights, positions)
    if count > most and not shares.all():  # there may be few with any weight
        positive = WeightedSampler(map_rows(np.sign, weights, like=like(np.float64)))
        positions = np.unique(positive.at((np.arange(most) + 0.5) / most)[0])
        shares = take(weights, positions)
    return positions[shares > 0], shares[shares > 0]
