"""A similarity matrix whose entries already exist, in memory, in a store or as a dask array."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dkernel.engine import limits
from dkernel.engine.blocks import Cells
from dkernel.engine.grids import Grid, grid_of
from dkernel.engine.inputs import as_numbers, as_rows, checked_block, working_dtype
from dkernel.engine.nodes import Node, merged
from dkernel.engine.pairs import all_pairs
from dkernel.engine.passes import add, take
from dkernel.engine.persist import persist
from dkernel.engine.rows import (
    ArrayRows,
    ComputedRows,
    Positions,
    Rows,
    StoredRows,
    like,
    provenance,
    view_rows,
)
from dkernel.engine.snapshots import snapshot
from dkernel.engine.write import Target, write
from dkernel.errors import InputError
from dkernel.matrices.kernels import KERNELS, kernel_from_json, saved_gamma
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.public import Data, Path, StorageOptions
from dkernel.matrices.reductions import EntryReduction, OverStored
from dkernel.matrices.subset import Subset

_NAME = "The matrix"


class _StoredColumns:
    """Some columns of a stored matrix or, `by_rows`, of its transpose, as a stored array."""

    def __init__(self, matrix: Any, indices: np.ndarray, by_rows: bool) -> None:
        self.matrix, self.indices, self.by_rows = matrix, indices, by_rows
        self.shape = (matrix.shape[0], len(indices))
        self.dtype, self.location = matrix.dtype, matrix.location
        height = matrix.inner_chunks[1 if by_rows else 0]
        self.inner_chunks = (min(height, limits.block_rows(len(indices))), len(indices))

    def read(self, rows: Any) -> np.ndarray:
        if self.by_rows:
            return self.matrix.take(self.indices, rows).T
        return self.matrix.take_columns(self.indices, rows)

    def take(self, rows: np.ndarray) -> np.ndarray:
        # Cut, so that what is read of the rows between the wanted ones stays small.
        groups = np.split(rows, np.flatnonzero(np.diff(rows // self.inner_chunks[0])) + 1)
        return np.concatenate([self.read(slice(g[0], g[-1] + 1))[g - g[0]] for g in groups])


def _reordered(order: np.ndarray, block: np.ndarray) -> np.ndarray:
    return block[:, order]


def _diagonal(offset: int, length: int, cell: np.ndarray) -> np.ndarray:
    part, entries = np.zeros(length), cell.diagonal(offset)
    part[max(-offset, 0) :][: len(entries)] = entries
    return part


def _checked(
    dtype: np.dtype, columns: np.ndarray, block: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    return checked_block(_NAME, dtype, block, rows, columns)


class StoredMatrix(Matrix):
    """A square matrix that is read a block at a time.

    Its columns, norms and products are right whether or not it is symmetric. An approximation
    refuses asymmetry among the entries that it gathers.

    Results with a row for each of its rows are NumPy arrays if its source is in memory, and lazy
    dask arrays if that is a store or a dask array.

    Parameters
    ----------
    source : array-like, path or URL of shape (n, n)
        A NumPy, dask or zarr array, or a zarr array or a ``.npy`` file.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Attributes
    ----------
    shape : tuple of int
        (n, n).
    dtype : numpy.dtype
        float32 for float32 and float16 entries, and otherwise float64.
    gamma : float or None
        The kernel's γ, if `KernelMatrix.to_zarr` wrote the matrix.

    Raises
    ------
    InputError
        If the source is not a square matrix of real numbers. A value that is not finite is refused
        when it is read.
    StoreError
        If a store is missing, incomplete or damaged.

    See Also
    --------
    KernelMatrix : A matrix that is computed from points.
    approximate : A low-rank approximation of either.

    Examples
    --------
    >>> import dkernel as dk
    >>> dk.StoredMatrix([[4.0, 3.0], [3.0, 4.0]]).column_norms().tolist()
    [5.0, 5.0]
    """

    symmetric = True
    affords_passes = True
    _flipped = False

    def __init__(self, source: Data, storage_options: StorageOptions = None) -> None:
        super().__init__()
        self._source = rows = as_rows(source, _NAME, storage_options)
        if len(rows.shape) != 2 or rows.shape[0] != rows.shape[1] or not len(rows):
            raise InputError(
                f"The matrix has shape {rows.shape}, so it is not square, or is empty. Give an "
                "n×n similarity matrix, or pass points to KernelMatrix instead."
            )
        if rows.sparse:
            raise InputError("The matrix is sparse. Give a dense one, or points to KernelMatrix.")
        self.shape = len(rows), len(rows)
        self.lazy = rows.lazy
        self.dtype = working_dtype(rows.dtype, _NAME)
        self.rounding = float(np.finfo(self.dtype).eps)
        if rows.array is not None:
            self._source = snapshot(as_numbers(rows, _NAME), _NAME, copy_large=False)
        kernel = self.attributes().get("kernel") or {}
        self.known_symmetric = bool(kernel)  # dkernel wrote it, from a named kernel
        self.known_semidefinite = (
            kernel.get("name") in KERNELS and kernel_from_json(kernel).semidefinite
        )
        self.gamma = saved_gamma(kernel)

    @property
    def _cells(self) -> Grid:
        cells = self._cache.get("cells", lambda: grid_of(self._source, _NAME))
        return cells.transposed() if self._flipped else cells

    def transposed(self) -> StoredMatrix:
        twin = copy(self)
        twin._flipped = not (self._flipped or self.known_symmetric)
        return twin

    def _plan_diagonal(self) -> Rows:
        grid = self._cells
        nodes: list[Node] = []
        for start, stop in grid.spans(0):
            crossed = [span for span in grid.spans(1) if span[0] < stop and span[1] > start]
            parts = [
                grid.call("diagonal", _diagonal, (start, stop), span, start - span[0], stop - start)
                for span in crossed
            ]
            nodes.append(merged("diagonal", add, parts))
        size = grid.cell_shape[0]
        return ComputedRows(like(np.float64), self.shape[0], size, nodes, **provenance(grid))

    def column_rows(self, indices: np.ndarray, dtype: DTypeLike) -> Rows:
        if self.known_symmetric:
            return self._cheapest_lines(indices, dtype)
        return self._lines(indices, dtype, by_rows=self._flipped)

    def _cheapest_lines(self, indices: np.ndarray, dtype: DTypeLike) -> Rows:
        source, by_rows = self._source, True
        if isinstance(source, StoredRows):
            by_rows = source.stored.cheap_rows
        elif hasattr(source, "source"):
            by_rows = source.source.chunksize[0] < source.source.chunksize[1]
        return self._lines(indices, dtype, by_rows)

    def _lines(self, indices: np.ndarray, dtype: DTypeLike, by_rows: bool) -> Rows:
        """Some of the source's columns, or else the transpose of some of its rows."""
        source = self._source
        columns: Rows
        if isinstance(source, StoredRows):
            columns = StoredRows(_StoredColumns(source.stored, indices, by_rows))
        elif hasattr(source, "source"):
            distinct, order = np.unique(indices, return_inverse=True)
            array = source.source
            gathered = as_rows(array[distinct].T if by_rows else array[:, distinct], _NAME)
            columns = view_rows(
                partial(_reordered, order), gathered, like=like(array.dtype, len(order))
            )
        elif by_rows:
            columns = ArrayRows(take(source, indices).T, **provenance(source))
        else:
            picked = like(source.dtype, len(indices))
            columns = view_rows(partial(_reordered, indices), source, like=picked)
        check = partial(_checked, np.dtype(dtype), indices)
        return view_rows(check, columns, Positions(len(source)), like=like(dtype, len(indices)))

    def subset(self, indices: np.ndarray) -> Subset:
        return Subset(indices)

    def subset_diagonal(self, rows: Subset) -> np.ndarray:
        return take(self.diagonal_rows(), rows.indices)

    def subset_columns(self, columns: Subset) -> Rows:
        return self._cheapest_lines(columns.indices, np.float64)

    def block(self, rows: Subset, columns: Subset) -> np.ndarray:
        if not len(rows) or not len(columns):
            return np.empty((len(rows), len(columns)))
        return take(self.subset_columns(columns), rows.indices)

    def feature_inputs(self, landmarks: Subset) -> Rows:
        return self._cheapest_lines(landmarks.indices, self.dtype)

    def core_rows(self, rows: Subset, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        chunks = self._column_chunks(rows.indices)
        together = np.flatnonzero(chunks == chunks[wanted])
        return together, self.block(rows, rows[together]).T

    def _column_chunks(self, indices: np.ndarray) -> np.ndarray:
        """A label for each column. Those with the same label are read from the same chunks."""
        source = self._source
        if isinstance(source, StoredRows):
            return indices // source.stored.inner_chunks[0 if source.stored.cheap_rows else 1]
        if hasattr(source, "source"):
            return indices // min(source.source.chunksize)
        return np.zeros_like(indices)

    def reduce(
        self,
        name: str,
        reduction: EntryReduction,
        extras: Sequence[Rows],
        likes: Sequence[np.ndarray],
        work: float,
        dtype: DTypeLike | None = None,
    ) -> list[Rows]:
        count = self.shape[0]
        inputs = [Positions(count).replace(lazy=self.lazy), *map(persist, extras)]
        stored = OverStored(reduction, np.dtype(dtype or self.dtype))
        cells = Cells(self._cells, inputs)
        work = (work + self._cells.work) * count
        return all_pairs(name, stored, inputs, cells, likes, work, 0, self.known_symmetric)

    def grid(self) -> Grid:
        return grid_of(self._source, _NAME, square_cells=True)

    def attributes(self) -> dict[str, Any]:
        own = isinstance(self._source, StoredRows) and self._source.stored.kind == "matrix"
        return dict(self._source.stored.attrs) if own else {}  # type: ignore[attr-defined]

    def to_zarr(
        self, path: Path, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> StoredMatrix:
        return write_matrix(self, Target(path, overwrite, storage_options))

    def __repr__(self) -> str:
        place = f" at {self._source.stored.place}" if isinstance(self._source, StoredRows) else ""
        return f"<StoredMatrix {self.shape[0]:,} × {self.shape[1]:,}, {self.dtype}{place}>"


def write_matrix(matrix: Matrix, target: Target) -> StoredMatrix:
    matrix.require_symmetric("to_zarr")
    return StoredMatrix(write(target, "matrix", matrix.grid(), matrix.attributes()))
