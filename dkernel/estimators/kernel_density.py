"""Parzen-window densities."""

from typing import Any, Self

import numpy as np

from dkernel.density import lattice
from dkernel.density.cells import checked_range
from dkernel.density.covariances import invertible
from dkernel.density.fitting import Fit, fit_windows, spread_name
from dkernel.density.sample import Sample
from dkernel.errors import InputError
from dkernel.estimators.density_base import DensityEstimator
from dkernel.parameters import integer, integers, seed


class KernelDensity(DensityEstimator):
    """The mean, over the samples, of a window centred on each.

    Parameters
    ----------
    kernel
        "gaussian", "box", "tophat", "epanechnikov", "exponential", "linear" or "cosine".
    bandwidth
        ρ: the Gaussian's standard deviation, the box's edge, or another window's radius. Or how to
        choose it: "cv" by trial and error, "scott" or "silverman" by a rule of thumb.
    covariance
        Q, which shapes the window; the Gaussian's covariance is ρ²Q. "identity", "diagonal" (the
        sample's variances), "full" (its covariance) or a matrix. If None, it is "identity" for a
        numeric bandwidth and "full" for a rule, and "cv" chooses it too.
    rtol
        A bound on each density's relative error, which buys speed. Zero is exact to rounding.
    random_state
        Picks the rows that "cv" scores.
    storage_options
        Passed to fsspec for a URL.

    Attributes
    ----------
    bandwidth_, covariance_
        ρ and Q.
    cv_results_
        With "cv": each trial's bandwidth ("value"), its "score", and a number for its "covariance".

    Examples
    --------
    >>> model = KernelDensity(kernel="box", bandwidth=2).fit([[0.0], [1.0]])
    >>> np.exp(model.score_samples([[0.0], [2.0]])).round(3).tolist()
    [0.5, 0.25]
    """

    bandwidth_: float
    covariance_: np.ndarray

    def __init__(
        self,
        *,
        kernel: str = "gaussian",
        bandwidth: float | str = "cv",
        covariance: Any = None,
        rtol: float = 0.0,
        random_state: Any = 0,
        storage_options: Any = None,
    ) -> None:
        self.kernel, self.bandwidth, self.covariance = kernel, bandwidth, covariance
        self.rtol, self.random_state, self.storage_options = rtol, random_state, storage_options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Settle the window. Each sample counts in proportion to its `sample_weight`."""
        return self._fit_on(X, sample_weight)

    def _lend(self, classes: list[Sample]) -> Any:
        searched = isinstance(self.bandwidth, str) and self.bandwidth == "cv"
        if spread_name(self.bandwidth, self.covariance) in (None, "identity") and not searched:
            return None
        pooled: Any = sum(each.covariance() * (each.count - 1) for each in classes)
        return invertible(pooled / max(1, sum(each.count - 1 for each in classes)))

    def _estimate(self, sample: Sample, lent: Any) -> Fit:
        window = self.kernel, self.bandwidth, self.covariance
        return fit_windows(sample, lent, *window, self.rtol, self.random_state)

    def sample(self, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        """Points drawn from the estimate. A `random_state` of None gives new ones each time."""
        self._require_fitted()
        return self._fitted.parzen.draw(integer("n_samples", n_samples), seed(random_state))

    def grid(self, shape: Any = 128, range: Any = None) -> tuple[list[np.ndarray], np.ndarray]:
        """The density, not its log, on a regular grid over one to three features.

        Parameters
        ----------
        shape
            The number of nodes along every feature, or along each.
        range
            A pair (low, high) for each feature. By default the grid covers nearly all the mass.

        Returns
        -------
        axes, densities
            ``densities[i, j]`` is the density at ``(axes[0][i], axes[1][j])``. The samples are
            binned, so it is approximate; `score_samples` is exact.

        Examples
        --------
        >>> (x,), densities = KernelDensity(bandwidth=1).fit([[0.0]]).grid(3, [(-1, 1)])
        >>> densities.round(3).tolist()
        [0.242, 0.399, 0.242]
        """
        self._require_fitted()
        if (features := self.n_features_in_) > 3:
            raise InputError(
                f"grid takes one to three features, not {features}. Use score_samples."
            )
        ends = checked_range([None] * features if range is None else range, features)
        return lattice.grid(self._fitted.parzen, integers("shape", shape, features, 2), ends)
