"""The log density that the other rows of a survey give to each of its first rows.

All copies of a row are left out, except those that rounding explains, and a rounded row is scored
at points spread over its step. So neither duplicates nor rounding can make a narrow window win.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dkernel.density.domains import Space
from dkernel.density.kde import Windows
from dkernel.density.shapes import log_ball
from dkernel.density.survey import Survey
from dkernel.density.trials import Likelihood
from dkernel.density.widths import Pilot, measure_pilot
from dkernel.engine.executor import run, run_locally
from dkernel.engine.nodes import Call

#: Far below the noise of a mean over a few thousand rows.
RTOL = 2e-3
#: The rows that are scored: with up to three features, and with more.
_SCORED, _SCORED_WIDE = 16384, 2048
#: The points at which all the scored rows are spread over their steps, and one row at most.
_SPREAD, _SPREAD_EACH = 1024, 64
#: In nats below its nearest-neighbour density: the most that one row can cost a window with tails,
#: and one without. No window reaches a gross outlier, which would otherwise be all that counts.
_MOST_LOSS, _MOST_BOUNDED_LOSS = 30, 6
#: The nearest rows whose differences show the shape of a window.
_SHAPE_NEIGHBORS = 24


class LeaveOneOut:
    """Scores windows on the survey's `features`, which are those that vary."""

    def __init__(self, survey: Survey, features: np.ndarray, domain: Space) -> None:
        self.survey = survey
        self.domain = domain.for_search(features)
        self.rows = np.ascontiguousarray(survey.rows[:, features])
        self.steps = survey.steps[features]
        self.count = min(len(self.rows), _SCORED if self.rows.shape[1] <= 3 else _SCORED_WIDE)
        self.likelihood = Likelihood(survey, self.count)
        rounded = survey.explained.any()
        self.repeats = int(np.clip(_SPREAD // self.count, 1, _SPREAD_EACH)) if rounded else 1
        self.positions = np.arange(self.count).repeat(self.repeats)
        # A Latin hypercube in each row's cell.
        rng = np.random.default_rng(0)
        shape = self.count, self.repeats, self.rows.shape[1]
        strata = rng.random(shape).argsort(axis=1) if self.repeats > 1 else 0
        offsets = ((strata + rng.random(shape)) / self.repeats - 0.5) * self.steps
        self.queries = self.domain.fold(self.rows[self.positions] + offsets.reshape(-1, shape[2]))
        self.floor = np.full(self.count, -np.inf)

    def pilot(self, windows: Windows) -> Pilot:
        return measure_pilot(
            self.survey, self.domain.embed(self.rows), len(self.steps), windows.whitening
        )

    def set_floor(self, windows: Windows, pilot: Pilot) -> None:
        """Once, so that all windows are scored alike."""
        features = self.rows.shape[1]
        share = pilot.neighbors.shape[1] / self.survey.counts.sum()
        volumes = log_ball(features) + features * np.log(pilot.radii[: self.count])
        loss = _MOST_LOSS if windows.shape.decay else _MOST_BOUNDED_LOSS
        self.floor = math.log(share) - volumes - windows.whitening.log_determinant - loss

    def log_densities(
        self, windows: Windows, pilot: Pilot, exponent: float, bandwidths: Sequence[float]
    ) -> list[np.ndarray]:
        """For each bandwidth, one for each scored row."""
        # A row narrows its neighbours' windows, and that would flatter it. So it is scored under
        # widths that were measured without it, and without every second row.
        folds = [np.flatnonzero(self.positions % 2 == fold) for fold in range(2)]
        work = len(folds[0]) * (len(self.rows) * (self.rows.shape[1] + 4) / 4 + 4000)
        trials = [replace(windows, bandwidths=(each,)) for each in bandwidths]
        calls = [
            Call("bandwidth", self._from_others, trial, chosen, radii, exponent, work=work)
            for trial in trials
            for chosen, radii in zip(folds, pilot.folds, strict=True)
        ]
        with run_locally():
            parts = run(calls)
        logs = np.empty((len(trials), len(self.queries)))
        logs[:, np.concatenate(folds)] = np.concatenate(parts).reshape(logs.shape)
        by_row = logs.reshape(len(trials), self.count, -1)
        return list(np.maximum(by_row, self.floor[:, None]).mean(axis=2))

    def _from_others(
        self, windows: Windows, chosen: np.ndarray, radii: np.ndarray, exponent: float
    ) -> np.ndarray:
        widths = windows.width_rule(exponent, self.steps).widths(radii)
        weights = self.survey.weights
        queries = self.queries[chosen]
        own = self.positions[chosen]
        plan = windows.plan(RTOL, len(queries), leave_out=True, single=False, reused=False)
        block = windows.prepare(plan, True, 0, self.rows, weights, *([widths] if exponent else []))
        logs = self.domain.log_sums(block, queries, own)[0] + plan.sums[0].log_peak
        explained = self.survey.explained[own]
        if explained.any():
            heights = self._log_heights(windows, queries, own[:, None], widths)[0][:, 0]
            with np.errstate(divide="ignore"):
                logs = np.logaddexp(logs, heights + np.log(explained))
        return logs - np.log(np.maximum(weights.sum() - weights[own] + explained, weights.min()))

    def _log_heights(
        self, windows: Windows, queries: np.ndarray, rows: np.ndarray, widths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of the windows of some rows at each query, and the whitened differences."""
        differences = self.domain.embed(queries)[:, None] - self.domain.embed(self.rows)[rows]
        features = differences.shape[2]
        bandwidths = widths[rows] * windows.bandwidths[0]
        differences /= windows.shape.radius(bandwidths)[..., None]
        whitened, r = windows.whitening.apply(differences.reshape(-1, features), np.zeros(features))
        r = abs(whitened).max(axis=1) if windows.shape.cube else r
        logs = windows.shape.log_heights(r).reshape(rows.shape) + windows.log_peaks(bandwidths)
        return logs, whitened.reshape(differences.shape)

    def scatter(self, windows: Windows, pilot: Pilot, exponent: float) -> np.ndarray:
        """One step of expectation-maximisation toward the covariance of the highest likelihood.

        In whitened coordinates it is Σᵢ Σⱼ pᵢⱼ ΔᵢⱼΔᵢⱼᵀ, where pᵢⱼ is row j's share of the density
        at row i, and Δᵢⱼ is their difference over j's bandwidth. Only near rows are counted, so the
        shape changes only where few rows make up a density. It uses the first half of the rows.
        """
        own = self.positions[: self.repeats * min(self.count // 2, _SCORED_WIDE)]
        rows = np.column_stack([own, pilot.neighbors[own, :_SHAPE_NEIGHBORS]])
        weights = self.survey.weights[rows]
        weights[:, 0] = self.survey.explained[own]
        widths = windows.width_rule(exponent, self.steps).widths(pilot.radii / pilot.usual)
        logs, differences = self._log_heights(windows, self.queries[: len(own)], rows, widths)
        with np.errstate(divide="ignore"):
            logs += np.log(weights / self.survey.weights.sum())
        totals = np.logaddexp.reduce(logs, axis=1)
        counted = totals > self.floor[own]
        shares = (
            np.exp(logs[counted] - totals[counted, None])
            * self.likelihood.shares[own[counted], None]
        )
        scaled = (differences[counted] * np.sqrt(shares)[..., None]).reshape(-1, self.rows.shape[1])
        return scaled.T @ scaled
