"""A Matérn kernel, its `InputMap` and the penalty, learnt by descent on the leave-one-out error.

With A = K + diag(α / w) for a batch of rows, row i is predicted from the others with the error
eᵢ = (A⁻¹ y)ᵢ / (A⁻¹)ᵢᵢ. Adam descends log Σ w e², plus a normal prior on the parameters that counts
for less the more rows there are. Each step takes one batch of random rows, and one of a row's
nearest, so that fine detail counts. The cost does not depend on n.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dkernel.backend.entries import LOG2_E, Values, exp2_neg, squared_lengths
from dkernel.engine.bands import on_threads
from dkernel.engine.passes import sample_positions
from dkernel.learning.input_map import MOST_MIXED, InputMap
from dkernel.linalg import symmetric
from dkernel.matrices.kernels import DistanceKernel

# The sizes and rates were chosen on one split of ten public tables, as one setting for all.
_BATCH = 512
_STEPS = 40
#: The steps between updates of the coordinates in which a row's nearest are sought.
_REFRESH = 8
#: The rows in which each feature is shuffled, to measure its importance.
_TRIALS = 512
_LEAST_ALPHA, _MOST_ALPHA = 1e-7, 1e4
#: ν is rounded to a multiple of this for the last steps, since each value is compiled anew.
_NU_GRAIN = 0.25


class _Rule(NamedTuple):
    """For one kind of parameter: Adam's first step, and the deviation of its prior."""

    rate: float
    deviation: float


_RULES = {
    "scale": _Rule(0.3, 3.0),  # log, of all features
    "features": _Rule(0.3, 2.0),  # log, of each
    "pieces": _Rule(0.15, 0.7),  # log, of each of its pieces
    "mixing": _Rule(0.05, 0.2),  # M − I
    "alpha": _Rule(0.6, 3.0),  # log
    "nu": _Rule(0.15, 2.0),
}
#: With fewer rows than this for each parameter of a kind, its prior narrows in proportion.
_ROWS_EACH = 50
_FIRST_ALPHA, _FIRST_NU = 0.05, 1.0

Parameters = dict[str, np.ndarray]


@dataclass(frozen=True)
class MaternBlend(DistanceKernel):
    """exp(−r) (1 + a r + b r²/3) with r² = γ |x − y|², for any ν from 1/2 to 5/2.

    At ν = 1/2, 3/2 and 5/2 it is Matérn's. In between it is a mixture of the two nearest.
    """

    name = "matern"
    nu: float = 1.5

    @property
    def terms(self) -> tuple[float, float]:
        """a and b."""
        return min(self.nu - 0.5, 1), max(self.nu - 1.5, 0)

    @property
    def sensitivity(self) -> float:
        return 1.0 if self.nu >= 1.5 else math.inf  # exp(−r) has a corner at zero

    def profile(self, values: Values) -> Values:
        r = np.sqrt(np.minimum(np.maximum(values, 0), 1e6))  # or 0 × infinity could arise
        return exp2_neg(r * LOG2_E) * self.polynomial(r)

    def polynomial(self, r: Values) -> Values:
        a, b = self.terms
        return (r * (b / 3) + a if b else a) * r + 1

    def steepness(self, r: np.ndarray) -> np.ndarray:
        """−k′(r) / (r exp(−r))."""
        a, b = self.terms
        return (1 - a) / np.maximum(r, 1e-5) + a if a < 1 else (b / 3) * r + (1 - 2 * b / 3)


@dataclass(frozen=True, eq=False)
class LearntKernel:
    inputs: InputMap
    kernel: MaternBlend
    #: For a row of weight 1.
    alpha: float
    #: For each feature. The kernel of a fold goes without them.
    length_scales: np.ndarray | None = None
    importances: np.ndarray | None = None


def _batch_system(
    z: np.ndarray, noise: np.ndarray, kernel: MaternBlend
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For centred points: their distances r, exp(−r), and A."""
    lengths = squared_lengths(z)
    r = z @ (-2 * z.T)
    r += lengths
    r += lengths[:, None]
    np.sqrt(np.maximum(r, 0, out=r), out=r)
    np.fill_diagonal(r, 0)
    decay = np.exp(-r.clip(max=50))
    system = decay * kernel.polynomial(r)
    np.fill_diagonal(system, 1 + noise)
    return r, decay, system


def _loo_gradient(
    z: np.ndarray, targets: np.ndarray, weights: np.ndarray, alpha: float, kernel: MaternBlend
) -> tuple[np.ndarray, float, float]:
    """Of log Σ w e²: by z, by log α and by ν."""
    z = z - z.mean(axis=0)
    noise = alpha / weights
    r, decay, inverse = _batch_system(z, noise, kernel)
    if not symmetric.invert(inverse):  # rounding has outweighed α
        return np.zeros_like(z), -1.0, 0.0
    duals = inverse @ targets
    diagonal = inverse.diagonal()[:, None]
    errors = duals / diagonal
    losses = weights[:, None] * squared_lengths(errors)[:, None]
    total = losses.sum()
    if not total > 0:
        return np.zeros_like(z), 0.0, 0.0

    # By A, it is A⁻¹ diag(2 w e² / d) A⁻¹ − sym(p (A⁻¹ y)ᵀ), with p = A⁻¹ (2 w e / d).
    pulls = inverse @ (weights[:, None] * errors / (diagonal * total))
    inverse *= np.sqrt(2 * losses / (diagonal * total))
    by_entry = inverse.T @ inverse
    by_entry -= np.hstack([pulls, duals]) @ np.hstack([duals, pulls]).T
    by_alpha = by_entry.diagonal() @ noise
    by_entry *= decay
    by_nu = np.vdot(by_entry, r if kernel.nu < 1.5 else r * r / 3)
    by_entry *= kernel.steepness(r)
    return 2 * (by_entry @ z - by_entry.sum(axis=1)[:, None] * z), by_alpha, float(by_nu)


@dataclass(frozen=True, eq=False)
class _Problem:
    """The rows that the kernel is learnt from. Parameters are zero where the descent begins."""

    start: InputMap
    squashed: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    first_alpha: float

    def zeros(self) -> Parameters:
        pieces, features = self.start.slopes.shape
        shapes = {"scale": (), "features": (features,), "alpha": (), "nu": ()}
        if features <= MOST_MIXED:
            shapes |= {"pieces": (pieces, features), "mixing": (features, features)}
        return {name: np.zeros(shape) for name, shape in shapes.items()}

    def inputs(self, point: Parameters) -> InputMap:
        logs = point["scale"] + point["features"] + point.get("pieces", 0)
        mixing = point["mixing"] + np.eye(len(point["mixing"])) if "mixing" in point else None
        return replace(self.start, slopes=self.start.slopes * np.exp(logs), mixing=mixing)

    def alpha(self, point: Parameters) -> float:
        return self.first_alpha * math.exp(point["alpha"])

    def kernel(self, point: Parameters) -> MaternBlend:
        return MaternBlend(nu=_FIRST_NU + float(point["nu"]))

    def learnt(self, point: Parameters) -> LearntKernel:
        return LearntKernel(self.inputs(point), self.kernel(point), self.alpha(point))

    def gradient(self, point: Parameters, batch: np.ndarray) -> Parameters:
        inputs = self.inputs(point)
        pieces = inputs.pieces(self.squashed[batch])
        stretched = pieces.sum(axis=0)
        z = stretched if inputs.mixing is None else stretched @ inputs.mixing
        by_z, by_alpha, by_nu = _loo_gradient(
            z, self.targets[batch], self.weights[batch], self.alpha(point), self.kernel(point)
        )
        by_stretched = by_z if inputs.mixing is None else by_z @ inputs.mixing.T
        by_piece = np.einsum("prf,rf->pf", pieces, by_stretched)
        found = {
            "scale": by_piece.sum(),
            "features": by_piece.sum(axis=0),
            "alpha": np.array(by_alpha),
            "nu": np.array(by_nu),
        }
        if inputs.mixing is not None:
            found["pieces"] = by_piece - by_piece.mean(axis=0)
            found["mixing"] = stretched.T @ by_z
            np.fill_diagonal(found["mixing"], 0)
        return found


class _Adam:
    """Kingma and Ba's steps, with short memories, for rates that fall to zero."""

    def __init__(self, point: Parameters, steps: int) -> None:
        self.means = dict(point)
        self.squares = dict(point)
        self.steps = steps

    def step(self, name: str, gradient: np.ndarray, count: int) -> np.ndarray:
        self.means[name] = 0.7 * self.means[name] + 0.3 * gradient
        self.squares[name] = 0.95 * self.squares[name] + 0.05 * gradient**2
        mean = self.means[name] / (1 - 0.7**count)
        # The floor keeps a parameter that hardly matters from wandering.
        size = np.sqrt(self.squares[name] / (1 - 0.95**count)) + 2e-3
        return _RULES[name].rate * (1 - count / (self.steps + 4)) * mean / size


def _rounded(nu: np.ndarray) -> np.ndarray:
    return np.round(nu / _NU_GRAIN) * _NU_GRAIN


def _descend(problem: _Problem, point: Parameters, free: set[str], seed: int) -> Parameters:
    count = len(problem.squashed)
    if count < 3 or not problem.targets.any():
        return point
    rng = np.random.default_rng(seed)
    adam = _Adam(point, _STEPS)
    alpha_range = np.log(np.array([_LEAST_ALPHA, _MOST_ALPHA]) / problem.first_alpha)
    for step in range(1, _STEPS + 1):
        batches = [np.arange(count)]
        if count > _BATCH:
            if step % _REFRESH == 1:
                z = problem.inputs(point).of_squashed(problem.squashed)
                half_lengths = squared_lengths(z) / 2
            gaps = half_lengths - z @ z[rng.integers(count)]
            nearest = np.argpartition(gaps, _BATCH)[:_BATCH]
            batches = [rng.choice(count, _BATCH, replace=False), nearest]
            if count < 3 * _BATCH:  # one batch is a good part of the rows
                del batches[step % 2]
        calls = [partial(problem.gradient, point, batch) for batch in batches]
        gradients = on_threads("learn-kernel", calls, len(calls) * len(batches[0]) ** 3)
        point = dict(point)
        for name in free:
            # −log likelihood is about (count / 2) log Σ w e².
            variance = _RULES[name].deviation ** 2 * min(1, count / (_ROWS_EACH * point[name].size))
            gradient = np.mean([each[name] for each in gradients], axis=0)
            gradient += 2 * point[name] / (count * variance)
            point[name] = point[name] - adam.step(name, gradient, step)
        if "alpha" in free:
            point["alpha"] = np.clip(point["alpha"], *alpha_range)
        point["nu"] = np.clip(point["nu"], 0.5 - _FIRST_NU, 2.5 - _FIRST_NU)
        if step == _STEPS * 2 // 3:
            point["nu"] = _rounded(point["nu"])
            free = free - {"nu"}
    return point


def _importances(
    learnt: LearntKernel, squashed: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Shares of how far a fit to some rows moves when one feature is shuffled: Sobol's total index.

    Wide data would take too many trials, and has the features' shares of the squared distances.
    """
    inputs = learnt.inputs
    stretched = inputs.pieces(squashed).sum(axis=0)
    effects = stretched.var(axis=0)
    if inputs.mixing is not None:
        z = stretched @ inputs.mixing
        z -= z.mean(axis=0)
        system = _batch_system(z, learnt.alpha / weights, learnt.kernel)[2]
        duals = system @ targets if symmetric.invert(system) else np.zeros_like(targets)
        rows, donors = np.random.default_rng(0).integers(len(z), size=(2, _TRIALS))
        trials = z[rows]
        columns = learnt.kernel.against(z, np.float64)
        fitted = columns(trials) @ duals
        for feature, moves in enumerate((stretched[donors] - stretched[rows]).T):
            moved = trials + np.outer(moves, inputs.mixing[feature])
            effects[feature] = np.sum((columns(moved) @ duals - fitted) ** 2)
    return effects / (effects.sum() or 1)


def learn_kernels(
    points: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    folds: Sequence[np.ndarray],
    alpha: float | None,
    nu: float | None,
    seed: int,
) -> tuple[LearntKernel, list[LearntKernel]]:
    """The kernel with the mean of the folds' parameters, and the kernel of each fold's rows alone.

    The weights are positive, and around 1. An `alpha` or a `nu` that is given is kept.
    """
    start, squashed = InputMap.standardising(points)
    varying = max(int(np.count_nonzero(start.slopes[0])), 1)
    start = replace(start, slopes=start.slopes / math.sqrt(2 * varying))  # a typical r is 1
    problems = [
        _Problem(start, squashed[rows], targets[rows], weights[rows], alpha or _FIRST_ALPHA)
        for rows in folds
    ]
    first = problems[0].zeros()
    free = set(first)
    if alpha is not None:
        free.remove("alpha")
    if nu is not None:
        free.remove("nu")
        first["nu"] = np.array(nu - _FIRST_NU)
    descents = [partial(_descend, problem, first, free, seed) for problem in problems]
    found = on_threads("learn-kernel", descents, _STEPS * min(len(folds[0]), _BATCH) ** 3)
    mean = {name: np.mean([point[name] for point in found], axis=0) for name in first}
    mean["nu"] = _rounded(mean["nu"])
    kernel, *of_folds = map(problems[0].learnt, [mean, *found])
    rows = sample_positions(len(points), 2 * _BATCH, seed)
    scales = kernel.inputs.length_scales(squashed[rows])
    importances = _importances(kernel, squashed[rows], targets[rows], weights[rows])
    return replace(kernel, length_scales=scales, importances=importances), of_folds
