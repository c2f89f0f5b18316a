"""Ridge regression in the space of a kernel."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from dkernel.engine.results import to_output
from dkernel.engine.rows import like, map_rows
from dkernel.errors import InputError
from dkernel.estimators.base import all_or_nothing
from dkernel.estimators.kernel_base import KernelEstimator
from dkernel.estimators.scoring import Regressor
from dkernel.learning.columns import Columns
from dkernel.learning.ridge import ridge, unit_of
from dkernel.parameters import integer, number, seed


class KernelRidge(MultiOutputMixin, Regressor, KernelEstimator):
    """The function f with the least Σ w (y − f(x))² + α ‖f‖², from some of the kernel's columns.

    With at least as many columns as rows it is scikit-learn's, and like that it has no intercept.

    Parameters
    ----------
    alpha
        The penalty α: a number, one for each target, or "cv" for the one with the least
        leave-one-out error, which costs no further pass.
    kernel
        As in `KernelMatrix`, or "precomputed": `fit` then takes the square matrix, and `predict`
        the new points' similarities to all training points.
    gamma, degree, coef0, nu
        As in `KernelMatrix`.
    kernel_params
        Keyword arguments for a kernel function.
    n_columns, method
        The most landmarks, and how to select them, as in `approximate`.
    random_state
        A seed, a NumPy generator, or None for a fresh seed.
    storage_options
        Passed to fsspec for a URL.

    Attributes
    ----------
    landmark_indices_, dual_coef_
        The landmarks' rows, and the coefficient of each one's column.
    alpha_, gamma_
        The penalty, and the kernel's γ where it has one.
    cv_results_
        After "cv": each α as "value", and its mean squared error, negated, as "score".

    Examples
    --------
    >>> x = np.linspace(0, 6, 5000)[:, None]
    >>> KernelRidge(alpha="cv").fit(x, np.sin(x[:, 0])).predict([[np.pi / 2]]).round(3).tolist()
    [1.0]
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        kernel: Any = "rbf",
        gamma: Any = "median",
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 1.5,
        kernel_params: dict[str, Any] | None = None,
        n_columns: int = 1000,
        method: str = "rpcholesky",
        random_state: Any = 0,
        storage_options: Any = None,
    ) -> None:
        self.alpha, self.kernel, self.gamma, self.degree = alpha, kernel, gamma, degree
        self.coef0, self.nu, self.kernel_params = coef0, nu, kernel_params
        self.n_columns, self.method, self.random_state = n_columns, method, random_state
        self.storage_options = storage_options

    def _alphas(self, count: int) -> np.ndarray | None:
        if isinstance(self.alpha, str) and self.alpha == "cv":
            return None
        values = np.ravel(np.asarray(self.alpha, object))
        if len(values) not in (1, count):
            raise InputError(f"alpha has {len(values)} values. Give one, or {count}: one a target.")
        return np.array([number("alpha", each, "non-negative", '"cv"') for each in values])

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one or several targets. A `sample_weight` multiplies each row's squared error."""
        count = integer("n_columns", self.n_columns)
        points, targets, weights = self._training(X, y, sample_weight, self._targets)
        matrix, alphas = self._fit_matrix(X, points), self._alphas(targets.width)
        unit = unit_of(targets)  # which reads them, so a bad one is found before the real work
        columns = Columns(matrix, count, self.method, seed(self.random_state))
        fitted = ridge(columns, targets, unit, weights, alphas)
        # float32 points give float32 predictions, if those are well within its range.
        self._dtype = None if 1e-20 < unit < 1e20 else np.float64
        self._features, self.gamma_ = fitted.features, matrix.gamma
        self.landmark_indices_ = columns.landmarks.indices
        self.dual_coef_ = fitted.features.coefficients.reshape(-1, *targets.shape[1:])
        self.alpha_ = fitted.alphas if len(fitted.alphas) > 1 else float(fitted.alphas[0])
        if fitted.trials:
            self.cv_results_ = {"value": fitted.trials[0], "score": -fitted.trials[1]}
        return self

    def predict(self, X: Any) -> Any:
        """The targets at some points: a NumPy array, or a lazy dask array for stored points."""
        inputs = self._query_inputs(X)
        rows = self._features.rows(inputs, self._dtype)
        if self.dual_coef_.ndim == 1:
            rows = map_rows(np.ravel, rows, like=like(rows.dtype))
        return to_output("predict", rows)[0]
