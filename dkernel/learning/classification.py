"""Classes by ridge regression on their indicators of ±1, with calibrated probabilities."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.engine.labels import encode
from dkernel.engine.rows import Rows, like, map_rows, view_rows
from dkernel.errors import InputError
from dkernel.learning.regression import Regression, RidgeOptions, fit_ridge
from dkernel.matrices.matrix import Matrix

#: Each class is a target, so a label with more is surely a number to regress.
_MOST_CLASSES = 1000
#: The width over which a share is bent to stay above zero.
_SOFTNESS = 0.03
#: The link that trusts the shares as they are, to which a few rows leave it close.
_PLAIN_LINK = np.array([0.0, 1.0])


def _indicators(count: int, codes: np.ndarray) -> np.ndarray:
    """A column for each class. Of two, the second's is enough."""
    classes = np.array([1]) if count == 2 else np.arange(count)
    return np.where(codes[:, None] == classes, 1.0, -1.0)


def _for_each_class(count: int, scores: np.ndarray) -> np.ndarray:
    return np.hstack([-scores, scores]) if count == 2 else scores


def _link_terms(scores: np.ndarray) -> np.ndarray:
    """s and log softplus(s), along a last axis. The share s = (score + 1) / 2 estimates p."""
    shares = (scores.astype(np.float64) + 1) / 2
    positive = _SOFTNESS * np.logaddexp(0, (shares / _SOFTNESS).clip(-500))
    return np.stack([shares, np.log(positive)], axis=-1)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    logits = logits - logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def _fit_link(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(a, b) with the least log loss, where p ∝ exp(a s) softplus(s)ᵇ.

    Both terms rise with the score, so the likeliest class is the predicted one. The labels are
    smoothed as Platt's are, so that rows without a single error do not give certainty.
    """
    from scipy.optimize import minimize

    rows, count = scores.shape
    terms = _link_terms(scores)
    weights = weights / weights.mean()
    truth = np.full(scores.shape, 1 / (count * (rows + 1)))
    truth[np.arange(rows), codes] += rows / (rows + 1)

    def loss(link: np.ndarray) -> tuple[float, np.ndarray]:
        logs = _log_softmax(terms @ link)
        pull = (link - _PLAIN_LINK) / 25  # a normal prior with the deviation 5
        slopes = np.tensordot(weights[:, None] * (np.exp(logs) - truth), terms, 2)
        return -weights @ (truth * logs).sum(axis=1) + pull @ (
            link - _PLAIN_LINK
        ) / 2, slopes + pull

    bounds = [(0.01, None), (0, None)]
    return minimize(loss, np.array([1.0, 1.0]), jac=True, method="L-BFGS-B", bounds=bounds).x


def _predicted(classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return classes[_for_each_class(len(classes), scores).argmax(axis=1)]


def _probabilities(count: int, link: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.exp(_log_softmax(_link_terms(_for_each_class(count, scores)) @ link))


@dataclass(frozen=True, eq=False)
class Classification:
    classes: np.ndarray
    #: Of the indicators.
    regression: Regression
    link: np.ndarray
    #: The share of the rows left out that were misclassified.
    validated_error: float

    def scores(self, inputs: Rows) -> Rows:
        return self.regression.rows(inputs)[0]

    def predictions(self, scores: Rows) -> Rows:
        return map_rows(partial(_predicted, self.classes), scores, like=like(self.classes.dtype))

    def probabilities(self, scores: Rows) -> Rows:
        count = len(self.classes)
        function = partial(_probabilities, count, self.link)
        return map_rows(function, scores, like=like(np.float64, count), work=100 * count)


def fit_classifier(
    source: Rows | Matrix, labels: Rows, weights: Rows | None, options: RidgeOptions
) -> Classification:
    """The model of some labels, from points or from their matrix."""
    classes, codes = encode(labels)
    count = len(classes)
    if count > _MOST_CLASSES:
        raise InputError(
            f"y has {count:,} classes, and a kernel classifier takes at most {_MOST_CLASSES:,}. "
            "Use regression if they are quantities, and otherwise the nearest neighbours' vote."
        )
    width = 1 if count == 2 else count
    targets = view_rows(partial(_indicators, count), codes, like=like(np.float64, width))
    regression = fit_ridge(source, targets, weights, options, indicators=True)
    left_out = regression.left_out
    scores = _for_each_class(count, left_out.predictions)
    truth = _for_each_class(count, left_out.targets).argmax(axis=1)
    link = _fit_link(scores, truth, left_out.weights)
    return Classification(classes, regression, link, left_out.misclassified)
