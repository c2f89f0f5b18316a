"""What neighbours say of a query: a class or a value, and how well each k predicts.

Rows at one distance are interchangeable, so each place that they take among the k stands for
their mean. That shares what is left of the vote among all the rows tied at the k-th distance.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dkernel.backend.compiling import compiled, frozen
from dkernel.engine.passes import reduce_rows, total_weight
from dkernel.engine.rows import Positions, Rows, like, view_rows
from dkernel.errors import InputError
from dkernel.neighbors.nearest import Neighbors
from dkernel.neighbors.search import Searcher
from dkernel.parameters import one_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: "cv" tries every k up to this.
LARGEST_K = 50
#: Votes that differ by less than this share are equal but for the order of their sums.
_EQUAL = 1e-12
_NO_DISTANCES = 'weights="distance" needs distances, which the "dot" metric is not.'

#: "uniform", "distance", or a function of an array of distances.
Weighting = str | Callable[[np.ndarray], np.ndarray]


def checked_weighting(weights: Weighting | None, metric: object) -> Weighting:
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


def _sample_weights(carried: list[np.ndarray], axes: int) -> np.ndarray:
    return carried[1] if carried[1:] else np.ones(carried[0].shape[:axes])


def _tie_means(neighbors: Neighbors, values: np.ndarray, columns: slice) -> np.ndarray:
    """Each of the first k `values` as the mean over its tie. `tied` sums them in `columns`."""
    distances = neighbors.distances
    fresh = np.ones(distances.shape, bool)
    fresh[:, 1:] = distances[:, 1:] != distances[:, :-1]
    if fresh.all():
        return values[:, : neighbors.k]
    starts = np.flatnonzero(fresh)
    sizes = np.diff(starts, append=fresh.size)
    means = np.add.reduceat(values.reshape(fresh.size, -1), starts) / sizes[:, None]
    ties = (np.cumsum(fresh) - 1).reshape(fresh.shape)
    if (tied := neighbors.tied) is not None:
        beyond = tied[:, -1] > 0
        means[ties[beyond, -1]] = tied[beyond, columns] / tied[beyond, -1:]
    return means[ties[:, : neighbors.k]].reshape(len(values), neighbors.k, *values.shape[2:])


@dataclass(frozen=True)
class Ballot:
    """Neighbours carry their labels or targets, and then their sample weights if there are any."""

    weighting: Weighting

    def tally(self, groups: np.ndarray, carried: list[np.ndarray], count: int) -> csr_array:
        """A `Tally`: the rows' weighted values, then their weight, then their number."""
        from scipy.sparse import csr_array

        weights = _sample_weights(carried, 1)
        columns, values, width = self._terms(carried[0])
        ends = np.broadcast_to([width, width + 1], (len(groups), 2))
        terms = np.column_stack([values * weights[:, None], weights, np.ones(len(groups))])
        places = np.repeat(groups, terms.shape[1]), np.hstack([columns, ends]).ravel()
        return csr_array((terms.ravel(), places), (count, width + 2))

    def _terms(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """For each row, the columns that it adds to and what it adds; and the number of columns."""
        raise NotImplementedError

    def weights(self, neighbors: Neighbors) -> np.ndarray:
        """Of each of the k places."""
        distances = neighbors.distances[:, : neighbors.k]
        weights = np.ones(distances.shape)
        if neighbors.carried[1:]:
            weights *= _tie_means(neighbors, neighbors.carried[1], slice(-2, -1))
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
        return (self.errors(neighbors) * _sample_weights(neighbors.own, 1)[:, None],)

    def choose_k(self, searcher: Searcher) -> tuple[int, np.ndarray]:
        """The best k, and the mean leave-one-out loss for k = 1, 2, ..., all from one search."""
        if not (most := min(LARGEST_K, len(searcher.points) - 1)):
            return 1, np.empty(0)
        likes = [like(np.float64, most)]
        (losses,) = searcher.nearest(
            None, most, self._weighted_errors, likes, "choose-k", self.tally
        )
        sums = reduce_rows("choose-k", partial(np.sum, axis=0), losses)
        weights = searcher.carried[1:]
        total = total_weight(*weights) if weights else len(searcher.points)
        return int(np.argmin(sums)) + 1, sums / total


def _labels(classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return classes[codes]


def _class_sizes(classes: int, codes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    firsts = np.full(classes, np.iinfo(np.int64).max)
    np.minimum.at(firsts, codes, positions)
    return np.stack([np.bincount(codes, minlength=classes), firsts])


def _add_sizes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.stack([first[0] + second[0], np.minimum(first[1], second[1])])


def precedence(codes: Rows, classes: int) -> np.ndarray:
    """Each class's rank by its size and then by its first row, for when all else is equal."""
    count = partial(_class_sizes, classes)
    sizes, firsts = reduce_rows(
        "find-classes", count, codes, Positions(len(codes)), merge=_add_sizes
    )
    return np.argsort(np.lexsort((firsts, -sizes)))


@compiled
def _count_votes(
    distances: np.ndarray,
    codes: np.ndarray,
    sample_weights: np.ndarray,
    weights: np.ndarray,
    tied: np.ndarray,
    ranks: np.ndarray,
    leaders: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Write the leader after each of the last places into `leaders`, and the votes into `shares`.

    Either may have no rows. Of tied classes, the one with the nearest member leads.
    """
    classes = len(ranks)
    listed = distances.shape[1]
    k = weights.shape[1]
    unreported = k - leaders.shape[1]
    votes = np.zeros(classes)
    nearest = np.zeros(classes, np.int64)
    seen_by = np.full(classes, -1)  # the query that `votes` and `nearest` are for
    members = np.empty(max(classes, listed), np.int64)
    amounts = np.empty(len(members))
    for query in range(len(codes)):
        best = -1
        start = 0
        while start < k:
            stop = start + 1
            while stop < listed and distances[query, stop] == distances[query, start]:
                stop += 1
            count = 0
            total = 0.0
            if stop == listed and len(tied) and tied[query, -2] > 0:
                for code in range(classes):
                    members[count] = code
                    amounts[count] = tied[query, code]
                    count += 1 if tied[query, code] > 0 else 0
                total = tied[query, -2]
            else:
                for place in range(start, stop):
                    members[count] = codes[query, place]
                    amounts[count] = sample_weights[query, place]
                    total += amounts[count]
                    count += 1
            for code in members[:count]:
                if seen_by[code] != query:
                    seen_by[code] = query
                    votes[code] = 0
                    nearest[code] = start
            weight = 0.0
            for place in range(start, min(stop, k)):
                weight += weights[query, place]
                if place < unreported and place + 1 < stop:
                    continue
                for at in range(count):
                    votes[members[at]] += weight * (amounts[at] / total if total else 1 / count)
                weight = 0.0
                for code in members[:count]:
                    if best < 0 or votes[code] > votes[best] * (1 + _EQUAL):
                        best = code
                    elif votes[code] >= votes[best] * (1 - _EQUAL):
                        ahead = (nearest[code], ranks[code]) < (nearest[best], ranks[best])
                        best = code if ahead else best
                if place >= unreported:
                    leaders[query, place - unreported] = best
            start = stop
        for code in range(classes if len(shares) else 0):
            shares[query, code] = votes[code] if seen_by[code] == query else 0.0


@dataclass(frozen=True)
class Vote(Ballot):
    classes: np.ndarray
    #: See `precedence`.
    ranks: np.ndarray

    def _terms(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        return self._checked(values)[:, None], np.ones((len(values), 1)), len(self.classes)

    def _checked(self, codes: np.ndarray) -> np.ndarray:
        if not 0 <= codes.min(initial=0) <= codes.max(initial=0) < len(self.classes):
            raise InputError("y holds a label that was not there at `fit`. Fit the model again.")
        return codes

    def _count(self, neighbors: Neighbors, places: int, sharing: bool) -> tuple[np.ndarray, ...]:
        codes = self._checked(neighbors.carried[0])
        leaders = np.empty((len(codes), places), codes.dtype)
        shares = np.empty((len(codes) if sharing else 0, len(self.classes)))
        tied = np.empty((0, 0)) if neighbors.tied is None else neighbors.tied
        weights = _sample_weights(neighbors.carried, 2), self.weights(neighbors)
        _count_votes(
            *map(frozen, (neighbors.distances, codes, *weights, tied, self.ranks)), leaders, shares
        )
        return leaders, shares

    def predictions(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        return (self._count(neighbors, 1, False)[0][:, 0],)

    def decode(self, predictions: Rows) -> Rows:
        return view_rows(partial(_labels, self.classes), predictions, like=like(self.classes.dtype))

    def probabilities(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        leaders, shares = self._count(neighbors, 1, True)
        shares /= shares.sum(axis=1, keepdims=True)
        winners = leaders[:, 0]
        best = shares[np.arange(len(shares)), winners]
        tied = (shares >= best[:, None]).sum(axis=1) > 1  # so that argmax agrees with the vote
        shares[tied, winners[tied]] = np.nextafter(shares[tied].max(axis=1), 1)
        return (shares,)

    def errors(self, neighbors: Neighbors) -> np.ndarray:
        return self._count(neighbors, neighbors.k, False)[0] != neighbors.own[0][:, None]


@dataclass(frozen=True)
class Average(Ballot):
    def _terms(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        values = values[:, None] if values.ndim == 1 else values
        return np.broadcast_to(np.arange(values.shape[1]), values.shape), values, values.shape[1]

    def _targets(self, neighbors: Neighbors) -> np.ndarray:
        """Queries × k × targets: the weighted mean over each place's tie."""
        targets = neighbors.carried[0].reshape(*neighbors.distances.shape, -1).astype(np.float64)
        if not neighbors.carried[1:]:
            return _tie_means(neighbors, targets, slice(-2))
        weights = neighbors.carried[1][..., None]
        sums = _tie_means(neighbors, targets * weights, slice(-2))
        totals = _tie_means(neighbors, weights, slice(-2, -1))
        return np.divide(sums, totals, out=targets[:, : neighbors.k], where=totals > 0)

    def predictions(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        weights = self.weights(neighbors)
        means = np.einsum("qk,qkt->qt", weights, self._targets(neighbors))
        means /= weights.sum(axis=1, keepdims=True)
        carried = neighbors.carried[0]
        return (means.reshape(len(means), *carried.shape[2:]).astype(carried.dtype),)

    def errors(self, neighbors: Neighbors) -> np.ndarray:
        weights = self.weights(neighbors)[..., None]
        gaps = self._targets(neighbors) - neighbors.own[0].reshape(len(weights), 1, -1)
        totals = np.cumsum(weights, axis=1)
        nearest = np.repeat(gaps[:, :1], gaps.shape[1], axis=1)
        means = np.divide(np.cumsum(weights * gaps, axis=1), totals, out=nearest, where=totals > 0)
        return (means**2).mean(axis=2)
