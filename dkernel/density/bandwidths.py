"""A window's size and shape from the data: by a rule of thumb, or by trial and error."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from dkernel.backend.windows import Omit
from dkernel.density.covariances import blend, whitening_of
from dkernel.density.kde import KDE
from dkernel.density.sample import Sample
from dkernel.density.shapes import WINDOWS, Window
from dkernel.density.trials import FEWEST, OCTAVE, SURVEYED, Climb, likelihood, rounding_steps
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows

#: The diagonal's shares in the covariances that are tried, for as long as they do better.
_BLENDS = 0, 0.03, 0.2, 0.6, 1
#: Far below the noise of a mean over a few thousand rows.
_RTOL = 2e-3
#: The most doublings or halvings from the rule of thumb.
_RANGE = 40


def rule_of_thumb(rule: str, sample: Sample, window: Window) -> float:
    """SciPy's factor, for a window of the same variance as its Gaussian."""
    count, features = sample.effective_count, sample.features
    count *= (features + 2) / 4 if rule == "silverman" else 1
    return count ** (-1 / (features + 4)) / window.deviation(features)


def _usual(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Which points lie no further outside the rows' central 98% than that range is wide."""
    ordered, tail = np.sort(rows, axis=0), max(1, len(rows) // 100)
    low, high = ordered[tail], ordered[-1 - tail]
    width = np.where(high > low, high - low, np.inf)
    return ((points >= low - width) & (points <= high + width)).all(axis=1)


@dataclass
class Choice:
    bandwidth: float
    covariance: np.ndarray
    #: Of each trial: its bandwidth, its score, and which of the covariances tried it had.
    trials: list[tuple[float, float, int]] = field(default_factory=list)


class _LeaveOneOut:
    """Scores windows by the likelihood that all other rows give to some rows."""

    def __init__(self, sample: Sample, window: Window, seed: int, lend: Callable) -> None:
        self.sample, self.window = sample, window
        positions, rows, weights = sample.some(SURVEYED, seed)
        self.enough = len(rows) >= FEWEST and bool((rows != rows[0]).any())
        if not self.enough:
            return
        self.steps, usual = rounding_steps(rows), _usual(rows, rows)
        #: Whether a few rows lie so far out that they distort the sample's covariance.
        self.strays = usual.sum() >= FEWEST and not _usual(rows, np.array(sample.extent)).all()
        core = Sample(ArrayRows(rows[usual]), ArrayRows(weights[usual])) if self.strays else sample
        self.spread = lend(core.covariance())
        count = int(np.clip(2e10 / (sample.count * (sample.features + 16)), 400, 2000))
        self.weights = weights[:count]
        self.queries = [ArrayRows(each[:count]) for each in (rows, positions, weights)]
        # As if one more sample had a very wide Gaussian window, so that no likelihood is zero.
        wide = KDE(sample, WINDOWS["gaussian"], self.spread, 3.0)
        norms = wide.whitening.apply(rows[:count], core.moments.mean)[1] / 3
        self.floor = wide.log_peaks[0] - norms**2 / 2 - math.log(sample.effective_count)

    def scores(self, covariance: np.ndarray, usual: float, bandwidths: list[float]) -> list[float]:
        omit = Omit.COPIES if self.steps is None else Omit.ITSELF
        trial = KDE(self.sample, self.window, covariance, bandwidths, _RTOL)
        logs = collect("bandwidth-trials", trial.sweep(self.queries, omit))[0].T
        logs = logs if self.window.decay else np.logaddexp(logs, self.floor)
        pairs = zip(logs, bandwidths, strict=True)
        return [likelihood(each, self.weights, usual / bandwidth) for each, bandwidth in pairs]

    def climb(self, covariance: np.ndarray, scaled: bool) -> Climb:
        """Bandwidths from Scott's on. Unless it is `scaled`, the covariance knows no units."""
        deviations = np.sqrt(covariance.diagonal())
        start, least = rule_of_thumb("scott", self.sample, self.window), 0.0
        if not scaled:
            start *= _geometric_mean(np.sqrt(self.spread.diagonal()) / deviations)
        if self.steps is not None:  # half a step smooths a lattice to a ripple of about 1%
            least = _geometric_mean((self.steps / deviations)[self.steps < np.inf]) / 2
            least /= self.window.deviation(self.sample.features)
        value = partial(_bandwidth_at, max(start, least), least)
        return Climb(value, partial(self.scores, covariance, start))


def _bandwidth_at(start: float, least: float, place: int) -> float:
    return max(least, start * 2 ** min(max(place / OCTAVE, -_RANGE), _RANGE))


def _geometric_mean(values: np.ndarray) -> float:
    return math.exp(np.log(values).mean())


def search_bandwidth(
    sample: Sample, window: Window, covariance: np.ndarray, reshape: bool, seed: int, lend: Callable
) -> Choice:
    """The best bandwidth. With `reshape`, the covariance is the sample's and others may replace it.

    `lend` makes a sample's covariance into one that a window can have.
    """
    whitening_of(covariance)
    judge = _LeaveOneOut(sample, window, seed, lend)
    if not judge.enough:
        scale = np.sqrt(lend(sample.covariance()).diagonal() / covariance.diagonal())
        scott = rule_of_thumb("scott", sample, window)
        return Choice(scott * (1 if reshape else _geometric_mean(scale)), covariance)
    tried: list[tuple[Climb, int, np.ndarray]] = []

    def improves(shape: np.ndarray, place: int, *steps: int) -> bool:
        climb = judge.climb(shape, reshape)
        tried.append((climb, place := climb.best(place, *steps), shape))
        return all(climb.score(place) >= other.score(at) for other, at, _ in tried)

    first = judge.spread if reshape and judge.strays else covariance
    improves(first, 0, OCTAVE, 4, 2)
    if reshape and sample.features > 1:
        for share in _BLENDS[1:]:
            if not improves(blend(first, share), tried[-1][1], 2):
                break
        if first is not covariance:
            improves(covariance, tried[0][1], 4, 2)
    climb, place, shape = max(tried, key=lambda each: each[0].score(each[1]))
    bandwidth = climb.value(climb.best(place, 1))
    trials = [(*each, at) for at, one in enumerate(tried) for each in sorted(one[0].scores.items())]
    return Choice(bandwidth, shape, trials)
