"""Entries of a kernel's matrix and their sums, for plain blocks of rows, dense or sparse.

A kernel is given as a `Form`. Its profile is ordinary Python, which runs on NumPy arrays and is
traced into SIMD code. It may use arithmetic, NumPy's sqrt, abs, minimum and maximum, and
`exp2_neg`.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from dkernel.backend import arrays
from dkernel.backend.cpu import pairs, sparse
from dkernel.backend.cpu.cells import squared_sums
from dkernel.backend.cpu.exact import UNDERFLOW
from dkernel.backend.cpu.profiles import LOG2_E, Form, Values, exp2_neg
from dkernel.backend.cpu.sparse import as_csr, on_features

if TYPE_CHECKING:
    from scipy.sparse import csr_array

__all__ = [
    "LOG2_E",
    "Block",
    "Form",
    "PreparedQueries",
    "Values",
    "as_csr",
    "distances_within",
    "exp2_neg",
    "on_features",
    "powered_distances",
    "squared_lengths",
    "squared_sums",
    "unit_rows",
]

#: Some rows of points.
Block: TypeAlias = "np.ndarray | csr_array"


class PreparedQueries:
    """Queries that are laid out once, to meet any number of blocks of rows.

    Dense entries are computed in `dtype`. If either side is sparse they are computed in float64,
    and the form must be one of inner products or of squared distances.
    """

    def __init__(self, form: Form, queries: Block, dtype: DTypeLike) -> None:
        self._form = form
        self._queries = queries
        self._dtype = np.dtype(dtype)

    @cached_property
    def _dense(self) -> pairs.Pairs:
        return pairs.Pairs(self._form, self._queries, self._dtype)

    @cached_property
    def _sparse(self) -> sparse.SparsePairs:
        return sparse.SparsePairs(self._queries)

    def entries(self, rows: Block, out: np.ndarray | None = None) -> np.ndarray:
        """The matrix of rows × queries. It is written into `out`, of any float type, if given."""
        if not (isinstance(rows, np.ndarray) and isinstance(self._queries, np.ndarray)):
            block = self._sparse_entries(rows)
        elif out is None or out.dtype == self._dtype:
            return self._dense.entries(rows, out)
        else:
            block = self._dense.entries(rows)
        with np.errstate(over="ignore"):
            if out is None:
                return block.astype(self._dtype, copy=False)
            out[...] = block
        return out

    def _sparse_entries(self, rows: Block) -> np.ndarray:
        if self._form.power is None:
            return self._form.apply(self._sparse.products(rows))
        assert self._form.power == 2
        return self._form.apply(self._sparse.squared_distances(rows))

    def sums(self, rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Each query's sums of entries over dense rows, in float64. No entry leaves the registers.

        There is a column for each of the rows' `weights`, or a single plain one.
        """
        return self._dense.sums(rows, weights)

    @cached_property
    def _strips(self) -> dict[int, pairs.Pairs]:
        return {
            first: pairs.Pairs(
                self._form, self._queries[first : first + pairs.MIRROR_STRIP], self._dtype
            )
            for first in range(0, len(self._queries), pairs.MIRROR_STRIP)
        }

    def mirrored_sums(
        self,
        rows: np.ndarray,
        on_diagonal: bool,
        weights: np.ndarray | None = None,
        query_weights: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`sums`, and each row's sums over the queries, from one visit to each pair.

        If `on_diagonal`, the rows are the queries, and the two add up to their sums.
        """
        query_sums = []
        row_sums = np.zeros((len(rows), 1 if weights is None else weights.shape[1]))
        for first, strip in self._strips.items():
            met = slice(first if on_diagonal else 0, None)
            down = None if weights is None else weights[met]
            across = None if query_weights is None else query_weights[first:][: len(strip.queries)]
            own, others = strip.mirrored_sums(rows[met], on_diagonal, down, across)
            query_sums.append(own)
            row_sums[met] += others
        return np.concatenate(query_sums), row_sums


def powered_distances(rows: Block, queries: Block, power: float) -> np.ndarray:
    """Σ|x − y|ᵖ for each pair, in float64 and without cancellation. Only copies give zero."""
    distances = PreparedQueries(Form(power), queries, np.float64).entries(rows)
    if power != 2 or not (isinstance(rows, np.ndarray) and isinstance(queries, np.ndarray)):
        return distances
    # Points can differ by less than 1e-162, whose square is zero, only in values about as small.
    if min(arrays.magnitudes(each)[0] for each in (rows, queries)) < 1e-140:
        distances[(distances == 0) & (powered_distances(rows, queries, 1) > 0)] = UNDERFLOW
    return distances


def distances_within(groups: np.ndarray, power: float) -> np.ndarray:
    """Σ|x − y|ᵖ among the points of each group, from groups × points × features, in float64.

    Squares are expanded about each group's first point, so they round relative to its extent.
    """
    if power != 2:
        return np.stack([powered_distances(group, group, power) for group in groups])
    centred = np.subtract(groups, groups[:, :1], dtype=np.float64)
    products = centred @ centred.swapaxes(1, 2)
    lengths = np.einsum("gii->gi", products).copy()
    products *= -2
    products += lengths[:, :, None]
    products += lengths[:, None, :]
    return np.maximum(products, 0, out=products)


def squared_lengths(rows: Block) -> np.ndarray:
    """|x|² for each row, in float64."""
    if isinstance(rows, np.ndarray):
        return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    return sparse.squared_lengths(rows)


def unit_rows(rows: Block) -> Block:
    """The rows at length 1, in float64. A zero row stays zero."""
    if isinstance(rows, np.ndarray):
        return arrays.unit_rows(rows)
    return sparse.sparse_unit_rows(rows)
