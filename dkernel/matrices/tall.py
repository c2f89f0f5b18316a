"""Algebra on tall, thin matrices, whose rows may be anywhere."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import Rows, like, map_rows, view_rows


def as_type(rows: Rows, dtype: DTypeLike = np.float64) -> Rows:
    if rows.dtype == dtype and not rows.cheap:
        return rows
    cast = partial(np.asarray, dtype=np.dtype(dtype))
    return map_rows(cast, rows, like=like(dtype, *rows.shape[1:]))


def _scaled(factor: float, block: np.ndarray) -> np.ndarray:
    return block * factor


def scaled(rows: Rows, factor: float) -> Rows:
    return view_rows(partial(_scaled, factor), rows, like=like(rows.dtype, *rows.shape[1:]))


def _column(at: int, block: np.ndarray) -> np.ndarray:
    return block[:, at]


def column(rows: Rows, at: int) -> Rows:
    return view_rows(partial(_column, at), rows, like=like(rows.dtype))


def _largest_entry(block: np.ndarray) -> float:
    return float(max(block.max(), -block.min()))


def largest_entry(rows: Rows) -> float:
    """In size."""
    return reduce_rows("largest", _largest_entry, rows, merge=max)


def _joined(*blocks: np.ndarray) -> np.ndarray:
    return np.hstack(blocks)


def side_by_side(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    result = like(parts[0].dtype, sum(part.width for part in parts))
    return map_rows(_joined, *parts, like=result)


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left.T @ right


def inner(left: Rows, right: Rows) -> np.ndarray:
    """leftᵀ @ right."""
    return reduce_rows("inner-product", _inner, left, right, work=left.width * right.width)


def _combination(
    matrices: tuple[np.ndarray, ...], *blocks: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    total = np.matmul(blocks[0], matrices[0], out=out)
    for block, matrix in zip(blocks[1:], matrices[1:], strict=True):
        total += block @ matrix
    return total


def combination(*terms: tuple[Rows, np.ndarray]) -> Rows:
    """The sum of some rows, each times a small matrix."""
    inputs, matrices = zip(*terms, strict=True)
    result = like(matrices[0].dtype, matrices[0].shape[1])
    work = sum(matrix.size for matrix in matrices)
    return map_rows(partial(_combination, matrices), *inputs, like=result, work=work, fills=True)
