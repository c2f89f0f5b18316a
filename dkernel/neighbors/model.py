"""The one function that checks a neighbour method's parameters and fits it."""

from dataclasses import dataclass, replace

import numpy as np

from dkernel.engine.labels import encode
from dkernel.engine.passes import check
from dkernel.engine.rows import Rows, like
from dkernel.neighbors.search import Searcher
from dkernel.neighbors.voting import Average, Ballot, Vote, Weighting, checked_weighting
from dkernel.parameters import integer


@dataclass(frozen=True)
class NeighborsModel:
    """Without queries, its methods answer for each training row from the other rows."""

    searcher: Searcher
    k: int
    #: How neighbours predict, if they have labels or targets.
    ballot: Ballot | None = None
    #: If k was chosen: the mean leave-one-out loss for k = 1, 2, ...
    losses: np.ndarray | None = None

    def using(self, k: int, weights: Weighting) -> "NeighborsModel":
        """With other parameters that need no new fit."""
        assert self.ballot
        weighting = checked_weighting(weights, self.searcher.metric.name)
        return replace(self, k=k, ballot=replace(self.ballot, weighting=weighting))

    @property
    def classes(self) -> np.ndarray:
        assert isinstance(self.ballot, Vote)
        return self.ballot.classes

    def nearest(self, queries: Rows | None) -> list[Rows]:
        """Distances and indices."""
        return self.searcher.nearest(queries, self.k)

    def predict(self, queries: Rows | None) -> Rows:
        assert self.ballot
        values = self.searcher.carried[0]
        result = like(values.dtype, *values.shape[1:])
        summary = self.ballot.predictions
        return self.ballot.decode(
            *self.searcher.nearest(queries, self.k, summary, [result], "predict")
        )

    def probabilities(self, queries: Rows | None) -> Rows:
        assert isinstance(self.ballot, Vote)
        result = like(np.float64, len(self.classes))
        summary = self.ballot.probabilities
        return self.searcher.nearest(queries, self.k, summary, [result], "predict")[0]


def fit_neighbors(
    points: Rows,
    n_neighbors: int | str = 5,
    metric: str = "minkowski",
    p: float = 2,
    *,
    labels: Rows | None = None,
    targets: Rows | None = None,
    sample_weight: Rows | None = None,
    weights: Weighting = "uniform",
) -> NeighborsModel:
    """Index the points. With `labels` or `targets` the model predicts, and "cv" chooses its k."""
    predicts = labels is not None or targets is not None
    choosing = predicts and n_neighbors == "cv"
    k = 0 if choosing else integer("n_neighbors", n_neighbors, 1, '"cv"' if predicts else None)
    weighting = checked_weighting(weights, metric)
    ballot: Ballot | None = None if targets is None else Average(weighting)
    if labels is not None:
        classes, targets = encode(labels)
        ballot = Vote(weighting, classes)
    carried = [rows for rows in (targets, sample_weight) if rows is not None]
    searcher = Searcher(points, metric, p, carried)
    if not searcher.references.kept:
        check(points)
    if ballot and choosing:
        k, losses = ballot.choose_k(searcher)
        return NeighborsModel(searcher, k, ballot, losses)
    return NeighborsModel(searcher, k, ballot)
