"""Exact norms of the residual W − F S Fᵀ. Each measure gives (the residual's norm, W's norm).

S is the diagonal of `signs`. Where they are None it is the identity, and the residual semidefinite.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.engine.blocks import Block
from dkernel.engine.passes import reduce_rows
from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows, like
from dkernel.errors import InputError
from dkernel.lowrank.core import out_of_range
from dkernel.matrices.krylov import Operator, block_krylov
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.reductions import EntryReduction, State
from dkernel.matrices.tall import as_type, combination, inner

#: A Ritz value's error is about the square of its residual, over the gap to the next.
_SPECTRAL_TOL = 1e-6


def signed(factor: np.ndarray, signs: np.ndarray | None) -> np.ndarray:
    """F S."""
    return factor if signs is None else factor * signs.astype(factor.dtype)


@dataclass(frozen=True, eq=False)
class _ResidualSquares(EntryReduction):
    """Σ(W − F S Fᵀ)² and ΣW². The residual is formed, since expanding its norm would cancel.

    Only the totals are wanted, so the first of some rows takes their whole share.
    """

    signs: np.ndarray | None

    def empty(self, rows: int) -> State:
        return (np.zeros((rows, 2)),)

    def absorb(self, state: State, entries: np.ndarray, rows: Block, columns: Block) -> None:
        state[0][0] += self._sums(entries, rows, columns)

    def absorb_both(
        self, state: State, other: State, entries: np.ndarray, rows: Block, columns: Block
    ) -> None:
        state[0][0] += 2 * self._sums(entries, rows, columns)

    def _sums(self, entries: np.ndarray, rows: Block, columns: Block) -> np.ndarray:
        residual = signed(rows.arrays[0], self.signs) @ columns.arrays[0].T
        residual -= entries
        return np.array([np.vdot(residual, residual), np.vdot(entries, entries)])


def frobenius(matrix: Matrix, factor: Rows, signs: np.ndarray | None) -> tuple[float, float]:
    arguments = [as_type(factor)], [like(np.float64, 2)], factor.width + 8, np.float64
    (sums,) = matrix.reduce("error", _ResidualSquares(signs), *arguments)
    totals = reduce_rows("error", partial(np.sum, axis=0), sums)
    if not np.isfinite(totals).all():
        raise out_of_range()
    return tuple(np.sqrt(totals))


def residual_diagonal(
    signs: np.ndarray | None, factor: np.ndarray, diagonal: np.ndarray
) -> np.ndarray:
    """In size, since rounding can leave it below zero."""
    return np.abs(diagonal - np.einsum("ij,ij->i", signed(factor, signs), factor))


def _traces(factor: np.ndarray, diagonal: np.ndarray) -> tuple[float, float]:
    return residual_diagonal(None, factor, diagonal).sum(), np.abs(diagonal).sum()


def trace(matrix: Matrix, factor: Rows, signs: np.ndarray | None) -> tuple[float, float]:
    """A semidefinite residual's trace is its nuclear norm."""
    if signs is not None:
        raise InputError(
            "The matrix is not positive semidefinite, so the residual's trace is no norm. Use "
            'norm="fro" or norm="spectral".'
        )
    return reduce_rows("trace-error", _traces, as_type(factor), matrix.diagonal_rows())


def _spectral_norm(apply: Operator, n: int, noise: float = 0) -> float:
    return abs(block_krylov(apply, n, 1, _SPECTRAL_TOL, by_magnitude=True, atol=noise).values[0])


def spectral(matrix: Matrix, factor: Rows, signs: np.ndarray | None) -> tuple[float, float]:
    matrix.verify_symmetry()
    factor = persist(as_type(factor), "factor")

    def residual(block: Rows) -> Rows:
        weights = signed(inner(block, factor), signs).T
        return combination((matrix.product_rows(block), np.eye(block.width)), (factor, -weights))

    whole = _spectral_norm(matrix.product_rows, len(factor))
    return _spectral_norm(residual, len(factor), 1e-15 * whole), whole


NORMS = {"fro": frobenius, "trace": trace, "spectral": spectral}
