"""A similarity matrix whose entries already exist, in memory, in a store or as a dask array."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dkernel.engine.blocks import Cells
from dkernel.engine.grids import Grid
from dkernel.engine.inputs import as_rows, checked_block, working_dtype
from dkernel.engine.pairs import all_pairs
from dkernel.engine.passes import take
from dkernel.engine.persist import persist
from dkernel.engine.rows import (
    Positions,
    Rows,
    like,
    view_rows,
)
from dkernel.engine.write import Target, write
from dkernel.errors import InputError
from dkernel.matrices.kernels import KERNELS, kernel_from_json, saved_gamma
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.public import Data, Path, StorageOptions
from dkernel.matrices.reductions import EntryReduction, OverStored
from dkernel.matrices.sources import NAME, source_of
from dkernel.matrices.subset import Subset

#: Whole numbers that reach this are taken to be rounded, so mirror images may differ by one.
_QUANTISED = 100


def _checked(
    dtype: np.dtype, columns: np.ndarray, block: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    return checked_block(NAME, dtype, block, rows, columns)


class StoredMatrix(Matrix):
    """A square matrix that is read a block at a time.

    Its columns, norms and products are right whether or not it is symmetric. An approximation
    refuses asymmetry among the entries that it gathers.

    A dask array is computed once, into a temporary copy. So is a store whose chunks make its
    columns dear, once an approximation or `eigh` needs them.

    Results with a row for each of its rows are NumPy arrays if its source is in memory, and lazy
    dask arrays if that is a store or a dask array.

    Parameters
    ----------
    source : array-like, path or URL of shape (n, n)
        A NumPy, dask, zarr or xarray array, an h5py dataset or a SciPy sparse matrix, of any real
        type. Or the place of a zarr array or a ``.npy`` file.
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
        rows = as_rows(source, NAME, storage_options)
        if len(rows.shape) != 2 or rows.shape[0] != rows.shape[1] or not len(rows):
            raise InputError(
                f"The matrix has shape {rows.shape}, so it is not square, or is empty. Give an "
                "n×n similarity matrix, or pass points to KernelMatrix instead."
            )
        self.shape = len(rows), len(rows)
        self.lazy = rows.lazy
        self.dtype = working_dtype(rows.dtype, NAME)
        self.rounding = float(np.finfo(self.dtype).eps)
        self._given_dtype = rows.dtype
        self._source = source_of(rows)
        kernel = self.attributes().get("kernel") or {}
        self.known_symmetric = bool(kernel)  # dkernel wrote it, from a named kernel
        known = kernel.get("name") in KERNELS
        self.known_semidefinite = known and kernel_from_json(kernel).semidefinite
        self.gamma = saved_gamma(kernel)

    def _asymmetry_allowed(self, largest: float) -> float:
        if self._given_dtype == np.float16:
            return float(np.finfo(np.float16).eps) * largest
        unit = 1 if self._given_dtype.kind in "iu" and largest >= _QUANTISED else 0
        return max(unit, super()._asymmetry_allowed(largest))

    def transposed(self) -> StoredMatrix:
        twin = copy(self)
        twin._flipped = not (self._flipped or self.known_symmetric)
        return twin

    def sparse_rows(self) -> Rows | None:
        rows = self._source.rows
        return rows if rows.sparse and not self._flipped else None

    def prepare_passes(self) -> None:
        self._source.expect()

    def _plan_diagonal(self) -> Rows:
        return self._source.diagonal()

    def diagonal_rows(self) -> Rows:
        self._source.expect()
        return super().diagonal_rows()

    def _lines(self, indices: np.ndarray, dtype: DTypeLike, by_rows: bool) -> Rows:
        lines = self._source.lines(indices, by_rows)
        check = partial(_checked, np.dtype(dtype), indices)
        return view_rows(check, lines, Positions(len(lines)), like=like(dtype, len(indices)))

    def column_rows(self, indices: np.ndarray, dtype: DTypeLike) -> Rows:
        by_rows = self._source.cheap_rows if self.known_symmetric else self._flipped
        return self._lines(indices, dtype, by_rows)

    def _cheapest_lines(self, indices: np.ndarray, dtype: DTypeLike) -> Rows:
        self._source.expect(indices)
        return self._lines(indices, dtype, self._source.cheap_rows)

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
        bands = self._source.bands(rows.indices)
        together = np.flatnonzero(bands == bands[wanted])
        return together, self.block(rows, rows[together]).T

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
        grid = self._source.cells()
        grid.require_plannable()
        inputs = [Positions(count).replace(lazy=self.lazy), *map(persist, extras)]
        stored = OverStored(reduction, np.dtype(dtype or self.dtype))
        cells = Cells(grid.transposed() if self._flipped else grid, inputs)
        work = (work + grid.work) * count
        return all_pairs(name, stored, inputs, cells, likes, work, 0, self.known_symmetric)

    def product_rows(self, vectors: Rows) -> Rows:
        return self._source.product(vectors, not self._flipped) or super().product_rows(vectors)

    def _squared_norms(self) -> Rows:
        return self._source.squared_lengths(self._flipped) or super()._squared_norms()

    def grid(self) -> Grid:
        return self._source.squares()

    def attributes(self) -> dict[str, Any]:
        return self._source.attributes

    def to_zarr(
        self, path: Path, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> StoredMatrix:
        return write_matrix(self, Target(path, overwrite, storage_options))

    def __repr__(self) -> str:
        place = f" at {self._source.place}" if self._source.place else ""
        return f"<StoredMatrix {self.shape[0]:,} × {self.shape[1]:,}, {self.dtype}{place}>"


def write_matrix(matrix: Matrix, target: Target) -> StoredMatrix:
    matrix.require_symmetric("to_zarr")
    return StoredMatrix(write(target, "matrix", matrix.grid(), matrix.attributes()))
