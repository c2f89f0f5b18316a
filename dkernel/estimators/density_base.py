"""What the density estimators share."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin

from dkernel.density.classes import Pool
from dkernel.density.fit import Fitted
from dkernel.density.sample import Sample
from dkernel.engine.output import to_output
from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import Rows
from dkernel.estimators.base import Estimator, all_or_nothing
from dkernel.matrices.public import Data, Result


def _as_table(X: Data) -> Any:
    """A Series of pandas or dask is one feature."""
    return X.to_frame() if hasattr(X, "to_frame") else X


class DensityEstimator(DensityMixin, Estimator):
    _weighs_features = True

    def _estimate(self, sample: Sample, pool: Pool | None) -> Fitted:
        """Fit the model, and set the attributes that describe it."""
        raise NotImplementedError

    def _options(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        del parameters["storage_options"]
        return parameters

    def _fit(self, sample: Sample, pool: Pool | None = None) -> None:
        fitted = self._estimate(sample, pool)
        self._model = fitted.model
        self._lazy = sample.points.lazy
        self._adopt_width(sample.features)
        if fitted.trials:
            self.cv_results_ = fitted.trials

    @all_or_nothing
    def _fit_on(self, X: Data, sample_weight: Data | None = None) -> Self:
        points, _, weights = self._training(_as_table(X), None, sample_weight)
        self._fit(Sample(points, weights))
        return self

    def _scores(self, X: Data) -> tuple[Rows, bool]:
        """The log densities, and whether the user gets them as a dask array."""
        self._require_fitted()
        if X is None:
            return self._model.log_densities(None), self._lazy
        queries = self._query_points(_as_table(X))
        return self._model.log_densities(queries), queries.lazy

    def score_samples(self, X: Data | None = None) -> Result:
        """The natural log of the density at each row of X.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), path or dask array, default=None
            If None, each training row is scored with that row left out, which ranks outliers.

        Returns
        -------
        ndarray or dask array of shape (n_queries,)
            In float64. It is lazy if the rows are stored or come from dask.

        Raises
        ------
        InputError
            If X has other features than the training rows, or a value that is not finite.
        """
        logs, lazy = self._scores(X)
        return to_output("density", logs, lazy=lazy)[0]

    def score(self, X: Data | None = None, y: None = None) -> float:
        """The total log likelihood.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), path or dask array, default=None
            As in `score_samples`.
        y : None
            Ignored.

        Returns
        -------
        float
            The sum of `score_samples`.
        """
        return float(reduce_rows("log-likelihood", np.sum, self._scores(X)[0]))
