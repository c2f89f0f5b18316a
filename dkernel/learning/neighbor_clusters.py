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
from dkernel.learning.assignment import Request, renumbering
from dkernel.learning.distinct import ZERO_ROW, Distinct, distinct_rows, row_keys
from dkernel.learning.dominance import scaled, taming_scales
from dkernel.learning.graph_partition import STRAY, Groups, partition
from dkernel.learning.links import default_neighbors, link_weights, linked
from dkernel.neighbors.model import NeighborsModel, fit_neighbors
from dkernel.neighbors.search import Searcher

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The most rows in the graph. Their points and their eigenvectors hold at most so many values,
#: unless that leaves fewer rows than this for each cluster.
_MOST_ROWS, _POINT_VALUES, _VECTOR_VALUES, _ROWS_EACH = 1 << 16, 1 << 25, 1 << 23, 32
#: The default neighbours are doubled, up to so many, while the components that can be clusters hold
#: less than this share of the rows.
_MOST_NEIGHBORS, _HELD = 80, 0.9
#: A small component is a cluster if the rest is this many of its own neighbourhoods away.
_APART = 3.0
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
    """A link counts once for each pair of copies."""
    distances, indices = collect("neighbors", *searcher.nearest(None, k))
    lengths = _lengths(distances, metric)
    weights = link_weights(lengths, indices) * np.minimum(counts[:, None], counts[indices])
    if metric == "cosine":
        weights[distances > 1 - 1e-9] = 0  # such as texts without a word in common
    links = linked(weights, indices)
    return _Graph(links, Groups.of(links, counts, clusters), k, lengths[:, -1])


def _nearest_among(
    points: Block, metric: str, among: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows outside a mask, their distances to the nearest row within it, and that row."""
    inside = np.flatnonzero(among)
    outside = np.flatnonzero(~among)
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
    k = min(n_neighbors or default_neighbors(others + 1, request.clusters), others)
    labels = np.zeros(1, np.int64)
    eigenvalues = np.ones(1)
    if others:
        link = partial(_graph, searcher, metric, sample.counts, request.clusters)
        graph = link(k)
        most = min(_MOST_NEIGHBORS, others // request.clusters)
        while not n_neighbors and graph.is_fragmented and 2 * k <= most:
            k *= 2
            graph = link(k)
        labels, eigenvalues = _labels(rows, metric, graph, request)
    numbers = renumbering(labels[np.argsort(sample.firsts)], request.clusters)
    model = NeighborClusters(rows, numbers[labels], metric, scales, k, eigenvalues, sample.firsts)
    if sample.counts.sum() < len(points) or keys.nbytes > limits.KEPT_BYTES:
        return model, model.rows(points)
    places = np.searchsorted(sample.keys, collect("hash-rows", keys)[0])
    return model, ArrayRows(model.labels[places], lazy=points.lazy)
