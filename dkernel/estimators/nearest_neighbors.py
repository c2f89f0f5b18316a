"""An index of points, searched by count or by radius, which can be saved and extended."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.neighbors._base import RadiusNeighborsMixin

from dkernel import storage
from dkernel.engine.passes import check
from dkernel.engine.write import Target
from dkernel.errors import InputError
from dkernel.estimators.base import all_or_nothing, within_n_jobs
from dkernel.estimators.neighbors_base import NeighborsEstimator
from dkernel.matrices.public import Data, Path, StorageOptions
from dkernel.neighbors import graphs
from dkernel.neighbors.metric_names import MetricChoice
from dkernel.neighbors.model import NeighborsModel
from dkernel.neighbors.radius import Lists, within
from dkernel.neighbors.store import KIND, open_index, save_index
from dkernel.parameters import one_of
from dkernel.tables.template import Template

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import csr_matrix


class NearestNeighbors(NeighborsEstimator, RadiusNeighborsMixin):
    """Nearest neighbours at any size: by default, those of a float64 search of every row.

    Parameters
    ----------
    n_neighbors : int, default=5
        What `kneighbors` uses unless told otherwise.
    radius : float, default=1.0
        What `radius_neighbors` uses unless told otherwise.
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
    KNeighborsTransformer : The graph as a step of a pipeline.

    Notes
    -----
    K-d trees skip far rows, a filter with a proven error bound passes over most others, and what
    is left is re-ranked by float64 differences.

    References
    ----------
    Friedman, Bentley and Finkel, "An algorithm for finding best matches in logarithmic expected
    time", ACM Transactions on Mathematical Software 3(3), 1977.

    Examples
    --------
    >>> from dkernel import NearestNeighbors
    >>> NearestNeighbors(n_neighbors=1).fit([[0.0], [1.0], [3.0]]).kneighbors()[1].tolist()
    [[1], [0], [1]]
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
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
        self.radius = radius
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
        self._fit(self._training(X)[0], 1 if self.n_neighbors is None else self.n_neighbors)
        return self

    @within_n_jobs
    def partial_fit(self, X: Data, y: None = None) -> Self:
        """Add rows, which take the next indices. On an estimator that is not fitted, `fit`.

        Variances that the metric measured at `fit` stay as they are. A saved index is not changed.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, (n_samples, n_features)
            The new rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The estimator. After an error it is as it was.

        Examples
        --------
        >>> from dkernel import NearestNeighbors
        >>> model = NearestNeighbors(1).fit([[0.0], [1.0]]).partial_fit([[5.0]])
        >>> model.kneighbors([[4.0]], return_distance=False).tolist()
        [[2]]
        """
        if not hasattr(self, "n_features_in_"):
            return self.fit(X)
        if not self._model.searcher.metric.has_features:
            raise InputError("Given distances cannot gain rows. Fit the larger square matrix.")
        more = self._query_points(self._paired(self._matched(X)[0], None, None, None, hold=True)[0])
        check(more)
        searcher = self._model.searcher.extended(more)
        self._model = replace(self._model, searcher=searcher)
        self.n_samples_fit_ = len(searcher.points)
        return self

    @within_n_jobs
    def to_zarr(self, path: Path, overwrite: bool = False) -> None:
        """Save the index with its points, as a store that is whole or unreadable, and resumes.

        Parameters
        ----------
        path : str or path-like
            A path or a URL.
        overwrite : bool, default=False
            Replace a store that dkernel wrote, once the new one is complete.

        Raises
        ------
        StoreError
            If the path holds the points, another program's files, or a store that is not to be
            overwritten; or if the write fails.
        InputError
            If the metric is a function.
        """
        self._require_fitted()
        searcher = self._model.searcher
        names = getattr(self, "feature_names_in_", None)
        attrs: dict[str, Any] = {
            "n_neighbors": None if self.n_neighbors is None else int(self.n_neighbors),
            "radius": None if np.ndim(self.radius) or self.radius is None else str(self.radius),
            "recall": searcher.recall,
            "feature_names": None if names is None else names.tolist(),
        }
        if self._template:
            attrs["table"] = self._template.to_json()
        save_index(searcher, Target(path, overwrite, self.storage_options), attrs, {})

    @classmethod
    def from_zarr(cls, path: Path, storage_options: StorageOptions = None) -> Self:
        """Open a saved index, without reading its points.

        Parameters
        ----------
        path : str or path-like
            What `to_zarr` or ``dkernel index`` wrote.
        storage_options : dict, default=None
            Passed to fsspec for a URL.

        Returns
        -------
        NearestNeighbors
            Fitted on stored points, so its results without queries are lazy.

        Raises
        ------
        StoreError
            If there is no complete index at the path.

        Examples
        --------
        >>> import tempfile
        >>> from dkernel import NearestNeighbors
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     NearestNeighbors(1).fit([[0.0], [1.0], [5.0]]).to_zarr(folder)
        ...     NearestNeighbors.from_zarr(folder).kneighbors([[4.0]])[1].tolist()
        [[2]]
        """
        store = storage.open_store(path, storage_options, KIND)
        attrs = store.attrs
        searcher = open_index(store, attrs.get("recall", 1))
        model = cls(
            attrs.get("n_neighbors", 5),
            radius=float(attrs.get("radius") or 1),
            metric=searcher.metric.name,
            p=searcher.metric.p,
            recall=searcher.recall,
            storage_options=storage_options,
        )
        model._adopt(NeighborsModel(searcher, model.n_neighbors))
        if names := attrs.get("feature_names"):
            model.feature_names_in_ = np.array(names, object)
        if (table := attrs.get("table")) and (table["codings"] or "scaling" in table):
            model._adopt_template(Template.from_json(table, str(store.location)))
        model._adopt_width(searcher.points.shape[1])
        return model

    def _within(self, X: Data, radius: ArrayLike | None) -> Lists:
        queries = self._queries(X)
        return within(self._model.searcher, queries, self.radius if radius is None else radius)

    @within_n_jobs
    def radius_neighbors(
        self,
        X: Data | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = True,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The training rows within a distance of each query.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, default=None
            The queries. By default they are the training rows, and each leaves itself out.
        radius : float or array-like of shape (n_queries,), default=None
            One for all the queries, or one for each. By default, the estimator's own.
            The boundary counts as within.
        return_distance : bool, default=True
            Whether to give the distances too.
        sort_results : bool, default=True
            Ignored: they are always sorted, by distance and then by index.

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            An array for each query. Only if `return_distance`.
        indices : ndarray of shape (n_queries,)
            An array of the training rows' positions for each query.

        Raises
        ------
        InputError
            If the result cannot fit in memory.
        """
        starts, distances, indices = self._within(X, radius)
        found = graphs.ragged(starts, indices)
        return (graphs.ragged(starts, distances), found) if return_distance else found

    @within_n_jobs
    def radius_neighbors_graph(
        self,
        X: Data | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = True,
    ) -> csr_matrix:
        """`radius_neighbors` as a sparse graph.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, default=None
            The queries. By default they are the training rows, and each leaves itself out.
        radius : float or array-like of shape (n_queries,), default=None
            One for all the queries, or one for each. By default, the estimator's own.
            The boundary counts as within.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances. Distances of zero are stored too.
        sort_results : bool, default=True
            Ignored: they are always sorted, by distance and then by index.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            Each row's entries are sorted by distance.
        """
        one_of("mode", mode, graphs.MODES)
        return graphs.graph(self._within(X, radius), self.n_samples_fit_, mode)
