"""scikit-learn's `score` methods, for targets in any container."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from dkernel.engine.passes import reduce_rows, take
from dkernel.engine.results import rows_behind
from dkernel.engine.rows import Rows
from dkernel.engine.sources import as_rows, is_dask, is_stored, require_length
from dkernel.errors import InputError
from dkernel.estimators.base import Estimator


def _in_memory(*inputs: Any) -> bool:
    return not any(is_dask(each) or is_stored(each) for each in inputs)


def _sums(estimator: Any, X: Any, y: Rows, sample_weight: Any, function: Any) -> Any:
    """The total of `function(predictions, targets, weights)` over blocks, each of two axes."""
    predicted = estimator.predict(X)
    predicted = rows_behind(predicted) or as_rows(predicted, "the predictions")
    require_length(y, len(predicted), "y")
    if y.width != predicted.width:
        raise InputError(f"y has {y.width} columns, and the predictions have {predicted.width}.")
    inputs = filter(None, [predicted, y, estimator._weights(sample_weight, len(y))])
    return reduce_rows("score", partial(_weighted, function), *inputs)


def _weighted(function: Any, predicted: np.ndarray, y: np.ndarray, weights: Any = None) -> Any:
    weights = np.ones(len(y)) if weights is None else weights
    return function(predicted.reshape(len(y), -1), y.reshape(len(y), -1), weights)


def _hits(predicted: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple:
    return weights @ (predicted == labels)[:, 0], weights.sum()


def _moments(
    origin: np.ndarray, predicted: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple:
    shifted = y - origin  # so that the variance does not cancel
    errors = (shifted - (predicted - origin)) ** 2
    return weights @ errors, weights @ shifted, weights @ shifted**2, weights.sum()


class Classifier(ClassifierMixin, Estimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The (weighted) share of rows whose class is predicted rightly."""
        if _in_memory(X, y, sample_weight):
            return super().score(X, y, sample_weight)
        hits, total = _sums(self, X, as_rows(y, "y", self.storage_options), sample_weight, _hits)
        return float(hits / total)


class Regressor(RegressorMixin, Estimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The (weighted) R² of the predictions, averaged over the targets."""
        if _in_memory(X, y, sample_weight):
            return super().score(X, y, sample_weight)
        rows = as_rows(y, "y", self.storage_options)
        targets = self._targets(rows, len(rows))
        moments = partial(_moments, take(targets, np.zeros(1, int)).astype(float).ravel())
        errors, first, second, total = _sums(self, X, targets, sample_weight, moments)
        spread = second - first**2 / total
        # A constant target scores 1 if it is predicted exactly and 0 if not, as in scikit-learn.
        return float(1 - np.divide(errors, spread, out=np.sign(errors), where=spread > 0).mean())
