"""Ridge regression in the space of a kernel."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from dkernel.engine.results import to_output
from dkernel.engine.rows import like, map_rows
from dkernel.estimators.base import all_or_nothing
from dkernel.estimators.kernel_base import KernelEstimator
from dkernel.estimators.scoring import Regressor
from dkernel.learning import defaults
from dkernel.learning.ridge import Alpha, fit_ridge
from dkernel.matrices.kernels import KernelFunction
from dkernel.parameters import RandomState


class KernelRidge(MultiOutputMixin, Regressor, KernelEstimator):
    """The function f with the least Σ w (y − f(x))² + α ‖f‖², from some of the kernel's columns.

    With at least as many columns as rows it is scikit-learn's, and like that it has no intercept.

    Parameters
    ----------
    alpha : float, array-like of shape (n_targets,) or "cv", default=1.0
        The penalty α: a number, one for each target, or "cv" for the one with the least
        leave-one-out error, which costs no further pass.
    kernel : str or callable, default="rbf"
        "rbf", "laplacian", "matern", "polynomial", "linear", "cosine", or a function that maps two
        blocks of rows to their block of the matrix. With "precomputed", `fit` takes the square
        matrix, and `predict` the new points' similarities to all training points.
    gamma : float, "median" or None, default="median"
        The kernel's γ. "median" is 1 over the median distance in the kernel's exponent, and None
        is 1 over the number of features, as is "median" for "polynomial".
    degree : int, default=3
        Of the polynomial kernel, (γ x·y + coef0) ** degree.
    coef0 : float, default=1.0
        The polynomial kernel's constant.
    nu : {0.5, 1.5, 2.5}, default=1.5
        The Matérn kernel's smoothness.
    kernel_params : dict, default=None
        Keyword arguments for a kernel function.
    n_columns : int, default=1000
        The most landmarks. With at least as many as rows, nothing is approximated.
    method : str, default="rpcholesky"
        How landmarks are selected: one of the methods of `approximate`.
    random_state : int, numpy.random.Generator or None, default=0
        The seed. None takes a fresh one.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_landmarks,) or (n_landmarks, n_targets)
        The coefficient of each landmark's column.
    alpha_ : float or ndarray of shape (n_targets,)
        The penalty.
    cv_results_ : dict of ndarray
        After "cv": each α as "value", and its mean squared error, negated, as "score".
    landmark_indices_ : ndarray of shape (n_landmarks,)
        The rows whose columns were selected.
    gamma_ : float or None
        The kernel's γ, where it has one.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    References
    ----------
    Rudi, Camoriano and Rosasco, "Less is more: Nyström computational regularization", NeurIPS 2015.

    Examples
    --------
    >>> import numpy as np
    >>> import dkernel as dk
    >>> x = np.linspace(0, 6, 5000)[:, None]
    >>> model = dk.KernelRidge(alpha="cv").fit(x, np.sin(x[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(3).tolist()
    [1.0]
    """

    def __init__(
        self,
        alpha: Alpha = defaults.ALPHA,
        *,
        kernel: str | KernelFunction = defaults.KERNEL,
        gamma: float | str | None = defaults.GAMMA,
        degree: int = defaults.DEGREE,
        coef0: float = defaults.COEF0,
        nu: float = defaults.NU,
        kernel_params: dict[str, Any] | None = None,
        n_columns: int = defaults.N_COLUMNS,
        method: str = defaults.METHOD,
        random_state: RandomState = 0,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.nu = nu
        self.kernel_params = kernel_params
        self.n_columns = n_columns
        self.method = method
        self.random_state = random_state
        self.storage_options = storage_options

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one or several targets.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.
        y : array-like, path or URL of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like, path or URL of shape (n_samples,), default=None
            What each row's squared error is multiplied by.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If a parameter or the data is unusable. The estimator then stays as it was.
        """
        points, targets, weights = self._training(X, y, sample_weight, self._targets)
        matrix = self._fit_matrix(X, points)
        self._model = model = fit_ridge(
            matrix,
            targets,
            weights,
            alpha=self.alpha,
            n_columns=self.n_columns,
            method=self.method,
            random_state=self.random_state,
        )
        self.gamma_ = matrix.gamma
        self.landmark_indices_ = model.landmark_indices
        self.dual_coef_ = model.features.coefficients.reshape(-1, *targets.shape[1:])
        self.alpha_ = model.alphas if len(model.alphas) > 1 else float(model.alphas[0])
        if model.trials:
            self.cv_results_ = {"value": model.trials[0], "score": -model.trials[1]}
        return self

    def predict(self, X: Any) -> Any:
        """The targets at some points.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.

        Returns
        -------
        ndarray or dask array of shape (n_samples,) or (n_samples, n_targets)
            The predictions. They are lazy if X is stored or a dask array.

        Raises
        ------
        InputError
            If X has other features than in `fit`, or a value that is not finite.
        """
        inputs = self._query_inputs(X)
        rows = self._model.rows(inputs)
        if self.dual_coef_.ndim == 1:
            rows = map_rows(np.ravel, rows, like=like(rows.dtype))
        return to_output("predict", rows)[0]
