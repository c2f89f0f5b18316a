"""The leading eigenpairs of a dense symmetric matrix."""

from functools import partial

import numpy as np

from dkernel.lowrank.features import principal_axes

#: Iteration pays from this many rows, and this many for each eigenpair.
_FEWEST_ROWS, _ROWS_EACH = 200, 25
#: Beyond so many restarts, a direct method is faster.
_RESTARTS = 10


def _iterate(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """By Lanczos's method, or None if that is slow or may have missed one."""
    from scipy.linalg.blas import dgemm, dsymv
    from scipy.linalg.lapack import dpotrf
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    # All in SciPy's BLAS, since the idle threads of NumPy's would compete with ARPACK's.
    operator = LinearOperator(matrix.shape, partial(dsymv, 1.0, matrix.T), dtype=float)
    start = np.random.default_rng(0).standard_normal(len(matrix))
    try:
        values, vectors = eigsh(operator, count, which="LA", v0=start, maxiter=_RESTARTS)
    except ArpackError:
        return None
    # One starting vector can miss the copy of a repeated eigenvalue. If it has not, the least
    # value found exceeds all of the remaining matrix's, and their difference has a Cholesky factor.
    difference = dgemm(1.0, vectors * values, vectors, -1.0, matrix.T, trans_b=True)
    np.fill_diagonal(difference, difference.diagonal() + values[0] * (1 + 1e-10))
    failed = dpotrf(difference, overwrite_a=True, clean=False)[1]
    return None if failed else (values[::-1], vectors[:, ::-1])


def leading_eigenpairs(matrix: np.ndarray, count: int | None) -> tuple[np.ndarray, np.ndarray]:
    """At most `count`, or all, largest first."""
    size, count = len(matrix), count or len(matrix)
    if size >= max(_FEWEST_ROWS, _ROWS_EACH * count) and (found := _iterate(matrix, count)):
        return found
    if size > 8 * count:
        return principal_axes(matrix, count)
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]
