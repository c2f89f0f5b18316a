"""Classification by a density for each class."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from dkernel.density.classes import Pool, likeliest, posterior, split
from dkernel.density.sample import Sample
from dkernel.engine.labels import encode
from dkernel.engine.output import to_output
from dkernel.engine.rows import like, map_rows
from dkernel.errors import InputError
from dkernel.estimators.base import all_or_nothing
from dkernel.estimators.density_base import DensityEstimator
from dkernel.estimators.kernel_density import KernelDensity
from dkernel.estimators.scoring import Classifier
from dkernel.matrices.public import Data, Result, StorageOptions


class DensityClassifier(Classifier):
    """The Bayes classifier: the class with the largest prior × density.

    Parameters
    ----------
    estimator : KernelDensity, HistogramDensity or KNeighborsDensity, default=None
        A copy is fitted to each class; if None, of `KernelDensity()`. A small class borrows its
        spread from all classes.
    priors : array-like of shape (n_classes,), default=None
        A weight for each class, in the order of `classes_`. If None, its number of rows.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    priors_ : ndarray of shape (n_classes,)
        Each class's prior probability.
    estimators_ : list
        Each class's fitted density.
    n_features_in_ : int
        The number of features.

    See Also
    --------
    KNeighborsClassifier

    References
    ----------
    .. [1] R. O. Duda, P. E. Hart and D. G. Stork, "Pattern Classification", 2001.

    Examples
    --------
    >>> from dkernel import DensityClassifier
    >>> model = DensityClassifier().fit([[0.0], [1.0], [8.0], [9.0]], ["a", "a", "b", "b"])
    >>> model.predict([[2.0], [7.0]]).tolist()
    ['a', 'b']
    """

    _weighs_features = True

    def __init__(
        self,
        estimator: DensityEstimator | None = None,
        *,
        priors: ArrayLike | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self.estimator = estimator
        self.priors = priors
        self.storage_options = storage_options

    @all_or_nothing
    def fit(self, X: Data, y: Data) -> Self:
        """Fit a density to the rows of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), path or dask array
            The samples. Stored ones are read a block at a time.
        y : array-like of shape (n_samples,), path or dask array
            Labels of any type.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a parameter is out of range, or X has a value that is not finite.
        """
        template = KernelDensity() if self.estimator is None else self.estimator
        if not isinstance(template, DensityEstimator):
            raise InputError(
                "estimator must be dkernel's KernelDensity, HistogramDensity or KNeighborsDensity, "
                f"not {template!r}."
            )
        points, labels, _ = self._training(X, y, None, self._labels)
        classes, codes = encode(labels)
        samples = [Sample(rows) for rows in split(points, codes, len(classes))]
        self.classes_ = classes
        self.priors_ = self._priors([sample.count for sample in samples])
        self.estimators_ = [clone(template) for _ in samples]
        pool = Pool(samples)
        for estimator, sample in zip(self.estimators_, samples, strict=True):
            estimator._fit(sample, pool)
        return self

    def _priors(self, counts: list[int]) -> np.ndarray:
        try:
            priors = np.array(counts if self.priors is None else self.priors, float)
        except (TypeError, ValueError):
            priors = np.empty(0)
        if priors.shape != (len(counts),) or not (priors.min() >= 0 and 0 < priors.sum() < np.inf):
            raise InputError(
                f"priors must be {len(counts)} non-negative numbers, one for each class, not all "
                f"zero, not {self.priors!r}."
            )
        return priors / priors.sum()

    def _answer(self, X: Data, finish: Callable, result: np.ndarray) -> Any:
        queries = self._query_points(X)
        logs = [estimator._model.log_densities(queries) for estimator in self.estimators_]
        with np.errstate(divide="ignore"):
            function = partial(posterior, finish, np.log(self.priors_))
        rows = map_rows(function, *logs, like=result, work=100 * len(logs))
        return to_output("predict", rows, lazy=queries.lazy)[0]

    def _per_class(self, X: Data, finish: Callable) -> Any:
        self._require_fitted()
        return self._answer(X, finish, like(np.float64, len(self.classes_)))

    def predict_log_proba(self, X: Data) -> Result:
        """The logs of `predict_proba`.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), path or dask array
            The rows to classify.

        Returns
        -------
        ndarray or dask array of shape (n_queries, n_classes)
            They stay finite where the probabilities underflow.
        """
        return self._per_class(X, np.asarray)

    def predict_proba(self, X: Data) -> Result:
        """Each class's probability.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), path or dask array
            The rows to classify.

        Returns
        -------
        ndarray or dask array of shape (n_queries, n_classes)
            In the order of `classes_`. Where every density is zero, these are the priors.
        """
        return self._per_class(X, np.exp)

    def predict(self, X: Data) -> Result:
        """The most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), path or dask array
            The rows to classify.

        Returns
        -------
        ndarray or dask array of shape (n_queries,)
            It is lazy if the rows are stored or come from dask.
        """
        self._require_fitted()
        return self._answer(X, partial(likeliest, self.classes_), self.classes_[:0])
