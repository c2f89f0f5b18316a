"""Matrices too wide to read by rows: a grid of cells, each of which one task reads or computes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.executor import run
from dkernel.engine.inputs import checked_block, working_dtype
from dkernel.engine.nodes import Call, Constant, Inline, Node, merged
from dkernel.engine.passes import add
from dkernel.engine.persist import persist
from dkernel.engine.readers import Reader
from dkernel.engine.rows import ArrayRows, ComputedRows, Rows, StoredRows
from dkernel.engine.sums import Place

#: The rows and columns of a cell, unless the matrix's own chunks call for others.
SIDE = 2048
#: The client's memory for a task and its share of a graph.
_TASK_BYTES = 4000


@dataclass
class Grid:
    shape: tuple[int, int]
    dtype: np.dtype
    cell_shape: tuple[int, int]
    #: The node of the cell in a span of rows and a span of columns.
    cell: Callable[[limits.Span, limits.Span], Node]
    #: The multiply-adds that an entry costs.
    work: float
    origins: frozenset
    #: What decides the values, for a fingerprint; None if they have to be hashed.
    recipe: Any = None

    def spans(self, axis: int) -> list[limits.Span]:
        return limits.spans(0, self.shape[axis], self.cell_shape[axis])

    def transposed(self) -> "Grid":
        def cell(rows: limits.Span, columns: limits.Span) -> Node:
            return Inline(np.transpose, self.cell(columns, rows))

        recipe = self.recipe and ("transposed", self.recipe)
        shape, cell_shape = self.shape[::-1], self.cell_shape[::-1]
        return replace(self, shape=shape, cell_shape=cell_shape, cell=cell, recipe=recipe)

    def require_plannable(self) -> None:
        """Refuse a matrix of so many cells that a task for each would not fit."""
        cells = len(self.spans(0)) * len(self.spans(1))
        limits.require_memory(
            cells * _TASK_BYTES,
            f"Planning the {cells:,} chunks of a {self.shape[0]:,} × {self.shape[1]:,} matrix",
            "Use products, columns or an approximation's factor, which need no whole matrix.",
        )

    def call(
        self,
        name: str,
        function: Callable,
        rows: limits.Span,
        columns: limits.Span,
        *arguments: Any,
        work: float = 0,
    ) -> Call:
        """A task that calls `function(*arguments, cell)`, spending `work` more on each entry."""
        size = (rows[1] - rows[0]) * (columns[1] - columns[0])
        return Call(
            name, function, *arguments, self.cell(rows, columns), work=(self.work + work) * size
        )

    def cells(self, name: str) -> dict[tuple[int, int], Call]:
        """A task for each cell, by its place in the grid."""
        self.require_plannable()
        return {
            (i, j): self.call(name, np.asarray, rows, columns)
            for i, rows in enumerate(self.spans(0))
            for j, columns in enumerate(self.spans(1))
        }

    def collect(self, name: str) -> np.ndarray:
        """The whole matrix, in memory."""
        limits.require_memory(
            self.shape[0] * self.shape[1] * self.dtype.itemsize,
            f"The whole {self.shape[0]:,} × {self.shape[1]:,} matrix",
            "Compute a part of it, or write it with dkernel.to_zarr.",
        )
        out, cells = np.empty(self.shape, self.dtype), self.cells(name)
        corners = np.array(list(cells)) * self.cell_shape

        def place(at: int, cell: np.ndarray) -> None:
            top, left = corners[at]
            out[top : top + cell.shape[0], left : left + cell.shape[1]] = cell

        run(list(cells.values()), place)
        return out

    def to_dask(self, name: str) -> Any:
        from dkernel.engine.lazy import grid_to_dask

        return grid_to_dask(name, self)


def _outer_cell(
    function: Callable, left: Reader, rows: limits.Span, right: Reader, columns: limits.Span
) -> Any:
    return function(left.read(*rows), right.read(*columns))


def outer(function: Callable, left: Rows, right: Rows, dtype: Any, work: float) -> Grid:
    """The matrix whose cells are `function(block of left, block of right)`."""
    shared, recipe = Constant(function), (function, left, right)

    def cell(rows: limits.Span, columns: limits.Span) -> Node:
        windows = (
            persist(left).window(*rows, shared=False),
            persist(right).window(*columns, shared=False),
        )
        return Inline(_outer_cell, shared, windows[0], rows, windows[1], columns)

    shape, origins = (len(left), len(right)), left.origins | right.origins
    return Grid(shape, np.dtype(dtype), (SIDE, SIDE), cell, work, origins, recipe)


def _some_columns(reader: Reader, rows: limits.Span, columns: limits.Span) -> np.ndarray:
    return reader.read(*rows)[:, slice(*columns)]


def grid_of(matrix: Rows, name: str | None, square_cells: bool = False) -> Grid:
    """The cells of an array from `as_rows`. With a `name`, they are checked as they are read."""
    height = width = SIDE
    if isinstance(matrix, StoredRows):
        if not square_cells:
            height, width = _cell_of_chunks(matrix.stored.chunks, matrix.shape[1])
        read = partial(Inline, matrix.stored.read)

        def raw(rows: limits.Span, columns: limits.Span) -> Node:
            return read(slice(*rows), slice(*columns))

    elif isinstance(matrix, ArrayRows):

        @cache
        def raw(rows: limits.Span, columns: limits.Span) -> Node:
            return Constant(matrix.array[slice(*rows), slice(*columns)])

    elif not hasattr(matrix, "source"):  # rows that can only be read whole
        if not square_cells:
            height, width = limits.block_rows(matrix.width), matrix.shape[1]

        def raw(rows: limits.Span, columns: limits.Span) -> Node:
            return Inline(_some_columns, matrix.window(*rows), rows, columns)
    else:
        from dkernel.engine.dask_input import checked_chunks

        source = matrix.source
        if not square_cells:
            height, width = _cell_of_chunks(source.chunksize, matrix.shape[1])
        chunks = checked_chunks(name or "The array", source.rechunk((height, width)))

        def raw(rows: limits.Span, columns: limits.Span) -> Node:
            return chunks[rows[0] // height, columns[0] // width]

    def checked(rows: limits.Span, columns: limits.Span) -> Node:
        return Inline(checked_block, name, dtype, raw(rows, columns), range(*rows), range(*columns))

    dtype = working_dtype(matrix.dtype, name) if name else matrix.dtype
    shape, cell = (len(matrix), matrix.shape[1]), checked if name else raw
    return Grid(shape, dtype, (height, width), cell, limits.READ_WORK, matrix.origins)


def _cell_of_chunks(chunk: tuple[int, int], columns: int) -> tuple[int, int]:
    """Whole chunks, about as many values in all as a cell of the usual size."""
    height, width = chunk
    across = width * max(1, min(SIDE, SIDE * SIDE // height) // width)
    if height == width:
        return across, across
    return height * max(1, min(SIDE, SIDE * SIDE // min(across, columns)) // height), across


#: Takes a cell, the extra inputs' blocks for its rows and for its columns, and its place.
CellVisit = Callable[[np.ndarray, list[Any], list[Any], Place], tuple[np.ndarray, Any]]


def _visit(
    visit: CellVisit,
    place: Place,
    left: list[Reader],
    rows: limits.Span,
    right: list[Reader],
    columns: limits.Span,
    cell: np.ndarray,
) -> Any:
    blocks = [each.read(*rows) for each in left], [each.read(*columns) for each in right]
    return visit(cell, *blocks, place)


def _item(pair: tuple, index: int) -> Any:
    return pair[index]


def grid_sums(
    name: str,
    grid: Grid,
    visit: CellVisit,
    extras: Sequence[Rows],
    like: np.ndarray,
    work: float,
    symmetric: bool,
) -> Rows:
    """For each row of a matrix, the sum of the visits to its cells.

    If it is `symmetric` and cells are square, only the upper triangle is read.
    """
    extras, shared = [persist(rows) for rows in extras], Constant(visit)
    mirrored = symmetric and grid.cell_shape[0] == grid.cell_shape[1]
    parts: list[list[Node]] = [[] for _ in grid.spans(0)]
    for i, rows in enumerate(grid.spans(0)):
        for j, columns in list(enumerate(grid.spans(1)))[i if mirrored else 0 :]:
            place = Place.MIRRORED if mirrored and j > i else Place.ALONE
            left, right = (
                [each.window(*span, False) for each in extras] for span in (rows, columns)
            )
            arguments = shared, place, left, rows, right, columns
            both = grid.call(name, _visit, rows, columns, *arguments, work=work)
            parts[i].append(Inline(_item, both, 0))
            if place is Place.MIRRORED:
                parts[j].append(Inline(_item, both, 1))
    sums = ComputedRows(
        like, grid.shape[0], grid.cell_shape[0], [merged(name, add, row) for row in parts]
    )
    sums.inherit(extras)
    sums.origins, sums.recipe = sums.origins | grid.origins, (grid, visit, tuple(extras))
    return sums
