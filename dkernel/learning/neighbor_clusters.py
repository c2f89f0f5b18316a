"""Spectral clustering of points, on the graph of their nearest neighbours.

The graph joins distinct rows, since many copies of one would see nothing but each other. Beyond
what memory holds it joins a sample of them, whose vote labels the rest.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dkernel.backend.entries import Block
from dkernel.engine import limits
from dkernel.engine.cache import Cache
from dkernel.engine.passes import take
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows
from dkernel.errors import InputError
from dkernel.learning.assignment import Request, by_first_appearance
from dkernel.learning.distinct import ZERO_ROW, Distinct, distinct_rows, row_keys
from dkernel.learning.dominance import scaled, taming_scales
from dkernel.learning.graph_partition import STRAY, Groups, partition
from dkernel.neighbors.model import NeighborsModel, fit_neighbors
from dkernel.neighbors.search import Searcher

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The most rows in the graph. Their points and their eigenvectors hold at most so many values,
#: unless that leaves fewer rows than this for each cluster.
_MOST_ROWS, _POINT_VALUES, _VECTOR_VALUES, _ROWS_EACH = 1 << 16, 1 << 25, 1 << 23, 32
#: By default each row has so many neighbours. They are doubled, up to the second figure, while the
#: components that can be clusters hold less than this share of the rows.
_NEIGHBORS, _MOST_NEIGHBORS, _HELD = 10, 80, 0.9
#: Weaker links are cut, so that a group that hangs by one counts as a component.
_LEAST_WEIGHT = 0.01
#: A small component is a cluster if the rest is this many of its own neighbourhoods away.
_APART = 3.0
#: Links fade where neighbours are this many times as far as the median row's. Of 1, 1.3, 1.5 and
#: 2, all separated noisy rings and moons, and this did best on fourteen real sets.
_SPARSE, _LEAST_CLOSENESS = 1.5, 1e-3
_VOTERS = 5
#: The metrics whose distances are squares of a length.
_SQUARED = "cosine", "correlation", "sqeuclidean"


@dataclass(frozen=True, eq=False)
class NeighborClusters:
    """Labels any points, by the vote of the graph's nearest rows. A copy of one takes its label."""

    points: Block
    labels: np.ndarray
    metric: str
    #: What the features of `points` were multiplied by, if anything.
    scales: np.ndarray | None
    n_neighbors: int
    #: Of the normalised matrix, largest first.
    eigenvalues: np.ndarray
    #: Where the graph's rows are in the data.
    landmark_indices: np.ndarray
    gamma = None
    _cache: Cache = field(default_factory=Cache)

    def _voters(self) -> NeighborsModel:
        count = min(_VOTERS, len(self.labels))
        labels = ArrayRows(self.labels)
        return fit_neighbors(
            ArrayRows(self.points), count, self.metric, labels=labels, weights="distance"
        )

    def rows(self, points: Rows) -> Rows:
        return self._cache.get("voters", self._voters).predict(scaled(points, self.scales))


def _lengths(distances: np.ndarray, metric: str) -> np.ndarray:
    return np.sqrt(distances) if metric in _SQUARED else distances


def linked(weights: np.ndarray, indices: np.ndarray) -> csr_array:
    """The graph of each row's weighted neighbours, averaged with its transpose."""
    from scipy.sparse import csr_array

    count, k = indices.shape
    starts = np.arange(count + 1) * k
    directed = csr_array((weights.ravel() / 2, indices.ravel(), starts), (count, count))
    return directed + directed.T  # A sum stores no zeros.


class _Graph(NamedTuple):
    links: csr_array
    groups: Groups
    k: int
    #: Each row's distance r to its k-th neighbour.
    radii: np.ndarray

    @property
    def is_fragmented(self) -> bool:
        sizes = self.groups.sizes
        return sizes[: self.groups.large].sum() < _HELD * sizes.sum()


def _graph(searcher: Searcher, metric: str, counts: np.ndarray, clusters: int, k: int) -> _Graph:
    """A link weighs exp(−d² / rᵢrⱼ) (Zelnik-Manor and Perona, 2004), for each pair of copies."""
    distances, indices = collect("neighbors", *searcher.nearest(None, k))
    lengths = _lengths(distances, metric)
    radii = np.maximum(lengths[:, -1], np.finfo(float).tiny)
    with np.errstate(over="ignore"):
        weights = np.exp(-(lengths / radii[:, None]) * (lengths / radii[indices]))
    weights[weights < _LEAST_WEIGHT] = 0
    if metric == "cosine":
        weights[distances > 1 - 1e-9] = 0  # such as texts without a word in common
    # In a plane, equal links conduct as well through a valley of the density as through a peak.
    usual = _SPARSE * np.median(radii)
    closeness = (usual / radii.clip(usual, usual / _LEAST_CLOSENESS)) ** 2
    weights *= closeness[:, None] * closeness[indices]
    links = linked(weights * np.minimum(counts[:, None], counts[indices]), indices)
    return _Graph(links, Groups.of(links, counts, clusters), k, radii)


def _nearest_among(
    points: Block, metric: str, among: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows outside a mask, their distances to the nearest row within it, and that row."""
    inside, outside = np.flatnonzero(among), np.flatnonzero(~among)
    found = Searcher(ArrayRows(points[inside]), metric).nearest(ArrayRows(points[outside]), 1)
    distances, indices = collect("neighbors", *found)
    return outside, _lengths(distances[:, 0], metric), inside[indices[:, 0]]


def _labels(
    points: Block, metric: str, graph: _Graph, request: Request
) -> tuple[np.ndarray, np.ndarray]:
    """Every row's label, and the eigenvalues. A stray group joins the cluster nearest to it."""
    groups = graph.groups
    apart = np.empty(0, np.int64)
    hosts = np.zeros(len(groups.sizes), np.int64)
    if groups.large < len(groups.sizes):
        rows, gaps, nearest = _nearest_among(points, metric, groups.labels < groups.large)
        order = np.lexsort((gaps, groups.labels[rows]))
        small, firsts = np.unique(groups.labels[rows[order]], return_index=True)
        hosts[small] = nearest[order[firsts]]
        reach = np.minimum.reduceat(graph.radii[rows[order]], firsts)
        # A group of no more than k rows is never apart, since its radii reach the rest.
        apart = small[gaps[order[firsts]] > _APART * reach]
    found = partition(graph.links, groups, apart, request)
    labels = np.where(found.labels == STRAY, found.labels[hosts][groups.labels], found.labels)
    return labels, found.eigenvalues


def _sample(points: Rows, keys: Rows, metric: str, request: Request) -> Distinct:
    width = max(request.clusters, request.components)
    most = min(_MOST_ROWS, _POINT_VALUES // points.width, _VECTOR_VALUES // width)
    most = min(max(most, _ROWS_EACH * width), len(points))
    limits.require_memory(
        8 * most * (2 * points.width + 6 * width),
        f"A graph of {most:,} rows with {width:,} eigenvectors",
        "Ask for fewer clusters.",
    )
    sample = distinct_rows(keys, most)
    if metric == "cosine" and sample.keys[0] == ZERO_ROW and len(sample.keys) > 1:
        sample = Distinct(*(each[1:] for each in sample))  # It has no direction.
    if len(sample.keys) < width:
        raise InputError(
            f"There are too few distinct rows, {len(sample.keys)}, for n_clusters or "
            f"n_components of {width}. Ask for fewer."
        )
    return sample


def cluster_by_neighbors(
    points: Rows, request: Request, n_neighbors: int | None, given_metric: str | None
) -> tuple[NeighborClusters, Rows]:
    """The model, and the labels of the points."""
    metric = given_metric or "euclidean"
    keys = row_keys(points, request.seed, metric == "cosine")
    sample = _sample(points, keys, metric, request)
    rows = take(points, sample.firsts)
    scales = None if given_metric else taming_scales(rows, request.clusters)
    if scales is not None:
        rows = take(scaled(ArrayRows(rows), scales), np.arange(len(sample.keys)))
    searcher = Searcher(ArrayRows(rows), metric)
    others = len(sample.keys) - 1
    # A row's neighbours should fit well within a cluster of the mean size.
    k = n_neighbors or int(np.clip(others // (2 * request.clusters), 2, _NEIGHBORS))
    k = min(k, others)
    labels, eigenvalues = np.zeros(1, np.int64), np.ones(1)
    if others:
        link = partial(_graph, searcher, metric, sample.counts, request.clusters)
        graph = link(k)
        most = min(_MOST_NEIGHBORS, others // request.clusters)
        while not n_neighbors and graph.is_fragmented and 2 * k <= most:
            k *= 2
            graph = link(k)
        labels, eigenvalues = _labels(rows, metric, graph, request)
    numbers = np.zeros(request.clusters, np.int32)
    appearing = by_first_appearance(labels[np.argsort(sample.firsts)])
    numbers[appearing] = np.arange(len(appearing))
    model = NeighborClusters(rows, numbers[labels], metric, scales, k, eigenvalues, sample.firsts)
    if sample.counts.sum() < len(points) or keys.nbytes > limits.KEPT_BYTES:
        return model, model.rows(points)
    places = np.searchsorted(sample.keys, collect("hash-rows", keys)[0])
    return model, ArrayRows(model.labels[places], lazy=points.lazy)
