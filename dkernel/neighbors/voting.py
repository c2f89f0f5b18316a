"""What neighbours say of a query: a class or a value, and how well each k predicts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dkernel.engine.passes import reduce_rows, total_weight
from dkernel.engine.rows import like
from dkernel.errors import InputError
from dkernel.neighbors.nearest import Neighbors
from dkernel.neighbors.search import Searcher
from dkernel.neighbors.votes import leaders
from dkernel.parameters import one_of

#: "cv" tries every k up to this.
LARGEST_K = 50
_NO_DISTANCES = 'weights="distance" needs distances, which the "dot" metric is not.'


def checked_weighting(weights: Any, metric: Any) -> Any:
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

    #: "uniform", "distance", or a function of an array of distances.
    weighting: Any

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
        likes, weights = [like(np.float64, most)], searcher.carried[1:]
        (losses,) = searcher.nearest(None, most, self._weighted_errors, likes, "choose-k")
        sums = reduce_rows("choose-k", partial(np.sum, axis=0), losses)
        total = total_weight(*weights) if weights else len(searcher.points)
        return int(np.argmin(sums)) + 1, sums / total


@dataclass(frozen=True)
class Vote(Ballot):
    classes: np.ndarray

    def _leaders(self, neighbors: Neighbors, weights: np.ndarray) -> np.ndarray:
        return leaders(neighbors.carried[0], weights, len(self.classes))

    def predictions(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        return (self.classes[self._leaders(neighbors, self.weights(neighbors))[:, -1]],)

    def probabilities(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        codes, weights = neighbors.carried[0], self.weights(neighbors)
        winners = self._leaders(neighbors, weights)[:, -1]
        queries, count = np.arange(len(codes)), len(self.classes)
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
        targets, weights = neighbors.carried[0], self.weights(neighbors)
        sums = np.einsum("qk,qk...->q...", weights, targets)
        return ((sums.T / weights.sum(axis=1)).T.astype(targets.dtype),)

    def errors(self, neighbors: Neighbors) -> np.ndarray:
        weights = self.weights(neighbors)[..., None]
        targets = neighbors.carried[0].reshape(*weights.shape[:2], -1)
        gaps = targets - neighbors.own[0].reshape(len(targets), 1, -1).astype(np.float64)
        totals, nearest = np.cumsum(weights, axis=1), np.repeat(gaps[:, :1], gaps.shape[1], axis=1)
        means = np.divide(np.cumsum(weights * gaps, axis=1), totals, out=nearest, where=totals > 0)
        return (means**2).mean(axis=2)
