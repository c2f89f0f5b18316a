"""Ridge regression on the factor's rows, or on the whole matrix if every column is wanted."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dkernel.engine.passes import reduce_rows, sample_positions, take
from dkernel.engine.rows import ArrayRows, Rows, like, map_rows, view_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.learning.columns import Columns
from dkernel.learning.systems import Spectrum, factorise
from dkernel.lowrank.entries import squares
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import Moments, moments_by_precision

#: The most rows that are left out in turn to choose α, and the most values in them.
_VALIDATED, _VALIDATED_VALUES = 1 << 14, 1 << 25


@dataclass(frozen=True)
class Ridge:
    #: Gives a point's predictions.
    features: FeatureMap
    #: α: one, or one for each target.
    alphas: np.ndarray
    #: If α was chosen: the candidates, and their mean squared errors on rows that were left out.
    trials: tuple[np.ndarray, np.ndarray] | None


def _left_out_errors(
    inverses: np.ndarray,
    cross: np.ndarray,
    turned: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """For each α, the weighted squares of some rows' errors, each under the fit to all others.

    That error is the row's residual over 1 − its leverage. `turned` and `cross` are rows of F and
    Fᵀ Y, on the eigenvectors of Fᵀ F.
    """
    residuals = sum(
        (turned @ (inverses * side[:, None]) - target[:, None]) ** 2
        for side, target in zip(cross.T, targets.T, strict=True)
    )
    free = 1 - weights[:, None] * (turned**2 @ inverses)
    return weights @ (residuals / np.maximum(free, 1e-12) ** 2)


def _validate(
    columns: Columns, moments: Moments, spectrum: Spectrum, targets: Rows, weights: Rows | None
) -> tuple[np.ndarray, np.ndarray]:
    most = min(_VALIDATED, max(256, _VALIDATED_VALUES // (columns.inputs.width + targets.width)))
    candidates, positions = spectrum.candidates(), _weighty_rows(weights, len(targets), most)
    shares = np.ones(len(positions)) if weights is None else take(weights, positions)
    turned = columns.features.then(spectrum.vectors)
    inputs = (
        turned.rows(ArrayRows(take(columns.inputs, positions)), np.float64),
        ArrayRows(take(targets, positions)),
        ArrayRows(shares),
    )
    inverses = spectrum.inverses(candidates)
    score = partial(_left_out_errors, inverses, spectrum.vectors.T @ moments.cross)
    errors = reduce_rows("validate", score, *inputs, work=inverses.size * (targets.width + 1))
    return candidates, errors / (shares.sum() * targets.width)


def _weighty_rows(weights: Rows | None, count: int, most: int) -> np.ndarray:
    """A sample of rows, which has some weight even if nearly all rows have none."""
    positions = sample_positions(count, most)
    if weights is None or count <= most or take(weights, positions).all():
        return positions
    positive = WeightedSampler(map_rows(np.sign, weights, like=like(np.float64)))
    return np.unique(positive.at((np.arange(most) + 0.5) / most)[0])


def _best(trials: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return trials[0][[np.argmin(trials[1])]]


def _on_landmarks(columns: Columns, targets: Rows, weights: Rows | None, alphas: Any) -> Ridge:
    for moments in moments_by_precision(columns.features, columns.inputs, targets, weights):
        trials, chosen = None, alphas
        if alphas is None:
            system: Any = Spectrum(moments.gram)
            chosen = _best(trials := _validate(columns, moments, system, targets, weights))
        else:
            system = factorise(moments.gram, alphas)
        solution = system.solve(moments.cross, chosen)
        # An error e in the right side moves the fitted values by at most √(eᵀ (H + αI)⁻¹ e).
        noise = moments.rounding_probe(solution)
        moved = np.abs(noise * system.solve(noise, chosen)).sum(axis=0)
        total, sums, squared = moments.powers
        spread = squared - sums**2 / total
        if not moments.rough or (moved <= moments.tolerance**2 * spread).all():
            break
        del moments, system  # before the next attempt needs the room
    size = np.sqrt(squared / total)
    return Ridge(columns.expansion(columns.features.coefficients @ solution, size), chosen, trials)


def _on_all(columns: Columns, targets: Rows, weights: Rows | None, alphas: Any) -> Ridge:
    everyone, matrix, trials = columns.landmarks.indices, columns.core(), None
    values = take(targets, everyone)
    size, roots = np.sqrt(squares(values.T) / len(values)), np.ones((len(values), 1))
    if weights is not None:
        roots = np.sqrt(take(weights, everyone))[:, None]
        matrix, values = roots * matrix * roots.T, roots * values
    if alphas is None:
        system: Any = Spectrum(matrix)
        # Left out, a row's weighted error is its coefficient over its diagonal entry of (H + αI)⁻¹.
        candidates = system.candidates()
        inverses, sides = system.inverses(candidates), system.vectors.T @ values
        errors = sum((system.vectors @ (inverses * side[:, None])) ** 2 for side in sides.T)
        errors = (errors / (system.vectors**2 @ inverses) ** 2).sum(axis=0)
        alphas = _best(trials := (candidates, errors / (np.sum(roots**2) * targets.width)))
    else:
        system = factorise(matrix, alphas)
    return Ridge(columns.expansion(roots * system.solve(values, alphas), size), alphas, trials)


def _largest(block: np.ndarray) -> float:
    return float(np.abs(block).max())


def unit_of(targets: Rows) -> float:
    """A power of two near the largest target. In that unit, squares stay within range."""
    return 2.0 ** (math.frexp(reduce_rows("largest-target", _largest, targets, merge=max))[1] - 1)


def _in_unit(unit: float, block: np.ndarray) -> np.ndarray:
    return block.reshape(len(block), -1).astype(np.float64) / unit


def ridge(columns: Columns, targets: Rows, unit: float, weights: Rows | None, alphas: Any) -> Ridge:
    """The f in the landmarks' span with the least Σ w (y − f(x))² + α ‖f‖².

    Without `alphas`, α is the candidate with the least leave-one-out error.
    """
    targets = view_rows(partial(_in_unit, unit), targets, like=like(np.float64, targets.width))
    with columns.algebra():
        if found := columns.resolution():
            found.require_penalised(0.0 if alphas is None else alphas.min())
        fit = (_on_all if columns.complete else _on_landmarks)(columns, targets, weights, alphas)
    features = replace(fit.features, coefficients=fit.features.coefficients * unit)
    with np.errstate(over="ignore"):
        trials = fit.trials and (fit.trials[0], fit.trials[1] * unit * unit)
    return Ridge(features, fit.alphas, trials)
