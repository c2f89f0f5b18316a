"""A classifier's accuracy, on labels from any container."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from dkernel.engine.passes import reduce_rows
from dkernel.engine.results import rows_behind
from dkernel.engine.sources import as_rows, is_dask, is_stored, require_length
from dkernel.estimators.base import Estimator


def _hits(predicted: np.ndarray, labels: np.ndarray, weights: Any = None) -> np.ndarray:
    weights = np.ones(len(labels)) if weights is None else weights
    return np.array([weights @ (predicted == labels.reshape(len(labels))), weights.sum()])


class Classifier(ClassifierMixin, Estimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The (weighted) share of rows whose class is predicted rightly."""
        if not any(is_dask(each) or is_stored(each) for each in (X, y, sample_weight)):
            return super().score(X, y, sample_weight)
        predicted = self.predict(X)
        predicted = rows_behind(predicted) or as_rows(predicted, "the predictions")
        labels, count = as_rows(y, "y", self.storage_options), len(predicted)
        require_length(labels, count, "y")
        inputs = filter(None, [predicted, labels, self._weights(sample_weight, count)])
        hits, total = reduce_rows("accuracy", _hits, *inputs)
        return float(hits / total)
