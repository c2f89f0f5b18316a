"""What neighbours say of a query: a class or a value, and how well each k predicts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.backend.compiling import compiled, frozen
from dkernel.engine.passes import reduce_rows, total_weight
from dkernel.engine.rows import Rows, like, view_rows
from dkernel.errors import InputError
from dkernel.neighbors.nearest import Neighbors
from dkernel.neighbors.search import Searcher
from dkernel.parameters import one_of

#: "cv" tries every k up to this.
LARGEST_K = 50
_NO_DISTANCES = 'weights="distance" needs distances, which the "dot" metric is not.'

#: "uniform", "distance", or a function of an array of distances.
Weighting = str | Callable[[np.ndarray], np.ndarray]


def checked_weighting(weights: Weighting | None, metric: str) -> Weighting:
    if callable(weights):
        return weights
    if weights == "distance" and metric == "dot":
        raise InputError(_NO_DISTANCES)
    return one_of("weights", weights or "uniform", ("uniform", "distance"), "a function")


def _called(function: Callable, distances: np.ndarray) -> np.ndarray:
    weights = np.asarray(function(distances), float)
    try:
        return np.broadcast_to(weights, distances.shape)
    except ValueError:
        raise InputError(
            f"The weights function gave shape {weights.shape} for distances of shape "
            f"{distances.shape}. It must give a weight for each distance."
        ) from None


def _inverses(distances: np.ndarray) -> np.ndarray:
    """1 / distance, times a power of two for each query where that could leave the range."""
    if distances[:, 0].min() < 0:
        raise InputError(_NO_DISTANCES)
    positive = np.where(distances > 0, distances, np.inf)
    if positive.min() > 1e-30 and distances[:, -1].max() < 1e30:
        return 1 / positive
    return np.ldexp(0.5, np.frexp(positive.min(axis=1, keepdims=True))[1]) / positive


@dataclass(frozen=True)
class Ballot:
    """Neighbours carry their labels or targets, and then their sample weights if there are any."""

    weighting: Weighting

    def weights(self, neighbors: Neighbors) -> np.ndarray:
        distances = neighbors.distances
        weights = neighbors.carried[1] if neighbors.carried[1:] else np.ones(distances.shape)
        if callable(self.weighting):
            weights = weights * _called(self.weighting, distances)
            if not (np.isfinite(weights) & (weights >= 0)).all():
                raise InputError("The weights function must give finite numbers, none negative.")
        elif self.weighting == "distance":
            touching = (distances == 0) & (weights > 0)
            inverses = _inverses(distances)
            weights = weights * np.where(touching.any(axis=1, keepdims=True), touching, inverses)
        weights[~weights.any(axis=1), 0] = 1  # where nobody has a vote, the nearest decides
        return weights

    def predictions(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        """A value for each query, of the kind that neighbours carry."""
        raise NotImplementedError

    def decode(self, predictions: Rows) -> Rows:
        """Predictions as the user knows them."""
        return predictions

    def errors(self, neighbors: Neighbors) -> np.ndarray:
        """For each query and each k, the loss of predicting its own value from k neighbours."""
        raise NotImplementedError

    def _weighted_errors(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        own = neighbors.own[1][:, None] if neighbors.own[1:] else 1.0
        return (self.errors(neighbors) * own,)

    def choose_k(self, searcher: Searcher) -> tuple[int, np.ndarray]:
        """The best k, and the mean leave-one-out loss for k = 1, 2, ..., all from one search."""
        if not (most := min(LARGEST_K, len(searcher.points) - 1)):
            return 1, np.empty(0)
        likes = [like(np.float64, most)]
        weights = searcher.carried[1:]
        (losses,) = searcher.nearest(None, most, self._weighted_errors, likes, "choose-k")
        sums = reduce_rows("choose-k", partial(np.sum, axis=0), losses)
        total = total_weight(*weights) if weights else len(searcher.points)
        return int(np.argmin(sums)) + 1, sums / total


def _labels(classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return classes[codes]


def leaders(codes: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    """For each query and each k, the class with the most votes among its first k neighbours.

    Of tied classes, the one with the nearest member leads.
    """
    assert codes.shape == weights.shape
    if not 0 <= codes.min() <= codes.max() < classes:
        raise InputError("y holds a label that was not there at `fit`. Fit the model again.")
    return _leaders(frozen(codes), frozen(weights), classes)


@compiled
def _leaders(codes: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    out = np.empty(codes.shape, np.int32)
    votes = np.zeros(classes)
    nearest = np.zeros(classes, np.int64)
    for query in range(len(codes)):
        for rank in range(codes.shape[1] - 1, -1, -1):
            votes[codes[query, rank]] = 0
            nearest[codes[query, rank]] = rank
        best = codes[query, 0]
        for rank in range(codes.shape[1]):
            code = codes[query, rank]
            votes[code] += weights[query, rank]
            tied = votes[code] == votes[best] and nearest[code] < nearest[best]
            if tied or votes[code] > votes[best]:
                best = code
            out[query, rank] = best
    return out


@dataclass(frozen=True)
class Vote(Ballot):
    classes: np.ndarray

    def _leaders(self, neighbors: Neighbors, weights: np.ndarray) -> np.ndarray:
        return leaders(neighbors.carried[0], weights, len(self.classes))

    def predictions(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        codes = self._leaders(neighbors, self.weights(neighbors))[:, -1]
        return (codes.astype(neighbors.carried[0].dtype),)

    def decode(self, predictions: Rows) -> Rows:
        return view_rows(partial(_labels, self.classes), predictions, like=like(self.classes.dtype))

    def probabilities(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        codes = neighbors.carried[0]
        weights = self.weights(neighbors)
        winners = self._leaders(neighbors, weights)[:, -1]
        queries = np.arange(len(codes))
        count = len(self.classes)
        cells = (queries[:, None] * count + codes).ravel()
        shares = np.bincount(cells, weights.ravel(), len(codes) * count).reshape(-1, count)
        shares = shares / shares.sum(axis=1, keepdims=True)
        best = shares[queries, winners]
        tied = (shares == best[:, None]).sum(axis=1) > 1  # so that argmax agrees with the vote
        shares[queries[tied], winners[tied]] = np.nextafter(best[tied], 1)
        return (shares,)

    def errors(self, neighbors: Neighbors) -> np.ndarray:
        return self._leaders(neighbors, self.weights(neighbors)) != neighbors.own[0][:, None]


@dataclass(frozen=True)
class Average(Ballot):
    def predictions(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        targets = neighbors.carried[0]
        weights = self.weights(neighbors)
        sums = np.einsum("qk,qk...->q...", weights, targets)
        return ((sums.T / weights.sum(axis=1)).T.astype(targets.dtype),)

    def errors(self, neighbors: Neighbors) -> np.ndarray:
        weights = self.weights(neighbors)[..., None]
        targets = neighbors.carried[0].reshape(*weights.shape[:2], -1)
        gaps = targets - neighbors.own[0].reshape(len(targets), 1, -1).astype(np.float64)
        totals = np.cumsum(weights, axis=1)
        nearest = np.repeat(gaps[:, :1], gaps.shape[1], axis=1)
        means = np.divide(np.cumsum(weights * gaps, axis=1), totals, out=nearest, where=totals > 0)
        return (means**2).mean(axis=2)
