"""Algebra on tall, thin matrices, whose rows may be anywhere."""

from functools import partial, reduce

import numpy as np
from numpy.typing import DTypeLike

from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import Rows, like, map_rows


def as_type(rows: Rows, dtype: DTypeLike = np.float64) -> Rows:
    cast = partial(np.asarray, dtype=np.dtype(dtype))
    return map_rows(cast, rows, like=like(dtype, *rows.shape[1:]))


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left.T @ right


def inner(left: Rows, right: Rows) -> np.ndarray:
    """leftᵀ @ right."""
    return reduce_rows("inner-product", _inner, left, right, work=left.width * right.width)


def _combination(matrices: tuple[np.ndarray, ...], *blocks: np.ndarray) -> np.ndarray:
    return reduce(np.add, map(np.matmul, blocks, matrices))


def combination(*terms: tuple[Rows, np.ndarray]) -> Rows:
    """The sum of some rows, each times a small matrix."""
    inputs, matrices = zip(*terms, strict=True)
    result = like(matrices[0].dtype, matrices[0].shape[1])
    work = sum(matrix.size for matrix in matrices)
    return map_rows(partial(_combination, matrices), *inputs, like=result, work=work)
