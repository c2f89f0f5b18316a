"""Classes and values predicted from the nearest training rows."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from dkernel.engine.output import to_output
from dkernel.engine.rows import Rows
from dkernel.estimators.base import all_or_nothing, within_n_jobs
from dkernel.estimators.neighbors_base import NeighborsEstimator
from dkernel.estimators.scoring import Classifier, Regressor
from dkernel.matrices.public import Data, Result, StorageOptions
from dkernel.neighbors.metric_names import MetricChoice
from dkernel.neighbors.model import NeighborsModel
from dkernel.neighbors.multilabel import Votes
from dkernel.neighbors.voting import Weighting


class _Predictor(NeighborsEstimator):
    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: Weighting = "uniform",
        metric: MetricChoice = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        recall: float = 1,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.recall = recall
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.storage_options = storage_options

    @property
    def _k(self) -> int:
        return self.n_neighbors_ if self.n_neighbors == "cv" else self.n_neighbors

    @property
    def _current(self) -> NeighborsModel:
        """As in scikit-learn, k and the weights may be set anew after a fit."""
        return self._model.using(self._k, self.weights)

    def _fit_predictor(self, points: Rows, **values: Rows | None) -> None:
        self._fit(points, self.n_neighbors, weights=self.weights, **values)
        self.n_neighbors_ = self._model.k
        if (losses := self._model.losses) is not None:
            self.cv_results_ = {"value": np.arange(1, len(losses) + 1), "score": -losses}


class KNeighborsClassifier(Classifier, _Predictor):
    """The class with the most votes among a query's nearest neighbours.

    All the rows at the k-th distance share what is left of the vote, so the order of the rows does
    not matter. Of tied classes, the one with the nearest member wins, and then the larger.

    Parameters
    ----------
    n_neighbors : int or "cv", default=5
        A number, or "cv" for the k from 1 to 50 with the least leave-one-out error rate.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs by 1 / distance, and neighbours at distance zero then count alone. A
        function maps an array of distances to their weights.
    metric : str or callable, default="minkowski"
        "minkowski", "euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation",
        "seuclidean", "mahalanobis", "hamming", "jaccard", "haversine" (latitude and longitude in
        radians) or "dot" (the inner product, negated). At plain speed, any other metric of
        `scipy.spatial.distance.cdist`, "nan_euclidean" (which lets X hold NaN), a function of two
        rows, or a `DistanceMetric` of scikit-learn's. With "precomputed", X holds distances to the
        training rows, as a dense matrix or a sparse graph.
    p : float, default=2
        The power of the Minkowski metric: any number above 0, or infinity.
    metric_params : dict, default=None
        "V" for "seuclidean", "V" or "VI" for "mahalanobis", weights "w", or a function's keyword
        arguments. Without them, variances are measured on the training rows.
    recall : float, default=1
        The share of the true neighbours to find. Below 1, a search of many queries with many
        features tunes itself on a sample to reach it. Distances are always exact.
    algorithm, leaf_size : object
        scikit-learn's ways to compute, which change nothing here.
    n_jobs : int, default=None
        The most threads of this process to work on. None and -1 are all, and -2 is all but one.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    n_neighbors_ : int
        The k in use.
    cv_results_ : dict of ndarray
        After "cv": each k as "value", and its error rate, negated, as "score".
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted. If y has several columns, a list of those of each.
    outputs_2d_ : bool
        Whether y has several columns.
    effective_metric_ : str or callable
        The metric in use: "euclidean", for instance, for "minkowski" with p = 2.
    effective_metric_params_ : dict
        Its `metric_params`, and the Minkowski metric's "p" and "w".
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    See Also
    --------
    KNeighborsRegressor : The same for numeric targets.

    References
    ----------
    Cover and Hart, "Nearest neighbor pattern classification", IEEE Transactions on Information
    Theory 13(1), 1967.

    Examples
    --------
    >>> from dkernel import KNeighborsClassifier
    >>> KNeighborsClassifier(2).fit([[0.0], [1.0]], ["b", "a"]).predict([[0.4]]).tolist()
    ['b']
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags

    @all_or_nothing
    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Index the rows of X, with one or several labels for each.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, (n_samples, n_features)
            The training rows.
        y : array-like, dask or zarr array, or path, (n_samples,) or (n_samples, n_outputs)
            Labels of any one type. Each column has a vote of its own.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's weight as a neighbour.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If a parameter or the data cannot be used. The estimator then stays as it was.
        """
        points, labels, weights = self._training(X, y, sample_weight, self._labels)
        self._fit_predictor(points, labels=labels, sample_weight=weights)
        ballot = self._model.ballot
        self._edges = ballot.edges[1:-1] if isinstance(ballot, Votes) else None
        self.outputs_2d_ = self._edges is not None
        classes = self._model.classes
        self.classes_ = classes if self._edges is None else np.split(classes, self._edges)
        return self

    @within_n_jobs
    def predict(self, X: Data | None = None) -> Result:
        """The class of each query.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, default=None
            The queries. By default they are the training rows, and each leaves itself out.

        Returns
        -------
        ndarray or dask array of shape (n_queries,) or (n_queries, n_outputs)
            Lazy if the queries are a dask array, a zarr array or a path.
        """
        queries = self._queries(X)
        return to_output("predict", self._current.predict(queries))[0]

    @within_n_jobs
    def predict_proba(self, X: Data | None = None) -> Result | list[Result]:
        """Each class's share of the votes.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, default=None
            The queries. By default they are the training rows, and each leaves itself out.

        Returns
        -------
        ndarray or dask array of shape (n_queries, n_classes)
            In the order of `classes_`. A winner on a tie is raised by one rounding unit, so that
            the largest share is the prediction. If y had several columns, a list of such arrays.
        """
        queries = self._queries(X)
        (shares,) = to_output("predict", self._current.probabilities(queries))
        if self._edges is None:
            return shares
        return [shares[:, start:stop] for start, stop in pairwise([0, *self._edges, None])]


class KNeighborsRegressor(Regressor, _Predictor):
    """The mean target of a query's nearest neighbours.

    All the rows at the k-th distance share what is left of the weight.

    Parameters
    ----------
    n_neighbors : int or "cv", default=5
        A number, or "cv" for the k from 1 to 50 with the least leave-one-out squared error.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs by 1 / distance, and neighbours at distance zero then count alone. A
        function maps an array of distances to their weights.
    metric : str or callable, default="minkowski"
        "minkowski", "euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation",
        "seuclidean", "mahalanobis", "hamming", "jaccard", "haversine" (latitude and longitude in
        radians) or "dot" (the inner product, negated). At plain speed, any other metric of
        `scipy.spatial.distance.cdist`, "nan_euclidean" (which lets X hold NaN), a function of two
        rows, or a `DistanceMetric` of scikit-learn's. With "precomputed", X holds distances to the
        training rows, as a dense matrix or a sparse graph.
    p : float, default=2
        The power of the Minkowski metric: any number above 0, or infinity.
    metric_params : dict, default=None
        "V" for "seuclidean", "V" or "VI" for "mahalanobis", weights "w", or a function's keyword
        arguments. Without them, variances are measured on the training rows.
    recall : float, default=1
        The share of the true neighbours to find. Below 1, a search of many queries with many
        features tunes itself on a sample to reach it. Distances are always exact.
    algorithm, leaf_size : object
        scikit-learn's ways to compute, which change nothing here.
    n_jobs : int, default=None
        The most threads of this process to work on. None and -1 are all, and -2 is all but one.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    n_neighbors_ : int
        The k in use.
    cv_results_ : dict of ndarray
        After "cv": each k as "value", and its squared error, negated, as "score".
    effective_metric_ : str or callable
        The metric in use: "euclidean", for instance, for "minkowski" with p = 2.
    effective_metric_params_ : dict
        Its `metric_params`, and the Minkowski metric's "p" and "w".
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    See Also
    --------
    KNeighborsClassifier : The same for classes.

    Examples
    --------
    >>> from dkernel import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0.0], [1.0], [9.0]], [1, 2, 7]).predict([[0.4]]).tolist()
    [1.5]
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @all_or_nothing
    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Index the rows of X, with one or several targets for each.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, (n_samples, n_features)
            The training rows.
        y : array-like, dask or zarr array, or path, (n_samples,) or (n_samples, n_targets)
            Finite numbers.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's weight as a neighbour.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If a parameter or the data cannot be used. The estimator then stays as it was.
        """
        points, targets, weights = self._training(X, y, sample_weight, self._targets)
        self._fit_predictor(points, targets=targets, sample_weight=weights)
        return self

    @within_n_jobs
    def predict(self, X: Data | None = None) -> Result:
        """The value at each query.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, default=None
            The queries. By default they are the training rows, and each leaves itself out.

        Returns
        -------
        ndarray or dask array of shape (n_queries,) or (n_queries, n_targets)
            Lazy if the queries are a dask array, a zarr array or a path.
        """
        queries = self._queries(X)
        return to_output("predict", self._current.predict(queries))[0]
