"""Features whose inner products approximate a kernel."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dkernel.engine.inputs import as_points, require_features
from dkernel.engine.passes import check, take
from dkernel.engine.results import to_output
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.estimators.base import all_or_nothing
from dkernel.estimators.kernel_base import KernelEstimator
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.approximate import approximate, require_core_fits
from dkernel.lowrank.entries import Entries, Sample
from dkernel.lowrank.features import FeatureMap
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import integer


class Nystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """Map points to features whose inner products approximate a kernel.

    Parameters
    ----------
    kernel
        As in `KernelMatrix`, or "precomputed": `fit` then takes the square matrix, and
        `transform` the new points' similarities to all training points.
    gamma, coef0, degree, nu
        As in `KernelMatrix`.
    kernel_params
        Keyword arguments for a kernel function.
    n_components
        The number of features, at most the number of points. Where fewer reproduce the matrix,
        the rest are zero. By default 100, or with `tol` at most 2,000.
    tol
        Take as few features as reach this relative Frobenius error.
    method
        How to select the landmarks, as in `approximate`.
    landmarks
        Points of your own, in place of a selection. There is a feature for each.
    random_state
        A seed, a NumPy generator, or None for a fresh seed.
    storage_options
        Passed to fsspec for a URL.

    Attributes
    ----------
    component_indices_, components_
        The landmarks' rows (None for your own), and their points (None if precomputed).
    normalization_
        The features are the similarities to the landmarks, times its transpose.
    gamma_
        The kernel's γ, where it has one.

    Examples
    --------
    >>> points = np.random.default_rng(0).normal(size=(500, 3))
    >>> Nystroem(n_components=40).fit_transform(points).shape
    (500, 40)
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: Any = "median",
        coef0: float | None = None,
        degree: int | None = None,
        nu: float = 1.5,
        kernel_params: dict[str, Any] | None = None,
        n_components: int | None = None,
        tol: float | None = None,
        method: str = "adaptive",
        landmarks: Any = None,
        random_state: Any = 0,
        storage_options: Any = None,
    ) -> None:
        self.kernel, self.gamma, self.coef0, self.degree, self.nu = kernel, gamma, coef0, degree, nu
        self.kernel_params, self.n_components, self.tol = kernel_params, n_components, tol
        self.method, self.landmarks, self.random_state = method, landmarks, random_state
        self.storage_options = storage_options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _of_landmarks(self, matrix: Matrix) -> FeatureMap:
        if not isinstance(matrix, KernelMatrix) or self.tol is not None:
            raise InputError('landmarks cannot be used with tol, or with kernel="precomputed".')
        points = as_points(self.landmarks, "landmarks", self.storage_options)
        require_features(points, self.n_features_in_, "landmarks")
        require_core_fits(len(points))
        rows = np.arange(len(points))
        with one_blas_thread():
            return FeatureMap.of_core(Entries(matrix), Sample(rows, take(points, rows)))

    def _fit(self, X: Any) -> Rows:
        """Returns what the features of the training points are made from."""
        matrix = self._fit_matrix(X)
        count = None if self.n_components is None else integer("n_components", self.n_components)
        if self.landmarks is not None:
            features, self.component_indices_ = self._of_landmarks(matrix), None
            width = len(features.coefficients)
        else:
            count = count or (100 if self.tol is None else None)
            result = approximate(matrix, count, None, self.tol, self.method, self.random_state)
            features, self.component_indices_ = result.features, result.indices
            width = min(count, matrix.shape[0]) if count and self.tol is None else result.rank
        if width > features.width:
            features = features.then(np.eye(features.width, width))
        self._features, self._n_features_out = features, width
        self.components_, self.gamma_ = features.landmarks, matrix.gamma
        self.normalization_ = features.coefficients.T
        if isinstance(matrix, KernelMatrix):
            return matrix.points
        self.landmark_indices_ = result.indices
        return matrix.sampled_rows(result.indices, matrix.dtype)

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Nystroem:
        """Select the landmarks, and invert their core."""
        check(self._fit(X))
        return self

    @all_or_nothing
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and give the features of the same points."""
        inputs = self._fit(X)
        return to_output("features", self._features.rows(inputs))[0]

    def transform(self, X: Any) -> Any:
        """The features of some points: a NumPy array, or a lazy dask array for stored points."""
        inputs = self._query_inputs(X)
        return to_output("features", self._features.rows(inputs))[0]
