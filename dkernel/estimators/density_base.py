"""What the density estimators share."""

from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin

from dkernel.density.fitting import Fit
from dkernel.density.sample import Sample
from dkernel.engine.passes import reduce_rows
from dkernel.engine.results import to_output
from dkernel.engine.rows import Rows
from dkernel.estimators.base import Estimator, all_or_nothing


class DensityEstimator(DensityMixin, Estimator):
    def _estimate(self, sample: Sample, lent: Any) -> Fit:
        raise NotImplementedError

    def _fit(self, sample: Sample, lent: Any = None) -> None:
        """`lent` is what `_lend` gave, if the sample is one class among several."""
        self._fitted = self._estimate(sample, lent)
        self.__dict__.update(self._fitted.chosen)

    def _lend(self, classes: list[Sample]) -> Any:
        """What each class may borrow from all of them."""
        return None

    def _log_densities(self, queries: Rows | None) -> Rows:
        return self._fitted.score(queries)

    @all_or_nothing
    def _fit_on(self, X: Any, sample_weight: Any = None) -> Self:
        points, _, weights = self._training(X, None, sample_weight)
        self._fit(Sample(points, weights))
        return self

    def _scores(self, X: Any) -> Rows:
        self._require_fitted()
        return self._log_densities(None if X is None else self._query_points(X))

    def score_samples(self, X: Any = None) -> Any:
        """The natural log of the density at each row of X, in float64.

        Without X, each training row is scored with that row left out, which ranks outliers. The
        result is a lazy dask array if the rows are stored or come from dask.
        """
        return to_output("density", self._scores(X))[0]

    def score(self, X: Any = None, y: Any = None) -> float:
        """The total log likelihood: the sum of `score_samples`."""
        return float(reduce_rows("log-likelihood", np.sum, self._scores(X)))
