"""A kernel between some queries and any rows, by the fastest geometry that is accurate enough."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dkernel.backend.arrays import require_width, robust_centre
from dkernel.backend.cpu.geometry import Differences, Expansion, Geometry
from dkernel.backend.cpu.panels import by_lane, centred, pack
from dkernel.backend.cpu.profiles import Form, TileProfile
from dkernel.backend.cpu.program import bind
from dkernel.backend.cpu.reductions import Entries, Sums
from dkernel.backend.cpu.rounding import (
    EXPANDS_FROM_FEATURES,
    squared_distance_error,
    unit_roundoff,
)
from dkernel.backend.cpu.tile import Formula, Reduction
from dkernel.backend.cpu.walk import BELOW, DIAGONAL, LONGEST_RUN, WHOLE, plain_route, sweep

#: With fewer queries to share the cost of centring, differences are as fast as the expansion.
_EXPANDS_FROM_QUERIES = 48
#: On the typical error: with all features equal, whose roundings agree, entries reach 0.9 of it.
_MARGIN = 1.5
#: Queries whose mirrored values are summed in the tile's own precision.
MIRROR_STRIP = 8 * LONGEST_RUN


class Pairs:
    """Queries packed once, to meet any number of blocks of rows."""

    def __init__(self, form: Form, queries: np.ndarray, dtype: Any) -> None:
        self.form = form
        self.queries = queries
        self.dtype = np.dtype(dtype)
        count, features = queries.shape
        geometry = Geometry() if form.power is None else Differences(form.power)
        profile = TileProfile(form.profile, scales=form.power is None)
        self.formula = Formula(geometry, profile, Entries(), self.dtype, features)
        self.width = self.formula.width
        self._numbers = {"scale": form.scale}
        #: The panels on which the expansion is accurate enough.
        self._safe: Any = np.zeros(-(-count // self.width), bool)
        self._lanes = len(self._safe) * self.width
        if form.allowance and features >= EXPANDS_FROM_FEATURES and count >= _EXPANDS_FROM_QUERIES:
            assert form.power == 2
            self._prepare_expansion()

    def _prepare_expansion(self) -> None:
        # For a row near enough to count, the error goes with |y|² of the centred query y. It grows
        # with the distance, but more slowly than any profile falls. Centring adds two roundings.
        self._centre = robust_centre(self.queries)
        queries, norms = centred(self.queries, self._centre, self.form.scale**0.5, self.dtype)
        error = squared_distance_error(
            self.formula.features, self.dtype, expanded=True, worst=False
        )
        largest = self.form.allowance / (_MARGIN * error.per_norm / unit_roundoff(self.dtype) + 2)
        self._safe = by_lane(norms <= largest, self.width, bool).reshape(-1, self.width).all(axis=1)
        if self._safe.any():
            with np.errstate(over="ignore"):  # only in panels that are not safe
                self._expanded = {
                    "centred_panels": pack(queries * -2, self.width),
                    "query_norms": by_lane(norms, self.width, self.dtype),
                }

    @cached_property
    def _panels(self) -> np.ndarray:
        return pack(self.queries.astype(self.dtype, copy=False), self.width)

    def variants(self, rows: np.ndarray) -> list[tuple[Formula, dict[str, Any], np.ndarray]]:
        """For each geometry in use: its formula, its arguments and the panels that it serves."""
        require_width(rows.shape, self.formula.features)
        variants = []
        left = np.ones_like(self._safe)
        if self._safe.any():
            shifted, norms = centred(rows, self._centre, self.form.scale**0.5, self.dtype)
            if norms.max() < 1e30:  # nothing overflows
                arrays = {"centred_rows": shifted, "row_norms": norms.astype(self.dtype)}
                formula = replace(self.formula, geometry=Expansion())
                variants.append((formula, self._numbers | self._expanded | arrays, self._safe))
                left = ~self._safe
        if left.any():
            arrays = {"rows": np.ascontiguousarray(rows, self.dtype), "panels": self._panels}
            variants.append((self.formula, self._numbers | arrays, left))
        return variants

    def sweep(self, rows: np.ndarray, *jobs: tuple[Reduction, int], **arguments: Any) -> None:
        """Run each (reduction, part of the sweep) over all pairs of a row and a query."""
        route = plain_route(self.formula, len(rows), len(self.queries))
        for formula, arrays, panels in self.variants(rows):
            for reduction, part in jobs:
                tile = bind(replace(formula, reduction=reduction), arrays | arguments)
                sweep(route, tile, panels, part)

    def entries(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The matrix of rows × queries."""
        shape = len(rows), len(self.queries)
        out = np.empty(shape, self.dtype) if out is None else out
        assert out.shape == shape
        self.sweep(rows, (Entries(), WHOLE), out=out, columns=shape[1])
        return out

    def _sum(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None,
        jobs: list[tuple[bool, int]],
        **arguments: np.ndarray,
    ) -> np.ndarray:
        """Each job says whether it is mirrored, and gives a part of the sweep."""
        columns = 0 if weights is None else weights.shape[1]
        totals = np.zeros((columns or 1, self._lanes))
        if weights is not None:
            assert len(weights) == len(rows)
            arguments["row_weights"] = np.ascontiguousarray(weights, self.dtype)
        reductions = ((Sums(mirrored, columns), part) for mirrored, part in jobs)
        self.sweep(rows, *reductions, totals=totals, stride=self._lanes, **arguments)
        return totals[:, : len(self.queries)].T

    def sums(self, rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Each query's sums over the rows: one for each column of their weights, or a plain one."""
        return self._sum(rows, weights, [(False, WHOLE)])

    def mirrored_sums(
        self,
        rows: np.ndarray,
        on_diagonal: bool,
        weights: np.ndarray | None,
        query_weights: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sums for the queries and for the rows, from one visit to each pair.

        If `on_diagonal`, the queries are the first rows. Unless they are also the last rows of the
        whole matrix, their number is a multiple of `LONGEST_RUN`, so no lane is spare.
        """
        jobs = [(False, DIAGONAL), (True, BELOW)] if on_diagonal else [(True, WHOLE)]
        count = 1 if weights is None else weights.shape[1]
        row_totals = np.zeros((len(rows), count, self.formula.lanes), self.dtype)
        by_query = np.zeros((count, self._lanes), self.dtype)
        if query_weights is not None:
            by_query[:, : len(self.queries)] = query_weights.T
        totals = self._sum(rows, weights, jobs, row_totals=row_totals, query_weights=by_query)
        return totals, np.einsum("ijk->ij", row_totals)
