"""The core U, where the selected rows and columns meet, and a square root of its pseudo-inverse."""

import numpy as np

from dkernel.engine.passes import reduce_rows, sample_positions
from dkernel.engine.rows import Positions
from dkernel.engine.sampling import WeightedSampler
from dkernel.errors import InputError
from dkernel.linalg.eigen import leading_eigenpairs
from dkernel.lowrank.products import cholesky, submatrix, subtract_row_products, upper_inverse
from dkernel.matrices.kernels import NamedKernel
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.subset import Subset

#: A negative eigenvalue beyond this share of the largest is not rounding.
PSD_RTOL = 2e-5
#: Pivoting drops columns only if their residuals are below this share of the diagonal.
_MOST_DROPPED = 1e-11


def out_of_range() -> InputError:
    return InputError(
        "The matrix's entries are too small or too large for their squares to be summed. Scale "
        "the features, or the matrix, toward 1."
    )


def require_range(matrix: Matrix, rows: Subset, entries: np.ndarray) -> None:
    """Refuse a matrix whose products would underflow or overflow, by its largest entries."""
    largest = np.abs(entries).max()
    if largest:
        least = 1e-32 if matrix.dtype == np.float32 else 1e-130
        if not least < largest < 1e140:
            raise out_of_range()
    elif (
        isinstance(matrix.kernel, NamedKernel)
        and rows.points is not None
        and abs(rows.points).max()
    ):
        raise out_of_range()  # The entries have underflowed already.


class NotSemidefinite(InputError):
    """Evidence against the methods for semidefinite matrices. `approximate` then takes another."""


def not_semidefinite(evidence: str) -> NotSemidefinite:
    return NotSemidefinite(
        f"The matrix is not positive semidefinite: {evidence}. Give similarities from a kernel, "
        "rather than distances or a graph's edges."
    )


def _checked_maximum(diagonal: np.ndarray, positions: np.ndarray) -> float:
    if diagonal[at := diagonal.argmin()] < 0:
        raise not_semidefinite(f"its diagonal holds {diagonal[at]:.3g} in row {positions[at]}")
    return diagonal.max()


def diagonal_sampler(matrix: Matrix) -> WeightedSampler:
    """Draws rows in proportion to a semidefinite matrix's diagonal."""
    n = matrix.shape[0]
    diagonal = matrix.diagonal_rows()
    largest = reduce_rows("check-diagonal", _checked_maximum, diagonal, Positions(n), merge=max)
    require_range(matrix, matrix.subset(sample_positions(n, 0 if largest else 256)), largest)
    if not largest:
        raise not_semidefinite("its diagonal is all zero")
    return WeightedSampler(diagonal)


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
    return None if upper is None else sound_inverse(upper, core.trace(), rounding)


def sound_inverse(upper: np.ndarray, trace: float, rounding: float) -> np.ndarray | None:
    """`inverse_cholesky` from the Cholesky factor of U."""
    root = upper_inverse(upper)
    # trace(U) trace(U⁻¹) bounds the ratio of the largest eigenvalue to the smallest.
    with np.errstate(over="ignore"):
        return root if rounding * trace * np.vdot(root, root) < 1 else None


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
