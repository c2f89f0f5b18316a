"""Features whose inner products approximate a kernel."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from dkernel.engine.inputs import as_points
from dkernel.engine.output import to_output
from dkernel.engine.passes import check
from dkernel.engine.rows import Rows
from dkernel.estimators.base import all_or_nothing, within_n_jobs
from dkernel.estimators.kernel_base import KernelEstimator
from dkernel.lowrank.nystroem import fit_nystroem
from dkernel.matrices.kernels import KernelFunction
from dkernel.matrices.public import Data, Result, StorageOptions
from dkernel.parameters import RandomState


class Nystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """Map points to features whose inner products approximate a kernel [1]_.

    Parameters
    ----------
    kernel : str or callable, default="rbf"
        "rbf", "laplacian", "matern", "polynomial", "linear", "cosine", or at plain speed "sigmoid",
        "chi2", "additive_chi2" or a function: of two blocks of rows, or, far slower, of two rows.
        With "precomputed", `fit` takes the square matrix, and `transform` the new points'
        similarities to all training points.
    gamma : float, "median" or None, default="median"
        The scale of the distance or product. "median" is 1 over the median distance in the
        kernel's exponent. None, and "median" for "polynomial", are 1 / n_features.
    coef0 : float, optional
        Of the polynomial kernel, (γ x·y + coef0) ** degree. By default 1.
    degree : int, optional
        Of the polynomial kernel. By default 3.
    nu : {0.5, 1.5, 2.5}, default=1.5
        The Matérn kernel's smoothness.
    kernel_params : dict, optional
        Keyword arguments for a kernel function.
    n_components : int, optional
        The number of features, at most the number of points. Where fewer reproduce the matrix,
        the rest are zero. By default 100, or with `tol` at most 2,000.
    tol : float, optional
        Take as few features as reach this relative Frobenius error.
    method : str, default="adaptive"
        How to select the landmarks: "adaptive", "rpcholesky", "uniform" (scikit-learn's way),
        "kbla", "ikbla", "diagonal" or "ns". `approximate` describes them.
    landmarks : array-like, path or URL of shape (n_components, n_features), optional
        Points of your own, in place of a selection. There is a feature for each.
    random_state : int, numpy.random.Generator or None, default=0
        A seed, a generator to draw one from, or None for a fresh one.
    n_jobs : int, default=None
        The most threads of this process to work on. None and -1 are all, and -2 is all but one.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Attributes
    ----------
    component_indices_ : ndarray of shape (n_landmarks,) or None
        The landmarks' rows. None for your own.
    components_ : ndarray of shape (n_landmarks, n_features) or None
        Their points. None if the kernel is precomputed.
    normalization_ : ndarray of shape (n_components, n_landmarks)
        The features are the similarities to the landmarks, times its transpose.
    signs_ : ndarray of shape (n_components,)
        The kernel is about features × signs × featuresᵀ. All are 1 if it is semidefinite.
    gamma_ : float or None
        The kernel's γ, where it has one.
    n_features_in_ : int
        The width of the training data.

    See Also
    --------
    approximate : The same approximation, with its error and its eigenpairs.

    References
    ----------
    .. [1] C. Williams and M. Seeger, "Using the Nyström method to speed up kernel machines",
       NeurIPS 2001.

    Examples
    --------
    >>> import numpy as np
    >>> import dkernel as dk
    >>> points = np.random.default_rng(0).normal(size=(500, 3))
    >>> dk.Nystroem(n_components=40).fit_transform(points).shape
    (500, 40)
    """

    def __init__(
        self,
        kernel: str | KernelFunction = "rbf",
        *,
        gamma: float | str | None = "median",
        coef0: float | None = None,
        degree: int | None = None,
        nu: float = 1.5,
        kernel_params: dict[str, Any] | None = None,
        n_components: int | None = None,
        tol: float | None = None,
        method: str = "adaptive",
        landmarks: Data | None = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.coef0 = coef0
        self.degree = degree
        self.nu = nu
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.tol = tol
        self.method = method
        self.landmarks = landmarks
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.storage_options = storage_options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit(self, X: Data) -> Rows:
        """Returns what the features of the training points are made from."""
        matrix = self._fit_matrix(X)
        points = None
        if self.landmarks is not None:
            points = as_points(self.landmarks, "landmarks", self.storage_options)
        fit = fit_nystroem(
            matrix, self.n_components, self.tol, self.method, points, self.random_state
        )
        self._features = fit.features
        self._n_features_out = fit.features.width
        self.component_indices_ = fit.indices
        self.components_ = fit.features.landmarks
        self.normalization_ = fit.features.coefficients.T
        signs = fit.features.signs
        self.signs_ = np.ones(fit.features.width) if signs is None else signs
        self.gamma_ = matrix.gamma
        if self._precomputed and fit.indices is not None:
            self.landmark_indices_ = fit.indices
        return fit.inputs

    @all_or_nothing
    def fit(self, X: Data, y: object = None) -> Nystroem:
        """Select the landmarks, and invert their core.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, or their square matrix if the kernel is "precomputed".
        y : ignored

        Returns
        -------
        Nystroem
            This estimator.

        Raises
        ------
        InputError
            If X or a parameter is invalid, or if a kernel of inner products would lose a feature
            to the rounding of far larger ones.
        """
        check(self._fit(X))
        return self

    @all_or_nothing
    def fit_transform(self, X: Data, y: object = None) -> Result:
        """Fit, and give the features of the same points.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, or their square matrix if the kernel is "precomputed".
        y : ignored

        Returns
        -------
        ndarray or dask array of shape (n_samples, n_components)
            It is lazy if X is a store or a dask array.
        """
        inputs = self._fit(X)
        return to_output("features", self._features.rows(inputs))[0]

    @within_n_jobs
    def transform(self, X: Data) -> Result:
        """The features of some points.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_queries, n_features)
            The points, or their similarities to all training points.

        Returns
        -------
        ndarray or dask array of shape (n_queries, n_components)
            It is lazy if X is a store or a dask array.

        Raises
        ------
        InputError
            If X is not finite, or its features are not those of the training data.
        """
        inputs = self._query_inputs(X)
        return to_output("features", self._features.rows(inputs))[0]
