"""Classes from ridge regression in the space of a kernel."""

from __future__ import annotations

from typing import Self

from dkernel.engine.output import to_output
from dkernel.engine.rows import Rows
from dkernel.estimators.base import all_or_nothing
from dkernel.estimators.ridge_base import RidgeEstimator, flatten
from dkernel.estimators.scoring import Classifier
from dkernel.learning.classification import fit_classifier
from dkernel.matrices.public import Data, Result


class KernelRidgeClassifier(Classifier, RidgeEstimator):
    """`KernelRidge` of each class's indicator of ±1, with calibrated probabilities.

    The scores become probabilities through a softmax of a rising function, which is fitted to rows
    that were left out. Two classes need one target, and more need one each.

    Parameters
    ----------
    alpha : float or "cv", default="cv"
        The penalty α, or "cv" for the one with the least leave-one-out squared error.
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
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    validation_error_ : float
        The share misclassified of up to 2,048 rows, each predicted from all the others.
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
    Rifkin and Klautau, "In defense of one-vs-all classification", JMLR 5, 2004.

    Examples
    --------
    >>> import dkernel as dk
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = dk.KernelRidgeClassifier().fit(X, y)
    >>> model.predict(X[[0, 100]]).tolist()
    [0, 2]
    >>> model.predict_proba(X[:1]).round(1).tolist()
    [[1.0, 0.0, 0.0]]
    """

    @all_or_nothing
    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Fit the classes, and calibrate their probabilities.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.
        y : array-like, path or URL of shape (n_samples,)
            The labels, of at most 1,000 classes.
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
        self._model = fit_classifier(*self._inputs(X, y, sample_weight, self._labels))
        self.classes_ = self._model.classes
        self.validation_error_ = self._model.validated_error
        self._describe(self._model.regression, single=len(self.classes_) == 2)
        return self

    def _scores(self, X: Data) -> Rows:
        inputs = self._query_inputs(X)
        return self._model.scores(inputs)

    def decision_function(self, X: Data) -> Result:
        """Each class's score, about 1 inside it and −1 outside. Of two, the second's alone.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.

        Returns
        -------
        ndarray or dask array of shape (n_samples,) or (n_samples, n_classes)
            The scores. They are lazy if X is stored or a dask array.

        Raises
        ------
        InputError
            If X has other features than in `fit`, or a value that is not finite.
        """
        scores = self._scores(X)
        return to_output("scores", flatten(scores) if len(self.classes_) == 2 else scores)[0]

    def predict(self, X: Data) -> Result:
        """The class with the highest score, which is also the likeliest.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.

        Returns
        -------
        ndarray or dask array of shape (n_samples,)
            The labels. They are lazy if X is stored or a dask array.

        Raises
        ------
        InputError
            If X has other features than in `fit`, or a value that is not finite.
        """
        scores = self._scores(X)
        return to_output("predict", self._model.predictions(scores))[0]

    def predict_proba(self, X: Data) -> Result:
        """The probability of each of `classes_`.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.

        Returns
        -------
        ndarray or dask array of shape (n_samples, n_classes)
            The probabilities. They are lazy if X is stored or a dask array.

        Raises
        ------
        InputError
            If X has other features than in `fit`, or a value that is not finite.
        """
        scores = self._scores(X)
        return to_output("probabilities", self._model.probabilities(scores))[0]
