"""The graph of nearest neighbours, as a step of a pipeline."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dkernel.engine.rows import Rows
from dkernel.estimators.base import all_or_nothing, within_n_jobs
from dkernel.estimators.neighbors_base import NeighborsEstimator
from dkernel.matrices.public import Data, StorageOptions
from dkernel.neighbors import graphs
from dkernel.neighbors.metric_names import MetricChoice
from dkernel.parameters import one_of

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsEstimator):
    """Points as their sparse graph of nearest training rows, for `metric="precomputed"` steps.

    Parameters
    ----------
    n_neighbors : int, default=5
        As in scikit-learn, "distance" mode adds one, since a training row finds itself.
    mode : {"distance", "connectivity"}, default="distance"
        Whether the entries are distances or ones.
    metric : str or callable, default="minkowski"
        "minkowski", "euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation",
        "seuclidean", "mahalanobis", "hamming", "jaccard", "haversine" (latitude and longitude in
        radians) or "dot" (the inner product, negated). At plain speed, any other metric of
        `scipy.spatial.distance.cdist`, "nan_euclidean" (which lets X hold NaN), a function of two
        rows, or a `DistanceMetric` of scikit-learn's. With "precomputed", X holds distances to the
        training rows, as a dense matrix or a sparse graph.
    p : float, default=2
        The power of the Minkowski metric: any number above 0, or infinity.
    metric_params : dict, default=None
        "V" for "seuclidean", "V" or "VI" for "mahalanobis", weights "w", or a function's keyword
        arguments. Without them, variances are measured on the training rows.
    recall : float, default=1
        The share of the true neighbours to find. Below 1, a search of many queries with many
        features tunes itself on a sample to reach it. Distances are always exact.
    algorithm, leaf_size : object
        scikit-learn's ways to compute, which change nothing here.
    n_jobs : int, default=None
        The most threads of this process to work on. None and -1 are all, and -2 is all but one.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric in use: "euclidean", for instance, for "minkowski" with p = 2.
    effective_metric_params_ : dict
        Its `metric_params`, and the Minkowski metric's "p" and "w".
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    See Also
    --------
    NearestNeighbors : Neighbours as arrays, and within a radius.

    Examples
    --------
    >>> from dkernel import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [1.0], [3.0]]).toarray()[2]
    array([0., 2., 0.])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: str = "distance",
        metric: MetricChoice = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        recall: float = 1,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.recall = recall
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.storage_options = storage_options

    @all_or_nothing
    def fit(self, X: Data, y: None = None) -> Self:
        """Index the rows of X.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, (n_samples, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If a parameter or the data cannot be used. The estimator then stays as it was.
        """
        one_of("mode", self.mode, graphs.MODES)
        self._fit(self._training(X)[0], self.n_neighbors)
        self._n_features_out = self.n_samples_fit_
        return self

    @within_n_jobs
    def transform(self, X: Data) -> csr_matrix:
        """The graph from some points to their nearest training rows.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, (n_queries, n_features)
            The points.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            Each row's entries are sorted by distance.
        """
        return self._transform(self._query_points(X))

    @all_or_nothing
    def fit_transform(self, X: Data, y: None = None) -> csr_matrix:
        """Fit, and give the graph of the same points, which are read only once.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, (n_samples, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_samples, n_samples)
            As `transform` gives.
        """
        return self._transform(self.fit(X)._model.searcher.queries(None))

    def _transform(self, queries: Rows) -> csr_matrix:
        by_distance = one_of("mode", self.mode, graphs.MODES) == "distance"
        k = self.n_neighbors + 1 if by_distance else self.n_neighbors
        return self._graph(self._nearest(queries, k), self.mode)
