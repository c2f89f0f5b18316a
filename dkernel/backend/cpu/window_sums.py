"""Direct window sums over one frame, each with a check of its rounding error."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dkernel.backend.cpu.frames import Frame, Placed
from dkernel.backend.cpu.geometry import Differences, Expansion
from dkernel.backend.cpu.panels import by_lane
from dkernel.backend.cpu.profiles import LOG2_E
from dkernel.backend.cpu.rounding import EXPANDS_FROM_FEATURES
from dkernel.backend.cpu.tile import Formula, identity
from dkernel.backend.cpu.window_reductions import (
    BoundedSum,
    LogSumExp,
    WindowReduction,
    WindowShape,
    root,
)

#: Half the errors that are promised for a log density, from float32 and from float64 input.
_SINGLE_TOLERANCE, _DOUBLE_TOLERANCE = 5e-5, 5e-10
#: In radii. If a flat window's edge is less certain than this, some row is likely to lie on it.
_WIDEST_EDGE = 1e-4


class CheckedSums(NamedTuple):
    logs: np.ndarray
    #: Which are accurate enough.
    sound: np.ndarray


@dataclass(frozen=True)
class WindowSum:
    """A window of one radius, and the accuracy that its sums must have."""

    window: WindowShape
    #: Of the narrowest window, in a frame's units.
    radius: float
    #: The log density at the highest window's peak.
    log_peak: float
    leave_out: bool
    rtol: float
    #: Whether the input is float32, so that less is promised.
    single: bool

    @property
    def truncation_tol(self) -> float:
        """The relative error that skipping rows, or a series, may bring."""
        return max(self.rtol / 2, 2.0**-20 if self.single and not self.rtol else 2.0**-34)

    def rounding_tol(self, log_mean: np.ndarray | float) -> np.ndarray:
        """The error that rounding may bring to the log of a mean height.

        A block whose log density is far below the whole sample's has that much less of a share,
        so a limit that holds for each block holds for their sum.
        """
        size = np.maximum(1, abs(self.log_peak + log_mean))
        if self.rtol:  # but no less than float64 can give
            return np.maximum(max(self.rtol / 4, _DOUBLE_TOLERANCE), 1e-12 * size)
        return (_SINGLE_TOLERANCE if self.single else _DOUBLE_TOLERANCE) * size

    def may_expand(self, features: int) -> bool:
        # A peak with a corner would magnify the error.
        return self.window.smooth_peak and features >= EXPANDS_FROM_FEATURES

    def rounding_error(
        self, frame: Frame, norms: np.ndarray, log_mean: np.ndarray | float, expanded: bool
    ) -> np.ndarray:
        """Rounding's effect on the log of a decaying window's sum.

        The terms' mean exponent rᵖ/p, weighted by their shares, is at most minus the log of their
        mean. An error e in that r moves it by e(r + e) for p = 2, and by e for p = 1.
        """
        power = self.window.decay
        r = (power * (1 + abs(log_mean))) ** (1 / power)
        error = frame.distance_error(norms, r * self.radius, expanded, worst=False) / self.radius
        return error * (r + error) if power == 2 else error

    def may_pass(self, frame: Frame, norms: np.ndarray, expanded: bool) -> np.ndarray:
        """The queries whose check is not sure to fail."""
        if self.window.decay:
            return self.rounding_error(frame, norms, 0, expanded) <= self.rounding_tol(0)
        slack = frame.distance_error(norms, self.radius, expanded, worst=True) / self.radius
        return slack <= (_WIDEST_EDGE if self.window.flat else self.rounding_tol(0) / 4)

    def direct(self, frame: Frame, queries: Placed, expanded: bool) -> CheckedSums:
        """The sums of all the rows that can matter."""
        if self.window.decay:
            return self._decaying(frame, queries, expanded)
        return self._bounded(frame, queries, expanded)

    def _formula(
        self, frame: Frame, reduction: WindowReduction, expanded: bool, queries: int
    ) -> Formula:
        geometry = Expansion() if expanded else Differences(np.inf if self.window.cube else 2)
        profile = root if self.window.decay == 1 else identity
        formula = Formula(geometry, profile, reduction, frame.dtype, frame.features, frame.boxed)
        # The few that an earlier means left over would waste most of a wide panel.
        wasteful = queries <= formula.lanes < formula.width
        return replace(formula, narrow=True) if wasteful else formula

    def _decaying(self, frame: Frame, queries: Placed, expanded: bool) -> CheckedSums:
        count = len(queries.points)
        reduction = LogSumExp(frame.log_peaks is not None, self.leave_out, frame.widths is not None)
        formula = self._formula(frame, reduction, expanded, count)
        totals = np.zeros(math.ceil(count / formula.width) * formula.width)
        shifts = np.full(len(totals), np.finfo(frame.dtype).max / 2, frame.dtype)
        frame.sweep(
            formula,
            queries,
            (LOG2_E / 2 if self.window.decay == 2 else LOG2_E**2) / self.radius**2,
            totals=totals,
            shifts=shifts,
            share=np.array([self.truncation_tol / frame.mass]),
            weights=frame.log_peaks,
        )
        logs = np.log(totals[:count]) - shifts[:count].astype(np.float64) / LOG2_E
        log_mean = logs - math.log(frame.mass)
        error = self.rounding_error(frame, queries.norms, log_mean, expanded)
        # An empty sum is one whose rows were all left out, or too far for float64.
        empty = (totals[:count] == 0) & (queries.norms < np.inf)
        return CheckedSums(logs, (error <= self.rounding_tol(log_mean)) | empty)

    def _bounded(self, frame: Frame, queries: Placed, expanded: bool) -> CheckedSums:
        count = len(queries.points)
        reduction = BoundedSum(
            frame.peaks is not None, self.leave_out, frame.widths is not None, self.window.shape
        )
        formula = self._formula(frame, reduction, expanded, count)
        slack = frame.distance_error(queries.norms, self.radius, expanded, worst=True)
        if frame.dtype == np.float64 and not expanded:  # direct differences are the definition
            slack = np.where(frame.exact | (queries.norms == 0), 0, slack)
        power = self.window.power
        inner = by_lane((self.radius - slack) ** power, formula.width, frame.dtype)
        outer = by_lane((self.radius + slack) ** power, formula.width, frame.dtype)
        totals, counts = np.zeros((2, len(inner)))
        frame.sweep(
            formula,
            queries,
            1.0,
            totals=totals,
            counts=counts,
            inner=inner,
            outer=outer,
            edge=self.radius**power,
            inverse_edge=1 / self.radius**power,
            weights=frame.peaks,
        )
        totals = totals[:count]
        if self.window.flat:
            return CheckedSums(np.log(totals), totals == counts[:count])
        # A row just inside the edge is dropped, and any other is off by the slope times the slack.
        error = 4 * slack / self.radius * counts[:count]
        return CheckedSums(np.log(totals), error <= self.rounding_tol(-self.log_peak) * totals)
