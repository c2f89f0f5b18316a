"""A vote for each of several columns of labels, all from one search."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dkernel.engine.labels import encode
from dkernel.engine.rows import Rows, like, view_rows
from dkernel.matrices import tall
from dkernel.neighbors.nearest import Neighbors
from dkernel.neighbors.voting import Vote, Weighting, precedence


def _side_by_side(*columns: np.ndarray) -> np.ndarray:
    return np.column_stack(columns)


@dataclass(frozen=True)
class Votes(Vote):
    """`classes` and `ranks` hold those of each column in turn, and so do tallies and shares."""

    #: Where each column's classes start, and where the last end.
    edges: np.ndarray

    def _terms(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        return self._checked(values + self.edges[:-1]), np.ones(values.shape), len(self.classes)

    def _each(self, neighbors: Neighbors) -> Iterator[tuple[Vote, Neighbors]]:
        codes, *weights = neighbors.carried
        tied = neighbors.tied
        for at, (start, stop) in enumerate(pairwise(self.edges)):
            yield (
                Vote(self.weighting, self.classes[start:stop], self.ranks[start:stop]),
                neighbors._replace(
                    carried=[codes[..., at], *weights],
                    own=[own[:, at] for own in neighbors.own[:1]],
                    tied=None if tied is None else np.hstack([tied[:, start:stop], tied[:, -2:]]),
                ),
            )

    def predictions(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        codes = [vote.predictions(its)[0] for vote, its in self._each(neighbors)]
        return (np.column_stack(codes),)

    def _labels(self, codes: np.ndarray) -> np.ndarray:
        return self.classes[codes + self.edges[:-1]]

    def decode(self, predictions: Rows) -> Rows:
        result = like(self.classes.dtype, predictions.width)
        return view_rows(self._labels, predictions, like=result)

    def probabilities(self, neighbors: Neighbors) -> tuple[np.ndarray]:
        return (np.hstack([vote.probabilities(its)[0] for vote, its in self._each(neighbors)]),)

    def errors(self, neighbors: Neighbors) -> np.ndarray:
        return np.mean([vote.errors(its) for vote, its in self._each(neighbors)], axis=0)


def votes_for(labels: Rows, weighting: Weighting) -> tuple[Votes, Rows]:
    """The ballot, and the codes that neighbours carry for it."""
    columns = [encode(tall.column(labels, at)) for at in range(labels.width)]
    classes, codes = zip(*columns, strict=True)
    ranks = [precedence(its_codes, len(its_classes)) for its_classes, its_codes in columns]
    edges = np.cumsum([0, *map(len, classes)])
    votes = Votes(weighting, np.concatenate(classes), np.concatenate(ranks), edges)
    return votes, view_rows(_side_by_side, *codes, like=like(np.int32, labels.width))
