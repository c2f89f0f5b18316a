"""Clusters of any shape, from the eigenvectors of the normalised similarity matrix."""

from __future__ import annotations

from typing import Any, Self

from sklearn.base import ClusterMixin

from dkernel.engine.results import collect, to_output
from dkernel.engine.rows import ArrayRows
from dkernel.estimators.base import Estimator, all_or_nothing
from dkernel.learning import defaults
from dkernel.learning.spectral import fit_spectral
from dkernel.parameters import RandomState


class SpectralClustering(ClusterMixin, Estimator):
    """Group points that are joined by chains of near neighbours.

    The rows of the normalised matrix's leading eigenvectors are scaled to unit length. k-means is
    fitted on a sample of them, and then labels all.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, and of eigenvectors.
    kernel : {"rbf", "laplacian", "matern"}, default="rbf"
        The similarity of two points, as in `KernelMatrix`.
    gamma : float, "neighbors" or "median", default="neighbors"
        The kernel's γ. The words stand for 1 over the typical distance to a near neighbour, or to
        any point, as the kernel's exponent measures it.
    nu : {0.5, 1.5, 2.5}, default=1.5
        The Matérn kernel's smoothness.
    n_columns : int, default=1000
        The most landmarks. With at least as many as rows, nothing is approximated.
    method : str, default="rpcholesky"
        How landmarks are selected: one of the methods of `approximate`.
    n_init : int, default=10
        The number of starts of k-means.
    random_state : int, numpy.random.Generator or None, default=0
        The seed. None takes a fresh one.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    labels_ : ndarray or dask array of shape (n_samples,)
        Each row's cluster. They are lazy if X was stored or a dask array.
    eigenvalues_ : ndarray of shape (n_clusters,)
        Of the normalised matrix, largest first. One near 1 stands for a well separated cluster.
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
    Ng, Jordan and Weiss, "On spectral clustering: analysis and an algorithm", NeurIPS 2001.

    Fowlkes, Belongie, Chung and Malik, "Spectral grouping using the Nyström method", IEEE
    Transactions on Pattern Analysis and Machine Intelligence 26, 2004.

    Examples
    --------
    >>> import dkernel as dk
    >>> from sklearn.datasets import make_circles
    >>> points, rings = make_circles(500, noise=0.04, factor=0.4, shuffle=False, random_state=0)
    >>> bool((dk.SpectralClustering(2).fit_predict(points) == rings).all())
    True
    """

    _takes_sparse = True
    _holds_data = False

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        kernel: str = defaults.KERNEL,
        gamma: float | str = defaults.CLUSTERING_GAMMA,
        nu: float = defaults.NU,
        n_columns: int = defaults.N_COLUMNS,
        method: str = defaults.METHOD,
        n_init: int = defaults.N_INIT,
        random_state: RandomState = 0,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.kernel = kernel
        self.gamma = gamma
        self.nu = nu
        self.n_columns = n_columns
        self.method = method
        self.n_init = n_init
        self.random_state = random_state
        self.storage_options = storage_options

    @all_or_nothing
    def fit(self, X: Any, y: None = None) -> Self:
        """Find the clusters of the rows of X.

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
        self._model, rows = fit_spectral(
            self._training(X)[0],
            self.n_clusters,
            kernel=self.kernel,
            gamma=self.gamma,
            nu=self.nu,
            n_columns=self.n_columns,
            method=self.method,
            n_init=self.n_init,
            random_state=self.random_state,
        )
        self.eigenvalues_ = self._model.eigenvalues
        self.gamma_ = self._model.gamma
        self.landmark_indices_ = self._model.landmark_indices
        # Unlike a dask array's tasks, rows are pickled without temporary files or credentials.
        self._label_rows = rows if rows.lazy else ArrayRows(collect("labels", rows)[0])
        return self

    @property
    def labels_(self) -> Any:
        """Each training row's cluster."""
        self._require_fitted()
        return to_output("labels", self._label_rows)[0]

    def predict(self, X: Any) -> Any:
        """The cluster of each point.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container.

        Returns
        -------
        ndarray or dask array of shape (n_samples,)
            The labels. They are lazy if X is stored or a dask array.

        Raises
        ------
        InputError
            If X has other features than in `fit`, or a value that is not finite.
        """
        points = self._query_points(X)
        return to_output("labels", self._model.rows(points))[0]
