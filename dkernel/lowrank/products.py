"""General matrix products: in place, or on all the client's threads."""

import numpy as np

from dkernel.engine.bands import in_bands
from dkernel.linalg.blas import call_blas


def subtract_product(target: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """target −= left @ right, on one thread and with no array in between."""
    assert target.shape == (len(left), right.shape[1]) and left.shape[1] == len(right)
    if target.size and len(right):
        sizes = *target.shape[::-1], len(right)
        call_blas("gemm", b"N", b"N", *sizes, -1.0, right, left, 1.0, target)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    out = np.empty((len(left), right.shape[1]))

    def fill(band: slice) -> None:
        np.matmul(left[band], right, out[band])

    in_bands("product", fill, len(left), left.size * right.shape[1])
    return out


def column_products(rows: np.ndarray, shape: str = "full") -> np.ndarray:
    """rowsᵀ rows. If their `shape` is "upper" or "lower" triangular, the zeros are passed over."""
    out = np.empty((rows.shape[1],) * 2)

    def fill(band: slice) -> None:
        part = rows[band.start * (shape == "lower") : band.stop if shape == "upper" else None]
        others = slice(band.stop, None) if shape == "upper" else slice(band.start)
        out[band, band] = part[:, band].T @ part[:, band]
        out[band, others] = block = part[:, band].T @ part[:, others]
        out[others, band] = block.T

    in_bands("product", fill, len(out), rows.size * len(out) / 2)
    return out
