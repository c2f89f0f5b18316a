"""Spectral clustering of a sparse graph that is in memory.

Every connected component has the eigenvalue 1, however small it is. So components are settled
first, and a few stray rows cannot take the cluster that a large group needs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dkernel.backend.entries import squared_lengths, unit_rows
from dkernel.engine.passes import sample_positions
from dkernel.learning.assignment import Request, nearest_centre
from dkernel.learning.graph_eigen import graph_eigenpairs

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The label of a row that the graph does not place.
STRAY = -1
#: A component is small below this share of the mean cluster.
_SMALL = 0.2
#: An eigenvalue this many times as far from 1 as the last that was asked for lies beyond a gap.
_GAP = 4
#: Below this share of the median degree, a row of the eigenvectors may be lost in their error.
_FAINT = 0.05
#: The rows that starts are tried on: at least so many, and so many for each cluster.
_SAMPLE, _SAMPLE_EACH = 4096, 12


@dataclass(frozen=True, eq=False)
class Groups:
    """A graph's connected components, numbered from the largest."""

    labels: np.ndarray
    sizes: np.ndarray
    #: How many are not small: at least one, and at most one for each cluster.
    large: int

    @classmethod
    def of(cls, graph: csr_array, counts: np.ndarray, clusters: int) -> Groups:
        """Each node stands for so many rows."""
        from scipy.sparse.csgraph import connected_components

        # The graph is symmetric, and its strong components are found without a transpose.
        labels = connected_components(graph, connection="strong")[1]
        sizes = np.bincount(labels, counts)
        order = np.lexsort((np.unique(labels, return_index=True)[1], -sizes))
        large = np.count_nonzero(sizes >= _SMALL * counts.sum() / clusters) or clusters
        return cls(np.argsort(order)[labels], sizes[order], min(int(large), clusters))


def _replacements(values: np.ndarray, vectors: np.ndarray, count: int) -> int:
    """Further eigenvectors, for those that small groups have taken, up to a gap in the spectrum.

    A row of a group of m has a squared length of about 1/m, so those of each group add up to 1.
    """
    leverages = squared_lengths(vectors[:, :count])
    taken = leverages[leverages > count / (_SMALL * len(vectors))].sum()
    before_gap = np.count_nonzero(1 - values[count:] < _GAP * (1 - values[count - 1]))
    return min(round(taken), int(before_gap))


@dataclass(frozen=True, eq=False)
class Embedding:
    """The normalised matrix's leading eigenpairs, and the centres of their unit rows."""

    values: np.ndarray
    #: D^(−1/2) V Λ⁻¹. Similarities times it give a row of the eigenvectors V, but for a factor.
    extension: np.ndarray
    centres: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        vectors: np.ndarray,
        images: Callable[[np.ndarray], np.ndarray],
        degrees: np.ndarray,
        scales: np.ndarray,
        request: Request,
    ) -> Embedding:
        """From the eigenpairs that were asked for, and perhaps some more.

        `images` gives some rows of the matrix times the vectors, and `scales` is D^(−1/2).
        """
        count = request.components
        if request.flexible:
            count += _replacements(values, vectors, count)
        inverses = 1 / np.where(np.abs(values[:count]) > 1e-9, values[:count], np.inf)
        directions = unit_rows(vectors[:, :count]).astype(np.float32)
        if len(faint := np.flatnonzero(degrees < _FAINT * np.median(degrees))):
            directions[faint] = unit_rows(images(faint)[:, :count] * inverses)
        most = max(_SAMPLE, _SAMPLE_EACH * request.clusters)
        centres = request.centres(directions, sample_positions(len(vectors), most, request.seed))
        extension = scales[:, None] * vectors[:, :count] * inverses
        return cls(values[:count], extension, centres, nearest_centre(centres, directions))


def degree_scales(degrees: np.ndarray, least_share: float) -> np.ndarray:
    """D^(−1/2), with the degrees raised to a share of their median. It is 1 where they are zero."""
    linked = degrees > 0
    least = least_share * np.median(degrees[linked]) if linked.any() else 0
    return np.where(linked, np.maximum(degrees, least), 1) ** -0.5


def _embed(graph: csr_array, request: Request, least_share: float) -> Embedding:
    from scipy.sparse import diags_array

    degrees = graph.sum(axis=1)
    scales = degree_scales(degrees, least_share)
    normalised = graph.copy()
    normalised.data *= np.repeat(scales, np.diff(graph.indptr)) * scales[graph.indices]
    if not degrees.all():  # A node without links is a component too.
        normalised = (normalised + diags_array(np.where(degrees > 0, 0.0, 1.0))).tocsr()
    values, vectors = graph_eigenpairs(normalised, request.components, request.seed)
    return Embedding.of(
        values, vectors, lambda rows: normalised[rows] @ vectors, degrees, scales, request
    )


@dataclass(frozen=True, eq=False)
class Partition:
    #: For each node. The clusters of the `embedding` come first, and then whole components.
    labels: np.ndarray
    eigenvalues: np.ndarray
    #: Of the nodes that have its labels. There is none if all clusters are whole components.
    embedding: Embedding | None
    #: For each node, the label that it should take if it is stray, where that is known.
    hosts: np.ndarray | None = None


def partition(
    graph: csr_array, groups: Groups, apart: np.ndarray, request: Request, least_share: float = 0
) -> Partition:
    """Cut the large components into clusters. Small ones are `STRAY`, but for those `apart`."""
    large = groups.large
    apart = apart[: request.clusters - large]
    if np.count_nonzero(groups.labels < large) < request.clusters - len(apart):
        large = min(len(groups.sizes), request.clusters)  # Too few nodes are left without more.
        apart = apart[:0]
    cut = request.clusters - len(apart)
    numbers = np.full(len(groups.sizes), STRAY)
    numbers[:large] = np.arange(large)
    numbers[apart] = np.arange(cut, request.clusters)
    labels = numbers[groups.labels]
    if cut == large:
        return Partition(labels, np.ones(request.clusters), None)
    nodes = np.flatnonzero(groups.labels < large)
    whole = request.clusters - cut
    components = min(max(request.components - whole, 1), len(nodes))
    inner = replace(request, clusters=cut, components=components)
    embedding = _embed(
        graph if len(nodes) == len(labels) else graph[nodes][:, nodes], inner, least_share
    )
    labels[nodes] = embedding.labels
    return Partition(labels, np.r_[np.ones(whole), embedding.values[:components]], embedding)
