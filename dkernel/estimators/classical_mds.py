"""Coordinates whose distances are close to given ones."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

from sklearn.utils import Tags

from dkernel.engine.output import to_output
from dkernel.engine.rows import Rows
from dkernel.estimators.base import Estimator, LeftOut, all_or_nothing
from dkernel.estimators.metric_functions import pairwise
from dkernel.learning.mds import fit_mds
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.public import Data, Result, StorageOptions


class ClassicalMDS(Estimator):
    """Classical multidimensional scaling, also called principal coordinates analysis.

    The coordinates are the leading eigenvectors of the doubly centred matrix of squared distances,
    each times its eigenvalue's root. A matrix of distances is read in a few passes, and never held.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates. Those past the last positive eigenvalue are zero.
    metric : str or callable, default="euclidean"
        With "euclidean", `fit` takes points, and gives their principal components. With
        "precomputed" it takes their distances, which need not be Euclidean. Any other metric of
        scikit-learn's `pairwise_distances` is computed anew in each pass.
    metric_params : dict, default=None
        That metric's keyword arguments. "seuclidean" needs "V", and "mahalanobis" needs "VI".
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    embedding_ : ndarray or dask array of shape (n_samples, n_components)
        The coordinates. They are lazy if X was stored or a dask array.
    eigenvalues_ : ndarray of shape (n_components,)
        Largest first: each coordinate's sum of squares.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    See Also
    --------
    KernelPCA : The same for similarities.

    References
    ----------
    Torgerson, "Multidimensional scaling: I. Theory and method", Psychometrika 17, 1952.

    Gower, "Some distance properties of latent root and vector methods used in multivariate
    analysis", Biometrika 53, 1966.

    Examples
    --------
    >>> import dkernel as dk
    >>> distances = [[0, 1, 5], [1, 0, 4], [5, 4, 0]]
    >>> dk.ClassicalMDS(1, metric="precomputed").fit_transform(distances).round(6).tolist()
    [[-2.0], [-1.0], [3.0]]
    """

    _takes_sparse = True
    dissimilarity_matrix_ = LeftOut("it never holds n² values. Use pairwise_distances.")

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.metric_params = metric_params
        self.storage_options = storage_options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        precomputed = self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
        tags.input_tags.sparse = not precomputed
        return tags

    def _points_or_distances(self, X: Data) -> Rows | Matrix:
        if self.metric == "precomputed":
            return self._training_matrix(X)
        points = self._training(X)[0]
        if self.metric == "euclidean" and not self.metric_params:
            return points
        distances = partial(pairwise, self.metric, **(self.metric_params or {}))
        return KernelMatrix(points, kernel=distances)

    @all_or_nothing
    def fit(self, X: Data, y: None = None) -> Self:
        """Find the coordinates.

        Parameters
        ----------
        X : array-like, path, URL or StoredMatrix
            Points of shape (n_samples, n_features), which may be sparse, or their distances of
            shape (n_samples, n_samples).
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If a parameter or the data is unusable, as distances are that are negative, not
            symmetric, or not zero on the diagonal. The estimator then stays as it was.
        """
        values, rows = fit_mds(self._points_or_distances(X), self.n_components)
        self.eigenvalues_ = values.astype(rows.dtype)
        self._coordinates = self._held("coordinates", rows)
        return self

    @property
    def embedding_(self) -> Result:
        """Each training row's coordinates."""
        self._require_fitted()
        return to_output("coordinates", self._coordinates)[0]

    def fit_transform(self, X: Data, y: None = None) -> Result:
        """Fit, and give the coordinates.

        Parameters
        ----------
        X : array-like, path, URL or StoredMatrix
            Points of shape (n_samples, n_features), which may be sparse, or their distances of
            shape (n_samples, n_samples).
        y : None
            Ignored.

        Returns
        -------
        ndarray or dask array of shape (n_samples, n_components)
            The coordinates. They are lazy if X is stored or a dask array.

        Raises
        ------
        InputError
            As `fit` does.
        """
        return self.fit(X).embedding_
