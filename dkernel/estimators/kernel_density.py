"""Kernel density estimation."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dkernel.density.binned_kde import grid
from dkernel.density.cells import Ranges, checked_range
from dkernel.density.classes import Pool
from dkernel.density.fit import Fitted, KDEOptions, RandomState, fit_kde
from dkernel.density.sample import Sample
from dkernel.errors import InputError
from dkernel.estimators.density_base import DensityEstimator
from dkernel.parameters import integer, integers, seed


class KernelDensity(DensityEstimator):
    """A kernel density estimate (KDE): the mean of a Parzen window centred on each sample.

    Parameters
    ----------
    kernel : str, default="gaussian"
        The window: "gaussian", "box", "tophat", "epanechnikov", "exponential", "linear" or
        "cosine".
    bandwidth : float or {"cv", "scott", "silverman"}, default="cv"
        ρ: the Gaussian's standard deviation, the box's edge, or another window's radius. Or how to
        choose it: "cv" by leave-one-out likelihood, the others by a rule of thumb.
    covariance : {"identity", "diagonal", "full"} or array-like, default=None
        Q, which shapes the window; the Gaussian's covariance is ρ²Q. "diagonal" takes the sample's
        variances, "full" its covariance, and a matrix must be positive definite. If None, it is
        "identity" for a numeric bandwidth and "full" for a rule, and "cv" chooses it too.
    rtol : float, default=0.0
        A bound on each density's relative error, which buys speed. Zero is exact to rounding.
    random_state : int, NumPy generator or None, default=0
        Picks the rows that "cv" scores.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    bandwidth_ : float
        ρ.
    covariance_ : ndarray of shape (n_features, n_features)
        Q.
    cv_results_ : dict of ndarray
        With "cv": each trial's bandwidth ("value"), its "score", and a number for its "covariance".
    n_features_in_ : int
        The number of features.

    See Also
    --------
    HistogramDensity, KNeighborsDensity, DensityClassifier

    References
    ----------
    .. [1] E. Parzen, "On estimation of a probability density function and mode", 1962.
    .. [2] B. W. Silverman, "Density Estimation for Statistics and Data Analysis", 1986.

    Examples
    --------
    >>> import numpy as np
    >>> from dkernel import KernelDensity
    >>> model = KernelDensity(kernel="box", bandwidth=2).fit([[0.0], [1.0]])
    >>> np.exp(model.score_samples([[0.0], [2.0]])).round(3).tolist()
    [0.5, 0.25]
    """

    def __init__(
        self,
        *,
        kernel: str = KDEOptions.kernel,
        bandwidth: float | str = KDEOptions.bandwidth,
        covariance: str | ArrayLike | None = KDEOptions.covariance,
        rtol: float = KDEOptions.rtol,
        random_state: RandomState = KDEOptions.random_state,
        storage_options: dict | None = None,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.covariance = covariance
        self.rtol = rtol
        self.random_state = random_state
        self.storage_options = storage_options

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Choose the window, and keep the samples.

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
        fitted = fit_kde(sample, KDEOptions(**self._options()), pool)
        self.bandwidth_ = fitted.model.bandwidth
        self.covariance_ = fitted.model.covariance
        return fitted

    def sample(self, n_samples: int = 1, random_state: RandomState = 0) -> np.ndarray:
        """Points drawn from the estimate.

        Parameters
        ----------
        n_samples : int, default=1
            How many.
        random_state : int, NumPy generator or None, default=0
            None gives new points each time.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        self._require_fitted()
        return self._model.draw(integer("n_samples", n_samples), seed(random_state))

    def grid(
        self, shape: int | Sequence[int] = 128, range: Ranges | None = None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The density, not its log, on a regular grid over one to three features.

        Parameters
        ----------
        shape : int or sequence of int, default=128
            The number of nodes along every feature, or along each.
        range : sequence of (low, high) or None, default=None
            The ends of each axis. By default the grid covers nearly all the mass.

        Returns
        -------
        axes : list of ndarray
            The nodes along each feature.
        densities : ndarray
            ``densities[i, j]`` is the density at ``(axes[0][i], axes[1][j])``. It is approximate;
            `score_samples` is exact.

        Raises
        ------
        InputError
            With more than three features, or a grid too large for memory.

        Examples
        --------
        >>> from dkernel import KernelDensity
        >>> (x,), densities = KernelDensity(bandwidth=1).fit([[0.0]]).grid(3, [(-1, 1)])
        >>> densities.round(3).tolist()
        [0.242, 0.399, 0.242]
        """
        self._require_fitted()
        if (features := self.n_features_in_) > 3:
            raise InputError(
                f"grid takes one to three features, not {features}. Use score_samples."
            )
        ends = checked_range(range, features)
        return grid(self._model, integers("shape", shape, features, 2), ends)
