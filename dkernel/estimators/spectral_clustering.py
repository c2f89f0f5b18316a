"""Clusters of any shape, from the eigenvectors of the normalised similarity matrix."""

from __future__ import annotations

from typing import Any, Self

from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from dkernel.engine.inputs import is_sparse
from dkernel.engine.output import to_output
from dkernel.engine.persist import pin
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows
from dkernel.errors import InputError
from dkernel.estimators.base import Estimator, all_or_nothing
from dkernel.learning import defaults
from dkernel.learning.spectral import fit_spectral
from dkernel.parameters import RandomState


class SpectralClustering(ClusterMixin, Estimator):
    """Group points that are joined by chains of near neighbours.

    The rows of a normalised similarity matrix's leading eigenvectors are scaled to unit length,
    and then grouped. By default the matrix is the graph of each row's nearest neighbours. With
    `kernel`, `gamma`, `n_columns` or `method` it is a kernel's, approximated from landmarks.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    kernel : str, default=None
        "nearest_neighbors", "rbf", "laplacian" or "matern". None is the first, but "rbf" if
        `gamma`, `n_columns` or `method` is given. With "precomputed", `fit` takes a square matrix
        of similarities, dense or sparse and none negative, whose diagonal is ignored. With
        "precomputed_nearest_neighbors" it takes one of distances, and links the nearest.
    affinity : str, default=None
        scikit-learn's name for `kernel`.
    n_neighbors : int, default=None
        The distinct rows that each is linked to. By default 10: fewer if clusters are very small,
        and up to 80 if the graph would fall to pieces. With "precomputed", giving it keeps only
        so many of each row's largest similarities.
    metric : str, default=None
        The distance between neighbours: one of `NearestNeighbors`', but for "dot". Use "cosine"
        for text and embeddings. None is "euclidean", but first shrinks a few features that are
        over 1,000 times as wide as all others, as a Unix time is, unless they have gaps.
    n_components : int, default=None
        The number of eigenvectors. By default, one for each cluster.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default="kmeans"
        How the eigenvectors' rows are grouped: by k-means, by the rotation that brings them
        nearest to indicators, or by a pivoted QR factorisation, which needs no iteration.
    gamma : float, "neighbors" or "median", default=None
        The kernel's γ. The words stand for 1 over the typical distance to a near neighbour, or to
        any point, as the kernel's exponent measures it. None is "neighbors".
    nu : {0.5, 1.5, 2.5}, default=1.5
        The Matérn kernel's smoothness.
    n_columns : int, default=None
        The kernel's most landmarks. None is 1,000. With as many as rows, nothing is approximated.
    method : str, default=None
        How landmarks are selected: one of the methods of `approximate`. None is "rpcholesky".
    n_init : int, default=10
        The number of starts of k-means.
    random_state : int, numpy.random.Generator or None, default=0
        The seed. None takes a fresh one.
    eigen_solver, n_jobs : object, default=None
        Accepted for scikit-learn's sake, and ignored.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    labels_ : ndarray or dask array of shape (n_samples,)
        Each row's cluster. They are lazy if X was stored or a dask array.
    eigenvalues_ : ndarray of shape (n_components,)
        Of the normalised matrix, largest first. One near 1 stands for a well separated cluster.
    n_neighbors_ : int or None
        The neighbours of each row, if a graph of them was cut.
    feature_scales_ : ndarray of shape (n_features,) or None
        What each feature was multiplied by, if any was shrunk.
    landmark_indices_ : ndarray of shape (n_landmarks,)
        The rows in the graph, or those whose columns were selected.
    gamma_ : float or None
        The kernel's γ, where it has one.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    References
    ----------
    Ng, Jordan and Weiss, "On spectral clustering: analysis and an algorithm", NeurIPS 2001.

    Zelnik-Manor and Perona, "Self-tuning spectral clustering", NeurIPS 2004.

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
        kernel: str | None = None,
        affinity: str | None = None,
        n_neighbors: int | None = None,
        metric: str | None = None,
        n_components: int | None = None,
        assign_labels: str = "kmeans",
        gamma: float | str | None = None,
        nu: float = defaults.NU,
        n_columns: int | None = None,
        method: str | None = None,
        n_init: int = defaults.N_INIT,
        random_state: RandomState = 0,
        eigen_solver: str | None = None,
        n_jobs: int | None = None,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.kernel = kernel
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.n_components = n_components
        self.assign_labels = assign_labels
        self.gamma = gamma
        self.nu = nu
        self.n_columns = n_columns
        self.method = method
        self.n_init = n_init
        self.random_state = random_state
        self.eigen_solver = eigen_solver
        self.n_jobs = n_jobs
        self.storage_options = storage_options

    @property
    def _kernel(self) -> str | None:
        return self.affinity if self.kernel is None else self.kernel

    @property
    def _precomputed(self) -> bool:
        return isinstance(self._kernel, str) and self._kernel.startswith("precomputed")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._precomputed
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: None = None) -> Self:
        """Find the clusters of the rows of X.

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
        """
        if None not in (self.kernel, self.affinity) and self.kernel != self.affinity:
            raise InputError("kernel and affinity are one parameter. Give only one of them.")
        swept = self._precomputed and not is_sparse(X)
        data = self._training_matrix(X) if swept else self._training(X)[0]
        self._model, rows = fit_spectral(
            data,
            self.n_clusters,
            kernel=self._kernel,
            n_neighbors=self.n_neighbors,
            metric=self.metric,
            n_components=self.n_components,
            assign_labels=self.assign_labels,
            gamma=self.gamma,
            nu=self.nu,
            n_columns=self.n_columns,
            method=self.method,
            n_init=self.n_init,
            random_state=self.random_state,
        )
        self.eigenvalues_ = self._model.eigenvalues
        self.n_neighbors_ = self._model.n_neighbors
        self.feature_scales_ = self._model.scales
        self.gamma_ = self._model.gamma
        self.landmark_indices_ = self._model.landmark_indices
        # Unlike a plan's tasks, points are pickled without temporary files or credentials.
        self._unlabelled = None
        if isinstance(data, Rows) and rows.lazy and rows.array is None:
            (self._unlabelled,) = pin([data])
        else:
            self._label_rows = ArrayRows(collect("labels", rows)[0], lazy=rows.lazy)
        return self

    @property
    def labels_(self) -> Any:
        """Each training row's cluster."""
        self._require_fitted()
        rows = self._label_rows if self._unlabelled is None else self._model.rows(self._unlabelled)
        return to_output("labels", rows)[0]

    def predict(self, X: Any) -> Any:
        """The cluster of each point.

        Parameters
        ----------
        X : array-like, sparse matrix, path or URL of shape (n_samples, n_features)
            The points, in any container. Or their entries against the training points.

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
