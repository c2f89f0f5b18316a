"""Histogram densities."""

from typing import Any, Self

import numpy as np

from dkernel.density import bins
from dkernel.density.cells import Cells, checked_range, completed
from dkernel.density.histogram import Histogram
from dkernel.density.sample import Sample
from dkernel.engine.rows import Rows
from dkernel.estimators.density_base import DensityEstimator
from dkernel.parameters import integers, seed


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

    def _fit(self, sample: Sample, lent: Any = None) -> None:
        features, choose = sample.features, isinstance(self.bins, str) and self.bins == "cv"
        counts = [] if choose else integers("bins", self.bins, features, alternative="'cv'")
        extent = checked_range([None] * features if self.range is None else self.range, features)
        if np.isnan(extent).any():
            extent = completed(extent, lent[0] if lent else sample.extent)
        if choose:
            size = lent[1] if lent else sample.effective_count
            chosen, counts, scores = bins.search(sample, extent, size, seed(self.random_state))
            self.cv_results_ = {"value": np.array([*scores]), "score": np.array([*scores.values()])}
        self._histogram, self._sample = Histogram.of(sample, Cells.over(extent, counts)), sample
        self.bins_ = chosen if choose else tuple(counts) if np.ndim(self.bins) else counts[0]
        self.edges_ = self._histogram.cells.edge_lists()

    def _log_densities(self, queries: Rows | None) -> Rows:
        if queries is not None:
            return self._histogram.score([queries], leave_out=False)
        self._sample.require_others()
        scores = self._histogram.score(self._sample.inputs, leave_out=True)
        scores.lazy = self._sample.points.lazy
        return scores
