"""Histogram densities."""

from __future__ import annotations

from typing import Self

from numpy.typing import ArrayLike

from dkernel.density.cells import Ranges
from dkernel.density.classes import Pool
from dkernel.density.fit import Fitted, HistogramOptions, RandomState, fit_histogram
from dkernel.density.sample import Sample
from dkernel.estimators.density_base import DensityEstimator
from dkernel.matrices.public import Data, StorageOptions


class HistogramDensity(DensityEstimator):
    """A cell's share of the samples over its volume, with any number of features.

    Parameters
    ----------
    bins : int, sequence of int or "cv", default="cv"
        The number of equal intervals of every feature, or of each. "cv" chooses it by
        leave-one-out likelihood.
    range : sequence of (low, high) or None, default=None
        The ends of each feature; by default its least and greatest value. The density is zero
        outside them.
    random_state : int, NumPy generator or None, default=0
        Picks the rows that "cv" scores.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    bins_ : int or tuple of int
        The number of bins given or chosen. "cv" gives a constant or rounded feature fewer.
    edges_ : list of ndarray
        Each feature's edges, as `numpy.histogramdd` has them.
    cv_results_ : dict of ndarray
        With "cv": each trial's number of bins ("value") and its "score".
    n_features_in_ : int
        The number of features.

    See Also
    --------
    KernelDensity : A smooth estimate, and a better one beyond three or four features.

    References
    ----------
    .. [1] D. W. Scott, "Multivariate Density Estimation", 1992.

    Examples
    --------
    >>> import numpy as np
    >>> from dkernel import HistogramDensity
    >>> model = HistogramDensity(bins=2).fit([[0.0], [0.2], [0.4], [2.0]])
    >>> np.exp(model.score_samples([[0.5], [1.5], [3.0]])).round(3).tolist()
    [0.75, 0.25, 0.0]
    """

    def __init__(
        self,
        bins: int | ArrayLike | str = HistogramOptions.bins,
        *,
        range: Ranges | None = HistogramOptions.range,
        random_state: RandomState = HistogramOptions.random_state,
        storage_options: StorageOptions = None,
    ) -> None:
        self.bins = bins
        self.range = range
        self.random_state = random_state
        self.storage_options = storage_options

    def fit(self, X: Data, y: None = None, sample_weight: Data | None = None) -> Self:
        """Count the samples in each cell.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), path or dask array
            The samples. Stored ones are read a block at a time.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), path or dask array, default=None
            Each sample counts in proportion to its weight.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a parameter is out of range, or X has a value that is not finite.
        """
        return self._fit_on(X, sample_weight)

    def _estimate(self, sample: Sample, pool: Pool | None) -> Fitted:
        fitted = fit_histogram(sample, HistogramOptions(**self._options()), pool)
        self.bins_ = fitted.model.bins
        self.edges_ = fitted.model.cells.edge_lists()
        return fitted
