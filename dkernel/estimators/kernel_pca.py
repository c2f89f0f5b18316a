"""Principal components in the space of a kernel."""

from __future__ import annotations

from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from dkernel.engine.results import to_output
from dkernel.engine.rows import Rows
from dkernel.estimators.base import all_or_nothing
from dkernel.estimators.kernel_base import KernelEstimator
from dkernel.learning import defaults
from dkernel.learning.pca import fit_pca
from dkernel.matrices.kernels import KernelFunction
from dkernel.parameters import RandomState


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """The directions of most variance in the kernel's space, from some of its columns.

    With at least as many columns as rows it is scikit-learn's. With fewer, the eigenvalues can
    only be too small.

    Parameters
    ----------
    n_components : int, default=None
        The number of components, at most the number of points. Those past the matrix's rank are
        zero. By default, all that are not.
    kernel : str or callable, default="rbf"
        "rbf", "laplacian", "matern", "polynomial", "linear", "cosine", or a function that maps two
        blocks of rows to their block of the matrix. With "precomputed", `fit` takes the square
        matrix, and `transform` the new points' similarities to all training points.
    gamma : float, "median" or None, default="median"
        The kernel's γ. "median" is 1 over the median distance in the kernel's exponent, and None
        is 1 over the number of features, as is "median" for "polynomial".
    degree : int, default=3
        Of the polynomial kernel, (γ x·y + coef0) ** degree.
    coef0 : float, default=1.0
        The polynomial kernel's constant.
    nu : {0.5, 1.5, 2.5}, default=1.5
        The Matérn kernel's smoothness.
    kernel_params : dict, default=None
        Keyword arguments for a kernel function.
    n_columns : int, default=1000
        The most landmarks. With at least as many as rows, nothing is approximated.
    method : str, default="rpcholesky"
        How landmarks are selected: one of the methods of `approximate`.
    random_state : int, numpy.random.Generator or None, default=0
        The seed. None takes a fresh one.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        Of the centred matrix, largest first: each component's sum of squares over the points.
    landmark_indices_ : ndarray of shape (n_landmarks,)
        The rows whose columns were selected.
    gamma_ : float or None
        The kernel's γ, where it has one.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    References
    ----------
    Schölkopf, Smola and Müller, "Nonlinear component analysis as a kernel eigenvalue problem",
    Neural Computation 10, 1998.

    Examples
    --------
    >>> import numpy as np
    >>> import dkernel as dk
    >>> points = np.random.default_rng(0).normal(size=(5000, 3))
    >>> dk.KernelPCA(2, n_columns=100).fit_transform(points).shape
    (5000, 2)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | KernelFunction = defaults.KERNEL,
        gamma: float | str | None = defaults.GAMMA,
        degree: int = defaults.DEGREE,
        coef0: float = defaults.COEF0,
        nu: float = defaults.NU,
        kernel_params: dict[str, Any] | None = None,
        n_columns: int = defaults.N_COLUMNS,
        method: str = defaults.METHOD,
        random_state: RandomState = 0,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.nu = nu
        self.kernel_params = kernel_params
        self.n_columns = n_columns
        self.method = method
        self.random_state = random_state
        self.storage_options = storage_options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit(self, X: Any) -> tuple[Rows, bool]:
        """The components of X, not yet computed, and whether to give them lazily."""
        matrix = self._fit_matrix(X)
        self._model, rows = fit_pca(
            matrix,
            self.n_components,
            n_columns=self.n_columns,
            method=self.method,
            random_state=self.random_state,
        )
        self.eigenvalues_ = self._model.values.astype(matrix.dtype)
        self.gamma_ = matrix.gamma
        self.landmark_indices_ = self._model.landmark_indices
        self._n_features_out = len(self.eigenvalues_)
        return rows, matrix.lazy

    @all_or_nothing
    def fit(self, X: Any, y: None = None) -> Self:
        """Find the components of the rows of X.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If a parameter or the data is unusable. The estimator then stays as it was.
        """
        self._fit(X)
        return self

    @all_or_nothing
    def fit_transform(self, X: Any, y: None = None) -> Any:
        """Fit, and give the components of the same points.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.
        y : None
            Ignored.

        Returns
        -------
        ndarray or dask array of shape (n_samples, n_components)
            The components. They are lazy if X is stored or a dask array.

        Raises
        ------
        InputError
            If a parameter or the data is unusable. The estimator then stays as it was.
        """
        rows, lazy = self._fit(X)
        return to_output("components", rows, lazy=lazy)[0]

    def transform(self, X: Any) -> Any:
        """The components of some points.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.

        Returns
        -------
        ndarray or dask array of shape (n_samples, n_components)
            The components. They are lazy if X is stored or a dask array.

        Raises
        ------
        InputError
            If X has other features than in `fit`, or a value that is not finite.
        """
        inputs = self._query_inputs(X)
        return to_output("components", self._model.rows(inputs))[0]
