"""What estimators share that take any kernel, or its matrix."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import Tags

from dkernel.backend.entries import Block
from dkernel.engine.rows import Rows, like, view_rows
from dkernel.estimators.base import Estimator
from dkernel.estimators.kernel_functions import usable_kernel
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.kernels import KernelFunction
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.public import Data
from dkernel.matrices.stored import StoredMatrix


def _some_columns(indices: np.ndarray, block: Block) -> np.ndarray:
    columns = block[:, indices]
    return columns if isinstance(columns, np.ndarray) else columns.toarray()


class KernelEstimator(Estimator):
    _takes_sparse = True
    _holds_data = False
    kernel: str | KernelFunction
    gamma: float | str | None
    coef0: float | None
    degree: int | None
    nu: Any
    kernel_params: dict[str, Any] | None
    landmark_indices_: np.ndarray

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        return tags

    def _usable_kernel(self, points: Rows) -> str | KernelFunction:
        parameters = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        return usable_kernel(self.kernel, points, self.kernel_params, **parameters)

    def _fit_matrix(self, X: Data, points: Rows | None = None) -> Matrix:
        """The matrix of the training points, which may have been read already."""
        points = self._training(X)[0] if points is None else points
        self._takes_matrix = self._precomputed
        if self._precomputed:
            if isinstance(X, Matrix):
                return X
            return StoredMatrix(X if points.lazy else points, self.storage_options)
        kernel = self._usable_kernel(points)
        given = {"coef0": self.coef0, "degree": self.degree}
        options: dict[str, Any] = {
            name: value for name, value in given.items() if value is not None
        }
        return KernelMatrix(points, kernel=kernel, gamma=self.gamma, nu=self.nu, **options)

    def _query_inputs(self, X: Data) -> Rows:
        """What a `FeatureMap` takes: the points, or else their similarities to the landmarks."""
        points = self._query_points(X)
        if not self._takes_matrix:
            return points
        indices = self.landmark_indices_
        select = partial(_some_columns, indices)
        return view_rows(select, points, like=like(points.dtype, len(indices)))
