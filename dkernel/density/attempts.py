"""One try at some queries' sums over a block: the sums' logs, and which of them can be trusted."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.cpu.geometry import Differences, Expansion
from dkernel.backend.cpu.panels import by_lane
from dkernel.backend.cpu.profiles import LOG2_E
from dkernel.backend.cpu.tile import Formula, identity
from dkernel.backend.cpu.windows import Bounded, Decays, Omit, WindowSums, root
from dkernel.density.frames import Frame
from dkernel.density.windows import Window

#: With fewer features, differences are as fast as the expansion.
_EXPANDS_FROM = 6


class Queries(NamedTuple):
    """In a frame's coordinates."""

    points: np.ndarray
    norms: np.ndarray
    #: Each one's position in the block or -1, if they leave themselves out.
    own: np.ndarray | None

    def pick(self, positions: np.ndarray) -> "Queries":
        return Queries(*(each if each is None else each.take(positions, axis=0) for each in self))  # type: ignore


@dataclass(frozen=True)
class Summation:
    """A window of one radius, and the accuracy that its sums must have."""

    window: Window
    #: In a frame's units.
    radius: float
    #: The log density at the window's peak.
    log_peak: float
    omit: Omit
    rtol: float
    #: Whether the input is float32, so that less is promised.
    single: bool

    @property
    def slip(self) -> float:
        """The relative error that skipping rows, or a series, may bring."""
        return max(self.rtol / 2, 2.0**-20 if self.single and not self.rtol else 2.0**-42)

    def allowed(self, log_mean: Any) -> Any:
        """The error that rounding may bring to the log of a mean height.

        A block whose log density is far below the whole sample's has that much less of a share,
        so a limit that holds for each block holds for their sum.
        """
        size = np.maximum(1, abs(self.log_peak + log_mean))
        if self.rtol:  # but no less than float64 can give
            return np.maximum(max(self.rtol / 4, 5e-10), 1e-12 * size)
        return (5e-5 if self.single else 5e-10) * size

    def may_expand(self, features: int) -> bool:
        # A peak with a corner, or a test for a distance of zero, would magnify the error.
        smooth = self.window.name not in ("exponential", "linear", "box")
        return smooth and features >= _EXPANDS_FROM and self.omit is not Omit.COPIES

    def error(self, frame: Frame, norms: np.ndarray, log_mean: Any, expanded: bool) -> np.ndarray:
        """Rounding's effect on the log of a decaying window's sum.

        The terms' mean exponent, weighted by their shares, is at most minus the log of their mean.
        """
        power = self.window.decay
        r = (power * (1 + abs(log_mean))) ** (1 / power)
        drift = frame.drift(norms, r * self.radius, expanded, worst=False) / self.radius
        return drift * (r + drift) if power == 2 else drift

    def promising(self, frame: Frame, norms: np.ndarray, expanded: bool) -> np.ndarray:
        """The queries that are not sure to fail."""
        if self.window.decay:
            return self.error(frame, norms, 0, expanded) <= self.allowed(0)
        slack = frame.drift(norms, self.radius, expanded, worst=True) / self.radius
        return slack <= (1e-4 if self.window.flat else self.allowed(0) / 4)

    def attempt(self, frame: Frame, queries: Queries, expanded: bool) -> tuple[Any, Any]:
        """The logs of the sums, and a mask of those that are accurate enough."""
        return (self._decays if self.window.decay else self._bounded)(frame, queries, expanded)

    def _formula(self, frame: Frame, reduction: WindowSums, expanded: bool) -> Formula:
        geometry = Expansion() if expanded else Differences(np.inf if self.window.cube else 2)
        profile = root if self.window.decay == 1 else identity
        boxed = frame.features if frame.tree else 0
        return Formula(geometry, profile, reduction, frame.dtype, frame.features, boxed)

    def _decays(self, frame: Frame, queries: Queries, expanded: bool) -> tuple[Any, Any]:
        weighted, count = frame.weights is not None, len(queries.points)
        formula = self._formula(frame, Decays(weighted, self.omit), expanded)
        mass = frame.weights.sum() if frame.weights is not None else len(frame.rows)
        lanes = -(-count // formula.width) * formula.width
        totals, shifts = np.zeros(lanes), np.full(lanes, np.finfo(frame.dtype).max / 2, frame.dtype)
        frame.sweep(
            formula,
            queries.points,
            queries.own,
            (LOG2_E / 2 if self.window.decay == 2 else LOG2_E**2) / self.radius**2,
            totals=totals,
            shifts=shifts,
            share=np.array([self.slip / mass]),
            weights=None if frame.weights is None else -np.log2(frame.weights).astype(frame.dtype),
        )
        logs = np.log(totals[:count]) - shifts[:count].astype(np.float64) / LOG2_E
        log_mean = logs - math.log(mass)
        error = self.error(frame, queries.norms, log_mean, expanded)
        # An empty sum is one whose rows were all left out, or too far for float64.
        empty = (totals[:count] == 0) & (queries.norms < np.inf)
        return logs, (error <= self.allowed(log_mean)) | empty

    def _bounded(self, frame: Frame, queries: Queries, expanded: bool) -> tuple[Any, Any]:
        window, count = self.window, len(queries.points)
        reduction = Bounded(frame.weights is not None, self.omit, window.shape)
        formula = self._formula(frame, reduction, expanded)
        slack = frame.drift(queries.norms, self.radius, expanded, worst=True)
        if frame.dtype == np.float64 and not expanded:  # direct differences are the definition
            slack = np.where(frame.exact | (queries.norms == 0), 0, slack)
        power = 1 if window.cube else 2
        inner, outer = (
            by_lane((self.radius + sign * slack) ** power, formula.width, frame.dtype)
            for sign in (-1, 1)
        )
        totals, counts, edge = np.zeros(len(inner)), np.zeros(len(inner)), self.radius**power
        arrays = {"totals": totals, "counts": counts, "inner": inner, "outer": outer}
        numbers = {"edge": edge, "inverse_edge": 1 / edge, "weights": frame.weights}
        frame.sweep(formula, queries.points, queries.own, 1.0, **arrays, **numbers)
        totals, counts = totals[:count], counts[:count]
        if window.flat:
            return np.log(totals), totals == counts
        # A row just inside the edge is dropped, and any other is off by the slope times the slack.
        error = 4 * slack / self.radius * counts
        return np.log(totals), error <= self.allowed(-self.log_peak) * totals
