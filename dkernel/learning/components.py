"""Principal components of the centred matrix, as functions of any point."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.engine.rows import Positions, Rows, like, map_rows
from dkernel.learning.columns import Columns
from dkernel.linalg import symmetric
from dkernel.linalg.eigen import inverse_roots, leading_eigenpairs
from dkernel.lowrank.core import PSD_RTOL, not_semidefinite
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import moments_by_precision

#: An eigenvalue below this share of the uncentred matrix's trace is rounding.
_NOISE = 1e-14
#: The landmarks among which each component's sign is fixed, unless they are all the points.
_SIGNED_BY = 256


def _centred(means: np.ndarray, dtype: np.dtype, block: np.ndarray) -> np.ndarray:
    return (block - means).astype(dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Components:
    #: The centred matrix's eigenvalues, largest first.
    values: np.ndarray
    #: Gives a point's components, but for their `means` over the training points.
    features: FeatureMap
    means: np.ndarray

    def rows(self, inputs: Rows) -> Rows:
        # Where the product needs float64, so does taking off the means.
        uncentred = self.features.rows(inputs, self.features.precision(inputs.dtype))
        centre = partial(_centred, self.means, inputs.dtype)
        return map_rows(centre, uncentred, like=like(inputs.dtype, len(self.values)))


def _axes(centred: np.ndarray, count: int | None, trace: float) -> tuple[np.ndarray, np.ndarray]:
    """The leading eigenpairs that are not rounding."""
    values, vectors = leading_eigenpairs(centred, count)
    if values[-1] < -PSD_RTOL * abs(trace):
        raise not_semidefinite(f"centred, it has the eigenvalue {values[-1]:.3g}")
    real = np.count_nonzero(values > max(_NOISE * trace, -2 * values[-1]))
    return values[:real], vectors[:, :real]


def _signs(rows: np.ndarray) -> np.ndarray:
    """What makes each column's largest entry positive. Of entries that tie, the first counts."""
    sizes = np.abs(rows)
    first = np.argmax(sizes >= (1 - 1e-9) * sizes.max(axis=0), axis=0)
    return np.where(rows[first, np.arange(rows.shape[1])] < 0, -1.0, 1.0)


def _of_all(columns: Columns, count: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    matrix = columns.core()
    means, trace = matrix.mean(axis=1), matrix.trace()
    matrix -= means
    matrix -= (means - means.mean())[:, None]
    values, vectors = _axes(matrix, count, trace)
    # The eigenvectors sum to zero, which rounding spoils for small eigenvalues.
    coefficients = (vectors - vectors.mean(axis=0)) * (_signs(vectors) * inverse_roots(values))
    return values, coefficients, means @ coefficients


def _ones(positions: np.ndarray) -> np.ndarray:
    return np.ones((len(positions), 1))


def _of_landmarks(columns: Columns, count: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    features, n = columns.features, len(columns.inputs)
    ones = map_rows(_ones, Positions(n), like=like(np.float64, 1))
    for moments in moments_by_precision(features, columns.inputs, ones, rough=count is not None):
        gram, means = moments.gram, moments.cross[:, 0] / n
        trace = gram.trace()
        gram -= np.outer(n * means, means)
        symmetric.mirror(gram)
        values, axes = _axes(gram, count, trace)
        sound = len(values) == count and moments.resolves(values, axes, moments.tolerance / 10)
        if sound or not moments.rough:
            break
    coefficients, means = features.coefficients @ axes, means @ axes
    signs = _signs(columns.first_rows(_SIGNED_BY) @ coefficients - means)
    return values, coefficients * signs, means * signs


def principal_components(columns: Columns, count: int | None) -> Components:
    """`count` components, of which those past the rank are zero, or else all that are not."""
    find = _of_all if columns.complete else _of_landmarks
    with columns.algebra():
        values, coefficients, means = find(columns, count)
        if found := columns.resolution():
            found.require_components(values, count)
    if missing := (count or max(len(values), 1)) - len(values):
        values, means = (np.pad(each, (0, missing)) for each in (values, means))
        coefficients = np.pad(coefficients, ((0, 0), (0, missing)))
    sizes = np.sqrt(values / len(columns.inputs))
    return Components(values, columns.expansion(coefficients, sizes), means)
