"""The eigenvectors of the degree-normalised approximation, after Fowlkes et al. (2004).

With W ≈ F Fᵀ, the degrees are d = F (Fᵀ1), raised to the diagonal of W where they fall below it.
If Fᵀ diag(d)⁻¹ F = U Λ Uᵀ, then V = diag(d)^(−1/2) F U Λ^(−1/2) has orthonormal columns, and
V Λ Vᵀ approximates the normalised matrix. The paper's formula gives the same V.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import Rows, like, map_rows
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.features import FeatureMap, gram, inverse_roots, principal_axes

#: The shorter way is taken from this many rows for each column, if its rounding is below this.
_ROWS_EACH, _NOISE = 50, 1e-6


def _normalised_factor(totals: np.ndarray, factor: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    degrees = np.maximum(factor @ totals.astype(factor.dtype), diagonal)
    return factor * inverse_roots(degrees).astype(factor.dtype)[:, None]


def _normalised_gram(rows: Rows, totals: np.ndarray, diagonal: Rows) -> np.ndarray:
    scaled = partial(_normalised_factor, totals)
    return gram(map_rows(scaled, rows, diagonal, like=like(rows.dtype, rows.width)), rows.dtype)


@dataclass(frozen=True, eq=False)
class Normalised:
    """The leading eigenpairs of the normalised matrix, for its own points and for new ones."""

    #: Λ, largest first.
    values: np.ndarray
    #: U.
    axes: np.ndarray
    #: Gives a point's degree, and then its row of F U Λ^(−1/2).
    features: FeatureMap


def normalise(features: FeatureMap, points: Rows, diagonal: Rows, count: int | None) -> Normalised:
    """At most `count` leading eigenpairs, from two passes over the points."""
    sums = partial(np.sum, axis=0, dtype=np.float64)
    columns = features.similarity_rows(points)
    with one_blas_thread():
        totals = reduce_rows("degrees", sums, columns, work=columns.width) @ features.coefficients
        # Forming F costs as much as its Gram matrix. Tᵀ (Cᵀ C) T does without it, but magnifies
        # the rounding twice over.
        root, magnified = features.coefficients, columns.width * features.magnification**2
        if (
            len(points) > _ROWS_EACH * len(root)
            and magnified * np.finfo(columns.dtype).eps < _NOISE
        ):
            inner = root.T @ _normalised_gram(columns, root @ totals, diagonal) @ root
        else:
            factor = features.rows(points, features.precision(points.dtype))
            inner = _normalised_gram(factor, totals, diagonal)
        values, axes = principal_axes(inner, count)
        both = np.column_stack([totals, axes * inverse_roots(values)])
        return Normalised(values, axes, features.then(both))
