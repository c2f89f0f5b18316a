"""What densities ask of the back end: sums of windows, and nearest distinct rows, on plain blocks.

`plan_windows` describes the sums once. `WindowBlock(plan, first, rows, weights)` prepares a block
of the sample, and its `log_sums(queries)` adds up its windows as accurately as the plan asks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dkernel.backend.arrays import spatial_order
from dkernel.backend.cpu.defeatist import NearRows
from dkernel.backend.cpu.frames import Frame
from dkernel.backend.cpu.geometry import Differences
from dkernel.backend.cpu.k_smallest import KSmallest
from dkernel.backend.cpu.tile import Formula, identity
from dkernel.backend.cpu.whitening import Whitening
from dkernel.backend.cpu.window_blocks import INDEXED_QUERIES, WindowBlock, WindowPlan
from dkernel.backend.cpu.window_reductions import (
    NearestDistinct,
    WindowShape,
    arch,
    cone,
    parabola,
)
from dkernel.backend.cpu.window_sums import WindowSum

__all__ = [
    "Distinct",
    "KSmallest",
    "NearRows",
    "Whitening",
    "WindowBlock",
    "WindowPlan",
    "WindowShape",
    "arch",
    "cone",
    "nearest_distinct",
    "parabola",
    "plan_windows",
]


def plan_windows(
    window: WindowShape,
    whitening: Whitening,
    radii: Sequence[float],
    log_peaks: Sequence[float],
    *,
    leave_out: bool,
    rtol: float,
    single: bool,
    queries: int,
    reused: bool,
) -> WindowPlan:
    """Sums of one window at each of several radii, in whitened coordinates.

    Parameters
    ----------
    log_peaks
        For each radius, the log density at a window's peak. Errors are relative to log densities.
    rtol, single
        The relative error allowed. If it is zero, the error is the one promised for float32 input
        (if `single`) or for float64.
    queries, reused
        How many queries there are, and whether later ones will meet the same prepared blocks.
    """
    # Dividing by a power of two near the radius is exact, and keeps coordinates in range.
    unit = 2.0 ** math.floor(math.log2(radii[0]))
    sums = tuple(
        WindowSum(window, radius / unit, log_peak, leave_out, rtol, single)
        for radius, log_peak in zip(radii, log_peaks, strict=True)
    )
    many = queries * len(sums) >= INDEXED_QUERIES
    scaled = Whitening(whitening.lower * unit)
    return WindowPlan(scaled, sums, indexed=many or reused, transformed=many and len(sums) == 1)


class Distinct(NamedTuple):
    """For each query, among some rows."""

    #: The rows that coincide with it.
    copies: np.ndarray
    #: The least distance above zero (squared, if Euclidean), and the rows at that distance.
    least: np.ndarray
    ties: np.ndarray


def nearest_distinct(queries: np.ndarray, rows: np.ndarray, power: float = 2) -> Distinct:
    """By direct differences in float64, with a `power` of 2 or infinity."""
    features = rows.shape[1]
    unchanged = Whitening(np.ones((1, features)))
    frame = Frame(unchanged, rows, None, None, np.float64, len(queries) >= INDEXED_QUERIES)
    reduction = NearestDistinct()
    formula = Formula(Differences(power), identity, reduction, frame.dtype, features, frame.boxed)
    state = np.zeros((3, math.ceil(len(queries) / formula.width) * formula.width))
    copies, least, ties = state
    least[:] = np.finfo(np.float64).max
    order = spatial_order(queries)
    frame.sweep(formula, frame.place(queries[order]), 1.0, copies=copies, least=least, ties=ties)
    return Distinct(*state[:, np.argsort(order)])
