"""A block of rows in whitened coordinates, and how far rounding may have moved them there."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dkernel.backend.compiling import frozen, in_place
from dkernel.backend.cpu.geometry import Expansion
from dkernel.backend.cpu.kdtree import CHILD, START, STOP, KDTree, build_tree
from dkernel.backend.cpu.panels import by_lane, pack
from dkernel.backend.cpu.program import bind
from dkernel.backend.cpu.rounding import squared_distance_error, unit_roundoff
from dkernel.backend.cpu.tile import Formula
from dkernel.backend.cpu.walk import WHOLE, plain_route, pruned_route, sweep
from dkernel.backend.cpu.whitening import Whitening

#: With more features, a k-d tree's boxes rule out next to nothing.
_MOST_BOXED = 16
#: Squares of coordinates up to this size are finite in float32, as a tree needs them to be.
FARTHEST_INDEXED = 1e15
#: Up to this size, they stay finite once they are scaled to a window.
FARTHEST_SINGLE = 1e12

Arguments = dict[str, np.ndarray | float | None]


def sweep_rows(
    formula: Formula, tree: KDTree | None, count: int, queries: np.ndarray, arguments: Arguments
) -> None:
    """Run a formula over `count` rows, down their tree if they have one."""
    if tree is None:
        route = plain_route(formula, count, len(queries))
    else:
        route = pruned_route(formula, tree, queries, arguments, group=4 * formula.boxed)
    sweep(route, bind(formula, arguments), np.ones(route.panels, bool), WHOLE)


@in_place
def _reduce_nodes(nodes: np.ndarray, values: np.ndarray, adds: bool, out: np.ndarray) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        if child == node:
            out[node] = 0 if adds else np.inf
            for row in range(nodes[node, START], nodes[node, STOP]):
                out[node] = out[node] + values[row] if adds else min(out[node], values[row])
        else:
            out[node] = out[child] + out[child + 1] if adds else min(out[child], out[child + 1])


def node_minima(tree: KDTree, values: np.ndarray) -> np.ndarray:
    """The least of the values of each node's rows."""
    out = np.empty(len(tree.nodes), values.dtype)
    _reduce_nodes(frozen(tree.nodes), frozen(values), False, out)
    return out


def node_sums(tree: KDTree, values: np.ndarray) -> np.ndarray:
    """The sum of the values of each node's rows, in float64."""
    out = np.empty(len(tree.nodes))
    _reduce_nodes(frozen(tree.nodes), frozen(values, np.float64), True, out)
    return out


class Widths(NamedTuple):
    """Windows that differ from row to row."""

    #: The narrowest window's width over each row's own.
    ratios: np.ndarray
    #: log₂ of the highest window's peak over each row's own.
    drops: np.ndarray
    #: The power of the distance that tiles work with.
    power: int

    def pick(self, positions: np.ndarray | slice) -> "Widths":
        return Widths(self.ratios[positions], self.drops[positions], self.power)


class Placed(NamedTuple):
    """Queries in a frame's coordinates."""

    points: np.ndarray
    #: Their distances from the frame's centre.
    norms: np.ndarray
    #: If they leave themselves out: each one's position in the block, or -1.
    own: np.ndarray | None

    def pick(self, positions: np.ndarray) -> "Placed":
        own = None if self.own is None else self.own.take(positions)
        return Placed(self.points.take(positions, axis=0), self.norms.take(positions), own)


class Frame:
    """Rows whitened around `centre`, or around the origin if that is None."""

    def __init__(
        self,
        whitening: Whitening,
        rows: np.ndarray,
        weights: np.ndarray | None,
        centre: np.ndarray | None,
        dtype: DTypeLike,
        indexed: bool = False,
        widths: Widths | None = None,
    ) -> None:
        self.whitening = whitening
        self.dtype: np.dtype = np.dtype(dtype)
        self.features = rows.shape[1]
        #: Whether differences here are those of the rows themselves.
        self.exact = centre is None and whitening.exact and self.dtype == np.float64
        self.centre = np.zeros(self.features) if centre is None else centre
        self.rows, norms = whitening.apply(rows, self.centre, dtype)
        self.farthest = norms.max()
        #: The farthest that a row lies from the centre, if its window is shrunk to the narrowest.
        self.spread = np.inf if widths is None else (norms * widths.ratios).max()
        self.mass = len(rows) if weights is None else weights.sum()
        self.tree: KDTree | None = None
        self.order: np.ndarray | slice = slice(len(rows))
        if indexed and self.features <= _MOST_BOXED and self.farthest < FARTHEST_INDEXED:
            leaf = 48 + 24 * self.features
            self.tree, self.rows, self.order = build_tree(self.rows, leaf, self.features)
        self.weights = None if weights is None else weights[self.order]
        self.widths = None if widths is None else widths.pick(self.order)

    @property
    def boxed(self) -> int:
        return self.features if self.tree else 0

    def place(self, points: np.ndarray, own: np.ndarray | None = None) -> Placed:
        return Placed(*self.whitening.apply(points, self.centre, self.dtype), own)

    @cached_property
    def peaks(self) -> np.ndarray | None:
        """Each row's weight × its window's peak; None if all are 1."""
        if self.widths is None:
            return self.weights
        peaks = np.exp2(-self.widths.drops)
        return peaks if self.weights is None else peaks * self.weights

    @cached_property
    def log_peaks(self) -> np.ndarray | None:
        """−log₂ of `peaks`, which may have underflowed."""
        logs = None if self.weights is None else -np.log2(self.weights)
        if self.widths is not None:
            logs = self.widths.drops if logs is None else logs + self.widths.drops
        return None if logs is None else logs.astype(self.dtype)

    @cached_property
    def _width_arguments(self) -> Arguments:
        if self.widths is None:
            return {}
        rates = (self.widths.ratios**self.widths.power).astype(self.dtype)
        if self.tree is None:
            return {"rates": rates}
        return {
            "rates": rates,
            "node_rates": node_minima(self.tree, rates),
            "node_drops": node_minima(self.tree, self.widths.drops.astype(self.dtype)),
        }

    @cached_property
    def _squares(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.rows, self.rows, dtype=np.float64)

    @cached_property
    def positions(self) -> np.ndarray:
        """Where each row of the block now lies. An extra entry maps -1 to itself."""
        positions = np.full(len(self.rows) + 1, -1, np.int32)
        positions[self.order] = np.arange(len(self.rows))
        return positions

    def distance_error(
        self, norms: np.ndarray, distance: np.ndarray | float, expanded: bool, worst: bool
    ) -> np.ndarray:
        """How far off a distance d may be, from queries y that lie `norms` from the centre.

        Distances to rows with wider windows are shrunk in proportion, and so are their errors.
        """
        if self.widths is not None:
            # The bounds hold with the row's norm in place of the query's, if nothing overflows.
            finite = norms < (FARTHEST_SINGLE if self.dtype == np.float32 else np.inf)
            norms = np.where(finite, np.minimum(norms, self.spread), norms)
        relative, per_norm = squared_distance_error(
            self.features, self.dtype, expanded=expanded, worst=worst
        )
        # Placing moves a point by `moved` × its norm, and a row has |x| ≤ |y| + d.
        solving = 2 * unit_roundoff(np.float64) * self.whitening.growth
        moved = 0 if self.exact else unit_roundoff(self.dtype) + solving
        error = 2 * moved * norms + (moved + relative / 2) * distance
        return error + per_norm / 2 * norms**2 / distance if per_norm else error

    def sweep(
        self,
        formula: Formula,
        queries: Placed,
        scale: float,
        **arguments: np.ndarray | float | None,
    ) -> None:
        """Run a formula on the queries' distances, times `scale`, from all the rows."""
        points = queries.points
        width = formula.width
        arguments.update(self._width_arguments, scale=scale)
        if isinstance(formula.geometry, Expansion):
            squares = np.einsum("ij,ij->i", points, points, dtype=np.float64)
            arguments.update(
                centred_rows=self.rows,
                centred_panels=pack(points * (-2 * scale), width),
                row_norms=(self._squares * scale).astype(self.dtype),
                query_norms=by_lane(squares * scale, width, self.dtype),
            )
        else:
            arguments.update(rows=self.rows, panels=pack(points, width))
        if queries.own is not None:
            arguments["own"] = by_lane(self.positions[queries.own], width, self.dtype)
        sweep_rows(formula, self.tree, len(self.rows), points, arguments)
