"""scikit-learn's `score` methods, for targets in any container."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from dkernel.engine.inputs import as_rows, is_dask, is_stored
from dkernel.engine.passes import reduce_rows, take
from dkernel.engine.results import rows_behind
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.estimators.base import Estimator, within_n_jobs
from dkernel.matrices.public import Data


def _in_memory(*inputs: object) -> bool:
    return not any(is_dask(each) or is_stored(each) for each in inputs)


def _sums(function: Callable, predicted: Rows, y: Rows, weights: Rows | None) -> Any:
    """The total of `function(predictions, targets, weights)` over blocks, each of two axes."""
    if y.width != predicted.width:
        raise InputError(f"y has {y.width} columns, and the predictions have {predicted.width}.")
    inputs = filter(None, [predicted, y, weights])
    return reduce_rows("score", partial(_weighted, function), *inputs)


def _predictions(
    estimator: Any, X: Data, y: Data, sample_weight: Data | None, read_y: Callable
) -> tuple[Rows, Rows, Rows | None]:
    """The predictions, the truth and the weights, with their rows paired."""
    estimator._require_fitted()
    if X is None:
        predicted = estimator.predict(None)
        count = len(predicted)
        truth = read_y(y, count)
        weights = estimator._weights(sample_weight, count)
    else:
        X, y = estimator._matched(X, y)
        points, truth, weights = estimator._paired(X, y, sample_weight, read_y, hold=False)
        predicted = estimator.predict(points)
    return rows_behind(predicted) or as_rows(predicted, "the predictions"), truth, weights


def _weighted(
    function: Callable, predicted: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> Any:
    weights = np.ones(len(y)) if weights is None else weights
    return function(predicted.reshape(len(y), -1), y.reshape(len(y), -1), weights)


def _hits(predicted: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple:
    return weights @ (predicted == labels).all(axis=1), weights.sum()


def _moments(
    origin: np.ndarray, predicted: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple:
    shifted = y - origin  # so that the variance does not cancel
    errors = (shifted - (predicted - origin)) ** 2
    return weights @ errors, weights @ shifted, weights @ shifted**2, weights.sum()


class Classifier(ClassifierMixin, Estimator):
    @within_n_jobs
    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """The (weighted) share of rows whose class is predicted rightly.

        Parameters
        ----------
        X : array-like, dask or zarr array, or path
            The points.
        y : array-like, dask or zarr array, or path
            Their true labels.
        sample_weight : array-like, dask or zarr array, or path, default=None
            Each row's weight.

        Returns
        -------
        float
        """
        if _in_memory(X, y, sample_weight):
            return super().score(X, y, sample_weight)
        hits, total = _sums(_hits, *_predictions(self, X, y, sample_weight, self._labels))
        return float(hits / total)


class Regressor(RegressorMixin, Estimator):
    @within_n_jobs
    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """The (weighted) R² of the predictions, averaged over the targets.

        Parameters
        ----------
        X : array-like, dask or zarr array, or path
            The points.
        y : array-like, dask or zarr array, or path
            Their true targets.
        sample_weight : array-like, dask or zarr array, or path, default=None
            Each row's weight.

        Returns
        -------
        float
        """
        if _in_memory(X, y, sample_weight):
            return super().score(X, y, sample_weight)
        predicted, targets, weights = _predictions(self, X, y, sample_weight, self._targets)
        moments = partial(_moments, take(targets, np.zeros(1, int)).astype(float).ravel())
        errors, first, second, total = _sums(moments, predicted, targets, weights)
        spread = second - first**2 / total
        # A constant target scores 1 if it is predicted exactly and 0 if not, as in scikit-learn.
        return float(1 - np.divide(errors, spread, out=np.sign(errors), where=spread > 0).mean())
