"""Ridge regression in the space of a kernel."""

from __future__ import annotations

from typing import Self

from sklearn.base import MultiOutputMixin

from dkernel.engine.output import to_output
from dkernel.estimators.base import all_or_nothing
from dkernel.estimators.ridge_base import RidgeEstimator, flatten
from dkernel.estimators.scoring import Regressor
from dkernel.learning.regression import fit_ridge
from dkernel.matrices.public import Data, Result


class KernelRidge(MultiOutputMixin, Regressor, RidgeEstimator):
    """The function f with the least Σ w (y − f(x))² + α ‖f‖², with a kernel that is learnt.

    By default it learns a length scale for each feature, the smoothness and the penalty, so it
    takes features as they come. With a numeric `gamma` and `alpha`, `fit_intercept=False` and at
    least as many columns as rows, it is scikit-learn's.

    Parameters
    ----------
    alpha : float, array-like of shape (n_targets,) or "cv", default="cv"
        The penalty α: a number, one for each target, or "cv" for the one with the least
        leave-one-out error.
    kernel : str or callable, default="auto"
        "auto" learns a Matérn kernel, unless `gamma`, `n_columns` or `method` is given: then it is
        "rbf". Otherwise "rbf", "laplacian", "matern", "polynomial", "linear", "cosine", or at plain
        speed "sigmoid", "chi2", "additive_chi2" or a function: of two blocks of rows, or, far
        slower, of two rows. With "precomputed", `fit` takes the square matrix, and `predict` the
        new points' similarities to all training points.
    gamma : float, "median", None or "auto", default="auto"
        The γ of a kernel that is not learnt. "median" and "auto" are 1 over the median distance in
        the kernel's exponent. None is 1 over the number of features, as they are for "polynomial".
    degree : int, default=3
        Of the polynomial kernel, (γ x·y + coef0) ** degree.
    coef0 : float, default=1.0
        The polynomial kernel's constant.
    nu : {0.5, 1.5, 2.5, "auto"}, default="auto"
        The Matérn kernel's smoothness. "auto" is learnt with the kernel, and is otherwise 1.5.
    kernel_params : dict, default=None
        Keyword arguments for a kernel function.
    fit_intercept : bool, default=True
        Whether f has a constant term, which bears no penalty.
    n_columns : int or "auto", default="auto"
        The most landmarks of a kernel that is not learnt: 1,000 for "auto". With at least as many
        as rows, nothing is approximated.
    method : str, default="auto"
        How those are selected: one of the methods of `approximate`, and "rpcholesky" for "auto".
    random_state : int, numpy.random.Generator or None, default=0
        The seed. None takes a fresh one.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    validation_error_ : float
        The root mean squared error of up to 2,048 rows, each predicted from all the others.
    solver_ : {"full", "neighbors", "landmarks"}
        Whether it solved the whole system, solves for each query on its nearest rows, or solved in
        the span of some landmarks.
    length_scales_ : ndarray of shape (n_features,)
        Of a learnt kernel: how far each feature must typically move, in its own unit, to add 1 to
        the kernel's distance. It is infinite for a constant feature.
    feature_importances_ : ndarray of shape (n_features,)
        Of a learnt kernel: each feature's share of how far predictions move when one feature is
        shuffled. With more than 64 features, its share of the squared distances.
    nu_ : float
        Of a learnt kernel: its smoothness. Between 0.5, 1.5 and 2.5 it mixes those two kernels.
    alpha_ : float or ndarray of shape (n_targets,)
        The penalty.
    gamma_ : float or None
        The kernel's γ, where it has one. It is 1 if the length scales were learnt.
    landmark_indices_ : ndarray of shape (n_landmarks,)
        The rows whose columns make up f. The solver "neighbors" has none.
    dual_coef_ : ndarray of shape (n_landmarks,) or (n_landmarks, n_targets)
        The coefficient of each one's column.
    X_fit_ : ndarray or sparse matrix of shape (n_landmarks, n_features)
        Their points, unless the kernel is learnt or precomputed.
    intercept_ : float or ndarray of shape (n_targets,)
        The constant term.
    cv_results_ : dict of ndarray
        After "cv": each α that was scored as "value", and its mean squared error, negated, as
        "score". With a learnt kernel that is the last α of the descent alone.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    References
    ----------
    Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006, section 5.4.2.

    Rudi, Camoriano and Rosasco, "Less is more: Nyström computational regularization", NeurIPS 2015.

    Examples
    --------
    >>> import numpy as np
    >>> import dkernel as dk
    >>> X = np.random.default_rng(0).uniform(0, 6, (300, 2))
    >>> model = dk.KernelRidge().fit(X, 100 + np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2, 3]]).round(2).tolist()
    [101.0]
    >>> model.feature_importances_.round(1).tolist()
    [1.0, 0.0]
    """

    @all_or_nothing
    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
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
        source, targets, weights, options = self._inputs(X, y, sample_weight, self._targets)
        self._model = fit_ridge(source, targets, weights, options)
        self.validation_error_ = self._model.validated_error
        self._describe(self._model, single=len(targets.shape) == 1)
        return self

    def predict(self, X: Data, return_std: bool = False) -> Result | tuple[Result, Result]:
        """The targets at some points.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.
        return_std : bool, default=False
            Also give the standard deviation of a new observation at each point. It is calibrated
            on rows that were left out, so that ±1.645 of it covers 90%.

        Returns
        -------
        predictions : ndarray or dask array of shape (n_samples,) or (n_samples, n_targets)
            They are lazy if X is stored or a dask array.
        std : ndarray or dask array of the same shape
            Only with `return_std`.

        Raises
        ------
        InputError
            If X has other features than in `fit`, or a value that is not finite. Or if `return_std`
            is asked of a precomputed kernel.
        """
        inputs = self._query_inputs(X)
        rows = self._model.rows(inputs, return_std)
        results = to_output("predict", *(map(flatten, rows) if self.dual_coef_.ndim == 1 else rows))
        return (results[0], results[1]) if return_std else results[0]
