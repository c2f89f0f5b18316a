"""Exact neighbours of points, as arrays and as sparse graphs."""

from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dkernel.engine.passes import check
from dkernel.engine.results import collect, to_output
from dkernel.engine.rows import Rows
from dkernel.estimators.base import Estimator, all_or_nothing
from dkernel.neighbors import graphs
from dkernel.neighbors.radius import within
from dkernel.neighbors.search import Searcher
from dkernel.parameters import integer, one_of


class NeighborsEstimator(Estimator):
    """What all estimators that search for neighbours share."""

    _takes_sparse = True
    n_neighbors: Any
    metric: str
    p: float

    def _index(self, points: Rows, *carried: Rows) -> None:
        self._searcher = Searcher(points, self.metric, self.p, carried)
        if not self._searcher.references.kept:
            check(points)
        self.n_samples_fit_ = len(points)

    def _queries(self, X: Any) -> Rows | None:
        self._require_fitted()
        return None if X is None else self._query_points(X)

    @property
    def _k(self) -> Any:
        return self.n_neighbors

    def _nearest(self, X: Any, n_neighbors: Any) -> list[Rows]:
        queries = self._queries(X)
        return self._searcher.nearest(queries, self._k if n_neighbors is None else n_neighbors)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Each query's nearest training rows, ordered by distance and then by index.

        Without X, the queries are the training rows, and each leaves itself out.

        Returns
        -------
        distances, indices
            Each of queries × n_neighbors; only the indices unless `return_distance`. They are
            lazy if the queries are a dask array, a zarr array or a path.
        """
        distances, indices = self._nearest(X, n_neighbors)
        if return_distance:
            return tuple(to_output("neighbors", distances, indices))
        return to_output("neighbors", indices)[0]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix of queries × training rows, of ones or of distances."""
        one_of("mode", mode, graphs.MODES)
        return self._graph(self._nearest(X, n_neighbors), mode)

    def _graph(self, found: list[Rows], mode: str) -> Any:
        lists = graphs.even_lists(*collect("neighbors", *found))
        return graphs.graph(lists, self.n_samples_fit_, mode)


class NearestNeighbors(NeighborsEstimator):
    """Exact nearest neighbours: those of a float64 search of every row, at any size.

    Parameters
    ----------
    n_neighbors, radius
        What `kneighbors` and `radius_neighbors` use unless told otherwise.
    metric
        "minkowski", "euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "haversine"
        (latitude and longitude in radians) or "dot" (the inner product, negated).
    p
        The power of the Minkowski metric.
    storage_options
        Passed to fsspec for a URL.

    Examples
    --------
    >>> NearestNeighbors(n_neighbors=1).fit([[0.0], [1.0], [3.0]]).kneighbors()[1].tolist()
    [[1], [0], [1]]
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        metric: str = "minkowski",
        p: float = 2,
        storage_options: Any = None,
    ) -> None:
        self.n_neighbors, self.radius, self.metric, self.p = n_neighbors, radius, metric, p
        self.storage_options = storage_options

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X."""
        if self.n_neighbors is not None:
            integer("n_neighbors", self.n_neighbors)
        self._index(self._training(X)[0])
        return self

    def _within(self, X: Any, radius: Any) -> Any:
        queries = self._queries(X)
        return within(self._searcher, queries, self.radius if radius is None else radius)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = True,
    ) -> Any:
        """The training rows within a distance of each query, the boundary included.

        They are always sorted, whatever `sort_results` is. Without X, the queries are the
        training rows, and each leaves itself out.

        Returns
        -------
        distances, indices
            Each holds an array for each query; only the indices unless `return_distance`.
        """
        starts, distances, indices = self._within(X, radius)
        found = graphs.ragged(starts, indices)
        return (graphs.ragged(starts, distances), found) if return_distance else found

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = True,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix of queries × training rows, of ones or distances."""
        one_of("mode", mode, graphs.MODES)
        return graphs.graph(self._within(X, radius), self.n_samples_fit_, mode)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsEstimator):
    """Points as their sparse graph of nearest training rows, for `metric="precomputed"` steps.

    Parameters
    ----------
    n_neighbors
        As in scikit-learn, "distance" mode adds one, since a training row finds itself.
    mode
        "distance" or "connectivity".
    metric, p, storage_options
        As for `NearestNeighbors`.

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [1.0], [3.0]]).toarray()[2]
    array([0., 2., 0.])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: str = "distance",
        metric: str = "minkowski",
        p: float = 2,
        storage_options: Any = None,
    ) -> None:
        self.n_neighbors, self.mode, self.metric, self.p = n_neighbors, mode, metric, p
        self.storage_options = storage_options

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X."""
        integer("n_neighbors", self.n_neighbors)
        one_of("mode", self.mode, graphs.MODES)
        self._index(self._training(X)[0])
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Any) -> Any:
        """A CSR matrix of queries × training rows."""
        return self._transform(self._query_points(X))

    @all_or_nothing
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and give the graph of the same points, which are read only once."""
        return self._transform(self.fit(X)._searcher.queries(None))

    def _transform(self, queries: Rows) -> Any:
        k = self.n_neighbors + (one_of("mode", self.mode, graphs.MODES) == "distance")
        return self._graph(self._searcher.nearest(queries, k), self.mode)
