"""Matrices too wide to read by rows: a grid of cells, each of which one task reads or computes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.executor import run
from dkernel.engine.inputs import checked_block, working_dtype
from dkernel.engine.limits import Span
from dkernel.engine.nodes import Call, Constant, External, Inline, Node, ancestors, merged
from dkernel.engine.persist import persist
from dkernel.engine.readers import Reader
from dkernel.engine.rows import ComputedRows, Rows, StoredRows, like, provenance

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from dkernel.engine.origins import Origins

#: The rows and columns of a cell, unless the matrix's own chunks call for others.
SIDE = 2048
#: The client's memory for a task and its share of a graph.
_TASK_BYTES = 4000

#: Gives the node of the cell in a span of rows and a span of columns.
Cell = Callable[[Span, Span], Node]


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, int]
    dtype: np.dtype
    cell_shape: tuple[int, int]
    cell: Cell
    #: The multiply-adds that an entry costs.
    work: float
    # The rest is as for `Rows`.
    lazy: bool
    volatile: bool
    origins: Origins
    recipe: object = None

    @property
    def cell_bytes(self) -> int:
        height, width = map(min, self.cell_shape, self.shape)
        return height * width * self.dtype.itemsize

    def spans(self, axis: int) -> list[Span]:
        return limits.spans(0, self.shape[axis], self.cell_shape[axis])

    def transposed(self) -> Grid:
        def cell(rows: Span, columns: Span) -> Node:
            return Inline(np.transpose, self.cell(columns, rows))

        recipe = self.recipe and ("transposed", self.recipe)
        shape = self.shape[::-1]
        cell_shape = self.cell_shape[::-1]
        return replace(self, shape=shape, cell_shape=cell_shape, cell=cell, recipe=recipe)

    def replace(self, **fields: Any) -> Grid:
        return replace(self, **fields)

    def as_type(self, dtype: np.dtype) -> Grid:
        def cell(rows: Span, columns: Span) -> Node:
            return Inline(np.asarray, self.cell(rows, columns), dtype)

        return self if dtype == self.dtype else replace(self, dtype=dtype, cell=cell)

    def in_squares(self) -> Grid:
        """The same entries in cells of the usual size, each cut from those that it overlaps."""

        def cell(rows: Span, columns: Span) -> Node:
            down = self._overlapping(0, rows)
            across = self._overlapping(1, columns)
            parts = [self.cell(*spans) for spans in itertools.product(down, across)]
            return Inline(_recut, rows, columns, tuple(down), tuple(across), parts)

        return replace(self, cell_shape=(SIDE, SIDE), cell=cell)

    def _overlapping(self, axis: int, span: Span) -> list[Span]:
        size = self.cell_shape[axis]
        stop = min(math.ceil(span[1] / size) * size, self.shape[axis])
        return limits.spans(span[0] // size * size, stop, size)

    def diagonal(self) -> Rows:
        """In float64, from the cells that it crosses."""
        nodes = []
        for rows in self.spans(0):
            parts = [
                self.call("diagonal", _diagonal, rows, span, rows[0] - span[0], rows[1] - rows[0])
                for span in self._overlapping(1, rows)
            ]
            nodes.append(merged("diagonal", np.add, parts))
        size = self.cell_shape[0]
        return ComputedRows(like(np.float64), self.shape[0], size, nodes, **provenance(self))

    def lines(self, indices: np.ndarray, by_rows: bool) -> Rows:
        """Some columns, or else the transpose of some rows, from the cells that hold them."""
        grid = self.transposed() if by_rows else self
        distinct, order = np.unique(indices, return_inverse=True)
        groups = np.split(distinct, np.flatnonzero(np.diff(distinct // grid.cell_shape[1])) + 1)
        nodes: list[Node] = []
        for rows in grid.spans(0):
            parts: list[Node] = []
            for group in groups:
                (span,) = grid._overlapping(1, (group[0], group[0] + 1))
                cell = grid.cell(rows, span)
                # A cell that a task makes or a worker holds is cut down where it is.
                near = isinstance(cell, Constant) or all(map(_is_plain, ancestors([cell])))
                arguments = _some_lines, group - span[0], cell
                parts.append(Inline(*arguments) if near else Call("gather-lines", *arguments))
            work = 2 * limits.READ_WORK * (rows[1] - rows[0]) * len(indices)
            nodes.append(Call("gather-lines", _joined_lines, order, parts, work=work))
        result = like(self.dtype, len(indices))
        return ComputedRows(result, grid.shape[0], grid.cell_shape[0], nodes, **provenance(self))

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
        rows: Span,
        columns: Span,
        *arguments: object,
        work: float = 0,
    ) -> Call:
        """A task that calls `function(*arguments, cell)`, spending `work` more on each entry."""
        work = (self.work + work) * (rows[1] - rows[0]) * (columns[1] - columns[0])
        cell = self.cell(rows, columns)
        return Call(name, function, *arguments, cell, work=work, nbytes=2 * self.cell_bytes)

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
        out = np.empty(self.shape, self.dtype)
        cells = self.cells(name)
        corners = np.array(list(cells)) * self.cell_shape

        def place(at: int, cell: np.ndarray) -> None:
            top, left = corners[at]
            out[top : top + cell.shape[0], left : left + cell.shape[1]] = cell

        run(list(cells.values()), place)
        return out


def _is_plain(node: Node) -> bool:
    return not isinstance(node, Call | External)


def _recut(
    rows: Span, columns: Span, down: Sequence[Span], across: Sequence[Span], cells: list[np.ndarray]
) -> np.ndarray:
    def cut(wanted: Span, held: Span) -> slice:
        return slice(max(wanted[0] - held[0], 0), wanted[1] - held[0])

    parts = iter(cells)
    return np.block([[next(parts)[cut(rows, i), cut(columns, j)] for j in across] for i in down])


def _diagonal(offset: int, length: int, cell: np.ndarray) -> np.ndarray:
    part = np.zeros(length)
    entries = cell.diagonal(offset)
    part[max(-offset, 0) :][: len(entries)] = entries
    return part


def _some_lines(columns: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """As rows, which are contiguous if the cell is a transpose."""
    return cell.T[columns]


def _joined_lines(order: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts)[order].T


def _outer_cell(
    function: Callable, left: Reader, rows: Span, right: Reader, columns: Span
) -> np.ndarray:
    return function(left.read(*rows), right.read(*columns))


def outer(function: Callable, left: Rows, right: Rows, dtype: DTypeLike, work: float) -> Grid:
    """The matrix whose cells are `function(block of left, block of right)`."""
    shared = Constant(function)

    def cell(rows: Span, columns: Span) -> Node:
        down = persist(left).window(*rows, shared=False)
        across = persist(right).window(*columns, shared=False)
        return Inline(_outer_cell, shared, down, rows, across, columns)

    fields: dict = provenance(left, right) | {"recipe": (function, left, right)}
    return Grid((len(left), len(right)), np.dtype(dtype), (SIDE, SIDE), cell, work, **fields)


def _stored_cell(matrix: StoredRows, rows: Span, columns: Span) -> Node:
    return Inline(matrix.stored.read, slice(*rows), slice(*columns))


def _array_cell(array: np.ndarray, rows: Span, columns: Span) -> Node:
    return Constant(array[slice(*rows), slice(*columns)])


def _some_columns(reader: Reader, rows: Span, columns: Span) -> np.ndarray:
    return reader.read(*rows)[:, slice(*columns)]


def _cell_of_rows(matrix: Rows, rows: Span, columns: Span) -> Node:
    return Inline(_some_columns, matrix.window(*rows), rows, columns)


def _own_cells(matrix: Rows, name: str, square: bool) -> tuple[tuple[int, int], Cell]:
    """The shape of a cell that suits the container, unless it must be `square`, and the cells."""
    shape = (SIDE, SIDE)
    columns = matrix.shape[1]
    if matrix.array is not None:
        return shape, cache(partial(_array_cell, matrix.array))
    if isinstance(matrix, StoredRows):
        shape = shape if square else _whole_chunks(matrix.stored.chunks, columns)
        return shape, partial(_stored_cell, matrix)
    if (array := getattr(matrix, "source", None)) is not None:
        from dkernel.engine.dask_input import checked_chunks, with_dense_chunks

        shape = shape if square else _whole_chunks(array.chunksize, columns)
        chunks = checked_chunks(name, with_dense_chunks(array).rechunk(shape))
        return shape, lambda down, across: chunks[down[0] // shape[0], across[0] // shape[1]]
    shape = shape if square else (limits.block_rows(columns), columns)
    return shape, partial(_cell_of_rows, matrix)


def grid_of(matrix: Rows, name: str | None, square_cells: bool = False) -> Grid:
    """The cells of an array from `as_rows`. With a `name`, they are checked as they are read."""
    cell_shape, raw = _own_cells(matrix, name or "The array", square_cells)
    dtype = working_dtype(matrix.dtype, name) if name else matrix.dtype

    def checked(rows: Span, columns: Span) -> Node:
        return Inline(checked_block, name, dtype, raw(rows, columns), range(*rows), range(*columns))

    cell = checked if name and not matrix.checked else raw
    shape = len(matrix), matrix.shape[1]
    return Grid(shape, dtype, cell_shape, cell, limits.READ_WORK, **provenance(matrix))


def _whole_chunks(chunk: tuple[int, int], columns: int) -> tuple[int, int]:
    """A cell of whole chunks, with about as many values in all as one of the usual size."""
    height, width = chunk
    across = width * max(1, min(SIDE, SIDE * SIDE // height) // width)
    if height == width:
        return across, across
    return height * max(1, min(SIDE, SIDE * SIDE // min(across, columns)) // height), across
