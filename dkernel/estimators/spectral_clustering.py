"""Clusters of any shape, from the eigenvectors of the normalised similarity matrix."""

from __future__ import annotations

from typing import Any, Self

from sklearn.base import ClusterMixin

from dkernel.engine.results import collect, to_output
from dkernel.engine.rows import ArrayRows
from dkernel.estimators.base import Estimator, all_or_nothing
from dkernel.learning.spectral import spectral_clusters


class SpectralClustering(ClusterMixin, Estimator):
    """Group points that are joined by chains of near neighbours.

    The rows of the normalised matrix's leading eigenvectors are scaled to unit length. k-means is
    fitted on a sample of them, and then labels all.

    Parameters
    ----------
    n_clusters
        The number of clusters, and of eigenvectors.
    kernel, nu
        "rbf", "laplacian" or "matern", as in `KernelMatrix`.
    gamma
        A positive number, "median" as in `KernelMatrix`, or "neighbors" for 1 over the typical
        distance to a near neighbour.
    n_columns, method
        The most landmarks, and how to select them, as in `approximate`.
    n_init
        The number of starts of k-means.
    random_state
        A seed, a NumPy generator, or None for a fresh seed.
    storage_options
        Passed to fsspec for a URL.

    Attributes
    ----------
    labels_
        Each row's cluster: a NumPy array, or a lazy dask array for stored points.
    eigenvalues_
        Of the normalised matrix, largest first. One near 1 stands for a well separated cluster.
    gamma_, landmark_indices_
        The kernel's γ, and the rows whose columns were selected.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> points, rings = make_circles(500, noise=0.04, factor=0.4, shuffle=False, random_state=0)
    >>> bool((SpectralClustering(2).fit_predict(points) == rings).all())
    True
    """

    _takes_sparse = True
    _holds_data = False

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        kernel: str = "rbf",
        gamma: Any = "neighbors",
        nu: float = 1.5,
        n_columns: int = 1000,
        method: str = "rpcholesky",
        n_init: int = 10,
        random_state: Any = 0,
        storage_options: Any = None,
    ) -> None:
        self.n_clusters, self.kernel, self.gamma, self.nu = n_clusters, kernel, gamma, nu
        self.n_columns, self.method, self.n_init = n_columns, method, n_init
        self.random_state, self.storage_options = random_state, storage_options

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters of the rows of X."""
        options = {name: getattr(self, name) for name in ("gamma", "nu", "method", "n_init")}
        found = spectral_clusters(
            self._training(X)[0],
            self.n_clusters,
            self.kernel,
            self.n_columns,
            self.random_state,
            **options,
        )
        self._clusters, rows, self.eigenvalues_, self.gamma_, self.landmark_indices_ = found
        # Unlike a dask array's tasks, rows are pickled without temporary files or credentials.
        self._label_rows = rows if rows.lazy else ArrayRows(collect("labels", rows)[0])
        return self

    @property
    def labels_(self) -> Any:
        self._require_fitted()
        return to_output("labels", self._label_rows)[0]

    def predict(self, X: Any) -> Any:
        """The cluster of each point: a NumPy array, or a lazy dask array for stored points."""
        points = self._query_points(X)
        return to_output("labels", self._clusters.rows(points))[0]
