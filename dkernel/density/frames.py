"""A block of rows in whitened coordinates, and how far rounding may have moved them there."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dkernel.backend.cpu.geometry import Expansion
from dkernel.backend.cpu.kdtree import KDTree, build_tree
from dkernel.backend.cpu.panels import by_lane, pack
from dkernel.backend.cpu.program import bind
from dkernel.backend.cpu.rounding import rounded_terms
from dkernel.backend.cpu.tile import Formula
from dkernel.backend.cpu.walk import WHOLE, plain_route, pruned_route, sweep
from dkernel.backend.cpu.whitening import whitened

#: Boxes rule out next to nothing with more features.
MOST_BOXED = 16
_EPSILON = {4: 2.0**-24, 8: 2.0**-53}


@dataclass(frozen=True, eq=False)
class Whitening:
    """The map x ↦ L⁻¹x. `lower` is as `whitened` takes it."""

    lower: np.ndarray

    @cached_property
    def exact(self) -> bool:
        """Whether it only divides by powers of two."""
        return len(self.lower) == 1 and bool((np.frexp(self.lower)[0] == 0.5).all())

    @cached_property
    def growth(self) -> float:
        """About how much solving magnifies rounding. Past the cap, differences do no better."""
        if len(self.lower) == 1:
            return 1
        from scipy.linalg.lapack import dtrtri

        inverse = dtrtri(self.lower, lower=True)[0] * np.hypot.reduce(self.lower, axis=1)
        return min(math.sqrt(np.vecdot(inverse, inverse).max()), 1e3)


def sweep_rows(
    formula: Formula,
    tree: KDTree | None,
    count: int,
    queries: np.ndarray,
    arguments: dict[str, Any],
) -> None:
    """Run a formula over `count` rows, down their tree if they have one."""
    if tree is None:
        route = plain_route(formula, count, len(queries))
    else:
        route = pruned_route(formula, tree, queries, arguments, group=4 * formula.boxed)
    sweep(route, bind(formula, arguments), np.ones(route.panels, bool), WHOLE)


def local_order(queries: np.ndarray) -> np.ndarray:
    """An order in which neighbours share a panel, and so skip the same rows."""
    return build_tree(queries, 16, queries.shape[1])[2].astype(np.intp)


class Frame:
    """Rows whitened around `centre`, or around the origin if that is None."""

    def __init__(
        self,
        whitening: Whitening,
        rows: np.ndarray,
        weights: np.ndarray | None,
        centre: np.ndarray | None,
        dtype: Any,
        indexed: bool = False,
    ) -> None:
        self.whitening, self.dtype, self.features = whitening, np.dtype(dtype), rows.shape[1]
        self.epsilon = _EPSILON[self.dtype.itemsize]
        #: Whether differences here are those of the rows themselves.
        self.exact = centre is None and whitening.exact and self.dtype == np.float64
        self.centre = np.zeros(self.features) if centre is None else centre
        (self.rows, norms), self.weights = self.place(rows), weights
        self.tree, self.order, self.farthest = None, None, norms.max()
        if indexed and self.features <= MOST_BOXED and self.farthest < 1e15:
            self.tree, self.rows, self.order = build_tree(
                self.rows, 48 + 24 * self.features, self.features
            )
            self.weights = None if weights is None else weights[self.order]

    def place(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points' coordinates, and their distances from the centre."""
        return whitened(points, self.centre, self.whitening.lower, self.dtype)

    @cached_property
    def _squares(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.rows, self.rows, dtype=np.float64)

    @cached_property
    def _positions(self) -> np.ndarray:
        """Where each row of the block now lies. An extra entry maps -1 to itself."""
        positions = np.full(len(self.rows) + 1, -1, np.int32)
        positions[slice(-1) if self.order is None else self.order] = np.arange(len(self.rows))
        return positions

    def drift(self, norms: np.ndarray, distance: Any, expanded: bool, worst: bool) -> np.ndarray:
        """How far off a distance of that size may be, from queries `norms` away from the centre.

        Unless the `worst` case is asked for, the roundings of a long sum are taken to be random.
        """
        terms = rounded_terms(self.features) ** (1 if worst else 0.5)
        moved = 0 if self.exact else self.epsilon + 2 * _EPSILON[8] * self.whitening.growth
        drift = 2 * moved * norms + (moved + terms * self.epsilon / 2) * distance
        if expanded:
            drift = drift + (terms + 3) * self.epsilon * (norms**2 / distance + distance)
        return drift

    def sweep(
        self,
        formula: Formula,
        queries: np.ndarray,
        own: np.ndarray | None,
        scale: float,
        **arguments: Any,
    ) -> None:
        """Run a formula. `own` is each query's position in the block, or -1."""
        width = formula.width
        if isinstance(formula.geometry, Expansion):
            squares = np.einsum("ij,ij->i", queries, queries, dtype=np.float64)
            arguments.update(
                centred_rows=self.rows,
                centred_panels=pack(queries * (-2 * scale), width),
                row_norms=(self._squares * scale).astype(self.dtype),
                query_norms=by_lane(squares * scale, width, self.dtype),
            )
        else:
            arguments.update(rows=self.rows, panels=pack(queries, width))
        if own is not None:
            arguments["own"] = by_lane(self._positions[own], width, self.dtype)
        sweep_rows(formula, self.tree, len(self.rows), queries, arguments | {"scale": scale})


def unit_near(bandwidth: float) -> float:
    """A power of two, by which coordinates can be divided exactly to keep them in range."""
    return 2.0 ** math.floor(math.log2(bandwidth))
