"""Kernel PCA (Schölkopf, Smola and Müller, 1998), on landmarks, by passes, or whole."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.engine.persist import persist
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Positions, Rows, like, map_rows
from dkernel.errors import AccuracyWarning, InputError
from dkernel.learning import defaults
from dkernel.learning.centring import centred_pairs
from dkernel.learning.landmarks import Landmarks
from dkernel.learning.recentring import Shift, recentred
from dkernel.linalg import symmetric
from dkernel.linalg.blas import one_blas_thread
from dkernel.linalg.eigen import inverse_roots, leading_eigenpairs
from dkernel.lowrank.core import PSD_RTOL
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import moments_by_precision
from dkernel.lowrank.products import product
from dkernel.lowrank.refinement import (
    EIGENVALUE_RTOL,
    RESIDUAL_RTOL,
    estimate_shortfall,
    too_few_columns,
)
from dkernel.matrices.krylov import start_width
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import RandomState, integer, seed

#: An eigenvalue below this share of the uncentred matrix's trace is rounding.
_NOISE = 1e-14
#: The landmarks among which each component's sign is fixed, unless they are all the points.
_SIGNED_BY = 256
#: If all components are asked for: so many are checked, and if they fall short, a matrix of up to
#: so many rows is decomposed whole.
_CHECKED, _WHOLE_ROWS = 10, 4096
#: With at most so many values in a block of vectors, passes over stored entries cost less than a
#: fit to the default columns would.
_FEW_VALUES = 1 << 17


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


def _axes(centred: np.ndarray, count: int | None, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The leading eigenpairs that are positive, and are not rounding in a matrix of that size."""
    values, vectors = leading_eigenpairs(centred, count)
    # Slightly negative values show how far rounding reaches. Others belong to the matrix.
    noise = max(_NOISE * size, -2 * values[-1] if values[-1] > -PSD_RTOL * size else 0)
    real = np.count_nonzero(values > noise)
    if not real and centred.trace() < -PSD_RTOL * size:
        raise _no_components()
    return values[:real], vectors[:, :real]


def _no_components() -> InputError:
    return InputError(
        "The centred matrix has no positive eigenvalue, so it has no components. If it holds "
        'distances, use ClassicalMDS with metric="precomputed".'
    )


def _signed_axes(
    gram: np.ndarray, signs: np.ndarray, count: int | None, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Of F S Fᵀ, where Fᵀ F = Rᵀ R. If R S Rᵀ = Q Λ Qᵀ, the components are F S Rᵀ Q Λ^(−1/2)."""
    squares, rotation = leading_eigenpairs(gram)
    root = rotation * np.sqrt(squares.clip(0))
    values, vectors = _axes(product(root.T * signs, root), count, size)
    return values, signs[:, None] * product(root, vectors) * inverse_roots(values)


def signs_of(rows: np.ndarray) -> np.ndarray:
    """What makes each column's largest entry positive. Of entries that tie, the first counts."""
    sizes = np.abs(rows)
    first = np.argmax(sizes >= (1 - 1e-9) * sizes.max(axis=0), axis=0)
    return np.where(rows[first, np.arange(rows.shape[1])] < 0, -1.0, 1.0)


def _of_all(landmarks: Landmarks, count: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from scipy.linalg import norm  # which does not overflow

    matrix = landmarks.core()
    means = matrix.mean(axis=1)
    size = max(matrix.trace(), norm(matrix.ravel()))
    matrix -= means
    matrix -= (means - means.mean())[:, None]
    values, vectors = _axes(matrix, count, size)
    # The eigenvectors sum to zero, which rounding spoils for small eigenvalues.
    coefficients = (vectors - vectors.mean(axis=0)) * (signs_of(vectors) * inverse_roots(values))
    return values, coefficients, means @ coefficients


def _ones(positions: np.ndarray) -> np.ndarray:
    return np.ones((len(positions), 1))


def _of_landmarks(
    landmarks: Landmarks, count: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    features = landmarks.features
    n = len(landmarks.inputs)
    ones = map_rows(_ones, Positions(n), like=like(np.float64, 1))
    rough = count is not None and features.signs is None
    for moments in moments_by_precision(features, landmarks.inputs, ones, rough=rough):
        gram = moments.gram
        means = moments.cross[:, 0] / n
        trace = gram.trace()
        symmetric.subtract_outer(gram, means, n)  # (F − 1 mᵀ)ᵀ (F − 1 mᵀ) = Fᵀ F − n m mᵀ
        symmetric.mirror(gram)
        if features.signs is not None:
            values, axes = _signed_axes(gram, features.signs, count, trace)
            break
        values, axes = _axes(gram, count, trace)
        sound = len(values) == count and moments.resolves(values, axes, moments.tolerance / 10)
        if sound or not moments.rough:
            break
    coefficients = product(features.coefficients, axes)
    means = means @ axes
    signs = signs_of(landmarks.first_rows(_SIGNED_BY) @ coefficients - means)
    return values, coefficients * signs, means * signs


def _padded(array: np.ndarray, count: int) -> np.ndarray:
    """With zeros for the components past the rank."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, count - array.shape[-1])])


def _from_columns(
    matrix: Matrix, shift: Shift | None, count: int | None, most: int, method: str, key: int
) -> tuple[Components, Rows]:
    landmarks = Landmarks(matrix, most, method, key)
    find = _of_all if landmarks.complete else _of_landmarks
    with landmarks.algebra():
        values, coefficients, means = find(landmarks, count)
        if found := landmarks.resolution():
            found.require_components(values, count)
    width = count or max(len(values), 1)
    values, coefficients, means = (_padded(each, width) for each in (values, coefficients, means))
    features = landmarks.expansion(coefficients, np.sqrt(values / matrix.shape[0]))
    model = Components(values, features, means, landmarks.sample.indices, shift)
    return model, model.of_shifted(landmarks.inputs)


def _by_passes(
    matrix: Matrix, shift: Shift | None, count: int, start: Rows | None, key: int, rtol: float
) -> tuple[Components, Rows]:
    """Every row is then a landmark."""
    matrix.prepare_passes()
    everyone = matrix.subset(np.arange(matrix.shape[0]))
    largest = np.abs(matrix.subset_diagonal(everyone)).max()
    pairs = centred_pairs(matrix, matrix.product_rows, count, rtol, start, largest, key)
    weights = ArrayRows(np.full(len(everyone), 1 / len(everyone)))
    (row_means,) = collect("product", matrix.product_rows(weights))
    if not len(pairs.values) and matrix.subset_diagonal(everyone).mean() < 0.999 * row_means.mean():
        raise _no_components()
    scales = signs_of(pairs.images) * inverse_roots(pairs.values)
    coefficients = _padded(pairs.vectors * scales, count)
    # A component is about √(λ / n), and the product's rounding is that of the entries over √λ.
    magnification = largest * np.sqrt(len(everyone)) / pairs.values.min(initial=np.inf)
    features = FeatureMap(matrix.kernel, everyone.points, coefficients, magnification)
    means = row_means @ coefficients
    model = Components(_padded(pairs.values, count), features, means, everyone.indices, shift)
    components = _padded(pairs.images * scales, count).astype(matrix.dtype)
    return model, ArrayRows(components, lazy=matrix.lazy)


def _first_scaled(scales: np.ndarray, block: np.ndarray) -> np.ndarray:
    return block[:, : len(scales)] * scales


def eigenvector_rows(values: np.ndarray, components: Rows) -> Rows:
    """The unit eigenvectors for some leading values, from the training rows' components."""
    scales = inverse_roots(values).astype(components.dtype)
    result = like(components.dtype, len(values))
    return map_rows(partial(_first_scaled, scales), components, like=result)


def _by_default(
    matrix: Matrix, shift: Shift | None, count: int | None, key: int
) -> tuple[Components, Rows]:
    """From sampled columns if their leading eigenvalues are right, and else by passes."""
    n = matrix.shape[0]
    if count and not matrix.kernel and defaults.N_COLUMNS < n <= _FEW_VALUES / start_width(count):
        # The tighter residual makes them as exact as columns are on a smooth matrix.
        start = matrix.sampled_directions(count)
        return _by_passes(matrix, shift, count, start, key, RESIDUAL_RTOL / 25)
    sampled = partial(_from_columns, matrix, shift, count, method=defaults.METHOD, key=key)
    model, rows = sampled(defaults.N_COLUMNS)
    columns = len(model.landmark_indices)
    # Pivots run out early only once they reproduce the matrix, if that is semidefinite.
    if columns == n or (columns < defaults.N_COLUMNS and matrix.known_semidefinite):
        return model, rows
    values = model.values[: count or _CHECKED]
    values = values[values > 0]
    shortfall = np.inf
    vectors = None
    if len(values):
        rows = persist(rows, "components") if count else rows
        vectors = eigenvector_rows(values, rows)
        with one_blas_thread():
            shortfall = estimate_shortfall(matrix, values, vectors, key, centred=True)
    unseen = count and len(values) < count and columns >= defaults.N_COLUMNS
    if shortfall <= EIGENVALUE_RTOL / 2 and not unseen:
        return model, rows
    if count and matrix.affords_passes:
        return _by_passes(matrix, shift, count, vectors, key, RESIDUAL_RTOL)
    if n <= _WHOLE_ROWS:
        return sampled(n)
    if EIGENVALUE_RTOL < shortfall < np.inf:
        warning = too_few_columns(columns, shortfall)
        if matrix.affords_passes:
            warning = AccuracyWarning(
                f"From {columns:,} columns, the leading eigenvalues are off by up to an estimated "
                f"{shortfall:.1%}. Give n_components, so that passes can make those right."
            )
        warnings.warn(warning, stacklevel=5)
    return model, rows


def fit_pca(
    matrix: Matrix,
    n_components: int | None = None,
    *,
    n_columns: int | None = None,
    method: str | None = None,
    random_state: RandomState = 0,
) -> tuple[Components, Rows]:
    """The model, and the components of the matrix's own rows, which may not be computed yet.

    Components past the last positive eigenvalue are zero. Without `n_components`, it gives all that
    are not. With `n_columns` or `method`, it never sweeps the matrix.
    """
    matrix.require_symmetric("Kernel PCA")
    most = defaults.N_COLUMNS if n_columns is None else integer("n_columns", n_columns)
    key = seed(random_state)
    count = n_components
    if count is not None:
        count = min(integer("n_components", count, alternative="None"), matrix.shape[0])
        if count > most:
            raise InputError(f"n_components={count} needs as many columns. Raise n_columns.")
    shift, shifted = recentred(matrix)
    if n_columns is None and method is None:
        return _by_default(shifted, shift, count, key)
    method = defaults.METHOD if method is None else method
    return _from_columns(shifted, shift, count, most, method, key)
