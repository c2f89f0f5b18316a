"""Filters: cheap approximate distances, each with a proven bound on its error.

For every filter, a value a and the true (scaled) value t satisfy t ≤ g·a + s and a ≤ g·t + s, with
a growth g near 1 and a slack s for each query. So a row that is no farther than the k-th best is
never dropped by the limit g·t + s, nor by g²·a + (g + 1)·s from the k-th smallest value.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.cpu import machine
from dkernel.backend.cpu.geometry import (
    Differences,
    Expansion,
    Geometry,
    IntegerExpansion,
)
from dkernel.backend.cpu.kdtree import KDTree
from dkernel.backend.cpu.panels import by_lane, centred, pack
from dkernel.backend.cpu.quantising import LONGEST_QUERY, LONGEST_ROW, quantised
from dkernel.backend.cpu.rounding import rounded_terms


class Frame(NamedTuple):
    """A block's rows in the order of their tree, and what is known of their size."""

    rows: np.ndarray
    tree: KDTree
    power: float
    centre: np.ndarray
    #: No row is farther from the centre.
    radius: float


class Filter:
    """Direct differences in float64, on the points as they are. It takes any query."""

    dtype: Any = np.float64
    #: How far from the centre a query may be, once scaled.
    reach = np.inf
    #: The share of a distance by which the bound trades growth for slack.
    leeway = 2.0**-30

    def __init__(self, frame: Frame) -> None:
        self.frame, self.features = frame, frame.rows.shape[1]
        self.degree = 1 if frame.power == np.inf else frame.power
        self.geometry: Geometry = Differences(frame.power)
        self.centre, self.scale = np.zeros(self.features), 1.0

    def shift(self, lengths: np.ndarray) -> tuple[float, Any]:
        """(r, e): moving the points changes a distance t, from a query of that scaled Euclidean
        length, by at most r·t + e. The row is within t of the query, and no longer than the sum."""
        return 0.0, 0.0

    def rounding(self, lengths: np.ndarray) -> tuple[float, Any]:
        """(r, e): the arithmetic changes a value a by at most r·a + e, underflow included."""
        info = np.finfo(self.dtype)
        terms = rounded_terms(self.features) + 4 * self.degree + 8
        # The second part is for the exact key's own rounding, and for that of the limit.
        return terms * float(info.eps) + (self.features + 8) * 2.0**-50, 4 * terms * float(
            info.tiny
        )

    def margins(self, lengths: np.ndarray) -> tuple[float, np.ndarray]:
        """The growth and the slacks, from (a + b)ᵖ ≤ (1 + h)ᵖ⁻¹aᵖ + (1 + 1/h)ᵖ⁻¹bᵖ, for h > 0."""
        (stretch, moved), (relative, absolute) = self.shift(lengths), self.rounding(lengths)
        spread = 1 / (1 - stretch) ** self.degree / (1 - relative)
        growth = spread * (1 + self.leeway) ** (self.degree - 1)
        slack = spread * (1 + 1 / self.leeway) ** (self.degree - 1) * moved**self.degree
        return growth, np.broadcast_to(slack + growth * absolute, lengths.shape)

    def prepare(self) -> tuple[KDTree, dict[str, np.ndarray]]:
        """Make the rows' side now, rather than for the first query that needs it."""
        return self.tree, self.row_arrays

    def moved(self, points: np.ndarray) -> np.ndarray:
        """Leading coordinates in the filter's units. It keeps order, so boxes stay boxes."""
        if self.scale == 1 and not self.centre.any():
            return np.ascontiguousarray(points, self.dtype)
        return centred(points, self.centre[: points.shape[1]], self.scale, self.dtype)[0]

    @cached_property
    def tree(self) -> KDTree:
        tree = self.frame.tree
        boxes = self.moved(tree.boxes.reshape(-1, tree.boxes.shape[2])).reshape(tree.boxes.shape)
        thresholds = (tree.thresholds - self.centre[tree.nodes[:, -1]]) * self.scale
        return KDTree(tree.nodes, thresholds.astype(self.dtype), boxes)

    @cached_property
    def row_arrays(self) -> dict[str, np.ndarray]:
        return {"rows": self.moved(self.frame.rows)}

    def query_arrays(self, queries: np.ndarray, width: int) -> dict[str, np.ndarray]:
        return {"panels": pack(self.moved(queries), width)}


class SingleDifferences(Filter):
    """Direct differences in float32, on points that are centred and scaled if need be."""

    dtype = np.float32
    leeway = 2.0**-12
    keeps_points = True

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.offset = float(np.linalg.norm(frame.centre))
        if not (self.keeps_points and self.offset < frame.radius and 1e-3 < frame.radius < 1e4):
            self.centre, self.scale, self.offset = frame.centre, 1000 / frame.radius, 0.0
        self.reach = 1e30 ** (1 / self.degree) / self.features

    def shift(self, lengths: np.ndarray) -> tuple[float, Any]:
        unit = 1.01 * 2.0**-24
        longer = self.features**0.5 if self.frame.power < 2 else 1  # than the Euclidean length
        return unit, 2 * unit * longer * (lengths + self.offset) + 1e-30


class SingleExpansion(SingleDifferences):
    """|x|² + |y|² − 2x·y in float32."""

    keeps_points = False

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.geometry = Expansion()

    def rounding(self, lengths: np.ndarray) -> tuple[float, Any]:
        # It is off by some rounding units of (|x| + |y|)², which is at most 8|y|² + 2|x − y|².
        relative, absolute = super().rounding(lengths)
        unit = (rounded_terms(self.features) + 4) * 2.0**-24
        return relative + 2 * unit, absolute + 8 * unit * lengths**2

    def expanded(self, points: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray]:
        moved, norms = centred(points, self.centre, self.scale * factor, self.dtype)
        return moved, (norms / factor**2).astype(self.dtype)

    @cached_property
    def row_arrays(self) -> dict[str, np.ndarray]:
        return dict(
            zip(("centred_rows", "row_norms"), self.expanded(self.frame.rows, -2), strict=True)
        )

    def query_arrays(self, queries: np.ndarray, width: int) -> dict[str, np.ndarray]:
        moved, norms = self.expanded(queries, 1)
        return {
            "centred_panels": pack(moved, width),
            "query_norms": by_lane(norms, width, norms.dtype),
        }


class ShortExpansion(SingleExpansion):
    """The expansion on points rounded to 16-bit integers, where it is exact."""

    leeway = 2.0**-9

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        #: How far rounding moves a point: half a unit in each coordinate.
        self.step = self.features**0.5 / 2
        self.geometry, self.reach = IntegerExpansion(), LONGEST_QUERY - self.step
        self.scale = (LONGEST_ROW - self.step) / frame.radius

    def shift(self, lengths: np.ndarray) -> tuple[float, Any]:
        stretch, moved = super().shift(lengths)  # which covers the boxes, in float32
        return stretch, moved + 2 * self.step

    def rounding(self, lengths: np.ndarray) -> tuple[float, Any]:
        return Filter.rounding(self, lengths)

    def expanded(self, points: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray]:
        return quantised(points, self.centre, self.scale, factor)


def filters_for(frame: Frame) -> list[Filter]:
    """Those that apply, fastest first."""
    kinds: list[type[Filter]] = []
    # The scale, to the filter's power, has to stay well within float64's range.
    widest = 1e100 if frame.power <= 2 or frame.power == np.inf else 1e50
    if 1 / widest < frame.radius < widest and (frame.power <= 4 or frame.power == np.inf):
        if frame.power == 2 and frame.rows.shape[1] >= 6:
            kinds += [ShortExpansion] * machine.host().pair_products + [SingleExpansion]
        kinds.append(SingleDifferences)
    return [kind(frame) for kind in [*kinds, Filter]]
