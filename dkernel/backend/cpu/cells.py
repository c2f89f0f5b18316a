"""Reductions of a block of a matrix that was read, or made by NumPy."""

import numpy as np

from dkernel.backend.compiling import frozen, in_place, inlined_sum


@inlined_sum
def _add_squares(row: np.ndarray, column_sums: np.ndarray) -> float:
    total = 0.0
    for column in range(len(row)):
        square = np.float64(row[column]) * np.float64(row[column])
        column_sums[column] += square
        total += square
    return total


@in_place
def _squared_sums(cell: np.ndarray, row_sums: np.ndarray, column_sums: np.ndarray) -> None:
    for row in range(len(cell)):
        row_sums[row] = _add_squares(cell[row], column_sums)


def squared_sums(cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums of squares of each row and of each column, in float64."""
    sums = np.empty(cell.shape[0]), np.zeros(cell.shape[1])
    _squared_sums(frozen(cell), *sums)
    return sums
