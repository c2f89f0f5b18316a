"""From components back to points, by ridge regression (Bakır, Weston and Schölkopf, 2003)."""

from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.learning import defaults
from dkernel.learning.regression import Regression, RidgeOptions, fit_ridge
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import RandomState


def fit_preimage(
    components: Rows,
    points: Rows,
    matrix: Matrix,
    alpha: float | None,
    n_columns: int | None,
    random_state: RandomState,
) -> Regression:
    """With an `alpha` it has the matrix's kernel and no intercept. Without, it tunes itself."""
    if points.sparse:
        raise InputError("fit_inverse_transform does not take sparse input. Make X dense.")
    kernel = defaults.KERNEL if alpha is None or matrix.kernel is None else matrix.kernel
    options = RidgeOptions(
        alpha="cv" if alpha is None else alpha,
        fit_intercept=alpha is None,
        n_columns=n_columns or defaults.N_COLUMNS,
        random_state=random_state,
    )
    return fit_ridge(KernelMatrix(components, kernel=kernel), points, None, options)
