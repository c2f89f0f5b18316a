"""Products and factorisations of the client's own matrices, on all its threads."""

from typing import Literal

import numpy as np

from dkernel.engine import limits
from dkernel.engine.bands import in_bands, in_tiles
from dkernel.linalg import triangular

#: The panels of a blocked Cholesky factorisation. Up to two, LAPACK's own call is as fast.
_PANEL = 256


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right."""
    out = np.empty((len(left), right.shape[1]))

    def fill(band: slice) -> None:
        np.matmul(left[band], right, out[band])

    in_bands("product", fill, len(left), left.size * right.shape[1])
    return out


def column_products(
    rows: np.ndarray, shape: Literal["full", "upper", "lower"] = "full"
) -> np.ndarray:
    """rowsᵀ rows. If their `shape` is triangular, the zeros are passed over."""
    out = np.empty((rows.shape[1],) * 2)

    def fill(first: slice, second: slice) -> None:
        nonzero = {"full": rows, "upper": rows[: first.stop], "lower": rows[second.start :]}[shape]
        tile = nonzero[:, first].T @ nonzero[:, second]
        out[first, second] = tile
        out[second, first] = tile.T

    in_tiles("product", fill, len(out), rows.size * len(out) / 2)
    return out


def subtract_row_products(target: np.ndarray, rows: np.ndarray) -> None:
    """target −= rows rowsᵀ, for a symmetric target."""

    def fill(first: slice, second: slice) -> None:
        tile = target[first, second] - rows[first] @ rows[second].T
        target[first, second] = tile
        target[second, first] = tile.T

    in_tiles("product", fill, len(target), rows.size * len(target) / 2)


def submatrix(matrix: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """A copy of the entries where some rows and the same columns meet."""
    out = np.empty((len(indices),) * 2)

    def fill(band: slice) -> None:
        np.take(matrix[indices[band]], indices, axis=1, out=out[band], mode="clip")

    in_bands("gather", fill, len(out), 8 * limits.READ_WORK * out.size)
    return out


def solve_upper(rows: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Replace `rows` with rows @ upper⁻¹."""

    def fill(band: slice) -> None:
        triangular.solve(rows[band], upper)

    in_bands("solve", fill, len(rows), rows.size * len(upper) / 2)
    return rows


def upper_inverse(upper: np.ndarray) -> np.ndarray:
    """The inverse of an upper triangular matrix."""
    if len(upper) <= _PANEL:
        return triangular.inverse(upper)
    out = np.zeros(upper.shape)

    def fill(band: slice) -> None:
        rows = out[band, band.start :]
        np.fill_diagonal(rows, 1)
        triangular.solve(rows, upper[band.start :, band.start :])

    in_bands("invert", fill, len(out), len(out) ** 3 / 2)
    return out


def cholesky(matrix: np.ndarray) -> np.ndarray | None:
    """The upper triangular R with Rᵀ R = matrix, or None if that is not positive definite."""
    from scipy.linalg.lapack import dpotrf

    if len(matrix) <= 2 * _PANEL:
        lower, failed = dpotrf(matrix.T, lower=True)
        return None if failed else lower.T
    upper = matrix.copy()
    for start, stop in limits.spans(0, len(upper), _PANEL):  # right-looking
        corner = cholesky(upper[start:stop, start:stop])
        if corner is None:
            return None
        panel = solve_upper(upper[stop:, start:stop], corner)
        subtract_row_products(upper[stop:, stop:], panel)
        upper[start:stop, start:stop] = corner
        upper[start:stop, stop:] = panel.T
        panel[...] = 0
    return upper
