"""Where a stored matrix's entries are, and the cheapest way to get at them there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.cache import Cache
from dkernel.engine.executor import active_client
from dkernel.engine.grid_copies import copy_grid
from dkernel.engine.grids import Grid, grid_of
from dkernel.engine.inputs import as_numbers, working_dtype
from dkernel.engine.limits import Span
from dkernel.engine.nodes import Constant, Inline, Node
from dkernel.engine.passes import take
from dkernel.engine.readers import Array
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, StoredRows, like, map_rows, provenance, view_rows
from dkernel.engine.snapshots import snapshot
from dkernel.storage import StoredArray

NAME = "The matrix"
#: Chunks of up to so many lines cost little more to read than one line does.
_THIN = 32
#: Pivoting touches most bands of chunks, if there are no more than this.
_FEW_BANDS = 256


class Source(ABC):
    """A square array. Its *lines* are its columns, or else its rows laid out as columns."""

    #: Whether a row costs no more to read than a column.
    cheap_rows = True

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._cache = Cache()

    def cells(self) -> Grid:
        """For a sweep: checked, in the working type, and cut as the container is."""
        return self._cache.get("cells", lambda: grid_of(self.rows, NAME))

    def squares(self) -> Grid:
        """The same, in square cells of the usual size."""
        return grid_of(self.rows, NAME, square_cells=True)

    @abstractmethod
    def lines(self, indices: np.ndarray, by_rows: bool) -> Rows:
        """Unchecked, and of any type."""

    def bands(self, indices: np.ndarray) -> np.ndarray:
        """A label for each line of the cheaper kind. Those of one label are best read together."""
        return np.zeros_like(indices)

    def diagonal(self) -> Rows:
        return self.cells().diagonal()

    def product(self, vectors: Rows, by_rows: bool) -> Rows | None:
        """The product with some vectors, if there is a better way to it than a sweep."""
        return None

    def squared_lengths(self, by_rows: bool) -> Rows | None:
        """Each line's sum of squares, if there is a better way to it than a sweep."""
        return None

    def expect(self, indices: np.ndarray | None = None) -> None:  # noqa: B027
        """Hear that these lines, or else many, are about to be read, and perhaps again."""

    @property
    def attributes(self) -> dict[str, Any]:
        """What dkernel recorded, if it wrote the matrix."""
        return {}

    @property
    def place(self) -> str | None:
        return None


def _some_columns(indices: np.ndarray, block: np.ndarray) -> np.ndarray:
    return block[:, indices]


class InMemory(Source):
    """A NumPy array. One that is too large to copy is checked for changes whenever it is read."""

    def __init__(self, rows: Rows) -> None:
        if rows.array is not None:
            rows = snapshot(as_numbers(rows, NAME), NAME, copy_large=False, kept=False)
        super().__init__(rows)

    def squares(self) -> Grid:
        """These reach the user, so they are no views."""
        grid = super().squares()
        return grid.replace(cell=lambda *spans: Inline(np.array, grid.cell(*spans)))

    def lines(self, indices: np.ndarray, by_rows: bool) -> Rows:
        if by_rows:
            return ArrayRows(take(self.rows, indices).T, **provenance(self.rows))
        picked = like(self.rows.dtype, len(indices))
        return view_rows(partial(_some_columns, indices), self.rows, like=picked)


def _dense(block: Array) -> np.ndarray:
    return block.toarray()


def _dense_cell(rows: Span, columns: Span, matrix: Array) -> np.ndarray:
    return matrix[slice(*rows), slice(*columns)].toarray()


def _times(vectors: np.ndarray, block: Array) -> np.ndarray:
    return block @ vectors


class Sparse(Source):
    """A SciPy matrix. Only a sweep that needs every entry makes its cells dense, one at a time."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(snapshot(as_numbers(rows, NAME), NAME))

    def _with_lines_as_rows(self, by_rows: bool) -> Rows:
        if by_rows:
            return self.rows
        return self._cache.get("transposed", lambda: ArrayRows(self.rows.array.T.tocsr()))

    def cells(self) -> Grid:
        matrix = Constant(self.rows.array)

        def cell(rows: Span, columns: Span) -> Node:
            return Inline(_dense_cell, rows, columns, matrix)

        return grid_of(self.rows, NAME).replace(cell=cell, recipe=("dense", self.rows))

    squares = cells

    def lines(self, indices: np.ndarray, by_rows: bool) -> Rows:
        lines = ArrayRows(take(self._with_lines_as_rows(by_rows), indices).T.tocsr())
        return map_rows(_dense, lines, like=like(lines.dtype, len(indices)))

    def diagonal(self) -> Rows:
        return ArrayRows(self.rows.array.diagonal().astype(np.float64))

    def product(self, vectors: Rows, by_rows: bool) -> Rows:
        rows = self._with_lines_as_rows(by_rows)
        times = partial(_times, np.ascontiguousarray(collect("vectors", vectors)[0]))
        result = like(np.result_type(rows.dtype, vectors.dtype), *vectors.shape[1:])
        return map_rows(times, rows, like=result, work=2 * rows.width * vectors.width)

    def squared_lengths(self, by_rows: bool) -> Rows:
        return ArrayRows(self.rows.array.astype(np.float64).power(2).sum(axis=int(by_rows)))


class _Copyable(Source):
    """Entries that are dear to get, so that a copy of them may take their place."""

    @abstractmethod
    def _original(self) -> Grid:
        """The cells, unchecked and in their own type."""

    def _copy(self, make: bool) -> Grid | None:
        """None if there is none, as when there was no room. A cluster has its own."""
        place = getattr(active_client(), "id", None)
        if make and self._cache.peek("copy", place) is None:
            copy = copy_grid(self._original(), NAME, needed=self.rows.volatile)
            self._cache.put("copy", [copy], place)
        return (self._cache.peek("copy", place) or [None])[0]

    def _cells_of(self, copy: Grid) -> Grid:
        return copy.as_type(working_dtype(copy.dtype, NAME))


class _StoredLines:
    """Some lines of a stored array, as a stored array."""

    def __init__(self, matrix: StoredArray, indices: np.ndarray, by_rows: bool) -> None:
        self.matrix = matrix
        self.indices = indices
        self.by_rows = by_rows
        self.shape = (matrix.shape[0], len(indices))
        self.dtype = matrix.dtype
        self.location = matrix.location
        height = matrix.inner_chunks[1 if by_rows else 0]
        self.inner_chunks = (min(height, limits.block_rows(len(indices))), len(indices))

    def read(self, rows: slice) -> np.ndarray:
        if self.by_rows:
            return self.matrix.take(self.indices, rows).T
        return self.matrix.take_columns(self.indices, rows)

    def take(self, rows: np.ndarray) -> np.ndarray:
        # Cut, so that what is read of the rows between the wanted ones stays small.
        size = max(self.inner_chunks[0], limits.block_rows(len(self.indices)))
        groups = np.split(rows, np.flatnonzero(np.diff(rows // size)) + 1)
        return np.concatenate([self.read(slice(g[0], g[-1] + 1))[g - g[0]] for g in groups])


class InStore(_Copyable):
    """A zarr array, a ``.npy`` file or an HDF5 dataset.

    If its chunks are thick both ways, each line costs a whole band of them. Once lines from half of
    the bands are wanted, it is copied.
    """

    rows: StoredRows

    def __init__(self, rows: StoredRows) -> None:
        super().__init__(rows)
        self.cheap_rows = rows.stored.cheap_rows
        self._band = rows.stored.inner_chunks[0 if self.cheap_rows else 1]

    def _original(self) -> Grid:
        return grid_of(self.rows, None)

    def expect(self, indices: np.ndarray | None = None) -> None:
        if self._band <= _THIN:
            return
        bands = -(-len(self.rows) // self._band)
        if indices is None:
            self._copy(make=bands <= _FEW_BANDS)
            return
        touched: set[int] = self._cache.get("touched", set)
        touched.update((indices // self._band).tolist())
        self._copy(make=2 * len(touched) >= bands)

    def cells(self) -> Grid:
        copy = self._copy(make=False)
        return self._cells_of(copy) if copy else super().cells()

    def bands(self, indices: np.ndarray) -> np.ndarray:
        return super().bands(indices) if self._copy(make=False) else indices // self._band

    def lines(self, indices: np.ndarray, by_rows: bool) -> Rows:
        if copy := self._copy(make=False):
            return copy.lines(indices, by_rows)
        return StoredRows(_StoredLines(self.rows.stored, indices, by_rows))

    @property
    def attributes(self) -> dict[str, Any]:
        return dict(self.rows.stored.attrs) if self.rows.stored.kind == "matrix" else {}

    @property
    def place(self) -> str:
        return self.rows.stored.place


class InDask(_Copyable):
    """A dask array. It is computed once, when it is first needed, unless there is no room."""

    def _original(self) -> Grid:
        return self._cache.get("original", lambda: grid_of(self.rows, None))

    def cells(self) -> Grid:
        copy = self._copy(make=True)
        return self._cells_of(copy) if copy else super().cells()

    def squares(self) -> Grid:
        copy = self._copy(make=False)
        return self._cells_of(copy).in_squares() if copy else super().squares()

    def lines(self, indices: np.ndarray, by_rows: bool) -> Rows:
        return (self._copy(make=True) or self._original()).lines(indices, by_rows)


def source_of(rows: Rows) -> Source:
    """For what `as_rows` gives."""
    if isinstance(rows, StoredRows):
        return InStore(rows)
    if rows.sparse:
        return Sparse(rows)
    return InDask(rows) if rows.volatile else InMemory(rows)
