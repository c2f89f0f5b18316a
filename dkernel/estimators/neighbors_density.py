"""Nearest-neighbour densities."""

from typing import Any, Self

from dkernel.density.fitting import Fit, fit_balls
from dkernel.density.sample import Sample
from dkernel.estimators.density_base import DensityEstimator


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
    >>> import math
    >>> model = KNeighborsDensity(2).fit([[0.0], [1.0], [3.0], [7.0]])
    >>> round(math.exp(model.score([[0.0]])), 3)
    0.25
    """

    n_neighbors_: int

    def __init__(self, n_neighbors: int | None = None, *, storage_options: Any = None) -> None:
        self.n_neighbors, self.storage_options = n_neighbors, storage_options

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the samples."""
        return self._fit_on(X)

    def _lend(self, classes: list[Sample]) -> Any:
        return sum(each.count for each in classes)

    def _estimate(self, sample: Sample, lent: Any) -> Fit:
        return fit_balls(sample, lent, self.n_neighbors)
