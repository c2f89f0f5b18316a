"""The eigenvectors of the degree-normalised approximation, after Fowlkes et al. (2004).

With W ≈ F Fᵀ, the degrees are d = F (Fᵀ1), raised to the diagonal of W where they fall below it.
If Fᵀ diag(d)⁻¹ F = U Λ Uᵀ, then V = diag(d)^(−1/2) F U Λ^(−1/2) has orthonormal columns, and
V Λ Vᵀ approximates the normalised matrix. The paper's formula gives the same V.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import Rows
from dkernel.linalg import symmetric
from dkernel.linalg.blas import one_blas_thread
from dkernel.linalg.eigen import inverse_roots, principal_axes
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import Reweighting, moments_by_precision

#: The relative residual that rounding may add to an eigenpair, by the size of the points' type.
_RTOL = {4: 1e-4, 8: 1e-6}


def _inverse_degrees(degrees: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    return inverse_roots(np.maximum(degrees, diagonal)) ** 2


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
        by_degree = Reweighting(totals, _inverse_degrees)
        passes = moments_by_precision(
            features, points, weights=diagonal, reweigh=by_degree, dtype=points.dtype
        )
        for moments in passes:
            symmetric.mirror(moments.gram)
            values, axes = principal_axes(moments.gram, count)
            if moments.resolves(values, axes, _RTOL[points.dtype.itemsize]):
                break
        both = np.column_stack([totals, axes * inverse_roots(values)])
        return Normalised(values, axes, features.then(both))
