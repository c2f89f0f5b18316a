"""A preconditioner for W + diag(noise): a low-rank factor, and neighbours for what it misses.

With W ≈ F Fᵀ, the residual R = W − F Fᵀ + diag(noise) has little reach. Row i of the sparse factor
G, with Gᵀ G ≈ R⁻¹, regresses row i on its most similar earlier rows, in a random order (Vecchia,
1988). By Woodbury's identity, (R + F Fᵀ)⁻¹ ≈ Gᵀ (I − B Bᵀ) G, where B = G F V (I + Λ)^(−1/2)
and V Λ Vᵀ = (G F)ᵀ G F.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dkernel.backend.embedding import Embedding, Key
from dkernel.backend.search import NO_INDEX, DenseIndex, TopK
from dkernel.engine import limits
from dkernel.engine.bands import in_bands, on_threads
from dkernel.engine.executor import run
from dkernel.engine.nodes import merged
from dkernel.engine.passes import add, sample_positions
from dkernel.engine.results import collect
from dkernel.linalg.eigen import inverse_roots, leading_eigenpairs
from dkernel.matrices.kernels import DistanceKernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from dkernel.matrices.matrix import Matrix

#: The factor's columns, and the most values in it.
_COLUMNS, _FACTOR_VALUES = 256, 1 << 25
#: The earlier rows that a row is regressed on. They are sought among twice as many neighbours.
_NEIGHBORS = 30
_CANDIDATES = 2 * _NEIGHBORS
#: The values gathered for the small systems of one call, which then stay in the cache.
_BATCH_VALUES = 1 << 18
#: Points of more values than this are not held, and their entries come from a sweep.
_POINT_VALUES = 1 << 26
_GRAM_ROWS = 4096

#: For some rows, the entries among each one's group.
GroupEntries = Callable[[slice], np.ndarray]


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """Applies Gᵀ (I − B Bᵀ) G."""

    root: csr_array
    correction: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        whitened = self.root @ vectors
        whitened -= self.correction @ (self.correction.T @ whitened)
        return self.root.T @ whitened

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        """Some of its diagonal entries."""
        columns = self.root.T.tocsr()[rows]
        return (columns**2).sum(axis=1) - np.square(columns @ self.correction).sum(axis=1)


def precondition(matrix: Matrix, noise: np.ndarray, seed: int) -> Preconditioner:
    """For a symmetric matrix, and a positive addition to each entry of its diagonal."""
    from scipy.sparse import csr_array

    count = matrix.shape[0]
    width = max(1, min(_COLUMNS, count // 4, _FACTOR_VALUES // count))
    limits.require_memory(
        8 * count * (2 * width + 8 * _NEIGHBORS),
        f"The preconditioner of {count:,} rows",
        "Solve with an approximation's factor instead.",
    )
    factor = _factor(matrix, width, seed)
    groups, real, entries = _groups(matrix, seed)
    values = np.empty(groups.shape)
    size = groups.shape[1]
    batch = max(_BATCH_VALUES // (size * (width + matrix.point_width)), 1)

    def fill(band: slice) -> None:
        for span in limits.spans(band.start, band.stop, batch):
            rows = slice(*span)
            members = factor[groups[rows]]
            residuals = entries(rows) - members @ members.swapaxes(1, 2)
            values[rows] = _root_rows(residuals, noise[groups[rows]], real[rows])

    in_bands("precondition", fill, count, count * size**2 * (width + matrix.point_width + 200))
    starts = np.arange(0, groups.size + 1, size)
    root = csr_array((values.ravel(), groups.ravel(), starts), (count, count))
    root.eliminate_zeros()
    whitened = np.empty_like(factor)

    def whiten(band: slice) -> None:
        whitened[band] = root[band] @ factor

    in_bands("precondition", whiten, count, 4 * root.nnz * width)
    values, axes = leading_eigenpairs(_gram(whitened))
    # Below 1e-12, 1 − |B v|² = 1 / (1 + λ) would be rounding, and could fall below zero.
    scales = np.sqrt((1 - 1e-12) / (1 + values.clip(1e-13 * values[0])))
    return Preconditioner(root, _times(whitened, axes * scales))


def _gram(rows: np.ndarray) -> np.ndarray:
    parts = [rows[slice(*span)] for span in limits.spans(0, len(rows), _GRAM_ROWS)]
    calls = [partial(np.matmul, part.T, part) for part in parts]
    return np.sum(on_threads("precondition", calls, rows.size * rows.shape[1] / 2), axis=0)


def _times(rows: np.ndarray, square: np.ndarray) -> np.ndarray:
    """Replace `rows` with rows @ square."""

    def fill(band: slice) -> None:
        rows[band] = rows[band] @ square

    in_bands("precondition", fill, len(rows), rows.size * len(square))
    return rows


def _factor(matrix: Matrix, width: int, seed: int) -> np.ndarray:
    """Nyström's F, on uniform landmarks. What they miss is local, which the neighbours mend."""
    landmarks = matrix.subset(sample_positions(matrix.shape[0], width, seed))
    values, vectors = leading_eigenpairs(matrix.block(landmarks, landmarks))
    # Noise that has pushed one eigenvalue below zero has pushed others as far above it.
    sound = values > max(100 * matrix.rounding * values[0], -10 * values[-1])
    (columns,) = collect("factor", matrix.subset_columns(landmarks))
    return _times(np.array(columns), vectors * inverse_roots(np.where(sound, values, 0)))


def _candidates(points: np.ndarray, power: float, order: np.ndarray) -> np.ndarray:
    """Each row's nearest among the first rows of an order, of which at least half precede it."""
    similar = np.full((len(points), _CANDIDATES), NO_INDEX)
    embedding = Embedding(Key.SQUARES if power == 2 else Key.MINKOWSKI, power)

    def fill(index: DenseIndex, listed: np.ndarray, rows: np.ndarray, band: slice) -> None:
        best = TopK.empty(len(rows[band]), min(_CANDIDATES, len(listed)))
        index.top_k(points[rows[band]], best, listed)
        similar[rows[band], : best.indices.shape[1]] = best.indices

    end = len(points)
    while end:
        start = end // 2 if end > _CANDIDATES else 0
        listed = np.sort(order[:end])
        search = partial(fill, DenseIndex(embedding, points[listed]), listed, order[start:end])
        in_bands("precondition", search, end - start, (end - start) * end * points.shape[1])
        end = start
    return np.where(similar == NO_INDEX, np.arange(len(points))[:, None], similar)


def _earlier(similar: np.ndarray, turn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row followed by its most similar earlier rows, and which of those places are filled."""
    later = turn[similar] >= turn[:, None]
    places = np.argsort(later, axis=1, kind="stable")[:, :_NEIGHBORS]
    groups = np.hstack([np.arange(len(turn))[:, None], np.take_along_axis(similar, places, axis=1)])
    real = np.hstack([np.ones((len(turn), 1), bool), ~np.take_along_axis(later, places, axis=1)])
    return groups, real


def _groups(matrix: Matrix, seed: int) -> tuple[np.ndarray, np.ndarray, GroupEntries]:
    """`_earlier` for a random order, and the entries among each group."""
    count = matrix.shape[0]
    turn = np.random.default_rng(seed).permutation(count)
    kernel = matrix.kernel
    if isinstance(kernel, DistanceKernel) and count * matrix.point_width <= _POINT_VALUES:
        points = matrix.subset(np.arange(count)).points
        if isinstance(points, np.ndarray):
            groups, real = _earlier(_candidates(points, kernel.power, np.argsort(turn)), turn)
            return groups, real, lambda rows: kernel.within(points[groups[rows]])
    similar = np.empty((1, 0), np.int64)
    if count > 1:
        (similar,) = collect("neighbors", matrix.neighbor_rows(min(_CANDIDATES, count - 1))[1])
    groups, real = _earlier(similar, turn)
    return groups, real, _gather(matrix, groups).__getitem__


def _pick(rows: np.ndarray, columns: np.ndarray, left: int, cell: np.ndarray) -> np.ndarray:
    """cell[row, column − left] for each row's columns, and zero for those of other cells."""
    inside = (columns >= left) & (columns < left + cell.shape[1])
    return np.where(inside, cell[rows[:, None], np.where(inside, columns - left, 0)], 0)


def _gather(matrix: Matrix, groups: np.ndarray) -> np.ndarray:
    """The entries among each group's rows, from one pass over the matrix."""
    size = groups.shape[1]
    limits.require_memory(
        groups.size * size * matrix.dtype.itemsize,
        f"The preconditioner of {len(groups):,} rows",
        "Solve with an approximation's factor instead.",
    )
    grid = matrix.grid()
    grid.require_plannable()
    entries = np.empty((groups.size, size), grid.dtype)
    members = groups.ravel()
    for strip in grid.spans(0):
        places = np.flatnonzero((members >= strip[0]) & (members < strip[1]))
        wanted = members[places] - strip[0], groups[places // size].astype(np.int32)
        picks = [
            grid.call("gather-entries", partial(_pick, *wanted), strip, span, span[0], work=10)
            for span in grid.spans(1)
        ]
        entries[places] = run([merged("gather-entries", add, picks)])[0]
    return entries.reshape(-1, size, size)


def _root_rows(residuals: np.ndarray, noise: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Rows of G: the first column of each small system's inverse, over the root of its top."""
    residuals *= real[:, :, None] & real[:, None, :]
    diagonals = np.einsum("gii->gi", residuals)
    diagonals[...] = np.maximum(diagonals, 0) * (1 + 1e-10) + noise
    first = np.zeros((*real.shape, 1))
    first[:, 0] = 1
    columns = np.linalg.solve(residuals, first)[..., 0]
    # A definite system has a top entry of at least 1 / diagonal. Any other gets Jacobi's row.
    indefinite = ~(columns[:, 0] * diagonals[:, 0] > 0.99)
    columns[indefinite] = first[indefinite, :, 0] / diagonals[indefinite, :1]
    return columns / np.sqrt(columns[:, :1])
