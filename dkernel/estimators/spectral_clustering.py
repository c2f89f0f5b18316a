"""Clusters of any shape, from the eigenvectors of the normalised similarity matrix."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from dkernel.engine.inputs import is_sparse
from dkernel.engine.output import to_output
from dkernel.engine.persist import pin
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows
from dkernel.errors import InputError
from dkernel.estimators.base import Estimator, LeftOut, all_or_nothing, within_n_jobs
from dkernel.estimators.kernel_functions import usable_kernel
from dkernel.learning import defaults
from dkernel.learning.spectral import NEIGHBORS, fit_spectral
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.kernels import KERNELS, KernelFunction
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.public import Data, Result, StorageOptions
from dkernel.parameters import RandomState

_BY_LANDMARKS = [name for name, kind in KERNELS.items() if kind.of_distance]


class SpectralClustering(ClusterMixin, Estimator):
    """Group points that are joined by chains of near neighbours.

    The rows of a normalised similarity matrix's leading eigenvectors are scaled to unit length,
    and then grouped. By default the matrix is the graph of each row's nearest neighbours. With
    `kernel`, `gamma`, `n_columns` or `method` it is a kernel's, approximated from landmarks.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    kernel : str or callable, default=None
        "nearest_neighbors", "rbf", "laplacian" or "matern". None is the first, but "rbf" if
        `gamma`, `n_columns` or `method` is given. With "precomputed", `fit` takes a square matrix
        of similarities, dense or sparse and none negative, whose diagonal is ignored. With
        "precomputed_nearest_neighbors" it takes one of distances, and links the nearest.
        Any other kernel of `Nystroem`'s is computed in full, in each of a few passes.
    affinity : str or callable, default=None
        scikit-learn's name for `kernel`. As there, a graph then ignores `gamma`, and a kernel
        `n_neighbors`.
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
    degree : int, default=3
        Of the polynomial kernel, (γ x·y + coef0) ** degree.
    coef0 : float, default=1.0
        The constant of the polynomial and sigmoid kernels.
    kernel_params : dict, default=None
        Keyword arguments for a kernel function.
    eigen_solver, eigen_tol, verbose : object
        scikit-learn's ways to compute, which change nothing here.
    n_jobs : int, default=None
        The most threads of this process to work on. None and -1 are all, and -2 is all but one.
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
    affinity_matrix_ = LeftOut(
        "it keeps no matrix. Use NearestNeighbors.kneighbors_graph for the graph, or KernelMatrix."
    )

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        kernel: str | KernelFunction | None = None,
        affinity: str | KernelFunction | None = None,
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
        degree: int = defaults.DEGREE,
        coef0: float = defaults.COEF0,
        kernel_params: dict[str, Any] | None = None,
        eigen_tol: float | str = "auto",
        verbose: bool = False,
        storage_options: StorageOptions = None,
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
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.eigen_tol = eigen_tol
        self.verbose = verbose
        self.storage_options = storage_options

    @property
    def _kernel(self) -> str | KernelFunction | None:
        return self.affinity if self.kernel is None else self.kernel

    @property
    def _precomputed(self) -> bool:
        return isinstance(self._kernel, str) and self._kernel.startswith("precomputed")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._precomputed
        return tags

    def _source(self, X: Data) -> tuple[Rows | Matrix, dict[str, Any]]:
        """What is clustered, and the parameters of `fit_spectral` that say how."""
        kernel = self._kernel
        settings = {"kernel": kernel, "n_neighbors": self.n_neighbors, "gamma": self.gamma}
        graph = self._precomputed or kernel in (None, NEIGHBORS)
        if self.affinity is not None:
            settings["gamma" if graph else "n_neighbors"] = None
        self._columns = None
        if self._precomputed and not is_sparse(X):
            return self._training_matrix(X), settings
        by_landmarks = isinstance(kernel, str) and kernel in _BY_LANDMARKS
        self._holds_data = not (graph or by_landmarks)
        points = self._training(X)[0]
        if kernel is None or graph or (by_landmarks and not self.kernel_params):
            return points, settings
        gamma = 1.0 if self.gamma is None else self.gamma
        given: dict[str, Any] = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
        given["kernel"] = usable_kernel(kernel, points, self.kernel_params, **given)
        matrix = KernelMatrix(points, **given)
        self._columns = partial(KernelMatrix, Y=points, kernel=matrix.kernel)
        return matrix, settings | {"kernel": "precomputed", "gamma": None}

    @all_or_nothing
    def fit(self, X: Data, y: None = None) -> Self:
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
        data, settings = self._source(X)
        self._model, rows = fit_spectral(
            data,
            self.n_clusters,
            **settings,
            metric=self.metric,
            n_components=self.n_components,
            assign_labels=self.assign_labels,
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
    @within_n_jobs
    def labels_(self) -> Result:
        """Each training row's cluster."""
        self._require_fitted()
        rows = self._label_rows if self._unlabelled is None else self._model.rows(self._unlabelled)
        return to_output("labels", rows)[0]

    @within_n_jobs
    def predict(self, X: Data) -> Result:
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
        if self._columns:
            matrix = self._columns(points)
            points = matrix.column_rows(np.arange(matrix.shape[1]), matrix.dtype)
        return to_output("labels", self._model.rows(points))[0]
