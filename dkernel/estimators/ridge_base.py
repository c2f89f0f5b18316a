"""The parameters and attributes that ridge regression and its classifier share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from dkernel.backend.entries import Block
from dkernel.engine.rows import Rows, like, map_rows
from dkernel.estimators.kernel_base import KernelEstimator
from dkernel.learning import defaults
from dkernel.learning.regression import Alpha, Regression, RidgeOptions
from dkernel.matrices.kernels import KernelFunction
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.public import Data, StorageOptions
from dkernel.parameters import RandomState


def flatten(rows: Rows) -> Rows:
    return map_rows(np.ravel, rows, like=like(rows.dtype))


class RidgeEstimator(KernelEstimator):
    _weighs_features = True

    def __init__(
        self,
        alpha: Alpha = defaults.ALPHA,
        *,
        kernel: str | KernelFunction = defaults.AUTO,
        gamma: float | str | None = defaults.AUTO,
        degree: int = defaults.DEGREE,
        coef0: float = defaults.COEF0,
        nu: float | str = defaults.AUTO,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = True,
        n_columns: int | str = defaults.AUTO,
        method: str = defaults.AUTO,
        random_state: RandomState = 0,
        storage_options: StorageOptions = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.nu = nu
        self.kernel_params = kernel_params
        self.fit_intercept = fit_intercept
        self.n_columns = n_columns
        self.method = method
        self.random_state = random_state
        self.storage_options = storage_options

    def _inputs(
        self, X: Data, y: Data, sample_weight: Data | None, read_y: Callable
    ) -> tuple[Rows | Matrix, Rows, Rows | None, RidgeOptions]:
        """What `fit_ridge` and `fit_classifier` take."""
        given = {field.name: getattr(self, field.name) for field in fields(RidgeOptions)}
        options = RidgeOptions(**given)
        self._holds_data = options.learns
        self._takes_matrix = False
        points, values, weights = self._training(X, y, sample_weight, read_y)
        source = self._fit_matrix(X, points) if self._precomputed else points
        return source, values, weights, replace(options, kernel=self._usable_kernel(points))

    @property
    def X_fit_(self) -> Block:
        """The landmarks' points: f(x) is kernel(x, X_fit_) @ dual_coef_ + intercept_."""
        self._require_fitted()
        if self._landmarks is None:
            raise AttributeError(
                "A learnt or precomputed kernel has no X_fit_. Use X[landmark_indices_]."
            )
        return self._landmarks

    def _describe(self, model: Regression, single: bool) -> None:
        """Set the fitted attributes. Those of a `single` target have no axis for it."""
        self._landmarks = (
            model.ridge.features.landmarks if model.ridge and not model.learnt else None
        )
        self.solver_ = model.solver
        self.gamma_ = model.gamma
        self.alpha_ = model.alphas if len(model.alphas) > 1 else float(model.alphas[0])
        self.landmark_indices_ = model.landmark_indices
        self.dual_coef_ = model.coefficients[:, 0] if single else model.coefficients
        self.intercept_ = float(model.intercepts[0]) if single else model.intercepts
        if isinstance(self.alpha, str):
            values, errors = model.trials
            self.cv_results_ = {"value": values, "score": -errors}
        if model.kernel:
            self.length_scales_ = model.kernel.length_scales
            self.feature_importances_ = model.kernel.importances
            self.nu_ = model.kernel.kernel.nu
