"""Triangular products and solves in place, at half the cost of a general product."""

import ctypes

import numpy as np

from dkernel.engine.blas import routine


def _apply(name: str, rows: np.ndarray, upper: np.ndarray, transposed: bool = False) -> np.ndarray:
    if not rows.size:
        return rows
    size = rows.itemsize
    assert upper.shape == (rows.shape[1],) * 2 and upper.dtype == rows.dtype
    assert rows.shape[1] == 1 or rows.strides[1] == upper.strides[1] == size
    one = (ctypes.c_float if size == 4 else ctypes.c_double)(1)
    width, height, upper_step, step = (
        ctypes.byref(ctypes.c_int(number))
        for number in (
            *rows.shape[::-1],
            *(max(each.strides[0] // size, len(upper)) for each in (upper, rows)),
        )
    )
    # BLAS sees both arrays transposed: a lower triangle, applied from the left.
    triangle, target = (upper.ctypes.data, upper_step), (rows.ctypes.data, step)
    flags = b"L", b"L", b"T" if transposed else b"N", b"N"
    routine(name, size, 11)(*flags, width, height, ctypes.byref(one), *triangle, *target)
    return rows


def multiply(rows: np.ndarray, upper: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Replace `rows` with rows @ upper, or rows @ upperᵀ."""
    return _apply("trmm", rows, upper, transposed)


def solve(rows: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Replace `rows` with rows @ upper⁻¹."""
    return _apply("trsm", rows, upper)


def inverse(upper: np.ndarray) -> np.ndarray:
    from scipy.linalg.lapack import dtrtri

    return dtrtri(upper.T, lower=True)[0].T
