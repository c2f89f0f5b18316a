"""Classes and values predicted from the nearest training rows."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from dkernel.engine.labels import encode
from dkernel.engine.results import to_output
from dkernel.engine.rows import Rows, like
from dkernel.estimators.base import all_or_nothing
from dkernel.estimators.nearest_neighbors import NeighborsEstimator
from dkernel.estimators.scoring import Classifier, Regressor
from dkernel.neighbors.voting import Average, Ballot, Vote, checked_weighting
from dkernel.parameters import integer


class _Predictor(NeighborsEstimator):
    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: Any = "uniform",
        metric: str = "minkowski",
        p: float = 2,
        storage_options: Any = None,
    ) -> None:
        self.n_neighbors, self.weights, self.metric, self.p = n_neighbors, weights, metric, p
        self.storage_options = storage_options

    @property
    def _weighting(self) -> Any:
        metric = self._searcher.metric.name if hasattr(self, "n_neighbors_") else self.metric
        return checked_weighting(self.weights, metric)

    @property
    def _k(self) -> Any:
        return self.n_neighbors_ if self.n_neighbors == "cv" else self.n_neighbors

    def _fit(self, points: Rows, values: Rows, weights: Rows | None, ballot: Ballot) -> None:
        k = 0 if self.n_neighbors == "cv" else integer("n_neighbors", self.n_neighbors, 1, '"cv"')
        self._index(points, values, *([] if weights is None else [weights]))
        if not k:
            k, losses = ballot.choose_k(self._searcher)
            self.cv_results_ = {"value": np.arange(1, len(losses) + 1), "score": -losses}
        self.n_neighbors_ = k

    def _ask(self, queries: Rows | None, summary: Callable, result: np.ndarray) -> Any:
        rows = self._searcher.nearest(queries, self._k, summary, [result], "predict")
        return to_output("predict", *rows)[0]


class KNeighborsClassifier(Classifier, _Predictor):
    """The class with the most votes among a query's exact nearest neighbours.

    Of tied classes, the one with the nearest member wins, so the classes' names never matter.

    Parameters
    ----------
    n_neighbors
        A number, or "cv" for the k from 1 to 50 with the least leave-one-out error.
    weights
        "uniform"; "distance" for 1 / distance, where neighbours at distance zero vote alone; or a
        function of an array of distances.
    metric, p, storage_options
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_, n_neighbors_
    cv_results_
        After "cv": each k as "value", and its error rate, negated, as "score".

    Examples
    --------
    >>> KNeighborsClassifier(2).fit([[0.0], [1.0]], ["b", "a"]).predict([[0.4]]).tolist()
    ['b']
    """

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index the rows of X. A `sample_weight` multiplies each row's vote."""
        points, labels, weights = self._training(X, y, sample_weight, self._labels)
        self.classes_, codes = encode(labels)
        self._fit(points, codes, weights, self._vote)
        return self

    @property
    def _vote(self) -> Vote:
        return Vote(self._weighting, self.classes_)

    def predict(self, X: Any = None) -> Any:
        """The class of each query. Without X, that of each training row from the other rows."""
        return self._ask(self._queries(X), self._vote.predictions, like(self.classes_.dtype))

    def predict_proba(self, X: Any = None) -> Any:
        """Each class's share of the votes. A winner on a tie is raised by one rounding unit."""
        return self._ask(
            self._queries(X), self._vote.probabilities, like(float, len(self.classes_))
        )


class KNeighborsRegressor(Regressor, _Predictor):
    """The mean target of a query's exact nearest neighbours.

    Its parameters and attributes are those of `KNeighborsClassifier`. "cv" goes by squared error.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0.0], [1.0], [9.0]], [1, 2, 7]).predict([[0.4]]).tolist()
    [1.5]
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index the rows of X, with one or several targets for each."""
        self._fit(*self._training(X, y, sample_weight, self._targets), Average(self._weighting))
        return self

    def predict(self, X: Any = None) -> Any:
        """The value at each query. Without X, that at each training row from the other rows."""
        queries, targets = self._queries(X), self._searcher.carried[0]
        result = like(targets.dtype, *targets.shape[1:])
        return self._ask(queries, Average(self._weighting).predictions, result)
