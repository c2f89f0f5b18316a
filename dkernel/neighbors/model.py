"""The one function that checks a neighbour method's parameters and fits it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dkernel.engine.labels import encode
from dkernel.engine.passes import check
from dkernel.engine.rows import Rows, like
from dkernel.neighbors.metric_names import MetricChoice, resolve_metric
from dkernel.neighbors.multilabel import votes_for
from dkernel.neighbors.nearest import Summary
from dkernel.neighbors.recall import checked_recall
from dkernel.neighbors.search import Searcher
from dkernel.neighbors.voting import Average, Ballot, Vote, Weighting, checked_weighting, precedence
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

    def _ask(self, queries: Rows | None, summary: Summary, result: np.ndarray) -> Rows:
        assert self.ballot
        return self.searcher.nearest(
            queries, self.k, summary, [result], "predict", self.ballot.tally
        )[0]

    def predict(self, queries: Rows | None) -> Rows:
        assert self.ballot
        values = self.searcher.carried[0]
        result = like(values.dtype, *values.shape[1:])
        return self.ballot.decode(self._ask(queries, self.ballot.predictions, result))

    def probabilities(self, queries: Rows | None) -> Rows:
        assert isinstance(self.ballot, Vote)
        return self._ask(queries, self.ballot.probabilities, like(np.float64, len(self.classes)))


def fit_neighbors(
    points: Rows,
    n_neighbors: int | str = 5,
    metric: MetricChoice = "minkowski",
    p: float = 2,
    *,
    recall: float = 1,
    metric_params: Mapping[str, Any] | None = None,
    labels: Rows | None = None,
    targets: Rows | None = None,
    sample_weight: Rows | None = None,
    weights: Weighting = "uniform",
) -> NeighborsModel:
    """Index the points. With `labels` or `targets` the model predicts, and "cv" chooses its k."""
    predicts = labels is not None or targets is not None
    choosing = predicts and n_neighbors == "cv"
    k = 0 if choosing else integer("n_neighbors", n_neighbors, 1, '"cv"' if predicts else None)
    recall = checked_recall(recall)
    weighting = checked_weighting(weights, metric)
    ballot: Ballot | None = None if targets is None else Average(weighting)
    if labels is not None and labels.width > 1:
        ballot, targets = votes_for(labels, weighting)
    elif labels is not None:
        classes, targets = encode(labels)
        ballot = Vote(weighting, classes, precedence(targets, len(classes)))
    carried = [rows for rows in (targets, sample_weight) if rows is not None]
    searcher = Searcher(points, resolve_metric(points, metric, p, metric_params), carried, recall)
    if recall < 1 or not searcher.references.kept:
        check(points)
    if ballot and choosing:
        k, losses = ballot.choose_k(searcher)
        return NeighborsModel(searcher, k, ballot, losses)
    return NeighborsModel(searcher, k, ballot)
