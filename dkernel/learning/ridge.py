"""Ridge regression on the factor's rows, or on the whole matrix if every column is wanted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.engine.passes import reduce_rows, sample_positions, take
from dkernel.engine.rows import ArrayRows, Rows, like, map_rows, view_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.errors import InputError
from dkernel.learning import defaults
from dkernel.learning.landmarks import Landmarks
from dkernel.learning.tikhonov import Cholesky, Spectrum, factorise
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import Moments, moments_by_precision
from dkernel.lowrank.products import product
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import RandomState, integer, number, seed

#: The most rows that are left out in turn to choose α, and the most values in them.
_VALIDATED, _VALIDATED_VALUES = 1 << 14, 1 << 25

#: One penalty, one for each target, or "cv".
Alpha: TypeAlias = float | str | Sequence[float] | np.ndarray
#: Candidates for α, and their mean squared errors on rows that were left out.
Trials: TypeAlias = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Ridge:
    """f(x) = Σ coefficient × kernel(x, landmark)."""

    #: Gives a point's predictions.
    features: FeatureMap
    landmark_indices: np.ndarray
    #: α: one, or one for each target.
    alphas: np.ndarray
    #: If α was chosen.
    trials: Trials | None
    #: A power of two near the largest target.
    unit: float = 1.0

    def rows(self, inputs: Rows) -> Rows:
        """The predictions: in float32 for such points, if they are well within its range."""
        return self.features.rows(inputs, None if 1e-20 < self.unit < 1e20 else np.float64)


def _left_out_errors(
    inverses: np.ndarray,
    cross: np.ndarray,
    rotated: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """For each α, the weighted squares of some rows' errors, each under the fit to all others.

    That error is the row's residual over 1 − its leverage. `rotated` and `cross` are rows of F and
    Fᵀ Y, on the eigenvectors of Fᵀ F.
    """
    residuals = sum(
        (rotated @ (inverses * side[:, None]) - target[:, None]) ** 2
        for side, target in zip(cross.T, targets.T, strict=True)
    )
    free = 1 - weights[:, None] * (rotated**2 @ inverses)
    return weights @ (residuals / np.maximum(free, 1e-12) ** 2)


def _validate(
    landmarks: Landmarks, moments: Moments, spectrum: Spectrum, targets: Rows, weights: Rows | None
) -> Trials:
    most = min(_VALIDATED, max(256, _VALIDATED_VALUES // (landmarks.inputs.width + targets.width)))
    candidates = spectrum.candidates()
    positions = _weighted_sample(weights, len(targets), most)
    shares = np.ones(len(positions)) if weights is None else take(weights, positions)
    rotated = replace(
        landmarks.features, coefficients=product(landmarks.features.coefficients, spectrum.vectors)
    )
    inputs = (
        rotated.rows(ArrayRows(take(landmarks.inputs, positions)), np.float64),
        ArrayRows(take(targets, positions)),
        ArrayRows(shares),
    )
    inverses = spectrum.inverses(candidates)
    score = partial(_left_out_errors, inverses, spectrum.vectors.T @ moments.cross)
    errors = reduce_rows("validate", score, *inputs, work=inverses.size * (targets.width + 1))
    return candidates, errors / (shares.sum() * targets.width)


def _weighted_sample(weights: Rows | None, count: int, most: int) -> np.ndarray:
    """A sample of rows, which has some weight even if nearly all rows have none."""
    positions = sample_positions(count, most)
    if weights is None or count <= most or take(weights, positions).all():
        return positions
    positive = WeightedSampler(map_rows(np.sign, weights, like=like(np.float64)))
    return np.unique(positive.at((np.arange(most) + 0.5) / most)[0])


def _best(trials: Trials) -> np.ndarray:
    return trials[0][[np.argmin(trials[1])]]


def _on_landmarks(
    landmarks: Landmarks, targets: Rows, weights: Rows | None, alphas: np.ndarray | None
) -> Ridge:
    """Solves (Fᵀ F + αI) β = Fᵀ Y."""
    system: Cholesky | Spectrum
    for moments in moments_by_precision(landmarks.features, landmarks.inputs, targets, weights):
        if alphas is None:
            system = Spectrum(moments.gram)
            trials = _validate(landmarks, moments, system, targets, weights)
            chosen = _best(trials)
        else:
            system = factorise(moments.gram, alphas)
            trials = None
            chosen = alphas
        solution = system.solve(moments.cross, chosen)
        # An error e in the right side moves the fitted values by at most √(eᵀ (H + αI)⁻¹ e).
        noise = moments.rounding_probe(solution)
        moved = np.abs(noise * system.solve(noise, chosen)).sum(axis=0)
        total, sums, squared = moments.powers
        spread = squared - sums**2 / total
        if not moments.rough or (moved <= moments.tolerance**2 * spread).all():
            break
        del moments, system  # before the next pass needs the room
    coefficients = landmarks.features.coefficients @ solution
    features = landmarks.expansion(coefficients, np.sqrt(squared / total))
    return Ridge(features, landmarks.sample.indices, chosen, trials)


def _on_all(
    landmarks: Landmarks, targets: Rows, weights: Rows | None, alphas: np.ndarray | None
) -> Ridge:
    """Solves (D W D + αI) β = D Y, where D² holds the weights."""
    everyone = landmarks.sample.indices
    matrix = landmarks.core()
    values = take(targets, everyone)
    size = np.sqrt(squared_lengths(values.T) / len(values))
    roots = np.ones((len(values), 1))
    if weights is not None:
        roots = np.sqrt(take(weights, everyone))[:, None]
        matrix = roots * matrix * roots.T
        values = roots * values
    system: Cholesky | Spectrum
    if alphas is None:
        system = Spectrum(matrix)
        # Left out, a row's weighted error is its coefficient over its diagonal entry of (H + αI)⁻¹.
        candidates = system.candidates()
        inverses = system.inverses(candidates)
        sides = system.vectors.T @ values
        errors = sum((system.vectors @ (inverses * side[:, None])) ** 2 for side in sides.T)
        errors = (errors / (system.vectors**2 @ inverses) ** 2).sum(axis=0)
        trials = candidates, errors / (np.sum(roots**2) * targets.width)
        alphas = _best(trials)
    else:
        system = factorise(matrix, alphas)
        trials = None
    features = landmarks.expansion(roots * system.solve(values, alphas), size)
    return Ridge(features, everyone, alphas, trials)


def _largest(block: np.ndarray) -> float:
    return float(np.abs(block).max())


def _unit_of(targets: Rows) -> float:
    """A power of two near the largest target. In that unit, squares stay within range."""
    return 2.0 ** (math.frexp(reduce_rows("largest-target", _largest, targets, merge=max))[1] - 1)


def _in_unit(unit: float, block: np.ndarray) -> np.ndarray:
    return block.reshape(len(block), -1).astype(np.float64) / unit


def _checked_alphas(alpha: Alpha, targets: int) -> np.ndarray | None:
    if isinstance(alpha, str) and alpha == "cv":
        return None
    values = np.ravel(np.asarray(alpha, object))
    if len(values) not in (1, targets):
        raise InputError(f"alpha has {len(values)} values. Give one, or {targets}: one a target.")
    return np.array([number("alpha", each, "non-negative", '"cv"') for each in values])


def fit_ridge(
    matrix: Matrix,
    targets: Rows,
    weights: Rows | None = None,
    *,
    alpha: Alpha = defaults.ALPHA,
    n_columns: int = defaults.N_COLUMNS,
    method: str = defaults.METHOD,
    random_state: RandomState = 0,
) -> Ridge:
    """The f in the landmarks' span with the least Σ w (y − f(x))² + α ‖f‖².

    With "cv", α is the candidate with the least leave-one-out error.
    """
    count = integer("n_columns", n_columns)
    alphas = _checked_alphas(alpha, targets.width)
    unit = _unit_of(targets)  # which reads them, so a bad one is found before the real work
    landmarks = Landmarks(matrix, count, method, seed(random_state))
    targets = view_rows(partial(_in_unit, unit), targets, like=like(np.float64, targets.width))
    solve = _on_all if landmarks.complete else _on_landmarks
    with landmarks.algebra():
        if found := landmarks.resolution():
            found.require_penalised(0.0 if alphas is None else alphas.min())
        fit = solve(landmarks, targets, weights, alphas)
    features = replace(fit.features, coefficients=fit.features.coefficients * unit)
    with np.errstate(over="ignore"):
        trials = fit.trials and (fit.trials[0], fit.trials[1] * unit * unit)
    return replace(fit, features=features, trials=trials, unit=unit)
