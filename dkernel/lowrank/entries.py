"""The few entries of a matrix that selection looks at, whether they are computed or stored."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.passes import check, reduce_rows, sample_positions, take
from dkernel.engine.persist import persist
from dkernel.engine.readers import join
from dkernel.engine.rows import Positions, Rows, like, view_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.errors import InputError
from dkernel.lowrank.core import not_semidefinite, require_symmetric
from dkernel.matrices.computed import KernelMatrix, similarity_rows
from dkernel.matrices.kernels import Kernel, NamedKernel
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.stored import StoredMatrix


@dataclass(frozen=True)
class Sample:
    """Some rows of the matrix, which are also columns: their indices and, if it is computed,
    their points."""

    indices: np.ndarray
    points: Any = None

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, which: Any) -> Sample:
        return Sample(self.indices[which], None if self.points is None else self.points[which])

    def __add__(self, other: Sample) -> Sample:
        if not len(self):
            return other
        points = None if self.points is None else join([self.points, other.points])
        return Sample(np.concatenate([self.indices, other.indices]), points)


def squares(rows: np.ndarray) -> np.ndarray:
    """Each row's sum of squares."""
    return np.einsum("ij,ij->i", rows, rows)


def _check_diagonal(diagonal: np.ndarray, positions: np.ndarray) -> int:
    if diagonal[at := diagonal.argmin()] < 0:
        raise not_semidefinite(f"its diagonal holds {diagonal[at]:.3g} in row {positions[at]}")
    return 0


def out_of_range() -> InputError:
    return InputError(
        "The matrix's entries are too small or too large for their squares to be summed. Scale "
        "the features, or the matrix, toward 1."
    )


class Entries:
    """A symmetric matrix, seen through samples of its rows."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.n = matrix, matrix.shape[0]
        self.kernel: Kernel | None = None
        self._points: Rows | None = None
        if isinstance(matrix, KernelMatrix):
            self.kernel, self._points = matrix.kernel, matrix.points
        #: The values in a point.
        self.width = self._points.width if self._points else 1
        #: The rounding unit of the entries. Computed ones can be had in float64 from any points.
        self.rounding = float(np.finfo(np.float64 if self.kernel else matrix.dtype).eps)

    @cached_property
    def diagonal(self) -> Rows:
        if not (self._points and self.kernel and self.kernel.of_distance):
            return persist(self.matrix.diagonal_rows(), "diagonal")
        check(self._points)  # as computing it would
        ones = view_rows(self.kernel.diagonal, Positions(self.n), like=like(np.float64))
        return ones.replace(work=limits.READ_WORK)

    @cached_property
    def by_diagonal(self) -> WeightedSampler:
        """Draws rows in proportion to the diagonal."""
        reduce_rows("check-diagonal", _check_diagonal, self.diagonal, Positions(self.n))
        lottery = WeightedSampler(self.diagonal)
        if not lottery.total:
            self.require_range(self.sample(sample_positions(self.n, 256)), np.zeros(1))
            raise InputError(
                "The matrix's diagonal is all zero, so it is either zero or not positive "
                "semidefinite. Give similarities from a kernel, rather than distances or a "
                "graph's edges."
            )
        return lottery

    def require_range(self, rows: Sample, diagonal: np.ndarray) -> None:
        """Refuse a matrix whose products and errors would underflow or overflow."""
        largest = np.abs(diagonal).max()
        if largest:
            least = 1e-32 if self.matrix.dtype == np.float32 else 1e-130
            if not least < largest < 1e140:
                raise out_of_range()
        elif isinstance(self.kernel, NamedKernel) and abs(rows.points).max():
            raise out_of_range()

    def probabilities(self) -> Rows:
        """The columns' probabilities. In float32, rounding would decide the order of equal ones."""
        matrix = self.matrix
        if isinstance(matrix, KernelMatrix) and matrix.dtype == np.float32:
            matrix = matrix.widened
        return matrix.probability_rows()

    def sample(self, indices: np.ndarray) -> Sample:
        return Sample(indices, None if self._points is None else take(self._points, indices))

    def diagonal_of(self, rows: Sample) -> np.ndarray:
        if self.kernel:
            return self.kernel.diagonal(rows.points)
        return take(self.diagonal, rows.indices)

    def block(self, rows: Sample, columns: Sample) -> np.ndarray:
        """A new float64 array of the entries where some rows and columns meet."""
        if not len(rows) or not len(columns):
            return np.empty((len(rows), len(columns)))
        if self.kernel:
            return self.kernel(rows.points, columns.points)
        return take(self.matrix.sampled_rows(columns.indices, np.float64), rows.indices)

    def diagonal_block(self, rows: Sample) -> np.ndarray:
        """Where some rows meet their own columns, which shows whether the matrix is symmetric."""
        block = self.block(rows, rows)
        if not (self.kernel and self.kernel.symmetric):
            require_symmetric(block, rows.indices)
        return block

    def rows_with(self, rows: Sample, at: int) -> tuple[Any, np.ndarray]:
        """Which rows of `diagonal_block` come at no further cost with that one, and their entries.

        Of a store, they are those in the same chunk.
        """
        if not isinstance(self.matrix, StoredMatrix):
            return slice(None), self.diagonal_block(rows)
        chunks = self.matrix.column_chunks(rows.indices)
        together = np.flatnonzero(chunks == chunks[at])
        return together, self.block(rows, rows[together]).T

    def column_rows(self, columns: Sample, dtype: Any = np.float64) -> Rows:
        if self.kernel and self._points:
            return similarity_rows(self.kernel, self._points, columns.points, dtype)
        return self.matrix.sampled_rows(columns.indices, dtype)

    def inputs(self, landmarks: Sample) -> Rows:
        """What a `FeatureMap` takes for the matrix's own rows: points, or else similarities."""
        return self._points or self.matrix.sampled_rows(landmarks.indices, self.matrix.dtype)
