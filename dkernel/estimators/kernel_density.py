"""Parzen-window densities."""

from functools import partial
from typing import Any, Self

import numpy as np

from dkernel.density import bandwidths, lattice
from dkernel.density.cells import checked_range
from dkernel.density.classes import borrowed
from dkernel.density.covariances import blend, given_covariance, invertible
from dkernel.density.parzen import Parzen
from dkernel.density.sample import Sample
from dkernel.density.windows import WINDOWS
from dkernel.engine import limits
from dkernel.engine.passes import check
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.estimators.density_base import DensityEstimator
from dkernel.parameters import integer, integers, number, one_of, seed

_RULES = "cv", "scott", "silverman"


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

    @property
    def _rule(self) -> str | None:
        return self.bandwidth if isinstance(self.bandwidth, str) else None

    @property
    def _spread(self) -> str | None:
        """The covariance's name, unless it is a matrix."""
        if self.covariance is None:
            return "full" if self._rule else "identity"
        if not isinstance(self.covariance, str):
            return None
        return one_of("covariance", self.covariance, ("identity", "diagonal", "full"), "a matrix")

    def _lend(self, classes: list[Sample]) -> Any:
        if self._spread in (None, "identity") and self._rule != "cv":
            return None
        pooled: Any = sum(each.covariance() * (each.count - 1) for each in classes)
        return invertible(pooled / max(1, sum(each.count - 1 for each in classes)))

    def _fit(self, sample: Sample, lent: Any = None) -> None:
        window = WINDOWS[one_of("kernel", self.kernel, WINDOWS)]
        rtol, features = number("rtol", self.rtol, "non-negative"), sample.features
        if self._rule not in _RULES:
            bandwidth = number("bandwidth", self.bandwidth, "positive", f"one of {_RULES}")
        limits.require_memory(32 * features**2, "The covariance", "Use fewer features.")
        usable = invertible if lent is None else partial(borrowed, lent, sample.count)
        if self._spread in ("diagonal", "full"):
            own = sample.covariance()
            covariance = blend(usable(own), 1) if self._spread == "diagonal" else usable(own)
        else:
            covariance = (
                np.eye(features) if self._spread else given_covariance(self.covariance, features)
            )
            check(sample.inputs[0])
        if self._rule == "cv":
            reshape, state = self.covariance is None, seed(self.random_state)
            choice = bandwidths.search(sample, window, covariance, reshape, state, usable)
            bandwidth, covariance = choice.bandwidth, choice.covariance
            values, scores, shapes = np.reshape(choice.trials, (-1, 3)).T
            self.cv_results_ = {"value": values, "score": scores, "covariance": shapes.astype(int)}
        elif self._rule:
            bandwidth = bandwidths.rule_of_thumb(self._rule, sample, window)
        # The errors' shares add up to first order only, so the bound needs them to be small.
        self._estimate = Parzen(sample, window, covariance, bandwidth, min(rtol, 0.1))
        self.bandwidth_, self.covariance_ = bandwidth, covariance

    def _log_densities(self, queries: Rows | None) -> Rows:
        return self._estimate.score(queries)

    def sample(self, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        """Points drawn from the estimate. A `random_state` of None gives new ones each time."""
        self._require_fitted()
        return self._estimate.draw(integer("n_samples", n_samples), seed(random_state))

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
        return lattice.grid(self._estimate, integers("shape", shape, features, 2), ends)
