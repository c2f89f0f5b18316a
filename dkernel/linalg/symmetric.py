"""Large symmetric matrices, built and changed in place, of which only the lower triangle counts.

To BLAS and LAPACK, which see every array transposed, that is the upper one.
"""

import numpy as np

from dkernel.linalg import triangular
from dkernel.linalg.blas import call_blas

#: The rows that one triangular product takes.
_BAND = 256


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


def congruence(matrix: np.ndarray, upper: np.ndarray) -> None:
    """Replace G with Tᵀ G T, where T is the identity but for `upper` at its lower right."""
    lead = len(matrix) - len(upper)
    mirror(matrix)
    triangular.multiply(matrix[:, lead:], upper)
    # Tᵀ is lower triangular, so the result's lower triangle needs only the upper one of G T.
    for start in range(0, len(matrix), _BAND):
        stop = min(start + _BAND, len(matrix))
        band = matrix[start:stop, :stop]
        band[...] = matrix[:stop, start:stop].T.copy()
        if stop > lead:
            triangular.multiply(band[:, lead:], upper[: stop - lead, : stop - lead])
