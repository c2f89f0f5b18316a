"""Large symmetric matrices, built and changed in place, of which only the lower triangle counts.

To BLAS and LAPACK, which see every array transposed, that is the upper one.
"""

from collections.abc import Callable

import numpy as np

from dkernel.linalg import triangular
from dkernel.linalg.blas import call_blas, call_lapack

#: The rows that one triangular product takes.
_BAND = 256

#: Calls a function on bands of rows, perhaps at once: (name, function, rows, multiply-adds).
InBands = Callable[[str, Callable[[slice], None], int, float], None]


def add_gram(total: np.ndarray | None, block: np.ndarray) -> np.ndarray:
    """Add blockᵀ block to a total, or to zero."""
    block = np.ascontiguousarray(block)
    if total is None:
        total = np.zeros((block.shape[1],) * 2, block.dtype)
    assert len(total) == block.shape[1]
    call_blas("syrk", b"U", b"N", len(total), len(block), 1.0, block, 1.0, total)
    return total


def packed(matrix: np.ndarray) -> np.ndarray:
    """The triangle alone, to travel and be added in half the memory."""
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs("trttp", dtype=matrix.dtype)(matrix.T)[0]


def unpacked(triangle: np.ndarray, size: int) -> np.ndarray:
    """In float64, with zeros above the diagonal."""
    from scipy.linalg.lapack import dtpttr

    return dtpttr(size, triangle)[0].T


def mirror(matrix: np.ndarray) -> None:
    """Copy the lower triangle to the upper, in bands that need no second matrix."""
    for start in range(0, len(matrix), _BAND):
        stop = min(start + _BAND, len(matrix))
        matrix[:start, start:stop] = matrix[start:stop, :start].T
        corner = matrix[start:stop, start:stop]
        np.copyto(corner, corner.T, where=~np.tri(len(corner), dtype=bool))


def invert(matrix: np.ndarray) -> bool:
    """Replace a positive definite matrix with all of its inverse. False if it is not definite."""
    if not (call_lapack("potrf", matrix) and call_lapack("potri", matrix)):
        return False
    mirror(matrix)
    return True


def subtract_outer(matrix: np.ndarray, vector: np.ndarray, factor: float) -> None:
    """Take factor × v vᵀ from the matrix."""
    call_blas("syrk", b"U", b"N", len(matrix), 1, -float(factor), vector[None].copy(), 1.0, matrix)


def _in_turn(name: str, fill: Callable[[slice], None], count: int, work: float) -> None:
    for start in range(0, count, _BAND):
        fill(slice(start, min(start + _BAND, count)))


def congruence(matrix: np.ndarray, upper: np.ndarray, in_bands: InBands = _in_turn) -> None:
    """Replace G with Tᵀ G T, where T is the identity but for `upper` at its lower right."""
    size = len(matrix)
    lead = size - len(upper)

    def times_t(band: slice) -> None:
        triangular.multiply(matrix[band, lead:], upper)

    def transposed_times_t(band: slice) -> None:
        # Tᵀ is lower triangular, so the result's lower triangle needs only the upper one of G T.
        # A band writes left of its diagonal block's end, and other bands read only right of that.
        rows = matrix[band, : band.stop]
        rows[...] = matrix[: band.stop, band].T.copy()
        if (width := band.stop - lead) > 0:
            triangular.multiply(rows[:, lead:], upper[:width, :width])

    mirror(matrix)
    in_bands("congruence", times_t, size, size**3 / 2)
    in_bands("congruence", transposed_times_t, size, size**3 / 2)
