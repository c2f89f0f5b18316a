"""A window's size, shape and adaptivity: by a rule of thumb, or by leave-one-out likelihood."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dkernel.density.covariances import blend, is_singular
from dkernel.density.kde import KDE, Windows
from dkernel.density.leave_one_out import RTOL, LeaveOneOut
from dkernel.density.sample import Sample
from dkernel.density.shapes import Window
from dkernel.density.survey import Survey, row_keys, take_survey
from dkernel.density.trials import FEWEST, OCTAVE, ROUGHER, HillClimb, Likelihood
from dkernel.density.widths import Pilot, Widths
from dkernel.engine.persist import persist
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, like, view_rows

#: Makes a sample's covariance into one that a window can have.
Regularise = Callable[[np.ndarray], np.ndarray]

_EXPONENTS = 0.0, 0.25, 0.5, 0.75, 1.0
#: The most doublings or halvings from the rule of thumb.
_RANGE = 40
#: The most steps of expectation-maximisation. Taken much further, it flattens windows onto the
#: heaps of one feature, and ranks outliers worse.
_SHAPE_STEPS = 6
#: With fewer rows for each feature, its gains are too often chance.
_ROWS_EACH = 25
#: In standard errors: by how much a new shape must beat the last, and a bandwidth on more
#: rows the one that the survey suggests.
_RESHAPED, _REFINED = 2, 3
#: Beyond the survey: the rows held out, how many times more rows each round takes, and the
#: bandwidths that it tries.
_HELD_OUT, _GROWTH = 1024, 16
_FACTORS = np.array([1, 2**0.5, 2**-0.5, 0.5])
_LAST_KEY = 2**64 - 1
#: An atom's deviation in rounding steps, which suits an even spread over one step, and its least
#: width. Narrower ones would gain little, and cost the sums their accuracy in float32.
_ATOM_DEVIATION, _NARROWEST_ATOM = 0.3, 1e-3


def rule_of_thumb(rule: str, count: float, features: int, window: Window) -> float:
    """SciPy's factor, for a window of the same variance as its Gaussian."""
    count *= (features + 2) / 4 if rule == "silverman" else 1
    return count ** (-1 / (features + 4)) / window.deviation(features)


def _geometric_mean(values: np.ndarray) -> float:
    return math.exp(np.log(values).mean())


def _usual_covariance(survey: Survey) -> np.ndarray:
    """With each feature clipped to its central 98%, and as much again on either side."""
    ordered = np.sort(survey.rows, axis=0)
    tail = max(1, len(ordered) // 100) if len(ordered) >= FEWEST else 0
    low, high = ordered[tail], ordered[-1 - tail]
    width = np.where(high > low, high - low, np.inf)
    rows = survey.rows.clip(low - width, high + width)
    return Sample(ArrayRows(rows), ArrayRows(survey.weights)).covariance()


class _Trial(NamedTuple):
    """The best bandwidth for one shape and exponent."""

    shape: int
    exponent: float
    climb: HillClimb
    place: int

    @property
    def logs(self) -> np.ndarray:
        return self.climb.logs(self.place)

    @property
    def score(self) -> float:
        return self.climb.score(self.place)


class _Search:
    """Coordinate ascent in the bandwidth, the exponent and the shape, on a survey."""

    def __init__(self, criterion: LeaveOneOut, first: Windows, spread: np.ndarray) -> None:
        self.criterion = criterion
        self._spread = np.sqrt(spread.diagonal())
        self.shapes: list[tuple[Windows, Pilot]] = []
        self.trials: dict[tuple[int, float], _Trial] = {}
        self._add_shape(first)
        criterion.set_floor(*self.shapes[0])

    def _add_shape(self, windows: Windows) -> int:
        self.shapes.append((windows, self.criterion.pilot(windows)))
        return len(self.shapes) - 1

    def trial(self, shape: int, exponent: float, place: int, *steps: int) -> _Trial:
        windows, pilot = self.shapes[shape]
        if known := self.trials.get((shape, exponent)):
            climb = known.climb
            place = known.place
        else:
            count = self.criterion.survey.effective_count
            start = rule_of_thumb("scott", count, len(self._spread), windows.shape)
            start *= _geometric_mean(
                self._spread / np.sqrt(self.shapes[0][0].covariance.diagonal())
            )
            value = partial(_bandwidth_at, start, windows.domain.widest(windows.deviations))
            logs = partial(self.criterion.log_densities, windows, pilot, exponent)
            climb = HillClimb(value, logs, self.criterion.likelihood)
        self.trials[shape, exponent] = _Trial(shape, exponent, climb, climb.best(place, *steps))
        return self.trials[shape, exponent]

    def best_exponent(self, best: _Trial) -> _Trial:
        likelihood = self.criterion.likelihood
        for direction in (1, -1):
            at = _EXPONENTS.index(best.exponent) + direction
            while 0 <= at < len(_EXPONENTS):
                trial = self.trial(best.shape, _EXPONENTS[at], best.place, 2, 1)
                if not likelihood.beats(trial.logs, best.logs, direction * ROUGHER):
                    break
                best = trial
                at += direction
        return best

    def _with_shape(self, best: _Trial, covariance: np.ndarray) -> _Trial:
        """A trial of that shape, scaled to the determinant of the best so far."""
        last = self.shapes[best.shape][0]
        windows = replace(last, covariance=last.domain.allowed(covariance))
        excess = windows.whitening.log_determinant - last.whitening.log_determinant
        scaled = windows.covariance * math.exp(-2 * excess / len(covariance))
        shape = self._add_shape(replace(last, covariance=scaled))
        return self.trial(shape, best.exponent, best.place, 2, 1)

    def best_shape(self, best: _Trial) -> _Trial:
        likelihood = self.criterion.likelihood
        features = len(self._spread)
        first = self.shapes[0][0]
        # Half the log determinant of the correlations is what they are worth to a normal density.
        if np.log(first.covariance.diagonal()).sum() / 2 - first.whitening.log_determinant > 0.01:
            trial = self._with_shape(best, blend(first.covariance, 1))
            best = trial if trial.score > best.score else best
        # The rows that a shape is learnt from would flatter it, so the others judge it.
        unseen = np.arange(self.criterion.count) >= self.criterion.count // 2
        for _ in range(_SHAPE_STEPS if self.criterion.count >= _ROWS_EACH * features else 0):
            windows, pilot = self.shapes[best.shape]
            windows = replace(windows, bandwidths=(best.climb.value(best.place),))
            variances, axes = np.linalg.eigh(self.criterion.scatter(windows, pilot, best.exponent))
            if not variances.mean() > 0:
                break
            # Shrinkage, as if 2d more rows had shown the last shape.
            share = 4 * features / (4 * features + self.criterion.count)
            variances = variances.clip(0) / variances.mean() * (1 - share) + share
            root = windows.whitening.triangle @ axes * np.sqrt(variances)
            if is_singular(covariance := root @ root.T):
                break
            trial = self._with_shape(best, covariance)
            if not likelihood.beats(np.where(unseen, trial.logs, best.logs), best.logs, _RESHAPED):
                break
            best = trial
        return best

    def results(self) -> dict[str, np.ndarray]:
        rows = [
            (value, self.criterion.likelihood.mean(logs), trial.shape, trial.exponent)
            for trial in self.trials.values()
            for value, logs in sorted(trial.climb.tried.items())
        ]
        columns = map(np.array, zip(*rows, strict=True))
        return dict(zip(("value", "score", "covariance", "adaptive"), columns, strict=True))


def _bandwidth_at(start: float, most: float, place: int) -> float:
    return min(min(start, most) * 2 ** min(max(place / OCTAVE, -_RANGE), _RANGE), most)


class Choice(NamedTuple):
    windows: Windows
    widths: Widths | None
    trials: dict[str, np.ndarray]


def search_windows(
    sample: Sample,
    windows: Windows,
    reshape: bool,
    exponent: float | None,
    seed: int,
    regularise: Regularise,
) -> Choice:
    """The best bandwidth, and the best exponent if that is None. `windows` have a bandwidth of 1.

    With `reshape` the covariance is chosen too.
    """
    survey = take_survey(sample, seed)
    domain = windows.domain
    spread = domain.allowed(regularise(_usual_covariance(survey)))
    spread = spread * domain.scale(Sample(ArrayRows(survey.rows))) ** 2
    covariance = spread if reshape else windows.covariance
    varying = domain.varying(survey.rows)
    if survey.copies < FEWEST or len(survey.rows) < 2:
        bandwidth = rule_of_thumb("scott", sample.effective_count, sample.features, windows.shape)
        bandwidth *= _geometric_mean(np.sqrt(spread.diagonal() / covariance.diagonal()))
        windows = replace(windows, covariance=covariance)
        windows = replace(windows, bandwidths=(min(bandwidth, domain.widest(windows.deviations)),))
        none = np.empty(0)
        trials = {"value": none, "score": none, "covariance": none.astype(int), "adaptive": none}
        widths = widths_for(sample, windows, exponent or 0, seed, survey, exponent is None)
        return Choice(windows, widths, trials)

    # A constant feature would reward ever narrower windows, so the search does not see it.
    part = np.ix_(varying, varying)
    criterion = LeaveOneOut(survey, varying, domain)
    first = replace(windows, domain=criterion.domain, covariance=covariance[part])
    search = _Search(criterion, first, spread[part])
    best = search.trial(0, 0.5 if exponent is None else exponent, 0, OCTAVE, 4, 2, 1)
    if exponent is None:
        best = search.best_exponent(best)
    if reshape and np.count_nonzero(varying) > 1:
        best = search.best_shape(best)
        if exponent is None:
            best = search.best_exponent(best)
    bandwidth = best.climb.value(best.place)

    chosen, pilot = search.shapes[best.shape]
    if reshape:
        covariance = blend(covariance, 1)
        covariance[part] = chosen.covariance
    # The best bandwidth of a smooth density shrinks as n^(−1 / (d + 4)).
    bandwidth *= float(survey.share) ** (1 / (len(chosen.covariance) + 4))
    windows = replace(windows, covariance=covariance, bandwidths=(bandwidth,))
    widths = widths_for(
        sample,
        windows,
        best.exponent,
        seed,
        survey,
        exponent is None,
        pilot if varying.all() else None,
    )
    if survey.share < 0.5:
        windows = replace(
            windows, bandwidths=(_refined(sample, windows, widths, criterion, varying, seed),)
        )
    return Choice(windows, widths, search.results())


def widths_for(
    sample: Sample,
    windows: Windows,
    exponent: float,
    seed: int,
    survey: Survey,
    narrow_atoms: bool = False,
    pilot: Pilot | None = None,
) -> Widths | None:
    """None if all the windows are alike."""
    rule = windows.width_rule(exponent, survey.steps)
    atoms = np.empty((0, sample.features))
    atom_width = 1.0
    if narrow_atoms:
        atoms = survey.atoms
        atom_width = _ATOM_DEVIATION * float((survey.steps / windows.deviations).max())
    if not exponent and not len(atoms):
        return None
    atom_width = max(atom_width, _NARROWEST_ATOM ** min(1, 30 / sample.features))
    widths = Widths(sample, windows.domain, windows.whitening, rule, seed, atoms, atom_width)
    if pilot:
        widths.cache.put("pilot", pilot)
    elif exponent:
        widths.pilot(survey)
    persist(widths.rows)  # now, so that scoring stays lazy
    return widths


def _weights_between(
    least: int,
    most: int,
    atoms: np.ndarray,
    seed: int,
    rows: np.ndarray,
    weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Zero for the atoms, and unless a row's key is above `least` and up to `most`."""
    keys = row_keys(rows, seed)
    kept = (keys > least) & (keys <= most) & ~np.isin(keys, row_keys(atoms, seed))
    return np.where(kept, weights, 0)


def _refined(
    sample: Sample,
    windows: Windows,
    widths: Widths | None,
    criterion: LeaveOneOut,
    varying: np.ndarray,
    seed: int,
) -> float:
    """The bandwidth, moved for as long as more of the sample predicts some rows clearly better.

    Those rows and their copies are held out. This finds detail too fine for the survey to show.
    """
    survey = criterion.survey
    count = min(_HELD_OUT, criterion.count // 4)
    queries = survey.rows[:count].copy()
    queries[:, varying] = criterion.queries[:: criterion.repeats][:count]
    rough = replace(windows, domain=windows.domain.for_search(np.arange(sample.features)))
    likelihood = Likelihood(survey, count)
    features = np.count_nonzero(varying)
    bandwidth = windows.bandwidths[0]
    most = int(survey.keys[-1])
    for _ in range(_RANGE):
        most = min(_GROWTH * most, _LAST_KEY)
        weigh = partial(_weights_between, int(survey.keys[count - 1]), most, survey.atoms, seed)
        part = Sample(sample.points, view_rows(weigh, *sample.inputs, like=like(np.float64)))
        bandwidths = bandwidth * _FACTORS * (_LAST_KEY / most) ** (1 / (features + 4))
        trial = KDE(part, replace(rough, bandwidths=tuple(bandwidths.tolist())), widths, RTOL)
        (logs,) = collect("bandwidth", trial.log_densities(ArrayRows(queries)))
        logs += (sample.features - features) * np.log(_FACTORS)  # constant features gain nothing
        logs = np.maximum(logs.T, criterion.floor[:count])
        best = int(np.argmax(logs @ likelihood.shares))
        if not likelihood.beats(logs[best], logs[0], _REFINED):
            break
        bandwidth *= float(_FACTORS[best])
        if most == _LAST_KEY and best < len(_FACTORS) - 1:
            break
    return bandwidth
