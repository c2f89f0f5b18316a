"""Nearest-neighbour densities."""

import math
from typing import Any, Self

from dkernel.density import balls
from dkernel.density.sample import Sample
from dkernel.engine.passes import check
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.estimators.density_base import DensityEstimator
from dkernel.neighbors.search import Searcher
from dkernel.parameters import integer

_MOST_BY_DEFAULT = 1000


class KNeighborsDensity(DensityEstimator):
    """k / (N V), with V the volume of the ball that reaches the k-th nearest of the N samples.

    Where k or more samples coincide with a query, the ball grows to the nearest other sample, and
    k to the count inside it. The estimate does not integrate to 1: its tails are too heavy.

    Parameters
    ----------
    n_neighbors
        k. By default √N, and at most 1,000.
    storage_options
        Passed to fsspec for a URL.

    Attributes
    ----------
    n_neighbors_
        The k in use.

    Examples
    --------
    >>> model = KNeighborsDensity(2).fit([[0.0], [1.0], [3.0], [7.0]])
    >>> round(math.exp(model.score([[0.0]])), 3)
    0.25
    """

    def __init__(self, n_neighbors: int | None = None, *, storage_options: Any = None) -> None:
        self.n_neighbors, self.storage_options = n_neighbors, storage_options

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the samples."""
        return self._fit_on(X)

    def _lend(self, classes: list[Sample]) -> Any:
        return sum(each.count for each in classes)

    def _fit(self, sample: Sample, lent: Any = None) -> None:
        k, available = min(round(math.sqrt(sample.count)), _MOST_BY_DEFAULT), lent or sample.count
        if self.n_neighbors is not None:
            k = integer("n_neighbors", self.n_neighbors, alternative="None")
        if k > available:
            raise InputError(f"n_neighbors is {k}, but n_samples = {available}. Ask for fewer.")
        check(sample.inputs[0])
        self._searcher, self.n_neighbors_ = Searcher(sample.points), min(k, sample.count)

    def _log_densities(self, queries: Rows | None) -> Rows:
        return balls.log_densities(self._searcher, queries, self.n_neighbors_)
