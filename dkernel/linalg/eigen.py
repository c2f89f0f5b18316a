"""The leading eigenpairs of a dense symmetric matrix."""

from functools import partial

import numpy as np

Eigenpairs = tuple[np.ndarray, np.ndarray]

#: Lanczos iteration pays from this many rows, and this many for each eigenpair.
_LANCZOS_ROWS, _LANCZOS_ROWS_EACH = 200, 25
#: Lanczos vectors beyond the eigenpairs. Fewer converge slowly among close eigenvalues.
_SPARE_VECTORS = 40
#: LAPACK's driver for a subset pays from this many rows for each eigenpair.
_SUBSET_ROWS_EACH = 8


def leading_eigenpairs(matrix: np.ndarray, count: int | None = None) -> Eigenpairs:
    """The `count` largest eigenvalues, or all, in falling order, and their eigenvectors."""
    size = len(matrix)
    count = min(count or size, size)
    found = None
    if size >= max(_LANCZOS_ROWS, _LANCZOS_ROWS_EACH * count):
        found = _by_lanczos(matrix, count)
    if found is None and size > _SUBSET_ROWS_EACH * count:
        found = _by_subset(matrix, count)
    values, vectors = found or np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _by_lanczos(matrix: np.ndarray, count: int) -> Eigenpairs | None:
    """None if the iteration is slow, or may have missed one."""
    from scipy.linalg.blas import dgemm, dsymv
    from scipy.linalg.lapack import dpotrf
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    # All in SciPy's BLAS, since the idle threads of NumPy's would compete with ARPACK's.
    operator = LinearOperator(matrix.shape, partial(dsymv, 1.0, matrix.T), dtype=float)
    start = np.random.default_rng(0).standard_normal(len(matrix))
    spare = max(count + 1, _SPARE_VECTORS)
    restarts = len(matrix) // (2 * spare)  # A direct method costs about n / 2 products.
    try:
        values, vectors = eigsh(
            operator, count, which="LA", v0=start, ncv=count + spare, maxiter=restarts
        )
    except ArpackError:
        return None
    # One starting vector can miss the copy of a repeated eigenvalue. If it has not, the least value
    # found, λ, exceeds all that remain, and λI − (A − V Λ Vᵀ) has a Cholesky factor.
    difference = dgemm(1.0, vectors * values, vectors, -1.0, matrix.T, trans_b=True)
    np.fill_diagonal(difference, difference.diagonal() + values[0] * (1 + 1e-10))
    failed = dpotrf(difference, overwrite_a=True, clean=False)[1]
    return None if failed else (values, vectors)


def _by_subset(matrix: np.ndarray, count: int) -> Eigenpairs | None:
    """None if LAPACK finds too few, as it can among equal values."""
    from scipy.linalg import eigh

    last = len(matrix) - 1
    values, vectors = eigh(matrix, subset_by_index=(last - count + 1, last), check_finite=False)
    return (values, vectors) if len(values) == count else None


def principal_axes(gram: np.ndarray, count: int | None = None) -> Eigenpairs:
    """`leading_eigenpairs` of a Gram matrix, with accurate small values, and with fixed signs."""
    values, vectors = leading_eigenpairs(gram, count)
    count = len(values)
    if values[-1] < 1e-7 * values[0]:
        # The small ones are lost in the rounding of the large. With D² the diagonal, D⁻¹ G D⁻¹ =
        # Q S Qᵀ is well conditioned, and the square root D Q S^½ has half of G's range.
        lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        scaled, rotation = np.linalg.eigh(gram / np.outer(lengths, lengths))
        vectors, roots, _ = np.linalg.svd(lengths[:, None] * rotation * np.sqrt(scaled.clip(0)))
        values = roots[:count] ** 2
        vectors = vectors[:, :count]
    return values, vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(count)])


def inverse_roots(values: np.ndarray) -> np.ndarray:
    """1/√λ, and zero where λ is."""
    return np.divide(1, np.sqrt(values.clip(0)), out=np.zeros_like(values), where=values > 0)
