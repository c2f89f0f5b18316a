"""Exact norms of the residual W − F Fᵀ. Each measure gives (the residual's norm, W's norm)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.engine.blocks import Block
from dkernel.engine.passes import reduce_rows
from dkernel.engine.persist import persist
from dkernel.engine.rows import Positions, Rows, like, map_rows
from dkernel.lowrank.core import out_of_range
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.reductions import EntryReduction, State
from dkernel.matrices.tall import as_type, combination, inner

#: The width of a Lanczos block, the most steps, and the relative change at which they end.
_WIDTH, _STEPS, _SETTLED = 16, 100, 1e-10


@dataclass(frozen=True)
class _ResidualSquares(EntryReduction):
    """Σ(W − F Fᵀ)² and ΣW². The residual is formed, since expanding its norm would cancel.

    Only the totals are wanted, so the first of some rows takes their whole share.
    """

    def empty(self, rows: int) -> State:
        return (np.zeros((rows, 2)),)

    def absorb(self, state: State, entries: np.ndarray, rows: Block, columns: Block) -> None:
        state[0][0] += self._sums(entries, rows, columns)

    def absorb_both(
        self, state: State, other: State, entries: np.ndarray, rows: Block, columns: Block
    ) -> None:
        state[0][0] += 2 * self._sums(entries, rows, columns)

    def _sums(self, entries: np.ndarray, rows: Block, columns: Block) -> np.ndarray:
        residual = rows.arrays[0] @ columns.arrays[0].T
        residual -= entries
        return np.array([np.vdot(residual, residual), np.vdot(entries, entries)])


def frobenius(matrix: Matrix, factor: Rows) -> tuple[float, float]:
    arguments = [as_type(factor)], [like(np.float64, 2)], factor.width + 8, np.float64
    (sums,) = matrix.reduce("error", _ResidualSquares(), *arguments)
    totals = reduce_rows("error", partial(np.sum, axis=0), sums)
    if not np.isfinite(totals).all():
        raise out_of_range()
    return tuple(np.sqrt(totals))


def residual_diagonal(factor: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """In size, since rounding can leave it below zero."""
    return np.abs(diagonal - squared_lengths(factor))


def _traces(factor: np.ndarray, diagonal: np.ndarray) -> tuple[float, float]:
    return residual_diagonal(factor, diagonal).sum(), np.abs(diagonal).sum()


def trace(matrix: Matrix, factor: Rows) -> tuple[float, float]:
    """The residual is positive semidefinite, so its trace is its nuclear norm."""
    return reduce_rows("trace-error", _traces, as_type(factor), matrix.diagonal_rows())


def _combine(*terms: tuple[Rows, np.ndarray]) -> Rows:
    return persist(combination(*terms), "lanczos-step")


def _start(positions: np.ndarray) -> np.ndarray:
    return np.random.default_rng(positions[0]).standard_normal((len(positions), _WIDTH))


def _spectral_norm(matrix: Matrix, factor: Rows | None, noise: float) -> float:
    """Block Lanczos, whose extreme Ritz values do not need the blocks to stay orthogonal."""
    block = persist(map_rows(_start, Positions(matrix.shape[0]), like=like(np.float64, _WIDTH)))
    projection, norm, previous, spanned = np.zeros((0, 0)), 0.0, None, 0
    for _ in range(_STEPS):
        lengths, axes = np.linalg.eigh(inner(block, block))
        alive = lengths > max(1e-12 * lengths[-1], max(noise, 1e-7 * norm) ** 2 * bool(spanned))
        if not alive.any() or spanned >= matrix.shape[0]:
            break
        lengths, axes = np.sqrt(lengths[alive]), axes[:, alive]
        basis = _combine((block, axes / lengths))
        terms = [(matrix.product_rows(basis), np.eye(basis.width))]
        terms += [(factor, -inner(factor, basis))] if factor else []
        projection = np.pad(projection, (0, basis.width))
        if previous:
            terms.append((previous, -axes * lengths))
            projection[spanned:, spanned - previous.width : spanned] = (axes * lengths).T
        image = _combine(*terms)
        projection[spanned:, spanned:] = along = inner(basis, image)
        before, norm = norm, float(np.abs(np.linalg.eigvalsh(projection)).max())
        if norm - before <= max(_SETTLED * norm, noise):
            break
        block = _combine((image, np.eye(basis.width)), (basis, -along))
        previous, spanned = basis, spanned + basis.width
    return norm


def spectral(matrix: Matrix, factor: Rows) -> tuple[float, float]:
    matrix.verify_symmetry()
    whole = _spectral_norm(matrix, None, 0)
    return _spectral_norm(matrix, persist(as_type(factor), "factor"), 1e-16 * whole), whole


NORMS = {"fro": frobenius, "trace": trace, "spectral": spectral}
