"""Leave-one-out likelihood: what the searches for a bandwidth and for bins have in common."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dkernel.density.survey import Survey

#: With fewer rows than this, scores are mostly noise and a rule of thumb does better.
FEWEST = 8
#: Candidates lie on a grid with this many steps to each doubling. On a grid, the rounding of their
#: scores hardly ever changes which one wins.
OCTAVE = 8
#: The standard-error rule: a rougher estimate must beat a smoother one by this many. From 0.5 to 1,
#: the errors on Marron and Wand's densities hardly differ.
ROUGHER = 0.6


class Likelihood:
    """The weighted mean of the log densities of a survey's first rows, and its standard error."""

    def __init__(self, survey: Survey, count: int) -> None:
        weights = survey.weights[:count]
        self.shares = weights / weights.sum()
        self._variance_factors = self.shares**2 / survey.counts[:count]

    def mean(self, logs: np.ndarray) -> float:
        return float(self.shares @ logs)

    def beats(self, logs: np.ndarray, others: np.ndarray, errors: float) -> bool:
        """Whether the mean is higher by more than so many standard errors of the difference."""
        gain = self.mean(logs - others)
        return gain > errors * math.sqrt(self._variance_factors @ (logs - others - gain) ** 2)


class HillClimb:
    """A search for the place on a grid whose value scores best. No value is scored twice.

    `log_densities` gives the scored rows' for each of some values. Later places are smoother.
    """

    def __init__(
        self,
        value: Callable[[int], float],
        log_densities: Callable[[list], Sequence[np.ndarray]],
        likelihood: Likelihood,
    ) -> None:
        self.value = value
        self._log_densities = log_densities
        self.likelihood = likelihood
        self.tried: dict[float, np.ndarray] = {}

    def _try(self, places: Sequence[int]) -> None:
        if new := sorted({*map(self.value, places)} - {*self.tried}):
            self.tried.update(zip(new, self._log_densities(new), strict=True))

    def logs(self, place: int) -> np.ndarray:
        self._try([place])
        return self.tried[self.value(place)]

    def score(self, place: int) -> float:
        return self.likelihood.mean(self.logs(place))

    def best(self, place: int, *steps: int) -> int:
        """In steps of each size: go rougher while that clearly pays, and otherwise smoother."""
        for step in steps:
            self._try([place - step, place, place + step])
            while self._clearly_beats(place - step, place):
                place -= step
            while self.value(place + step) != self.value(place) and not self._clearly_beats(
                place, place + step
            ):
                place += step
        return place

    def _clearly_beats(self, rougher: int, smoother: int) -> bool:
        return self.likelihood.beats(self.logs(rougher), self.logs(smoother), ROUGHER)
