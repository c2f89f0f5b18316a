"""Principal components in the space of a kernel."""

from __future__ import annotations

from dataclasses import replace
from operator import itemgetter
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from dkernel.engine.inputs import as_points, require_features
from dkernel.engine.output import to_output
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like, view_rows
from dkernel.errors import InputError
from dkernel.estimators.base import LeftOut, all_or_nothing, within_n_jobs
from dkernel.estimators.kernel_base import KernelEstimator
from dkernel.learning import defaults
from dkernel.learning.pca import Components, eigenvector_rows, fit_pca
from dkernel.learning.preimage import fit_preimage
from dkernel.matrices.kernels import KernelFunction
from dkernel.matrices.public import Data, Result, StorageOptions
from dkernel.matrices.tall import as_type
from dkernel.parameters import RandomState


def _without_zeros(model: Components, rows: Rows) -> tuple[Components, Rows]:
    """Without the components past the rank. One is always left."""
    kept = slice(max(int(np.count_nonzero(model.values)), 1))
    features = replace(model.features, coefficients=model.features.coefficients[:, kept].copy())
    model = replace(model, values=model.values[kept], features=features, means=model.means[kept])
    return model, view_rows(itemgetter((..., kept)), rows, like=like(rows.dtype, kept.stop))


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """The directions of most variance in the kernel's space, from some of its columns.

    By default it checks what 1,000 columns give, and goes on to passes over the whole matrix if an
    eigenvalue is more than about 1% off. With as many columns as rows it is scikit-learn's.

    Parameters
    ----------
    n_components : int, default=None
        The number of components, at most the number of points. Those past the last positive
        eigenvalue are zero. By default, all that are not.
    kernel : str or callable, default="rbf"
        "rbf", "laplacian", "matern", "polynomial", "linear", "cosine", or at plain speed "sigmoid",
        "chi2", "additive_chi2" or a function: of two blocks of rows, or, far slower, of two rows.
        With "precomputed", `fit` takes the square matrix, which need not be semidefinite, and
        `transform` the new points' similarities to all training points.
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
    n_columns : int, default=None
        The most landmarks. With at least as many as rows, nothing is approximated. None is 1,000,
        and then passes if they fall short.
    method : str, default=None
        How landmarks are selected: one of the methods of `approximate`. None is "rpcholesky".
        Giving either this or `n_columns` rules out passes.
    fit_inverse_transform : bool, default=False
        Whether to learn `inverse_transform`, by ridge regression from components to points.
    alpha : float, default=None
        That regression's penalty. With a number it is scikit-learn's: the same kernel, and no
        intercept. None takes an "rbf" kernel as wide as the components, an intercept, and the
        penalty with the least leave-one-out error.
    random_state : int, numpy.random.Generator or None, default=0
        The seed. None takes a fresh one.
    remove_zero_eig : bool, default=False
        Whether to leave out the components that are zero, though `n_components` asks for them.
    eigen_solver, tol, max_iter, iterated_power, copy_X : object
        scikit-learn's ways to compute, which change nothing here.
    n_jobs : int, default=None
        The most threads of this process to work on. None and -1 are all, and -2 is all but one.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        Of the centred matrix, largest first: each component's sum of squares over the points.
    eigenvectors_ : ndarray or dask array of shape (n_samples, n_components)
        The training rows' components at unit length. They are lazy if X was stored or a dask array.
    landmark_indices_ : ndarray of shape (n_landmarks,)
        The rows whose columns were selected: all of them, after passes.
    X_transformed_fit_ : ndarray of shape (n_inverse_landmarks, n_components)
        With `fit_inverse_transform`: the components of that regression's landmarks.
    dual_coef_ : ndarray of shape (n_inverse_landmarks, n_features)
        With `fit_inverse_transform`: the coefficient of each one's column.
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

    #: The training rows' components are computed on demand if they are many.
    _holds_data = True
    X_fit_ = LeftOut("it keeps only the landmarks. They are X[landmark_indices_].")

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
        n_columns: int | None = None,
        method: str | None = None,
        fit_inverse_transform: bool = False,
        alpha: float | None = None,
        eigen_solver: str | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        remove_zero_eig: bool = False,
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        copy_X: bool = True,
        storage_options: StorageOptions = None,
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
        self.fit_inverse_transform = fit_inverse_transform
        self.alpha = alpha
        self.eigen_solver = eigen_solver
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.remove_zero_eig = remove_zero_eig
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.copy_X = copy_X
        self.storage_options = storage_options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit(self, X: Data) -> None:
        if self.fit_inverse_transform and self._precomputed:
            raise InputError("fit_inverse_transform needs the points, and not only their matrix.")
        self._takes_matrix = self._precomputed
        points = None if self._precomputed else self._training(X)[0]
        matrix = self._training_matrix(X) if points is None else self._fit_matrix(X, points)
        self._model, rows = fit_pca(
            matrix,
            self.n_components,
            n_columns=self.n_columns,
            method=self.method,
            random_state=self.random_state,
        )
        if self.remove_zero_eig:
            self._model, rows = _without_zeros(self._model, rows)
        self.eigenvalues_ = self._model.values.astype(matrix.dtype)
        self.gamma_ = matrix.gamma
        self.landmark_indices_ = self._model.landmark_indices
        self._n_features_out = len(self.eigenvalues_)
        if points is None:
            rows = ArrayRows(collect("components", rows)[0])
        self._components = self._held("components", rows.replace(lazy=matrix.lazy))
        self._inverse = None
        if self.fit_inverse_transform and points is not None:
            options = self.alpha, self.n_columns, self.random_state
            self._inverse = fit_preimage(self._components, points, matrix, *options)
            assert self._inverse.ridge
            self.X_transformed_fit_ = self._inverse.ridge.features.landmarks
            self.dual_coef_ = self._inverse.coefficients

    @property
    @within_n_jobs
    def eigenvectors_(self) -> Result:
        """The centred matrix's eigenvectors."""
        self._require_fitted()
        return to_output("eigenvectors", eigenvector_rows(self._model.values, self._components))[0]

    @all_or_nothing
    def fit(self, X: Data, y: None = None) -> Self:
        """Find the components of the rows of X.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container. Or their matrix, which may be a `StoredMatrix`.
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

        Warns
        -----
        AccuracyWarning
            If the default columns fall short and no passes follow: without `n_components`, or for
            over 50,000 points.
        """
        self._fit(X)
        return self

    @all_or_nothing
    def fit_transform(self, X: Data, y: None = None) -> Result:
        """Fit, and give the components of the same points.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container. Or their matrix, which may be a `StoredMatrix`.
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

        Warns
        -----
        AccuracyWarning
            If the default columns fall short and no passes follow: without `n_components`, or for
            over 50,000 points.
        """
        self._fit(X)
        copy = as_type(self._components, self._components.dtype)
        return to_output("components", copy)[0]

    @within_n_jobs
    def transform(self, X: Data) -> Result:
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

    @within_n_jobs
    def inverse_transform(self, X: Data) -> Result:
        """Points that have about these components.

        Parameters
        ----------
        X : array-like, path or URL of shape (n_samples, n_components)
            The components, in any container.

        Returns
        -------
        ndarray or dask array of shape (n_samples, n_features)
            The points. They are lazy if X is stored or a dask array.

        Raises
        ------
        NotFittedError
            If `fit_inverse_transform` was not set at `fit`.
        InputError
            If X has another number of components, or a value that is not finite.
        """
        self._require_fitted()
        if self._inverse is None:
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True.")
        components = as_points(X, "X", self.storage_options)
        require_features(components, self._n_features_out)
        return to_output("points", *self._inverse.rows(components))[0]
