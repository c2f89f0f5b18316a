"""Trial and error: what the searches for a bandwidth and for a number of bins have in common."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows
from dkernel.neighbors.search import Searcher

#: The rows that show a sample's scale and rounding.
SURVEYED = 16384
#: With fewer rows than this, scores are mostly noise and a rule of thumb does better.
FEWEST = 8
#: Candidates lie on a grid with this many steps to each doubling. On a grid, the rounding of their
#: scores hardly ever changes which one wins.
OCTAVE = 8


def likelihood(logs: np.ndarray, weights: np.ndarray, narrowing: float) -> float:
    """The mean log density without the worst 1% of the weight, or the worst row if that is more.

    Dropping the tails favours narrow windows, and so does chance where the mean is nearly flat.
    So a candidate `narrowing` times narrower than a rule of thumb pays about two nats in all for
    each halving, which is next to nothing beside the gain from any real detail.
    """
    penalty = 1.5 * (math.hypot(1, 2 * math.log(max(narrowing, 1))) - 1) / len(logs)
    order = np.argsort(logs)[1:]
    shares = np.cumsum(weights[order[::-1]])
    kept = order[::-1][: max(1, np.searchsorted(shares, 0.99 * weights.sum(), "right"))]
    return float(np.average(logs[kept], weights=weights[kept])) - penalty


class Climb:
    """A search for the place on a grid whose value scores best. No value is scored twice."""

    def __init__(
        self, value: Callable[[int], Any], score: Callable[[list], Sequence[float]]
    ) -> None:
        self.value, self._score = value, score
        self.scores: dict[Any, float] = {}

    def score(self, place: int) -> float:
        return self.scores[self.value(place)]

    def best(self, place: int, *steps: int) -> int:
        """Go uphill in steps of each size in turn. Longer steps look further ahead."""
        for step in steps:
            reach, previous = (0, 1, -1, 2, -2)[: 5 if step >= OCTAVE else 3], None
            while place != previous:
                around = [place + step * each for each in reach]
                if new := sorted({*map(self.value, around)} - {*self.scores}):
                    self.scores.update(zip(new, self._score(new), strict=True))
                previous, place = place, max(around, key=self.score)
        return place


def rounding_steps(rows: np.ndarray) -> np.ndarray | None:
    """Each feature's step (infinite if it is constant), if rounding explains the repeated rows.

    It does if most distinct rows are one step from another. Otherwise repeats are duplicates,
    which say nothing about how fine the density is.
    """
    distinct = np.unique(rows.astype(np.float64), axis=0)
    if len(distinct) in (1, len(rows)):
        return None
    gaps = [np.diff(np.unique(column)) for column in distinct.T]
    steps = np.array([np.sort(each)[len(each) // 10] if len(each) else np.inf for each in gaps])
    points = (distinct - distinct[0]) / steps
    queries = ArrayRows(np.ascontiguousarray(points[:: 1 + len(points) // 256]))
    distances = Searcher(ArrayRows(points), "chebyshev").nearest(queries, 2)[0]
    return steps if np.median(collect("survey", distances)[0][:, 1]) < 1.5 else None
