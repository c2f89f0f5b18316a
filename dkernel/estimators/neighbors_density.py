"""Nearest-neighbour densities."""

from __future__ import annotations

from typing import Self

from dkernel.density.classes import Pool
from dkernel.density.fit import Fitted, KNNOptions, fit_knn
from dkernel.density.sample import Sample
from dkernel.estimators.density_base import DensityEstimator
from dkernel.matrices.public import Data, StorageOptions


class KNeighborsDensity(DensityEstimator):
    """k / (N V), with V the volume of the ball that reaches the k-th nearest of the N samples.

    Where k or more samples coincide with a query, the ball grows to the nearest other sample, and
    k to the count inside it. The estimate does not integrate to 1: its tails are too heavy.

    Parameters
    ----------
    n_neighbors : int, default=None
        k. If None, it is √N, and at most 1,000.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    n_neighbors_ : int
        The k in use.
    n_features_in_ : int
        The number of features.

    See Also
    --------
    KernelDensity : An estimate that integrates to 1, and follows each feature's scale.

    References
    ----------
    .. [1] D. O. Loftsgaarden and C. P. Quesenberry, "A nonparametric estimate of a multivariate
       density function", 1965.

    Examples
    --------
    >>> import math
    >>> from dkernel import KNeighborsDensity
    >>> model = KNeighborsDensity(2).fit([[0.0], [1.0], [3.0], [7.0]])
    >>> round(math.exp(model.score([[0.0]])), 3)
    0.25
    """

    def __init__(
        self,
        n_neighbors: int | None = KNNOptions.n_neighbors,
        *,
        storage_options: StorageOptions = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.storage_options = storage_options

    def fit(self, X: Data, y: None = None) -> Self:
        """Index the samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), path or dask array
            The samples. Stored ones are read a block at a time.
        y : None
            Ignored.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If there are fewer than k samples, or X has a value that is not finite.
        """
        return self._fit_on(X)

    def _estimate(self, sample: Sample, pool: Pool | None) -> Fitted:
        fitted = fit_knn(sample, KNNOptions(**self._options()), pool)
        self.n_neighbors_ = fitted.model.k
        return fitted
