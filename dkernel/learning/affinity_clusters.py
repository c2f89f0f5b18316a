"""Spectral clustering of a given matrix, whose diagonal is ignored.

Similarities of which few are not zero are cut as a graph in memory, as are each row's nearest. Any
others are swept.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dkernel.backend.entries import Block, unit_rows
from dkernel.engine import blocks, limits
from dkernel.engine.executor import run
from dkernel.engine.passes import add, sample_positions
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like, map_rows
from dkernel.errors import AccuracyWarning, InputError
from dkernel.learning.assignment import Request, nearest_centre, renumbering
from dkernel.learning.graph_partition import (
    STRAY,
    Embedding,
    Groups,
    Partition,
    degree_scales,
    partition,
)
from dkernel.learning.links import default_neighbors, link_weights, linked
from dkernel.learning.mds import require_distances, rounding_slack
from dkernel.matrices.krylov import block_krylov
from dkernel.matrices.largest import Largest
from dkernel.matrices.matrix import SYMMETRY_RTOL, Matrix
from dkernel.matrices.reductions import EntryReduction, Product, State

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: Degrees are raised to this share of their median, or a pair of outliers would be a cluster.
_LEAST_DEGREE = 0.05
#: The residual of a swept eigenpair. The largest eigenvalue is 1.
_TOL = 1e-4
#: The rows whose entries are checked, if only each row's nearest are used.
_CHECKED = 256
#: A negative entry is rounding below this share of the large ones.
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class AffinityClusters:
    """Labels any rows of similarities or distances to the training points."""

    #: For each training point: its row of D^(−1/2) V Λ⁻¹, which extends the eigenvectors V; then
    #: whether it is among their nodes; then whether it is in each component that is a cluster.
    weights: np.ndarray
    centres: np.ndarray
    #: The label for each centre, and then for each whole component.
    numbers: np.ndarray
    #: That of a row that resembles nothing: the largest cluster's.
    fallback: int
    n_neighbors: int | None
    #: Whether entries are distances.
    distances: bool
    #: Of the normalised matrix, largest first.
    eigenvalues: np.ndarray
    gamma = None
    scales = None

    @property
    def landmark_indices(self) -> np.ndarray:
        return np.arange(len(self.weights))

    def _label(self, block: Block) -> np.ndarray:
        if self.n_neighbors:
            block = _nearest_links(block, self.n_neighbors, self.distances)
        elif block.min() < -_ROUNDING * block.max():
            raise _negative(block.min(), "X")
        vectors, masses = np.hsplit(block @ self.weights, [self.centres.shape[1]])
        places = len(self.centres) - 1 + masses.argmax(axis=1)
        if len(self.centres):
            nearest = nearest_centre(self.centres, unit_rows(vectors))
            places = np.where(places < len(self.centres), nearest, places)
        return np.where(masses.any(axis=1), self.numbers[places], self.fallback).astype(np.int32)

    def rows(self, similarities: Rows) -> Rows:
        work = similarities.width * self.weights.shape[1]
        return map_rows(self._label, similarities, like=like(np.int32), work=work)


def _negative(value: float, place: str) -> InputError:
    return InputError(
        f"Negative values in data: {place} holds the similarity {value:.6g}. Shift or clip the "
        "similarities to zero or more, or give n_neighbors to link each row to its most similar."
    )


def _nearest_links(block: Block, k: int, distances: bool, diagonal: bool = True) -> csr_array:
    """1 at each row's k nearest: among the stored distances, or the similarities that are not zero.

    Among equals, the first count.
    """
    from scipy.sparse import csr_array

    if isinstance(block, np.ndarray):
        order = np.argsort(block if distances else -block, axis=1, kind="stable")
        rows, columns = np.arange(len(block)).repeat(k), order[:, :k].ravel()
        chosen = np.full(len(rows), True) if distances else block[rows, columns] != 0
    else:
        entries = block.tocoo()
        rows, columns = entries.coords
        usable = (distances | (entries.data != 0)) & (diagonal | (rows != columns))
        order = np.lexsort((columns, entries.data if distances else -entries.data, ~usable, rows))
        chosen = usable & (np.argsort(order) - block.indptr[rows] < k)
    return csr_array((chosen.astype(np.float64), (rows, columns)), block.shape)


@dataclass(frozen=True)
class _Smallest(Largest):
    """Its entries come out negated."""

    def absorb(
        self, state: State, entries: np.ndarray, rows: blocks.Block, columns: blocks.Block
    ) -> None:
        super().absorb(state, -entries, rows, columns)

    absorb_both = EntryReduction.absorb_both


def _off_diagonal(entries: np.ndarray, rows: blocks.Block, columns: blocks.Block) -> np.ndarray:
    """Taking the diagonal from a sum afterwards would lose the entries of a narrow kernel."""
    height, width = entries.shape
    both = np.arange(
        max(rows.first, columns.first), min(rows.first + height, columns.first + width)
    )
    if len(both):
        entries = entries.copy()
        entries[both - rows.first, both - columns.first] = 0
    return entries


@dataclass(frozen=True)
class _OffDiagonalProduct(Product):
    def absorb(
        self, state: State, entries: np.ndarray, rows: blocks.Block, columns: blocks.Block
    ) -> None:
        super().absorb(state, _off_diagonal(entries, rows, columns), rows, columns)

    absorb_both = EntryReduction.absorb_both


@dataclass(frozen=True)
class _Survey(EntryReduction):
    """Each row's degree, its number of links, and its least entry if that is negative."""

    def empty(self, rows: int) -> State:
        return np.zeros(rows), np.zeros(rows, np.int64), np.zeros(rows)

    def absorb(
        self, state: State, entries: np.ndarray, rows: blocks.Block, columns: blocks.Block
    ) -> None:
        degrees, links, least = state
        entries = _off_diagonal(entries, rows, columns)
        degrees += entries.sum(axis=1)
        links += np.count_nonzero(entries, axis=1)
        np.minimum(least, entries.min(axis=1), out=least)

    def merge(self, first: State, second: State) -> State:
        return *add(first[:2], second[:2]), np.minimum(first[2], second[2])


def _as_sparse(matrix: Matrix) -> csr_array:
    from scipy.sparse import block_array, csr_array

    grid = matrix.grid()
    grid.require_plannable()
    spans = grid.spans(0)
    cells = run([grid.call("gather-links", csr_array, a, b) for a in spans for b in spans])
    rows = [cells[first : first + len(spans)] for first in range(0, len(cells), len(spans))]
    graph = block_array(rows, format="csr")
    if abs(graph - graph.T).max() > SYMMETRY_RTOL * abs(graph).max():
        matrix.verify_symmetry()
    return graph


def _tidied(matrix: csr_array) -> csr_array:
    """Symmetric, in float64, without the diagonal, and with entries of at most 1."""
    from scipy.sparse import csr_array

    entries = matrix.tocoo()
    values = np.where(entries.row != entries.col, entries.data, 0).astype(np.float64)
    if values.min(initial=0) < -_ROUNDING * values.max(initial=0):
        at = values.argmin()
        raise _negative(values[at], f"row {entries.row[at]}, column {entries.col[at]}")
    values = values.clip(0) / (values.max(initial=0) or 1) / 2
    half = csr_array((values, entries.coords), matrix.shape)
    return half + half.T


def _of_graph(graph: csr_array, request: Request, least_share: float = _LEAST_DEGREE) -> Partition:
    if not graph.nnz and 1 < request.clusters < graph.shape[0]:
        raise InputError("No row is similar to any other, so there are no clusters to find.")
    groups = Groups.of(graph, np.ones(graph.shape[0]), request.clusters)
    # Nothing tells how far off a small group lies. So all are clusters if that fits, or none.
    small = np.flatnonzero(groups.sizes > 1)[groups.large :]
    apart = small if groups.large + len(small) == request.clusters else small[:0]
    return partition(graph, groups, apart, request, least_share)


def _by_sweeps(matrix: Matrix, degrees: np.ndarray, request: Request) -> Partition:
    scales = degree_scales(degrees, _LEAST_DEGREE)

    def normalised(block: Rows) -> Rows:
        vectors = ArrayRows(scales[:, None] * collect("vectors", block)[0])
        product = _OffDiagonalProduct((block.width,))
        result = [like(np.float64, block.width)]
        sums = matrix.reduce("product", product, [vectors], result, block.width + 2)
        return ArrayRows(scales[:, None] * collect("product", *sums)[0])

    matrix.prepare_passes()
    start = ArrayRows(1 / scales[:, None])  # the leading eigenvector, but for raised degrees
    pairs = block_krylov(
        normalised,
        len(scales),
        request.components,
        _TOL,
        start=start,
        seed=request.seed,
        verify=matrix.verify_symmetry,
    )
    if not pairs.converged:
        warnings.warn(
            f"The eigenvectors still have a residual of {pairs.residuals.max():.1e}, so clusters "
            "may be cut in the wrong place. Give n_neighbors, to cut a graph instead.",
            AccuracyWarning,
            stacklevel=2,
        )
    vectors, images = collect("eigenvectors", pairs.vectors, pairs.images)
    embedding = Embedding.of(pairs.values, vectors, images.__getitem__, degrees, scales, request)
    return Partition(embedding.labels, pairs.values, embedding)


def _of_neighbors(matrix: Matrix, request: Request, k: int, distances: bool) -> Partition:
    """Stray rows join the cluster that is nearest to them on average."""
    sampled = matrix.subset(sample_positions(matrix.shape[0], _CHECKED))
    core = matrix.core(sampled)
    if distances:
        require_distances(
            core, sampled.indices, sampled.indices, rounding_slack(matrix, core.max())
        )
        likes = [like(np.float64, k), like(np.int64, k)]
        found = matrix.reduce("neighbors", _Smallest(k, np.dtype(np.float64), False), [], likes, 5)
        negated, indices = collect("neighbors", *found)
        weights = link_weights((-negated).clip(0), indices)
    else:
        entries, indices = collect("neighbors", *matrix.neighbor_rows(k))
        weights = (entries != 0).astype(np.float64)
    result = _of_graph(linked(weights, indices), request, least_share=0)
    stray = result.labels == STRAY
    if not stray.any():
        return result
    members = result.labels[:, None] == np.unique(result.labels[~stray])
    (means,) = collect("product", matrix.product_rows(ArrayRows(members / members.sum(axis=0))))
    nearest = np.unique(result.labels[~stray])[(-means if distances else means).argmax(axis=1)]
    return replace(result, hosts=nearest)


def _of_matrix(matrix: Matrix, request: Request) -> Partition:
    likes = [like(np.float64), like(np.int64), like(np.float64)]
    degrees, links, least = collect("degrees", *matrix.reduce("degrees", _Survey(), [], likes, 6))
    if links.sum() <= limits.KEPT_BYTES / 16:
        return _of_graph(_tidied(_as_sparse(matrix)), request)
    row = int(least.argmin())
    if least[row] < -_ROUNDING * (degrees / links.clip(1)).max():
        (line,) = collect("columns", matrix.transposed().column_rows(np.array([row]), np.float64))
        line[row] = 0
        raise _negative(least[row], f"row {row}, column {line.argmin()}")
    found = _by_sweeps(matrix, degrees, request)
    return replace(found, labels=np.where(links > 0, found.labels, STRAY))


def _weights(found: Partition, clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """The `weights` and the `centres` of the model."""
    embedding = found.embedding
    centres = embedding.centres if embedding else np.empty((0, 0))
    vectors = np.zeros((len(found.labels), centres.shape[1]))
    cut = (found.labels != STRAY) & (found.labels < len(centres))
    if embedding:
        nodes = cut if len(embedding.labels) < len(cut) else slice(None)
        vectors[nodes] = embedding.extension
    whole = found.labels[:, None] == np.arange(len(centres), clusters)
    return np.column_stack([vectors, cut, whole]), centres


def cluster_affinity(
    data: Matrix | Rows, request: Request, n_neighbors: int | None, distances: bool
) -> tuple[AffinityClusters, Rows]:
    """Of a matrix, or of sparse rows, which need not be symmetric. The model, and the labels."""
    count = data.shape[0]
    if data.shape != (count, count):
        raise InputError(
            f"X has shape {data.shape}, so it is not square. Give an n×n similarity matrix, or "
            'give points without "precomputed".'
        )
    limits.require_memory(
        8 * 12 * count * request.components,
        f"{request.components:,} eigenvectors of {count:,} rows",
        "Ask for fewer clusters.",
    )
    k = n_neighbors or (default_neighbors(count, request.clusters) if distances else None)
    k = k and min(k, count - 1)
    data = (data.sparse_rows() if isinstance(data, Matrix) else None) or data
    if isinstance(data, Matrix):
        data.require_symmetric("Clustering")
        found = _of_neighbors(data, request, k, distances) if k else _of_matrix(data, request)
    else:
        graph = _nearest_links(data.array, k, distances, diagonal=False) if k else data.array
        found = _of_graph(_tidied(graph), request)
    largest = np.bincount(found.labels[found.labels != STRAY]).argmax()
    labels = np.where(
        found.labels == STRAY, largest if found.hosts is None else found.hosts, found.labels
    )
    numbers = renumbering(labels, request.clusters)
    weights, centres = _weights(found, request.clusters)
    model = AffinityClusters(
        weights, centres, numbers, numbers[largest], k, distances, found.eigenvalues
    )
    return model, ArrayRows(numbers[labels], lazy=data.lazy)
