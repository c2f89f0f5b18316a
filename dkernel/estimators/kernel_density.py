"""Kernel density estimation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dkernel.density.cells import Ranges, checked_range
from dkernel.density.classes import Pool
from dkernel.density.cumulative import Cumulative
from dkernel.density.fit import Fitted, KDEOptions, RandomState, fit_kde
from dkernel.density.grid import grid
from dkernel.density.sample import Sample
from dkernel.engine.inputs import as_numbers, is_dask, is_stored
from dkernel.engine.output import to_output
from dkernel.engine.rows import ArrayRows
from dkernel.errors import InputError
from dkernel.estimators.base import LeftOut
from dkernel.estimators.density_base import DensityEstimator
from dkernel.matrices.public import Data, Result, StorageOptions
from dkernel.parameters import integer, integers, seed


def _numbers(name: str, values: object) -> np.ndarray:
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values. Leave them out.")
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, not {values!r}.") from None


def _require_column(shape: tuple[int, ...]) -> None:
    if shape[1:] not in ((), (1,)):
        raise InputError(f"x has shape {shape}. Give a number, a vector or one column.")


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
    adaptive : float or "auto", default="auto"
        The exponent a, from 0 to 1, by which windows widen where samples are sparse. A sample's
        window is ρ rᵃ wide, with r its distance to its k-th nearest distinct sample over the
        geometric mean of those. "auto" is chosen with a "cv" bandwidth, and is 0 with any other.
    bounds : sequence of (low, high), default=None
        A pair for each feature, either end of which may be None. Windows are reflected there, so
        the density is zero beyond and has no dip at the edge. At most 10 features can have bounds.
    metric : {"euclidean", "haversine"}, default="euclidean"
        "haversine" takes (latitude, longitude) in radians, and gives a density per steradian.
    rtol : float, default=0.0
        A bound on each density's relative error, which buys speed. Zero is exact to rounding.
    random_state : int, NumPy generator or None, default=0
        Picks the rows that "cv" scores and that r is measured among, if there are very many.
    metric_params : None
        Neither metric has parameters.
    algorithm, atol, breadth_first, leaf_size : object
        scikit-learn's ways to compute, which change nothing here.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    bandwidth_ : float
        ρ. With adaptive windows, it is the geometric mean of theirs.
    adaptive_ : float
        a.
    covariance_ : ndarray of shape (n_features, n_features)
        Q.
    cv_results_ : dict of ndarray
        With "cv": each trial's bandwidth ("value"), its "score", its exponent ("adaptive"), and a
        number for its "covariance".
    n_features_in_ : int
        The number of features.

    See Also
    --------
    HistogramDensity, KNeighborsDensity, DensityClassifier

    References
    ----------
    .. [1] E. Parzen, "On estimation of a probability density function and mode", 1962.
    .. [2] B. W. Silverman, "Density Estimation for Statistics and Data Analysis", 1986.
    .. [3] L. Breiman, W. Meisel and E. Purcell, "Variable kernel estimates of multivariate
       densities", 1977.

    Examples
    --------
    >>> import numpy as np
    >>> from dkernel import KernelDensity
    >>> model = KernelDensity(kernel="box", bandwidth=2).fit([[0.0], [1.0]])
    >>> np.exp(model.score_samples([[0.0], [2.0]])).round(3).tolist()
    [0.5, 0.25]
    """

    tree_ = LeftOut("its search is private. Use NearestNeighbors to search the samples.")

    def __init__(
        self,
        *,
        kernel: str = KDEOptions.kernel,
        bandwidth: float | str = KDEOptions.bandwidth,
        covariance: str | ArrayLike | None = KDEOptions.covariance,
        adaptive: float | str = KDEOptions.adaptive,
        bounds: Ranges | None = KDEOptions.bounds,
        metric: str = KDEOptions.metric,
        rtol: float = KDEOptions.rtol,
        random_state: RandomState = KDEOptions.random_state,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        atol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        storage_options: StorageOptions = None,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.covariance = covariance
        self.adaptive = adaptive
        self.bounds = bounds
        self.metric = metric
        self.rtol = rtol
        self.random_state = random_state
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.atol = atol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.storage_options = storage_options

    def fit(self, X: Data, y: None = None, sample_weight: Data | None = None) -> Self:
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
            If a parameter is out of range, or X has a value that is not finite or outside `bounds`.
        """
        return self._fit_on(X, sample_weight)

    def _metric(self) -> str:
        """scikit-learn has several names for the Euclidean distance."""
        if self.metric_params and (self.metric, self.metric_params) != ("minkowski", {"p": 2}):
            raise InputError(
                "metric_params is not supported: windows are round, so that they integrate to 1. "
                'Shape them with covariance, or use kernel="box" for a cube.'
            )
        if self.metric in ("minkowski", "l2", "p"):
            return "euclidean"
        if self.metric not in ("euclidean", "haversine"):
            raise InputError(
                f"metric must be one of 'euclidean', 'haversine', not {self.metric!r}. Shape the "
                'windows with covariance, or use kernel="box" for a cube.'
            )
        return self.metric

    def _estimate(self, sample: Sample, pool: Pool | None) -> Fitted:
        given = {field.name: getattr(self, field.name) for field in fields(KDEOptions)}
        fitted = fit_kde(sample, replace(KDEOptions(**given), metric=self._metric()), pool)
        self.bandwidth_ = fitted.model.bandwidth
        self.covariance_ = fitted.model.windows.covariance
        self.adaptive_ = fitted.model.exponent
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

    def _cumulative(self, name: str) -> Cumulative:
        self._require_fitted()
        if self._width != 1:
            raise InputError(
                f"{name} takes one feature, not {self._width}. Fit on a single column."
            )
        return Cumulative(self._model)

    def cdf(self, x: Data) -> float | Result:
        """The estimate's mass at or below each value, for one feature.

        Parameters
        ----------
        x : float, array-like of shape (n,) or (n, 1), path or dask array
            The values. Those in memory may be infinite.

        Returns
        -------
        float, or ndarray or dask array of shape (n,)
            It is lazy if the values are stored or come from dask.

        Raises
        ------
        InputError
            If the estimate has more than one feature, or a value is NaN.

        Examples
        --------
        >>> from dkernel import KernelDensity
        >>> model = KernelDensity(kernel="box", bandwidth=2).fit([[0.0], [1.0]])
        >>> model.cdf([0.0, 0.5, 2.0]).tolist()
        [0.25, 0.5, 1.0]
        """
        cumulative = self._cumulative("cdf")
        if is_dask(x) or is_stored(x):
            rows = as_numbers(x, "x", self.storage_options)
            _require_column(rows.shape)
            return to_output("cdf", cumulative.cdf(rows))[0]
        values = _numbers("x", x)
        _require_column(values.shape)
        if np.isnan(values).any():
            raise InputError(f"x is NaN at row {np.argmax(np.isnan(values))}. Leave it out.")
        shares = np.where(values.ravel() > 0, 1.0, 0.0)
        if (finite := np.isfinite(values.ravel())).any():
            points = ArrayRows(values.reshape(-1, 1)[finite])
            shares[finite] = to_output("cdf", cumulative.cdf(points), lazy=False)[0]
        return shares if values.ndim else float(shares[0])

    def quantile(self, q: ArrayLike) -> np.ndarray | float:
        """The inverse of `cdf`, for one feature.

        Parameters
        ----------
        q : float or array-like
            Shares from 0 to 1. Those two give the ends of the support, which may be infinite.

        Returns
        -------
        float or ndarray
            In the shape of q.

        Raises
        ------
        InputError
            If the estimate has more than one feature, or a share is not from 0 to 1.

        Examples
        --------
        >>> from dkernel import KernelDensity
        >>> model = KernelDensity(kernel="box", bandwidth=2).fit([[0.0], [1.0]])
        >>> model.quantile([0, 0.25, 1]).round(6).tolist()
        [-1.0, 0.0, 2.0]
        """
        cumulative = self._cumulative("quantile")
        shares = _numbers("q", q)
        if (outside := ~((shares >= 0) & (shares <= 1))).any():
            raise InputError(f"A quantile q must be from 0 to 1, not {shares[outside][0]}.")
        values = cumulative.quantile(shares.ravel()).reshape(shares.shape)
        return values if shares.ndim else float(values)

    def grid(
        self, shape: int | Sequence[int] = 128, range: Ranges | None = None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The density, not its log, on a grid over one to three features.

        Parameters
        ----------
        shape : int or sequence of int, default=128
            The number of nodes along every feature, or along each.
        range : sequence of (low, high) or None, default=None
            The ends of each axis, which is then even. By default an axis covers nearly all the
            mass, and is uneven if even steps would miss a peak: integrate with `numpy.trapezoid`.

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
        if (features := self._width) > 3:
            raise InputError(
                f"grid takes one to three features, not {features}. Use score_samples."
            )
        ends = checked_range(range, features)
        return grid(self._model, integers("shape", shape, features, 2), ends)
