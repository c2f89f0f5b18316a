"""Principal components in the space of a kernel."""

from __future__ import annotations

from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dkernel.engine.results import to_output
from dkernel.errors import InputError
from dkernel.estimators.base import all_or_nothing
from dkernel.estimators.kernel_base import KernelEstimator
from dkernel.learning.columns import Columns
from dkernel.learning.components import principal_components
from dkernel.learning.recentring import recentred
from dkernel.parameters import integer, seed


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """The directions of most variance in the kernel's space, from some of its columns.

    With at least as many columns as rows it is scikit-learn's. With fewer, the eigenvalues can
    only be too small.

    Parameters
    ----------
    n_components
        The number of components, at most the number of points. Those past the matrix's rank are
        zero. By default, all that are not.
    kernel
        As in `KernelMatrix`, or "precomputed": `fit` then takes the square matrix, and
        `transform` the new points' similarities to all training points.
    gamma, degree, coef0, nu
        As in `KernelMatrix`.
    kernel_params
        Keyword arguments for a kernel function.
    n_columns, method
        The most landmarks, and how to select them, as in `approximate`.
    random_state
        A seed, a NumPy generator, or None for a fresh seed.
    storage_options
        Passed to fsspec for a URL.

    Attributes
    ----------
    eigenvalues_
        Of the centred matrix, largest first: each component's sum of squares over the points.
    gamma_, landmark_indices_
        The kernel's γ where it has one, and the rows whose columns were selected.

    Examples
    --------
    >>> import numpy as np
    >>> points = np.random.default_rng(0).normal(size=(5000, 3))
    >>> KernelPCA(2, n_columns=100).fit_transform(points).shape
    (5000, 2)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "rbf",
        gamma: Any = "median",
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 1.5,
        kernel_params: dict[str, Any] | None = None,
        n_columns: int = 1000,
        method: str = "rpcholesky",
        random_state: Any = 0,
        storage_options: Any = None,
    ) -> None:
        self.n_components, self.kernel, self.gamma, self.degree = (
            n_components,
            kernel,
            gamma,
            degree,
        )
        self.coef0, self.nu, self.kernel_params = coef0, nu, kernel_params
        self.n_columns, self.method, self.random_state = n_columns, method, random_state
        self.storage_options = storage_options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit(self, X: Any) -> Columns:
        most, matrix = integer("n_columns", self.n_columns), self._fit_matrix(X)
        count = self.n_components
        if count is not None:
            count = min(integer("n_components", count, alternative="None"), matrix.shape[0])
            if count > most:
                raise InputError(f"n_components={count} needs as many columns. Raise n_columns.")
        self._shift, shifted = recentred(matrix)
        columns = Columns(shifted, most, self.method, seed(self.random_state))
        self._components = principal_components(columns, count)
        self.eigenvalues_ = self._components.values.astype(matrix.dtype)
        self.gamma_, self.landmark_indices_ = matrix.gamma, columns.landmarks.indices
        self._n_features_out = len(self.eigenvalues_)
        return columns

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of the rows of X."""
        self._fit(X)
        return self

    @all_or_nothing
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and give the components of the same points."""
        columns = self._fit(X)
        return to_output("components", self._components.rows(columns.inputs), lazy=columns.lazy)[0]

    def transform(self, X: Any) -> Any:
        """The components of some points: a NumPy array, or a lazy dask array for stored points."""
        inputs = self._query_inputs(X)
        if self._shift:
            inputs = self._shift.rows(inputs)
        return to_output("components", self._components.rows(inputs))[0]
