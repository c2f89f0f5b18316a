"""Kernel PCA (Schölkopf, Smola and Müller, 1998), on landmarks or on the whole matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.engine.rows import Positions, Rows, like, map_rows
from dkernel.errors import InputError
from dkernel.learning import defaults
from dkernel.learning.landmarks import Landmarks
from dkernel.learning.recentring import Shift, recentred
from dkernel.linalg import symmetric
from dkernel.linalg.eigen import inverse_roots, leading_eigenpairs
from dkernel.lowrank.core import PSD_RTOL, not_semidefinite
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import moments_by_precision
from dkernel.lowrank.products import product
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import RandomState, integer, seed

#: An eigenvalue below this share of the uncentred matrix's trace is rounding.
_NOISE = 1e-14
#: The landmarks among which each component's sign is fixed, unless they are all the points.
_SIGNED_BY = 256


def _centred(means: np.ndarray, dtype: np.dtype, block: np.ndarray) -> np.ndarray:
    return (block - means).astype(dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Components:
    """Principal components, as functions of any point."""

    #: The centred matrix's eigenvalues, largest first.
    values: np.ndarray
    #: Gives a point's components, but for their `means` over the training points.
    features: FeatureMap
    means: np.ndarray
    landmark_indices: np.ndarray
    #: What points go through before `features`.
    shift: Shift | None

    def rows(self, inputs: Rows) -> Rows:
        """The components of some points or, without a kernel, of similarities to the landmarks."""
        return self.of_shifted(self.shift.rows(inputs) if self.shift else inputs)

    def of_shifted(self, inputs: Rows) -> Rows:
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


def _of_all(landmarks: Landmarks, count: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    matrix = landmarks.core()
    means = matrix.mean(axis=1)
    trace = matrix.trace()
    matrix -= means
    matrix -= (means - means.mean())[:, None]
    values, vectors = _axes(matrix, count, trace)
    # The eigenvectors sum to zero, which rounding spoils for small eigenvalues.
    coefficients = (vectors - vectors.mean(axis=0)) * (_signs(vectors) * inverse_roots(values))
    return values, coefficients, means @ coefficients


def _ones(positions: np.ndarray) -> np.ndarray:
    return np.ones((len(positions), 1))


def _of_landmarks(
    landmarks: Landmarks, count: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    features = landmarks.features
    n = len(landmarks.inputs)
    ones = map_rows(_ones, Positions(n), like=like(np.float64, 1))
    for moments in moments_by_precision(features, landmarks.inputs, ones, rough=count is not None):
        gram = moments.gram
        means = moments.cross[:, 0] / n
        trace = gram.trace()
        symmetric.subtract_outer(gram, means, n)  # (F − 1 mᵀ)ᵀ (F − 1 mᵀ) = Fᵀ F − n m mᵀ
        symmetric.mirror(gram)
        values, axes = _axes(gram, count, trace)
        sound = len(values) == count and moments.resolves(values, axes, moments.tolerance / 10)
        if sound or not moments.rough:
            break
    coefficients = product(features.coefficients, axes)
    means = means @ axes
    signs = _signs(landmarks.first_rows(_SIGNED_BY) @ coefficients - means)
    return values, coefficients * signs, means * signs


def fit_pca(
    matrix: Matrix,
    n_components: int | None = None,
    *,
    n_columns: int = defaults.N_COLUMNS,
    method: str = defaults.METHOD,
    random_state: RandomState = 0,
) -> tuple[Components, Rows]:
    """The model, and the components of the matrix's own rows, which are not yet computed.

    Components past the rank are zero. Without `n_components`, it gives all that are not.
    """
    most = integer("n_columns", n_columns)
    count = n_components
    if count is not None:
        count = min(integer("n_components", count, alternative="None"), matrix.shape[0])
        if count > most:
            raise InputError(f"n_components={count} needs as many columns. Raise n_columns.")
    shift, shifted = recentred(matrix)
    landmarks = Landmarks(shifted, most, method, seed(random_state))
    find = _of_all if landmarks.complete else _of_landmarks
    with landmarks.algebra():
        values, coefficients, means = find(landmarks, count)
        if found := landmarks.resolution():
            found.require_components(values, count)
    if missing := (count or max(len(values), 1)) - len(values):
        values = np.pad(values, (0, missing))
        means = np.pad(means, (0, missing))
        coefficients = np.pad(coefficients, ((0, 0), (0, missing)))
    features = landmarks.expansion(coefficients, np.sqrt(values / matrix.shape[0]))
    model = Components(values, features, means, landmarks.sample.indices, shift)
    return model, model.of_shifted(landmarks.inputs)
