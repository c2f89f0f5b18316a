"""The core U, where the selected rows and columns meet, and a square root of its pseudo-inverse."""

import numpy as np

from dkernel.errors import InputError
from dkernel.linalg.eigen import leading_eigenpairs
from dkernel.lowrank.products import cholesky, submatrix, subtract_row_products, upper_inverse

#: Asymmetry, or a negative eigenvalue, beyond this share of the largest is not rounding.
PSD_RTOL = 2e-5
#: Pivoting drops columns only if their residuals are below this share of the diagonal.
_MOST_DROPPED = 1e-11


def require_symmetric(core: np.ndarray, indices: np.ndarray) -> None:
    gaps = core - core.T
    i, j = np.unravel_index(np.argmax(gaps), gaps.shape)
    if gaps[i, j] > PSD_RTOL * max(core.max(), -core.min()):
        raise InputError(
            f"The matrix is not symmetric: row {indices[i]}, column {indices[j]} holds "
            f"{core[i, j]:.6g}, and its mirror image {core[j, i]:.6g}. Average it with its "
            "transpose."
        )


def not_semidefinite(evidence: str) -> InputError:
    return InputError(
        f"The matrix is not positive semidefinite: {evidence}. Give similarities from a kernel, "
        "rather than distances or a graph's edges."
    )


def eigenpairs(core: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, largest first, and eigenvectors of a block that must be semidefinite."""
    values, vectors = leading_eigenpairs(core)
    if values[-1] < -PSD_RTOL * abs(values[0]):
        raise not_semidefinite(
            f"a {len(core)} × {len(core)} block on its diagonal has the eigenvalue {values[-1]:.3g}"
        )
    return values, vectors


def inverse_root(core: np.ndarray, rounding: float, rank: int | None = None) -> np.ndarray:
    """T such that T Tᵀ = Uₖ⁺, without what is lost in the entries' `rounding`.

    Without a rank, and unless the entries are noisy, its rows can be ordered so that it is upper
    triangular. Applying it then costs half as much.
    """
    if rank is None:
        for attempt in inverse_cholesky, _inverse_pivoted_cholesky:
            if (root := attempt(core, rounding)) is not None:
                return root
    values, vectors = eigenpairs(core)
    # Noise that has pushed one eigenvalue below zero has pushed others as far above it.
    count = np.count_nonzero(values[:rank] > max(rounding * values[0], -2 * values[-1]))
    return vectors[:, :count] / np.sqrt(values[:count]) if count else np.zeros((len(core), 1))


def inverse_cholesky(core: np.ndarray, rounding: float) -> np.ndarray | None:
    """The upper triangular T with T Tᵀ = U⁻¹, or None if U may be singular within `rounding`."""
    upper = cholesky(core)
    if upper is None:
        return None
    root = upper_inverse(upper)
    # trace(U) trace(U⁻¹) bounds the ratio of the largest eigenvalue to the smallest.
    with np.errstate(over="ignore"):
        return root if rounding * core.trace() * np.vdot(root, root) < 1 else None


def _inverse_pivoted_cholesky(core: np.ndarray, rounding: float) -> np.ndarray | None:
    """T with zero rows for the columns that depend on others, as copies do.

    None if the entries are too coarse for that, or those columns' residual is more than rounding.
    """
    from scipy.linalg.lapack import dpstrf

    # It is about what an eigenvalue would have to exceed: the largest is at most the trace.
    least = rounding * core.trace()
    if not 0 < least < _MOST_DROPPED * core.diagonal().max():
        return None
    lower, order, rank, _ = dpstrf(core.T, tol=least, lower=True)
    kept, dropped = np.split(order - 1, [rank])  # LAPACK counts from 1
    residual = submatrix(core, dropped)
    subtract_row_products(residual, lower[rank:, :rank])
    if np.abs(residual).max(initial=0) > 2 * least:
        return None
    root = np.zeros((len(core), rank))
    root[kept] = upper_inverse(np.triu(lower[:rank, :rank].T))
    return root
