"""The leading eigenpairs of a sparse graph's normalised matrix, D^(−1/2) W D^(−1/2).

They crowd within as little as 1e-6 of 1, so finding them takes hundreds of products, each of which
is cheap. Chebyshev-filtered subspace iteration (Zhou, Saad, Tiago and Chelikowsky, 2006) does
nothing between products but a three-term recurrence, and misses no copy of a repeated eigenvalue.
"""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dkernel.backend.chebyshev import PANEL, Chebyshev
from dkernel.engine.bands import in_threads
from dkernel.errors import AccuracyWarning
from dkernel.linalg.blas import one_blas_thread
from dkernel.linalg.eigen import Eigenpairs, leading_eigenpairs
from dkernel.lowrank.products import column_products, product

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: Up to this many rows, and this many for each vector, a dense solver is faster.
_DENSE_ROWS, _DENSE_ROWS_EACH = 300, 4
#: The iteration ends once residuals are this share of the gap to the block's last eigenvalue,
#: which bounds the part of each vector that lies in eigenvectors beyond the block.
_TOL = 0.05
#: Rounding hides a residual below this, by the size of the type.
_LEAST_RESIDUAL = {4: 2e-6, 8: 1e-7}
#: A filter magnifies the eigenvalue 1 by at most e to this power, or rounding would swamp the rest.
_MOST_GAIN = 8.0
_FIRST_DEGREE, _MOST_DEGREE, _MOST_ROUNDS = 12, 2000, 40
#: The rows that are sorted by length together.
_RUN = 4096
#: float32 resolves eigenvalues while the block spans more than this.
_SINGLE_SPAN = 1e-3


def _filtered(matrix: csr_array, block: np.ndarray, degree: int, edge: float) -> np.ndarray:
    """The block times a polynomial in the matrix that is small from −1 to `edge`."""
    polynomial = Chebyshev(matrix, -1, edge, degree, block.dtype)
    out = np.empty_like(block)

    def fill(first: int) -> None:
        panel = slice(first, first + PANEL)
        out[:, panel] = polynomial(block[:, panel])

    pieces = [partial(fill, first) for first in range(0, block.shape[1], PANEL)]
    in_threads("filter", pieces, degree * matrix.nnz * block.shape[1])
    return out


def _rayleigh_ritz(matrix: csr_array, block: np.ndarray) -> tuple[np.ndarray, ...]:
    """The Ritz values, largest first, the vectors, and the lengths of their residuals."""
    # T₁(A) = A. With A − I in its place, the residuals' squares do not cancel near 1.
    images = _filtered(matrix, block, 1, 1.0) - block
    inner = column_products(np.hstack([block, images], dtype=np.float64))
    (gram, projected), (_, squares) = (np.hsplit(half, 2) for half in np.vsplit(inner, 2))
    lengths = np.sqrt(gram.diagonal())
    sizes, axes = np.linalg.eigh(gram / np.outer(lengths, lengths))
    whitening = axes / np.sqrt(sizes.clip(1e-15)) / lengths[:, None]
    values, rotation = leading_eigenpairs(whitening.T @ (projected + projected.T) @ whitening / 2)
    rotation = whitening @ rotation
    residuals = np.sqrt(((squares @ rotation * rotation).sum(axis=0) - values**2).clip(0))
    return 1 + values, product(block, rotation), residuals


def _iterate(matrix: csr_array, count: int, width: int, seed: int) -> Eigenpairs:
    vectors = np.random.default_rng(seed).random((matrix.shape[0], width), np.float32) - 0.5
    edge = 0.7
    degree = _FIRST_DEGREE
    for _ in range(_MOST_ROUNDS):
        block = vectors.astype(np.float32 if 1 - edge > _SINGLE_SPAN else np.float64, copy=False)
        values, vectors, residuals = _rayleigh_ritz(matrix, _filtered(matrix, block, degree, edge))
        span = max(1 - values[-1], 1e-12)
        # Where the last values are all but equal, any vectors among theirs will do.
        gaps = np.maximum(values[:count] - values[-1], (values[1] - values[-1]) / 20 + 1e-12)
        # A value errs by about residual² / gap. Unless that is small beside the first unwanted
        # value's distance from 1, as it may not be on a long chain, their vectors are still mixed.
        scales = np.sqrt(gaps * gaps.clip(max=max(1 - values[count], 1e-12)))
        allowed = np.maximum(_TOL * scales, _LEAST_RESIDUAL[block.itemsize])
        if (excess := np.max(residuals[:count] / allowed)) <= 1:
            break
        edge = min(max(1 - span, -0.9), 1 - 1e-12)
        # The filter grows as exp(degree × acosh) of an eigenvalue's place beyond the interval.
        fastest, slowest = (math.acosh(1 + 2 * gap / (1 + edge)) for gap in (1 - edge, gaps[-1]))
        degree = math.ceil(min(math.log(3 * excess) / slowest, _MOST_GAIN / fastest, _MOST_DEGREE))
    else:
        warnings.warn(
            f"The graph's eigenvectors still have a residual of {residuals[:count].max():.1e}, so "
            "clusters may be cut in the wrong place. Link each row to more neighbours.",
            AccuracyWarning,
            stacklevel=2,
        )
    return values, vectors


def graph_eigenpairs(matrix: csr_array, count: int, seed: int) -> Eigenpairs:
    """The `count` leading eigenpairs of a symmetric matrix whose spectrum is within ±1.

    A few more follow them, which are less accurate.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    size = matrix.shape[0]
    width = PANEL * math.ceil((1.15 * count + 4) / PANEL)
    with one_blas_thread():
        if size <= max(_DENSE_ROWS, _DENSE_ROWS_EACH * width):
            return leading_eigenpairs(matrix.toarray(), width)
        order = reverse_cuthill_mckee(matrix, symmetric_mode=True)  # keeps neighbours in the cache
        # Runs of equally long rows let the CPU foresee where each loop ends.
        order = order[np.lexsort((np.diff(matrix.indptr)[order], np.arange(size) // _RUN))]
        values, vectors = _iterate(matrix[order][:, order], count, width, seed)
    return values, vectors[np.argsort(order)]
