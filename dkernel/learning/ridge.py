"""Ridge regression with a given kernel: on the factor's rows, or on the whole matrix.

The targets are a float64 matrix, and for an intercept their weighted mean is zero. The intercept
bears no penalty, so it is found by centring the factor, or the matrix, on the weighted mean too.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from dkernel.backend.entries import Block, squared_lengths
from dkernel.engine import limits
from dkernel.engine.cache import Cache
from dkernel.engine.passes import reduce_rows, take
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like, map_rows, view_rows
from dkernel.learning.landmarks import Landmarks
from dkernel.learning.tikhonov import Cholesky, Spectrum, factorise
from dkernel.learning.validation import LeftOut, weighted_sample
from dkernel.linalg import symmetric
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.core import inverse_root
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import moments_by_precision
from dkernel.lowrank.products import product
from dkernel.matrices.kernels import Kernel

#: The most rows that are left out in turn to choose α, and the most values in them.
_VALIDATED, _VALIDATED_VALUES = 1 << 14, 1 << 25
#: One minus a leverage, and the like, are taken as at least this.
_TINY = 1e-12

#: Candidates for α, and their mean squared errors on rows that were left out.
Trials: TypeAlias = tuple[np.ndarray, np.ndarray]


class Problem(NamedTuple):
    """What to fit, whatever the kernel."""

    targets: Rows
    weights: Rows | None
    #: The sum of the weights.
    total: float
    #: One α, or one for each target. None asks for the one with the least leave-one-out error.
    alphas: np.ndarray | None
    intercept: bool

    def weights_at(self, positions: np.ndarray) -> np.ndarray:
        return np.ones(len(positions)) if self.weights is None else take(self.weights, positions)


@dataclass(frozen=True, eq=False)
class Ridge:
    """f(x) = intercept + Σ coefficient × kernel(x, landmark)."""

    #: Gives f, but for the intercepts.
    features: FeatureMap
    intercepts: np.ndarray
    landmark_indices: np.ndarray
    alphas: np.ndarray
    left_out: LeftOut
    #: If α was chosen.
    trials: Trials | None = None

    def rows(self, inputs: Rows, dtype: DTypeLike) -> Rows:
        sums = self.features.rows(inputs, self.features.precision(dtype))
        shifted = partial(np.add, self.intercepts)
        return map_rows(shifted, sums, like=like(np.float64, sums.width))


def _best(trials: Trials) -> np.ndarray:
    return trials[0][[np.argmin(trials[1])]]


def _left_out_errors(
    inverses: np.ndarray,
    cross: np.ndarray,
    means: np.ndarray,
    base: float,
    rotated: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """For each α, the weighted squares of some rows' errors, each under the fit to all others.

    That error is the row's residual over 1 − its leverage, to which the intercept adds `base`.
    `rotated`, `means` and `cross` are rows of F, their mean and Fᵀ Y, on H's eigenvectors.
    """
    rotated = rotated - means
    residuals = sum(
        (rotated @ (inverses * side[:, None]) - target[:, None]) ** 2
        for side, target in zip(cross.T, targets.T, strict=True)
    )
    free = 1 - weights[:, None] * (rotated**2 @ inverses + base)
    return weights @ (residuals / np.maximum(free, _TINY) ** 2)


def _try_penalties(
    landmarks: Landmarks, problem: Problem, spectrum: Spectrum, cross: np.ndarray, means: np.ndarray
) -> Trials:
    targets = problem.targets
    most = min(_VALIDATED, max(256, _VALIDATED_VALUES // (landmarks.inputs.width + targets.width)))
    positions, shares = weighted_sample(problem.weights, len(targets), most)
    candidates = spectrum.candidates()
    rotation = product(landmarks.features.coefficients, spectrum.vectors)
    rotated = replace(landmarks.features, coefficients=rotation)
    inputs = (
        rotated.rows(ArrayRows(take(landmarks.inputs, positions)), np.float64),
        ArrayRows(take(targets, positions)),
        ArrayRows(shares),
    )
    inverses = spectrum.inverses(candidates)
    base = 1 / problem.total if problem.intercept else 0
    on_axes = spectrum.vectors.T @ cross, means @ spectrum.vectors
    score = partial(_left_out_errors, inverses, *on_axes, base)
    errors = reduce_rows("validate", score, *inputs, work=inverses.size * (targets.width + 1))
    return candidates, errors / (shares.sum() * targets.width)


def _with_ones(targets: np.ndarray) -> np.ndarray:
    return np.column_stack([targets, np.ones(len(targets))])


def _on_landmarks(landmarks: Landmarks, problem: Problem, validated: np.ndarray) -> Ridge:
    """Solves (H + αI) β = Fᵀ Y, where H = Fᵀ F."""
    width = problem.targets.width
    sides = view_rows(_with_ones, problem.targets, like=like(np.float64, width + 1))
    features = landmarks.features
    system: Cholesky | Spectrum
    for moments in moments_by_precision(features, landmarks.inputs, sides, problem.weights):
        cross = moments.cross[:, :width]
        means = np.zeros(features.width)
        if problem.intercept:
            means = moments.cross[:, width] / problem.total
            symmetric.subtract_outer(moments.gram, means, problem.total)
        if problem.alphas is None:
            system = Spectrum(moments.gram)
            trials = _try_penalties(landmarks, problem, system, cross, means)
            alphas = _best(trials)
        else:
            system = factorise(moments.gram, problem.alphas)
            trials = None
            alphas = problem.alphas
        solution = system.solve(cross, alphas)
        # An error e in the right side moves the fitted values by at most √(eᵀ (H + αI)⁻¹ e).
        noise = moments.rounding_probe(solution)
        moved = np.abs(noise * system.solve(noise, alphas)).sum(axis=0)
        total, sums, squared = moments.powers[:, :width]
        spread = squared - sums**2 / total
        if not moments.rough or (moved <= moments.tolerance**2 * spread).all():
            break
        del moments  # before the next pass needs the room

    centred = features.of_block(take(landmarks.inputs, validated))
    centred -= means
    truth = take(problem.targets, validated)
    shares = problem.weights_at(validated)
    base = 1 / problem.total if problem.intercept else 0
    residuals = truth - centred @ solution
    free = 1 - shares[:, None] * (system.quadratic_forms(centred, alphas) + base)
    errors = residuals / np.maximum(free, _TINY)
    left_out = LeftOut(validated, truth, truth - errors, shares)
    expansion = landmarks.expansion(features.coefficients @ solution, np.sqrt(squared / total))
    return Ridge(expansion, -means @ solution, landmarks.sample.indices, alphas, left_out, trials)


def _on_all(landmarks: Landmarks, problem: Problem, validated: np.ndarray) -> Ridge:
    """Solves (H + αI) β = D Y, where D² holds the weights and H = P D W D P.

    For an intercept, P projects out the direction of D 1. Left out, row i has the weighted error
    βᵢ / (P (H + αI)⁻¹ P)ᵢᵢ.
    """
    everyone = landmarks.sample.indices
    matrix = landmarks.core()
    targets = take(problem.targets, everyone)
    weights = problem.weights_at(everyone)
    roots = np.sqrt(weights)[:, None]
    means = np.zeros(len(matrix))
    direction = np.zeros_like(roots)
    if problem.intercept:
        direction = roots / np.sqrt(problem.total)
        means = matrix @ (weights / problem.total)
        matrix -= means
        matrix -= (means - means @ (weights / problem.total))[:, None]
    if problem.weights is not None:
        matrix *= roots
        matrix *= roots.T
    sides = roots * targets

    def project(vectors: np.ndarray) -> np.ndarray:
        return vectors - direction @ (direction.T @ vectors)

    system: Cholesky | Spectrum
    if problem.alphas is None:
        system = Spectrum(matrix)
        candidates = system.candidates()
        inverses = system.inverses(candidates)
        axes = project(system.vectors)
        squares = np.zeros(inverses.shape)
        for side in sides.T @ axes:
            squares += (axes @ (inverses * side[:, None])) ** 2
        errors = _over(squares, (axes**2 @ inverses) ** 2).sum(axis=0)
        trials = candidates, errors / (problem.total * targets.shape[1])
        alphas = _best(trials)
    else:
        system = factorise(matrix, problem.alphas)
        trials = None
        alphas = problem.alphas
    solution = project(system.solve(sides, alphas))

    units = project(np.equal.outer(everyone, validated).astype(np.float64))
    diagonal = system.quadratic_forms(units.T.copy(), alphas)
    errors = _over(solution[validated], diagonal * roots[validated])
    truth = targets[validated]
    left_out = LeftOut(validated, truth, truth - errors, weights[validated])
    coefficients = roots * solution
    expansion = landmarks.expansion(coefficients, np.sqrt(np.mean(targets**2, axis=0)))
    return Ridge(expansion, -means @ coefficients, everyone, alphas, left_out, trials)


def _over(tops: np.ndarray, bottoms: np.ndarray) -> np.ndarray:
    return np.divide(tops, bottoms, out=np.zeros_like(tops), where=bottoms != 0)


def solve_ridge(landmarks: Landmarks, problem: Problem, validated: np.ndarray) -> Ridge:
    """The f in the landmarks' span with the least Σ w (y − f(x))² + α ‖f‖².

    The `validated` rows, of positive weight, are also predicted from all the others.
    """
    solve = _on_all if landmarks.complete else _on_landmarks
    with landmarks.algebra():
        if found := landmarks.resolution():
            found.require_penalised(0.0 if problem.alphas is None else problem.alphas.min())
        return solve(landmarks, problem, validated)


def _unexplained(kernel: Kernel, alpha: float, features: np.ndarray, points: Block) -> np.ndarray:
    return (kernel.diagonal(points) - squared_lengths(features)).clip(0)[:, None] + alpha


@dataclass(frozen=True, eq=False)
class LandmarkVariance:
    """A Gaussian process's variance given the landmarks alone: α + k(x, x) − kᵀ A⁻¹ k.

    A = U + diag(α / w), where w is the weight that a landmark stands for. It is inverted when
    first needed, so that a model stays small.
    """

    ridge: Ridge
    landmark_weights: np.ndarray
    #: The points of the rows that were left out. A pickle has their variances instead.
    validated: Block | None
    #: A new observation has the mean weight.
    mean_weight: float
    _variances: np.ndarray | None = None
    _cache: Cache = field(default_factory=Cache)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"validated": None, "_variances": self.left_out()}

    @classmethod
    def of(cls, ridge: Ridge, landmarks: Landmarks, problem: Problem) -> LandmarkVariance:
        indices = ridge.landmark_indices
        weights = np.full(len(indices), problem.total / len(indices))
        if landmarks.complete:
            weights = problem.weights_at(indices).clip(_TINY * weights)
        points = take(landmarks.inputs, ridge.left_out.positions)
        return cls(ridge, weights, points, problem.total / len(problem.targets))

    @one_blas_thread()
    def _factorise(self) -> tuple[FeatureMap, np.ndarray]:
        """The map x ↦ kᵀ T, where T Tᵀ = A⁻¹, and the landmarks' noise."""
        features = self.ridge.features
        assert features.kernel
        count = len(self.landmark_weights)
        limits.require_memory(32 * count**2, f"The core of {count:,} columns", "Ask for fewer.")
        core = features.kernel(features.landmarks, features.landmarks)
        least = 1e-9 * (core.diagonal().mean() or 1)
        noise = (self.ridge.alphas.mean() / self.landmark_weights).clip(least, 1e15 * least)
        np.fill_diagonal(core, core.diagonal() + noise)
        root = np.ascontiguousarray(inverse_root(core, float(np.finfo(float).eps)))
        return replace(features, coefficients=root, magnification=np.inf), noise

    @property
    def _alpha(self) -> float:
        return self.ridge.alphas.mean() / self.mean_weight

    def rows(self, points: Rows) -> Rows:
        features, _ = self._cache.get("inverse", self._factorise)
        assert features.kernel
        function = partial(_unexplained, features.kernel, self._alpha)
        inputs = features.rows(points, np.float64), points
        return map_rows(function, *inputs, like=like(np.float64, 1))

    def left_out(self) -> np.ndarray:
        """Of the rows left out. Given the others, a landmark has the variance 1 / (A⁻¹)ᵢᵢ."""
        if self._variances is not None:
            return self._variances
        (variances,) = collect("validate", self.rows(ArrayRows(self.validated)))
        features, noise = self._cache.get("inverse", self._factorise)
        positions = self.ridge.left_out.positions, self.ridge.landmark_indices
        _, rows, own = np.intersect1d(*positions, return_indices=True)
        given_others = _over(np.ones(len(own)), squared_lengths(features.coefficients[own]))
        variances[rows, 0] = (given_others - noise[own]).clip(0) + self._alpha
        return variances
