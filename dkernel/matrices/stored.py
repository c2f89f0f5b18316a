"""A similarity matrix whose entries already exist, in memory, in a store or as a dask array."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.grids import CellVisit, Grid, grid_of, grid_sums
from dkernel.engine.nodes import Node, merged
from dkernel.engine.passes import add
from dkernel.engine.results import keep
from dkernel.engine.rows import (
    ArrayRows,
    ComputedRows,
    Positions,
    Rows,
    StoredRows,
    like,
    view_rows,
)
from dkernel.engine.sources import as_numbers, as_rows, checked_block, working_dtype
from dkernel.errors import InputError
from dkernel.matrices.matrix import Matrix

_NAME = "The matrix"


class _StoredColumns:
    """Some columns of a stored symmetric matrix, as a stored array of their own.

    They are read as rows where the store's chunks make that cheaper.
    """

    def __init__(self, matrix: Any, indices: np.ndarray) -> None:
        self.matrix, self.indices = matrix, indices
        self.shape = (matrix.shape[0], len(indices))
        self.dtype, self.location = matrix.dtype, matrix.location
        height = matrix.inner_chunks[1 if matrix.cheap_rows else 0]
        self.inner_chunks = (min(height, limits.block_rows(len(indices))), len(indices))

    def read(self, rows: Any) -> np.ndarray:
        if self.matrix.cheap_rows:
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


def _in_precision(visit: CellVisit, dtype: np.dtype, cell: np.ndarray, *others: Any) -> Any:
    return visit(cell.astype(dtype, copy=False), *others)


def _checked(
    dtype: np.dtype, columns: np.ndarray, block: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    return checked_block(_NAME, dtype, block, rows, columns)


class StoredMatrix(Matrix):
    """A square, symmetric matrix that is read a block at a time.

    Symmetry is taken on trust, so that a scan reads one triangle and a column can be read as a
    row. An approximation checks it on the columns that it gathers.

    Parameters
    ----------
    source
        A NumPy, dask or zarr array, or the path or URL of a zarr array or a ``.npy`` file.
    storage_options
        Passed to fsspec for a URL.

    Examples
    --------
    >>> StoredMatrix([[4.0, 3.0], [3.0, 4.0]]).column_norms().tolist()
    [5.0, 5.0]
    """

    symmetric = True

    def __init__(self, source: Any, storage_options: Any = None) -> None:
        self._source = rows = as_rows(source, _NAME, storage_options)
        if len(rows.shape) != 2 or rows.shape[0] != rows.shape[1] or not len(rows):
            raise InputError(
                f"The matrix has shape {rows.shape}, so it is not square, or is empty. Give an "
                "n×n similarity matrix, or pass points to KernelMatrix instead."
            )
        if rows.sparse:
            raise InputError("The matrix is sparse. Give a dense one, or points to KernelMatrix.")
        self.shape, self.lazy = (len(rows), len(rows)), rows.lazy
        self.dtype = working_dtype(rows.dtype, _NAME)
        if rows.array is not None:
            as_numbers(rows, _NAME)
        kernel = self.attributes().get("kernel") or {}
        self.gamma = None if kernel.get("name") in ("linear", "cosine") else kernel.get("gamma")

    @cached_property
    def _cells(self) -> Grid:
        return grid_of(self._source, _NAME)

    @cached_property
    def _diagonal(self) -> Rows:
        grid = self._cells
        nodes: list[Node] = []
        for start, stop in grid.spans(0):
            crossed = [span for span in grid.spans(1) if span[0] < stop and span[1] > start]
            parts = [
                grid.call("diagonal", _diagonal, (start, stop), span, start - span[0], stop - start)
                for span in crossed
            ]
            nodes.append(merged("diagonal", add, parts))
        diagonal = ComputedRows(like(np.float64), self.shape[0], grid.cell_shape[0], nodes)
        diagonal.inherit([self._source])
        return diagonal

    def diagonal_rows(self) -> Rows:
        return keep(self._diagonal, "diagonal")

    def column_rows(self, indices: np.ndarray, dtype: Any) -> Rows:
        source = self._source
        columns: Rows
        if isinstance(source, StoredRows):
            columns = StoredRows(_StoredColumns(source.stored, indices))
        elif isinstance(source, ArrayRows):
            columns = ArrayRows(source.array[indices].T)
        else:
            distinct, order = np.unique(indices, return_inverse=True)
            array = source.source  # type: ignore[attr-defined]
            by_rows = array.chunksize[0] < array.chunksize[1]
            gathered = as_rows(array[distinct].T if by_rows else array[:, distinct], _NAME)
            columns = view_rows(
                partial(_reordered, order), gathered, like=like(array.dtype, len(order))
            )
        check = partial(_checked, np.dtype(dtype), indices)
        return view_rows(check, columns, Positions(len(source)), like=like(dtype, len(indices)))

    def column_chunks(self, indices: np.ndarray) -> np.ndarray:
        """A label for each column. Those with the same label are read from the same chunks."""
        source = self._source
        if isinstance(source, StoredRows):
            return indices // source.stored.inner_chunks[0 if source.stored.cheap_rows else 1]
        if isinstance(source, ArrayRows):
            return np.zeros_like(indices)
        return indices // min(source.source.chunksize)  # type: ignore[attr-defined]

    def row_sums(
        self,
        name: str,
        visit: CellVisit,
        extras: list[Rows],
        like: np.ndarray,
        work: float,
        dtype: Any = None,
    ) -> Rows:
        visit = partial(_in_precision, visit, np.dtype(dtype or self.dtype))
        sums = grid_sums(name, self._cells, visit, extras, like, work)
        sums.lazy = self.lazy
        return sums

    def grid(self) -> Grid:
        return grid_of(self._source, _NAME, square_cells=True)

    def attributes(self) -> dict[str, Any]:
        own = isinstance(self._source, StoredRows) and self._source.stored.kind == "matrix"
        return dict(self._source.stored.attrs) if own else {}  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        place = f" at {self._source.stored.place}" if isinstance(self._source, StoredRows) else ""
        return f"<StoredMatrix {self.shape[0]:,} × {self.shape[1]:,}, {self.dtype}{place}>"
