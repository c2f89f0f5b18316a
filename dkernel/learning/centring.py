"""The leading eigenpairs of a matrix without its row and column means, by passes over it."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows
from dkernel.errors import AccuracyWarning
from dkernel.matrices.krylov import block_krylov
from dkernel.matrices.matrix import Matrix

#: Below this share of the largest, an eigenvalue is lost in rounding, by the size of the type.
_NEGLIGIBLE = {4: 1e-5, 8: 1e-9}


@dataclass(frozen=True, eq=False)
class CentredPairs:
    """Of H W H, with H = I − 1 1ᵀ / n. Only those whose eigenvalues are clearly positive."""

    values: np.ndarray
    vectors: np.ndarray
    #: H W H times the vectors.
    images: np.ndarray


def centred_pairs(
    matrix: Matrix,
    product: Callable[[Rows], Rows],
    count: int,
    rtol: float,
    start: Rows | None,
    largest: float,
    seed: int = 0,
) -> CentredPairs:
    """W is the matrix or a function of its entries, of about `largest`. `product` multiplies by it.

    Each residual is within `rtol` of its own eigenvalue.
    """
    n = matrix.shape[0]

    def apply(block: Rows) -> Rows:
        (vectors,) = collect("vectors", block)
        vectors = vectors - vectors.mean(axis=0)
        (sums,) = collect("product", product(ArrayRows(vectors.astype(matrix.dtype))))
        sums = sums.astype(np.float64)
        return ArrayRows(sums - sums.mean(axis=0))

    # Independent roundings of n² entries make a matrix of about this norm.
    noise = 8 * float(np.finfo(matrix.dtype).eps) * largest * np.sqrt(n)
    negligible = _NEGLIGIBLE[matrix.dtype.itemsize]
    pairs = block_krylov(
        apply,
        n,
        count,
        negligible,
        rtol,
        start,
        seed=seed,
        verify=matrix.verify_symmetry,
        atol=noise,
    )
    if not pairs.converged:
        warnings.warn(
            f"The components still have a residual of {pairs.residuals.max():.1e} of the largest "
            "eigenvalue, since the eigenvalues lie close together. Ask for more components.",
            AccuracyWarning,
            stacklevel=2,
        )
    real = np.count_nonzero(pairs.values > max(noise, negligible * pairs.values[0] / 10))
    vectors, images = (e[:, :real] for e in collect("eigenvectors", pairs.vectors, pairs.images))
    return CentredPairs(pairs.values[:real], vectors - vectors.mean(axis=0), images)
