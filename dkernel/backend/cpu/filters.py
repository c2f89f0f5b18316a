"""Filters: cheap approximate distances, each with a proven bound on its error.

For every filter, a value a and the true (scaled) value t satisfy t ≤ g·a + s and a ≤ g·t + s, with
a growth g near 1 and a slack s for each query. So a row that is no farther than the k-th best is
never dropped by the limit g·t + s, nor by g²·a + (g + 1)·s from the k-th smallest value.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dkernel.backend.cpu import machine
from dkernel.backend.cpu.boxes import bounding_box
from dkernel.backend.cpu.geometry import (
    ByteExpansion,
    Differences,
    Expansion,
    Geometry,
    IntegerExpansion,
)
from dkernel.backend.cpu.kdtree import KDTree
from dkernel.backend.cpu.panels import by_lane, centred, pack_chosen
from dkernel.backend.cpu.quantising import LONGEST_QUERY, LONGEST_ROW, as_bytes, quantised
from dkernel.backend.cpu.rounding import (
    EXPANDS_FROM_FEATURES,
    squared_distance_error,
    unit_roundoff,
)
from dkernel.backend.sharing import Share, serially, take_rows

#: With fewer features, or fewer rows for each neighbour, re-ranking what bytes let through costs
#: more than they save. Both were found on normal rows.
BYTES_FROM_FEATURES = 64
BYTES_FROM_ROWS = 2000
#: Re-ranking a row takes as long as this many more features would.
_RERANKING = 200
#: A squared distance between so many bytes fits 31 bits.
_MOST_BYTES = 32_768
#: A bound for all the queries, or for each.
Bound = float | np.ndarray
#: Queries as tiles read them, and their squared norms if the geometry takes those.
Encoded = tuple[np.ndarray, np.ndarray | None]


class TreeRows(NamedTuple):
    """A block's rows, their tree, and what is known of their size."""

    rows: np.ndarray
    tree: KDTree
    power: float
    centre: np.ndarray
    #: No row is farther from the centre.
    radius: float
    #: The rows in the tree's order, unless they lie so already. Wide rows are not worth moving.
    order: np.ndarray | None = None

    def at(self, places: np.ndarray) -> np.ndarray:
        return self.rows[places if self.order is None else self.order[places]]

    def arranged(self, arrays: dict[str, np.ndarray], share: Share) -> dict[str, np.ndarray]:
        """Arrays with an item for each row, in the tree's order."""
        if self.order is None:
            return arrays
        return {name: take_rows(array, self.order, share) for name, array in arrays.items()}


class Filter:
    """Direct differences in float64, on the points as they are. It takes any query."""

    dtype: type = np.float64
    #: How far from the centre a query may be, once scaled.
    reach = np.inf
    #: The share of a distance by which the bound trades growth for slack.
    leeway = 2.0**-30
    #: How much blunter than others it may be, and still be the fastest.
    allowance = 1

    def __init__(self, rows: TreeRows) -> None:
        self.rows = rows
        self.features = rows.rows.shape[1]
        self.degree = 1 if rows.power == np.inf else rows.power
        self.geometry: Geometry = Differences(rows.power)
        self.centre = np.zeros(self.features)
        self.scale = 1.0

    def shift(self, lengths: np.ndarray) -> tuple[float, Bound]:
        """(r, e): moving the points changes a distance t, from a query of that scaled Euclidean
        length, by at most r·t + e. The row is within t of the query, and no longer than the sum."""
        return 0.0, 0.0

    def rounding(self, lengths: np.ndarray) -> tuple[float, Bound]:
        """(r, e): the arithmetic changes a value a by at most r·a + e, underflow included."""
        expanded = type(self.geometry) is Expansion
        relative, per_norm = squared_distance_error(self.features, self.dtype, expanded=expanded)
        # Powers other than 2, the box's gap and the limit each add a few roundings, and the exact
        # key has its own. The factor 2 covers the terms of second order in u.
        u = unit_roundoff(self.dtype)
        relative = 2 * (relative + (4 * self.degree + 8) * u) + (self.features + 8) * 2.0**-50
        underflow = 2 * relative / u * float(np.finfo(self.dtype).tiny)
        return relative, underflow + 2 * per_norm * lengths**2 if expanded else underflow

    def margins(self, lengths: np.ndarray) -> tuple[float, np.ndarray]:
        """The growth and the slacks, from (a + b)ᵖ ≤ (1 + h)ᵖ⁻¹aᵖ + (1 + 1/h)ᵖ⁻¹bᵖ, for h > 0."""
        (stretch, moved) = self.shift(lengths)
        (relative, absolute) = self.rounding(lengths)
        spread = 1 / (1 - stretch) ** self.degree / (1 - relative)
        growth = spread * (1 + self.leeway) ** (self.degree - 1)
        slack = spread * (1 + 1 / self.leeway) ** (self.degree - 1) * moved**self.degree
        return growth, np.broadcast_to(slack + growth * absolute, lengths.shape)

    def suits(self, k: int) -> bool:
        """Whether it is worth using in a search of all the rows for so many."""
        return True

    def prepare(self, share: Share) -> None:
        """Make the rows' side now, rather than for the first query that needs it."""
        self.row_arrays = self.rows.arranged(self.encode_rows(self.rows.rows, share), share)

    def moved(self, points: np.ndarray, share: Share = serially) -> np.ndarray:
        """Leading coordinates in the filter's units. It keeps order, so boxes stay boxes."""
        if self.scale == 1 and not self.centre.any():
            return np.ascontiguousarray(points, self.dtype)
        return centred(points, self.centre[: points.shape[1]], self.scale, self.dtype, share)[0]

    @cached_property
    def tree(self) -> KDTree:
        tree = self.rows.tree
        boxes = self.moved(tree.boxes.reshape(-1, tree.boxes.shape[2])).reshape(tree.boxes.shape)
        thresholds = (tree.thresholds - self.centre[tree.nodes[:, -1]]) * self.scale
        return KDTree(tree.nodes, thresholds.astype(self.dtype), boxes)

    @cached_property
    def row_arrays(self) -> dict[str, np.ndarray]:
        return self.rows.arranged(self.encode_rows(self.rows.rows), serially)

    def encode_rows(self, rows: np.ndarray, share: Share = serially) -> dict[str, np.ndarray]:
        return {"rows": self.moved(rows, share)}

    @property
    def words(self) -> int:
        """The items in a row, as tiles read it."""
        return self.row_arrays[self.geometry.arrays[0]].shape[1]

    def reaches(self, queries: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Whether it takes each of some queries, which are at those distances from the centre."""
        with np.errstate(over="ignore"):
            return lengths * self.scale <= self.reach

    def encode(self, queries: np.ndarray, share: Share = serially) -> Encoded:
        return self.moved(queries, share), None

    def query_arrays(
        self, encoded: Encoded, chosen: np.ndarray, width: int
    ) -> dict[str, np.ndarray]:
        words, norms = encoded
        arrays = {self.geometry.arrays[1]: pack_chosen(words, chosen, width)}
        if norms is not None:
            arrays["query_norms"] = by_lane(norms[chosen], width, norms.dtype)
        return arrays


class SingleDifferences(Filter):
    """Direct differences in float32, on points that are centred and scaled if need be."""

    dtype = np.float32
    leeway = 2.0**-12
    keeps_points = True

    def __init__(self, rows: TreeRows) -> None:
        super().__init__(rows)
        self.offset = float(np.linalg.norm(rows.centre))
        if not (self.keeps_points and self.offset < rows.radius and 1e-3 < rows.radius < 1e4):
            self.centre = rows.centre
            self.scale = 1000 / rows.radius
            self.offset = 0.0
        self.reach = 1e30 ** (1 / self.degree) / self.features

    def shift(self, lengths: np.ndarray) -> tuple[float, Bound]:
        unit = 1.01 * 2.0**-24
        longer = self.features**0.5 if self.rows.power < 2 else 1  # than the Euclidean length
        return unit, 2 * unit * longer * (lengths + self.offset) + 1e-30


class SingleExpansion(SingleDifferences):
    """|x|² + |y|² − 2x·y in float32."""

    keeps_points = False

    def __init__(self, rows: TreeRows) -> None:
        super().__init__(rows)
        self.geometry = Expansion()

    def expanded(
        self, points: np.ndarray, factor: int, share: Share = serially
    ) -> tuple[np.ndarray, np.ndarray]:
        moved, norms = centred(points, self.centre, self.scale * factor, self.dtype, share)
        return moved, (norms / factor**2).astype(self.dtype)

    def encode_rows(self, rows: np.ndarray, share: Share = serially) -> dict[str, np.ndarray]:
        moved, norms = self.expanded(rows, -2, share)
        return {"centred_rows": moved, "row_norms": norms}

    def encode(self, queries: np.ndarray, share: Share = serially) -> Encoded:
        return self.expanded(queries, 1, share)


class ShortExpansion(SingleExpansion):
    """The expansion on points rounded to 16-bit integers, where it is exact."""

    def __init__(self, rows: TreeRows) -> None:
        super().__init__(rows)
        #: How far rounding moves a point: half a unit in each coordinate.
        self.step = self.features**0.5 / 2
        # The bound is tightest at 2 × step over a neighbour's distance, often near 4,000.
        self.leeway = max(2.0**-9, self.step / 2000)
        self.geometry = IntegerExpansion()
        self.reach = LONGEST_QUERY - self.step
        self.scale = (LONGEST_ROW - self.step) / rows.radius

    def shift(self, lengths: np.ndarray) -> tuple[float, Bound]:
        stretch, moved = super().shift(lengths)  # which covers the boxes, in float32
        return stretch, moved + 2 * self.step

    def expanded(
        self, points: np.ndarray, factor: int, share: Share = serially
    ) -> tuple[np.ndarray, np.ndarray]:
        return quantised(points, self.centre, self.scale, factor, share)


class RoundedToBytes(SingleDifferences):
    """The expansion on points rounded to a grid of 256 values a side, where it is exact.

    Its bound is the length by which rounding really moved the points, which with many features is
    close to √(d / 12), and not the worst case of √d / 2.
    """

    keeps_points = False
    allowance = 4

    def __init__(self, rows: TreeRows, share: Share) -> None:
        super().__init__(rows)
        low, high = bounding_box(rows.rows, share)
        self.scale = 255 / (high - low).max()
        self.origin = low - np.floor((255 - (high - low) * self.scale) / 2).clip(0) / self.scale
        #: No row is moved farther, nor any query that it takes. 0.65 is five standard deviations.
        self.step = (self.features / 12) ** 0.5 + 0.65
        self.leeway = 4 * self.step / (rows.radius * self.scale)
        self.geometry = ByteExpansion()

    def shift(self, lengths: np.ndarray) -> tuple[float, Bound]:
        stretch, moved = super().shift(lengths)  # which covers the boxes, in float32
        return stretch, moved + 2 * self.step

    def suits(self, k: int) -> bool:
        return self.rows.rows.size >= k * BYTES_FROM_ROWS * (self.features + _RERANKING)

    def prepare(self, share: Share) -> None:
        rounded = as_bytes(self.rows.rows, self.origin, self.scale, True, share)
        self.step = max(self.step, rounded.errors.max())
        arrays = {"centred_rows": rounded.words, "row_norms": rounded.norms}
        self.row_arrays = self.rows.arranged(arrays, share)

    def encode_rows(self, rows: np.ndarray, share: Share = serially) -> dict[str, np.ndarray]:
        rounded = as_bytes(rows, self.origin, self.scale, True, share)
        return {"centred_rows": rounded.words, "row_norms": rounded.norms}

    def reaches(self, queries: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return as_bytes(queries, self.origin, self.scale, False).errors <= self.step

    def encode(self, queries: np.ndarray, share: Share = serially) -> Encoded:
        return as_bytes(queries, self.origin, self.scale, False, share)[:2]


def filters_for(rows: TreeRows, share: Share) -> list[Filter]:
    """Those that apply, fastest first."""
    kinds: list[type[Filter]] = []
    # The scale, to the filter's power, has to stay well within float64's range.
    widest = 1e100 if rows.power <= 2 or rows.power == np.inf else 1e50
    if 1 / widest < rows.radius < widest and (rows.power <= 4 or rows.power == np.inf):
        if rows.power == 2 and rows.rows.shape[1] >= EXPANDS_FROM_FEATURES:
            if machine.host().pair_products:
                kinds.append(ShortExpansion)
            kinds.append(SingleExpansion)
        kinds.append(SingleDifferences)
    filters = [kind(rows) for kind in [*kinds, Filter]]
    count, features = rows.rows.shape
    large = count >= BYTES_FROM_ROWS and BYTES_FROM_FEATURES <= features <= _MOST_BYTES
    if large and ShortExpansion in kinds and machine.host().byte_products:
        filters.insert(0, RoundedToBytes(rows, share))
    return filters
