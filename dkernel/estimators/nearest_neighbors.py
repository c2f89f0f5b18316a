"""Neighbours of points, as arrays and as sparse graphs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dkernel import storage
from dkernel.engine.inputs import as_rows, numeric_columns
from dkernel.engine.output import to_output
from dkernel.engine.passes import check
from dkernel.engine.results import collect
from dkernel.engine.rows import Rows
from dkernel.engine.write import Target
from dkernel.errors import InputError
from dkernel.estimators.base import Estimator, all_or_nothing
from dkernel.neighbors import graphs
from dkernel.neighbors.metric_names import MetricChoice, takes_bits
from dkernel.neighbors.model import NeighborsModel, fit_neighbors
from dkernel.neighbors.radius import Lists, within
from dkernel.neighbors.recall import Recall
from dkernel.neighbors.store import KIND, open_index, save_index
from dkernel.parameters import one_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import csr_matrix


class NeighborsEstimator(Estimator):
    """What all estimators that search for neighbours share."""

    _takes_sparse = True
    n_neighbors: Any
    metric: MetricChoice
    p: float
    recall: float
    metric_params: dict[str, Any] | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    def _points(self, X: Any) -> Rows:
        fitted = hasattr(self, "n_features_in_")
        if self._model.searcher.metric.takes_bits if fitted else takes_bits(self.metric):
            rows = as_rows(numeric_columns(X, "X"), "X", self.storage_options)
            # Small whole numbers are finite, and any float holds them exactly.
            small = rows.dtype.kind in "biu" and rows.dtype.itemsize <= 4 and not rows.sparse
            X = rows.replace(checked=True) if small else rows
        return super()._points(X)

    def _fit(self, points: Rows, n_neighbors: int | str, **options: Any) -> None:
        self._model = fit_neighbors(
            points,
            n_neighbors,
            self.metric,
            self.p,
            metric_params=self.metric_params,
            recall=self.recall,
            **options,
        )
        self.n_samples_fit_ = len(points)

    def _queries(self, X: Any) -> Rows | None:
        self._require_fitted()
        return None if X is None else self._query_points(X)

    @property
    def _k(self) -> int:
        return self.n_neighbors

    def _nearest(self, queries: Rows | None, n_neighbors: int | None) -> list[Rows]:
        k = self._k if n_neighbors is None else n_neighbors
        return self._model.searcher.nearest(queries, k)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Each query's nearest training rows, ordered by distance and then by index.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, default=None
            The queries. By default they are the training rows, and each leaves itself out.
        n_neighbors : int, default=None
            By default, the estimator's own.
        return_distance : bool, default=True
            Whether to give the distances too.

        Returns
        -------
        distances : ndarray or dask array of shape (n_queries, n_neighbors)
            Only if `return_distance`. Results are lazy if the queries are a dask array, a zarr
            array or a path.
        indices : ndarray or dask array of shape (n_queries, n_neighbors)
            The training rows' positions.

        Raises
        ------
        InputError
            If there are too few training rows, or the result cannot fit in memory.
        """
        distances, indices = self._nearest(self._queries(X), n_neighbors)
        if return_distance:
            return tuple(to_output("neighbors", distances, indices))
        return to_output("neighbors", indices)[0]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> csr_matrix:
        """`kneighbors` as a sparse graph, which is computed at once.

        Parameters
        ----------
        X : array-like, sparse matrix, dask or zarr array, or path, default=None
            The queries. By default they are the training rows, and each leaves itself out.
        n_neighbors : int, default=None
            By default, the estimator's own.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances. Distances of zero are stored too.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            Each row's entries are sorted by distance.
        """
        one_of("mode", mode, graphs.MODES)
        return self._graph(self._nearest(self._queries(X), n_neighbors), mode)

    def estimate_recall(self, queries: Any = None) -> Recall:
        """Measure the share of the true neighbours that `kneighbors` finds.

        It makes that search, and an exact one of 2,000 of the queries.

        Parameters
        ----------
        queries : array-like, sparse matrix, dask or zarr array, or path, default=None
            By default they are the training rows, and each leaves itself out.

        Returns
        -------
        Recall
            Its `value`, and a 95% interval from `low` to `high`.

        Examples
        --------
        >>> from dkernel import NearestNeighbors
        >>> NearestNeighbors(1, recall=0.9).fit([[0.0], [1.0], [3.0]]).estimate_recall()
        Recall(value=1.0, low=1.0, high=1.0)
        """
        asked = self._queries(queries)
        return self._model.searcher.estimate_recall(asked, self._k)

    def _graph(self, found: list[Rows], mode: str) -> csr_matrix:
        lists = graphs.even_lists(*collect("neighbors", *found))
        return graphs.graph(lists, self.n_samples_fit_, mode)


class NearestNeighbors(NeighborsEstimator):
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
        `scipy.spatial.distance.cdist`, or a function of two rows. With "precomputed", X holds
        distances to the training rows, as a dense matrix or a sparse graph.
    p : float, default=2
        The power of the Minkowski metric: any number above 0, or infinity.
    metric_params : dict, default=None
        "V" for "seuclidean", "V" or "VI" for "mahalanobis", weights "w", or a function's keyword
        arguments. Without them, variances are measured on the training rows.
    recall : float, default=1
        The share of the true neighbours to find. Below 1, a search of many queries with many
        features tunes itself on a sample to reach it. Distances are always exact.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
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
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.recall = recall
        self.storage_options = storage_options

    @all_or_nothing
    def fit(self, X: Any, y: None = None) -> Self:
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

    def partial_fit(self, X: Any, y: None = None) -> Self:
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
        self._match_names(X, reset=False)
        more = self._query_points(self._paired(X, None, None, None, hold=True)[0])
        check(more)
        searcher = self._model.searcher.extended(more)
        self._model = replace(self._model, searcher=searcher)
        self.n_samples_fit_ = len(searcher.points)
        return self

    def to_zarr(self, path: Any, overwrite: bool = False) -> None:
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
        attrs = {
            "n_neighbors": None if self.n_neighbors is None else int(self.n_neighbors),
            "radius": None if np.ndim(self.radius) or self.radius is None else str(self.radius),
            "recall": searcher.recall,
            "feature_names": None if names is None else names.tolist(),
        }
        save_index(searcher, Target(path, overwrite, self.storage_options), attrs, {})

    @classmethod
    def from_zarr(cls, path: Any, storage_options: dict[str, Any] | None = None) -> Self:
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
        model._model = NeighborsModel(searcher, model.n_neighbors)
        model.n_samples_fit_, model.n_features_in_ = searcher.points.shape
        if names := attrs.get("feature_names"):
            model.feature_names_in_ = np.array(names, object)
        return model

    def _within(self, X: Any, radius: ArrayLike | None) -> Lists:
        queries = self._queries(X)
        return within(self._model.searcher, queries, self.radius if radius is None else radius)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = True,
    ) -> Any:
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

    def radius_neighbors_graph(
        self,
        X: Any = None,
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
        `scipy.spatial.distance.cdist`, or a function of two rows. With "precomputed", X holds
        distances to the training rows, as a dense matrix or a sparse graph.
    p : float, default=2
        The power of the Minkowski metric: any number above 0, or infinity.
    metric_params : dict, default=None
        "V" for "seuclidean", "V" or "VI" for "mahalanobis", weights "w", or a function's keyword
        arguments. Without them, variances are measured on the training rows.
    recall : float, default=1
        The share of the true neighbours to find. Below 1, a search of many queries with many
        features tunes itself on a sample to reach it. Distances are always exact.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Attributes
    ----------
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
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.recall = recall
        self.storage_options = storage_options

    @all_or_nothing
    def fit(self, X: Any, y: None = None) -> Self:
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

    def transform(self, X: Any) -> csr_matrix:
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
    def fit_transform(self, X: Any, y: None = None) -> csr_matrix:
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
