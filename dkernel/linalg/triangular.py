"""Triangular products and solves in place, at half the cost of a general product."""

import numpy as np

from dkernel.linalg.blas import call_blas, subtract_product

_BLOCK, _MANY_ROWS = 128, 256


def _apply(name: str, rows: np.ndarray, upper: np.ndarray, transposed: bool = False) -> np.ndarray:
    if rows.size:  # To BLAS, it is a lower triangle that is applied from the left.
        assert upper.shape == (rows.shape[1],) * 2
        flags = b"L", b"L", b"T" if transposed else b"N", b"N"
        call_blas(name, *flags, *rows.shape[::-1], 1.0, upper, rows)
    return rows


def multiply(rows: np.ndarray, upper: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Replace `rows` with rows @ upper, or rows @ upperᵀ."""
    return _apply("trmm", rows, upper, transposed)


def solve(rows: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Replace `rows` with rows @ upper⁻¹.

    BLAS solves at down to a third of the speed at which it multiplies. So many rows are solved by
    halves, and multiplied by the inverses of small diagonal blocks, which is about as accurate.
    """
    if len(rows) < _MANY_ROWS or not len(upper):
        return _apply("trsm", rows, upper)
    if len(upper) <= _BLOCK:
        return multiply(rows, inverse(upper))
    half = len(upper) // 2
    left = solve(rows[:, :half], upper[:half, :half])
    subtract_product(rows[:, half:], left, upper[:half, half:])
    solve(rows[:, half:], upper[half:, half:])
    return rows


def inverse(upper: np.ndarray) -> np.ndarray:
    from scipy.linalg.lapack import dtrtri

    return dtrtri(upper.T, lower=True)[0].T
