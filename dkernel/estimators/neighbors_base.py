"""What all estimators that search for neighbours share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.neighbors import BallTree, KDTree
from sklearn.neighbors._base import KNeighborsMixin
from sklearn.utils import Tags

from dkernel.engine.inputs import as_rows, numeric_columns
from dkernel.engine.output import to_output
from dkernel.engine.results import collect
from dkernel.engine.rows import Rows
from dkernel.estimators.base import Estimator, within_n_jobs
from dkernel.estimators.metric_functions import NAN_EUCLIDEAN, NanEuclidean, usable_metric
from dkernel.matrices.public import Data, Result
from dkernel.neighbors import graphs
from dkernel.neighbors.metric_names import MetricChoice, takes_bits
from dkernel.neighbors.model import NeighborsModel, fit_neighbors
from dkernel.neighbors.recall import Recall
from dkernel.parameters import one_of

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class NeighborsEstimator(KNeighborsMixin, Estimator):
    """The mixin is only the mark by which scikit-learn's `kneighbors_graph` knows an index."""

    _takes_sparse = True
    n_neighbors: Any
    metric: MetricChoice
    p: float
    recall: float
    metric_params: dict[str, Any] | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == NAN_EUCLIDEAN
        return tags

    def _points(self, X: Data) -> Rows:
        if hasattr(self, "n_features_in_"):
            metric = self._model.searcher.metric
            bits = metric.takes_bits
            gaps = isinstance(metric, NanEuclidean)
        else:
            bits = takes_bits(self.metric)
            gaps = self.metric == NAN_EUCLIDEAN
        if bits or gaps:
            rows = as_rows(numeric_columns(X, "X"), "X", self.storage_options)
            # Small whole numbers are finite, and any float holds them exactly.
            small = rows.dtype.kind in "biu" and rows.dtype.itemsize <= 4
            ready = small if bits else rows.dtype in (np.float32, np.float64)
            X = rows.replace(checked=True) if ready and not rows.sparse else rows
        return super()._points(X)

    def _training(self, X: Data, *others: Any) -> tuple[Rows, Any, Rows | None]:  # type: ignore[override]
        """As in scikit-learn, a tree or a fitted index stands for its points."""
        if isinstance(X, BallTree | KDTree):
            X = np.asarray(X.data)
        elif isinstance(X, KNeighborsMixin):
            X = X._fit_X
        return super()._training(X, *others)

    @property
    def _fit_X(self) -> Result:
        """The training rows, under the name by which scikit-learn's functions ask for them."""
        self._require_fitted()
        points = self._model.searcher.points
        return to_output("points", points)[0] if points.array is None else points.array.copy()

    @property
    def effective_metric_(self) -> MetricChoice:
        """The metric in use: "euclidean", for instance, for "minkowski" with p = 2."""
        self._require_fitted()
        given = self._given_metric
        weighted = "w" in self._given_params
        return (
            self._model.searcher.metric.name if isinstance(given, str) and not weighted else given
        )

    @property
    def effective_metric_params_(self) -> dict[str, Any]:
        """The `metric_params` in use, with the Minkowski metric's power and weights."""
        if self.effective_metric_ == "minkowski":
            return {"w": None, **self._given_params, "p": self._model.searcher.metric.p}
        params = self._given_params.items()
        return {
            key: value for key, value in params if (self._given_metric, key) != ("minkowski", "p")
        }

    def _adopt(self, model: NeighborsModel) -> None:
        self._model = model
        self._given_metric = self.metric
        given = self.metric_params or {}
        self._given_params = {key: value for key, value in given.items() if value is not None}
        self.n_samples_fit_ = len(model.searcher.points)

    def _fit(self, points: Rows, n_neighbors: int | str, **options: Any) -> None:
        model = fit_neighbors(
            points,
            n_neighbors,
            usable_metric(self.metric, points, self.metric_params),
            2 if self.p is None else self.p,
            metric_params=self.metric_params,
            recall=self.recall,
            **options,
        )
        self._adopt(model)

    def _queries(self, X: Data) -> Rows | None:
        self._require_fitted()
        return None if X is None else self._query_points(X)

    @property
    def _k(self) -> int:
        return self.n_neighbors

    def _nearest(self, queries: Rows | None, n_neighbors: int | None) -> list[Rows]:
        k = self._k if n_neighbors is None else n_neighbors
        return self._model.searcher.nearest(queries, k)

    @within_n_jobs
    def kneighbors(
        self, X: Data | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Result | tuple[Result, ...]:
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

    @within_n_jobs
    def kneighbors_graph(
        self, X: Data | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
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

    @within_n_jobs
    def estimate_recall(self, queries: Data | None = None) -> Recall:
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
