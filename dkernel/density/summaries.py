"""A block's crowded rows replaced by a series for each small cell, for Gaussian windows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkernel.backend.arrays import robust_centre
from dkernel.backend.cpu.geometry import Differences
from dkernel.backend.cpu.kdtree import KDTree, build_tree
from dkernel.backend.cpu.panels import pack
from dkernel.backend.cpu.profiles import LOG2_E
from dkernel.backend.cpu.series import ORDERS, Series, cell_labels, cell_series, exponents
from dkernel.backend.cpu.tile import Formula, identity
from dkernel.density.attempts import Queries, Summation
from dkernel.density.frames import Frame, sweep_rows


def _side(features: int, slip: float) -> float:
    """In bandwidths: the side of cells whose bound, amid evenly spread rows, is well within `slip`.

    It decides only the speed. Every query checks its own bound.
    """
    order = ORDERS[features]
    log_moment = math.lgamma((order + features) / 2) - math.lgamma(features / 2)
    usual = 2 ** (order / 2) * math.exp(log_moment) / math.factorial(order)
    return min(1, 2 * (slip / usual) ** (1 / order) / math.sqrt(features))


@dataclass(frozen=True)
class Summary:
    tree: KDTree
    centres: np.ndarray
    series: np.ndarray
    mass: float

    def attempt(self, task: Summation, frame: Frame, queries: Queries, own: Any) -> tuple[Any, Any]:
        """As `Summation.attempt`. `own` is the weight that each query leaves out."""
        count, features = queries.points.shape
        formula = Formula(Differences(2), identity, Series(), frame.dtype, features, features)
        panels = pack(queries.points, formula.width)
        totals, errors = np.zeros((2, len(panels) * formula.width))
        arguments = {
            "rows": self.centres,
            "series": self.series,
            "panels": panels,
            "totals": totals,
            "errors": errors,
            "scale": LOG2_E / 2 / task.radius**2,
            "margin": float(self.series[:, -1].max()) / 2,
            "share": task.slip / 4 / self.mass,
        }
        sweep_rows(formula, self.tree, len(self.centres), queries.points, arguments)
        totals, others = totals[:count], totals[:count] - own
        logs = np.log(others)
        log_mean = logs - math.log(self.mass)
        # The last term covers the cells that were too far to be evaluated.
        bound = errors[:count] + task.slip / 4 * totals + 2.0**-90 * self.mass
        rounding = task.error(frame, queries.norms, log_mean, False) * totals / others
        return logs, (bound <= task.slip * others) & (rounding <= task.allowed(log_mean))


def summarise(task: Summation, frame: Frame) -> Summary | None:
    """None unless cells are crowded enough to be faster than their rows."""
    if task.window.name != "gaussian" or frame.features not in ORDERS or frame.tree is None:
        return None
    side = _side(frame.features, task.slip) * task.radius
    labels = cell_labels(frame.rows, robust_centre(frame.rows), side)
    sizes = np.bincount(labels)
    # Queries tend to lie where the rows do, so what counts is the crowd around the usual row.
    if sizes @ sizes < len(labels) * (len(exponents(frame.features)) + 45) / 9:
        return None
    sums = np.stack([np.bincount(labels, column) for column in frame.rows.T], axis=1)
    centres = (sums / sizes[:, None]).astype(frame.dtype)
    weights = np.ones(len(labels)) if frame.weights is None else frame.weights
    series = cell_series(frame.rows, weights, labels, centres, task.radius)
    tree, centres, order = build_tree(centres, 12, frame.features)
    return Summary(tree, centres, series[order].astype(frame.dtype), float(weights.sum()))
