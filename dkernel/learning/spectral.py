"""Spectral clustering (Ng, Jordan and Weiss, 2002): its parameters, and which matrix it cuts."""

from __future__ import annotations

from typing import TypeAlias

from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.learning import defaults
from dkernel.learning.affinity_clusters import AffinityClusters, cluster_affinity
from dkernel.learning.assignment import ASSIGNMENTS, Request
from dkernel.learning.landmark_clusters import LandmarkClusters, cluster_by_landmarks
from dkernel.learning.neighbor_clusters import NeighborClusters, cluster_by_neighbors
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import RandomState, integer, one_of, seed

Clusters: TypeAlias = NeighborClusters | LandmarkClusters | AffinityClusters

NEIGHBORS = "nearest_neighbors"


def _request(
    n_clusters: int,
    n_components: int | None,
    assign_labels: str,
    n_init: int,
    random_state: RandomState,
) -> Request:
    clusters = components = integer("n_clusters", n_clusters)
    if n_components is not None:
        components = integer("n_components", n_components, alternative="None")
    if one_of("assign_labels", assign_labels, ASSIGNMENTS) != "kmeans" and components < clusters:
        raise InputError(
            f"assign_labels={assign_labels!r} needs an eigenvector for each cluster. Raise "
            f"n_components to {clusters}, or leave it out."
        )
    starts = integer("n_init", n_init)
    flexible = n_components is None and assign_labels == "kmeans"
    return Request(clusters, components, flexible, assign_labels, starts, seed(random_state))


def _refuse(kernel: str, **settings: object) -> None:
    if given := [name for name, value in settings.items() if value is not None]:
        raise InputError(
            f"{given[0]} has no meaning for the kernel {kernel!r}. n_neighbors and metric describe "
            "the graph of nearest neighbours, and gamma, n_columns and method a kernel such as "
            "'rbf'. Give the parameters of only one."
        )


def fit_spectral(
    data: Rows | Matrix,
    n_clusters: int,
    *,
    kernel: str | None = None,
    n_neighbors: int | None = None,
    metric: str | None = None,
    gamma: float | str | None = None,
    nu: float = defaults.NU,
    n_columns: int | None = None,
    method: str | None = None,
    n_components: int | None = None,
    assign_labels: str = "kmeans",
    n_init: int = defaults.N_INIT,
    random_state: RandomState = 0,
) -> tuple[Clusters, Rows]:
    """The model, and the labels of the data's rows, which may not be computed yet.

    With "precomputed", the data is a matrix or sparse rows.
    """
    request = _request(n_clusters, n_components, assign_labels, n_init, random_state)
    request.require_at_most(data.shape[0], "n_samples")
    if n_neighbors is not None:
        n_neighbors = integer("n_neighbors", n_neighbors, alternative="None")
    by_landmarks = {"gamma": gamma, "n_columns": n_columns, "method": method}
    if kernel in ("precomputed", "precomputed_nearest_neighbors"):
        _refuse(kernel, metric=metric, **by_landmarks)
        return cluster_affinity(data, request, n_neighbors, distances=kernel != "precomputed")
    assert isinstance(data, Rows)
    if kernel is None:
        kernel = defaults.KERNEL if any(v is not None for v in by_landmarks.values()) else NEIGHBORS
    if kernel == NEIGHBORS:
        _refuse(kernel, **by_landmarks)
        if metric == "dot":
            raise InputError('metric="dot" is no distance, so it gives no graph. Use "cosine".')
        if metric == "precomputed":
            raise InputError('For given distances, use kernel="precomputed_nearest_neighbors".')
        return cluster_by_neighbors(persist(data), request, n_neighbors, metric)
    _refuse(kernel, n_neighbors=n_neighbors, metric=metric)
    points = persist(data)
    model = cluster_by_landmarks(
        points,
        request,
        kernel,
        defaults.CLUSTERING_GAMMA if gamma is None else gamma,
        nu,
        defaults.N_COLUMNS if n_columns is None else n_columns,
        defaults.METHOD if method is None else method,
    )
    return model, model.rows(points)
