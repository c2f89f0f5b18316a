"""What a sweep does with each cell of a matrix, whether the cell was computed or read."""

from typing import Any

import numpy as np

from dkernel.backend.entries import squared_sums
from dkernel.engine.sums import Place


def squares(cell: np.ndarray, left: list[Any], right: list[Any], place: Place) -> tuple[Any, Any]:
    """Sums of squares."""
    rows, columns = squared_sums(cell) if cell.flags.c_contiguous else squared_sums(cell.T)[::-1]
    return rows, columns if place is Place.MIRRORED else None


def products(cell: np.ndarray, left: list[Any], right: list[Any], place: Place) -> tuple[Any, Any]:
    """The product with the one extra input."""
    mirror = cell.T @ left[0].astype(cell.dtype, copy=False) if place is Place.MIRRORED else None
    return cell @ right[0].astype(cell.dtype, copy=False), mirror
