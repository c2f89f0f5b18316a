"""Histogram densities."""

from typing import Any, Self

import numpy as np

from dkernel.density.fitting import Fit, fit_histogram
from dkernel.density.sample import Sample
from dkernel.estimators.density_base import DensityEstimator


class HistogramDensity(DensityEstimator):
    """A cell's share of the samples over its volume, with any number of features.

    Parameters
    ----------
    bins
        The number of equal intervals of every feature or of each, or "cv" to choose it by trial
        and error.
    range
        A pair (low, high) for each feature; by default its least and greatest value. The density
        is zero outside it.
    random_state
        Picks the rows that "cv" scores.
    storage_options
        Passed to fsspec for a URL.

    Attributes
    ----------
    bins_
        The number of bins given or chosen. "cv" gives a constant or rounded feature fewer.
    edges_
        Each feature's edges, as `numpy.histogramdd` has them.
    cv_results_
        With "cv": each trial's number of bins ("value") and its "score".

    Examples
    --------
    >>> model = HistogramDensity(bins=2).fit([[0.0], [0.2], [0.4], [2.0]])
    >>> np.exp(model.score_samples([[0.5], [1.5], [3.0]])).round(3).tolist()
    [0.75, 0.25, 0.0]
    """

    bins_: int | tuple[int, ...]
    edges_: list[np.ndarray]

    def __init__(
        self,
        bins: Any = "cv",
        *,
        range: Any = None,
        random_state: Any = 0,
        storage_options: Any = None,
    ) -> None:
        self.bins, self.range = bins, range
        self.random_state, self.storage_options = random_state, storage_options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Count the samples in each cell, each in proportion to its `sample_weight`."""
        return self._fit_on(X, sample_weight)

    def _lend(self, classes: list[Sample]) -> Any:
        lows, highs = zip(*(each.extent for each in classes), strict=True)
        return (np.min(lows, axis=0), np.max(highs, axis=0)), sum(each.count for each in classes)

    def _estimate(self, sample: Sample, lent: Any) -> Fit:
        return fit_histogram(sample, lent, self.bins, self.range, self.random_state)
