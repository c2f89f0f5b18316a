"""The matrix Q that shapes a window: checked, made invertible, and factored."""

import numpy as np
from numpy.typing import ArrayLike

from dkernel.backend.windows import Whitening
from dkernel.errors import InputError

#: A correlation matrix with an eigenvalue below this is singular, as far as rounding can tell.
_SINGULAR = 1e-9
#: The diagonal's share in a singular covariance.
_SHRINKAGE = 0.01


def blend(covariance: np.ndarray, share: float) -> np.ndarray:
    """That share of the way from a covariance to its diagonal."""
    return np.where(np.eye(len(covariance), dtype=bool), covariance, covariance * (1 - share))


def is_singular(covariance: np.ndarray) -> bool:
    deviations = np.sqrt(covariance.diagonal())
    if not deviations.all():
        return True
    return bool(np.linalg.eigvalsh(covariance / deviations / deviations[:, None])[0] < _SINGULAR)


def invertible(covariance: np.ndarray) -> np.ndarray:
    """Constant features get the others' mean variance, and collinear ones are pulled apart."""
    variances = covariance.diagonal()
    if not variances.all():
        usual = variances[variances > 0].mean() if variances.any() else 1
        covariance = covariance + np.diag(np.where(variances > 0, 0, usual))
    return blend(covariance, _SHRINKAGE) if is_singular(covariance) else covariance


def given_covariance(value: ArrayLike, features: int) -> np.ndarray:
    try:
        matrix = np.array(value, np.float64, ndmin=2)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (features, features) or not np.isfinite(matrix).all():
        raise InputError(
            f"covariance must be 'identity', 'diagonal', 'full' or a {features} × {features} "
            f"matrix of finite numbers, not {value!r}."
        )
    deviations = np.sqrt(np.abs(matrix.diagonal()))
    if (np.abs(matrix - matrix.T) > 1e-6 * np.outer(deviations, deviations)).any():
        raise InputError("covariance is not symmetric. Give a symmetric positive definite matrix.")
    return (matrix + matrix.T) / 2


def whitening_of(covariance: np.ndarray) -> Whitening:
    """By the Cholesky factor."""
    variances = covariance.diagonal()
    if np.count_nonzero(covariance) == len(covariance) and variances.min() > 0:
        return Whitening(np.sqrt(variances)[None])
    try:
        return Whitening(np.linalg.cholesky(covariance))
    except np.linalg.LinAlgError:
        raise InputError(
            "covariance is not positive definite. Give a matrix whose eigenvalues are all positive."
        ) from None
