"""Ridge regression with a learnt kernel, by whichever solver validates best.

Such a kernel is narrow, so every row counts. "neighbors" solves for each query on its nearest rows.
"full" solves the whole system, where that is affordable, and "landmarks" is tried where it is not.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from dkernel.engine import rehearsal
from dkernel.engine.passes import take
from dkernel.engine.persist import persist_together
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Positions, Rows, like, map_rows
from dkernel.learning import defaults
from dkernel.learning.input_map import MOST_MIXED
from dkernel.learning.landmarks import Landmarks
from dkernel.learning.learnt_kernel import LearntKernel, MaternBlend, learn_kernels
from dkernel.learning.local_kriging import LocalKriging, without_ties
from dkernel.learning.ridge import Problem, Ridge, solve_ridge
from dkernel.learning.validation import MOST_LEFT_OUT, LeftOut, weighted_sample
from dkernel.linalg import symmetric
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.features import FeatureMap
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.solve import conjugate_gradients
from dkernel.matrices.vecchia import precondition

Solver: TypeAlias = Literal["full", "neighbors", "landmarks"]

#: The most rows that the kernel is learnt from, and the most values in them.
_SAMPLE_ROWS, _SAMPLE_VALUES = 1 << 15, 1 << 24
#: Rows never validate a kernel that they taught. A large sample holds some out. A small one learns
#: a kernel without each of so many folds, and takes their mean, which also overfits less.
_FOLDS = 3
#: Up to so many rows the full system is inverted, and up to so many it is solved by iteration...
_DENSE_ROWS, _FULL_ROWS = 2048, 1 << 16
#: ...if the points, and the right sides, have at most so many values.
_FULL_VALUES, _SIDE_VALUES = 1 << 26, 1 << 23
#: The relative residual of the iteration, and the products that it may take.
_TOL, _MOST_PRODUCTS = 1e-2, 50
#: float32 products serve while α exceeds this times √n, which keeps their rounding below `_TOL`.
_SINGLE_ALPHA = 2e-5
#: Down to this share of that, they still serve between checks in float64.
_REFINED = 0.1
#: The numbers of neighbours that are tried: few can be best where no one kernel suits all rows.
#: Many features call for more, unless their products would outweigh the rest of the fit.
_COUNTS: tuple[int, ...] = 16, 32, 64
_WIDE_COUNTS = 64, 128, 256
_WIDEST = 2048
#: Far rows add little to the nearest, unless they average noise out. So the full system is solved
#: only if α is this large, which also makes it quick, or the last doubling of the neighbours cut
#: the squared error by this factor. Otherwise it was within 1% of them or worse, on public tables.
_NOISY_ALPHA, _STILL_FALLING = 0.03, 1.03
#: Landmarks are fitted to all rows if, fitted to the sample, they come within this factor.
_PROMISING = 1.05


@dataclass(frozen=True, eq=False)
class LearntRidge:
    kernel: LearntKernel
    solver: Solver
    #: The type of the mapped points.
    dtype: np.dtype
    #: Gives the predictions, unless the neighbours do. They always give the variances.
    ridge: Ridge | None
    local: LocalKriging
    n_neighbors: int
    left_out: LeftOut
    left_out_variances: np.ndarray

    def rows(self, points: Rows, with_variances: bool) -> tuple[Rows, Rows | None]:
        """The means, and the variances if they are asked for or come at no cost."""
        mapped = self.kernel.inputs.rows(points, self.dtype)
        if self.ridge is None:
            means, variances = self.local.rows(mapped, self.n_neighbors)
            return means, variances
        means = self.ridge.rows(mapped, self.dtype)
        return means, self.local.rows(mapped, self.n_neighbors)[1] if with_variances else None


class Sample(NamedTuple):
    """The rows to learn a kernel from, whose weights are positive."""

    positions: np.ndarray
    points: np.ndarray
    weights: np.ndarray


def learning_sample(points: Rows, problem: Problem, seed: int) -> Sample:
    most = _SAMPLE_VALUES // (points.shape[1] + problem.targets.width)
    most = min(max(most, 1024), _SAMPLE_ROWS)
    positions, weights = weighted_sample(problem.weights, len(points), most, seed)
    rows = take(points, positions)
    return Sample(positions, rows.toarray() if points.sparse else rows, weights)


def _relative_weights(unit: float, positions: np.ndarray, *given: np.ndarray) -> np.ndarray:
    return given[0] / unit if given else np.ones(len(positions))


def _folds(count: int, seed: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each fold: the sample's rows that teach its kernel, and those that it is validated on."""
    order = np.random.default_rng(seed).permutation(count)
    if count > _DENSE_ROWS:
        parts = [order[: min(count // _FOLDS, MOST_LEFT_OUT)]]
    else:
        parts = np.array_split(order, min(_FOLDS, count))
    return [np.setdiff1d(order, part) for part in parts], [np.sort(part) for part in parts]


def _loss(offsets: np.ndarray | None, rows: LeftOut) -> float:
    """The squared error. For classes, its geometric mean with the share misclassified, which is
    what matters but is noisy."""
    if offsets is None:
        return rows.error
    scores = replace(rows, targets=rows.targets + offsets, predictions=rows.predictions + offsets)
    return math.sqrt(rows.error * (scores.misclassified + 1 / len(rows.weights)))


@one_blas_thread()
def fit_learnt(
    points: Rows,
    problem: Problem,
    sample: Sample,
    nu: float | None,
    offsets: np.ndarray | None,
    seed: int,
) -> LearntRidge:
    """If the targets are indicators of classes, `offsets` are what was taken off them."""
    loss = partial(_loss, offsets)
    taught, untaught = _folds(len(sample.positions), seed)
    held = np.concatenate(untaught)
    targets = take(problem.targets, sample.positions)
    sizes = np.sqrt(np.mean(targets**2, axis=0 if offsets is None else None))
    unit = sample.weights.mean()
    # One positive α is kept as it is given. With any other, only landmarks can solve the system.
    given = problem.alphas
    any_solver = given is None or (given[0] > 0 and (given == given[0]).all())
    kernel, of_folds = learn_kernels(
        sample.points,
        targets / np.where(sizes > 0, sizes, 1),
        sample.weights / unit,
        taught,
        float(given[0] / unit) if given is not None and any_solver else None,
        nu,
        seed,
    )

    dtype = points.dtype if points.shape[1] <= MOST_MIXED else np.dtype(np.float32)
    weights = [] if problem.weights is None else [problem.weights]
    relative = partial(_relative_weights, unit)
    own_rows = (
        without_ties(kernel.inputs.rows(points, dtype)),
        map_rows(np.asarray, problem.targets, like=like(np.float64, problem.targets.width)),
        map_rows(relative, Positions(len(points)), *weights, like=like(np.float64)),
    )
    affords_full = _affords_full(own_rows[0], problem)
    kept: list[Rows]
    if affords_full:  # the model then needs neither the user's store nor a cluster
        kept = [ArrayRows(each, checked=True) for each in collect("map-features", *own_rows)]
    else:
        kept = persist_together(own_rows, "map-features")
    mapped, kept_targets, kept_weights = kept
    problem = problem._replace(targets=kept_targets)
    local = LocalKriging(kernel.kernel, kernel.alpha, mapped, kept_targets, kept_weights)
    validated = sample.positions[held]
    counts = _WIDE_COUNTS if MOST_MIXED < points.shape[1] <= _WIDEST else _COUNTS
    if len(of_folds) > 1:  # the neighbours will only give variances
        counts = _COUNTS[1:2]
    means, variances = local.left_out(validated, counts)
    trials = [LeftOut(validated, targets[held], each, sample.weights[held]) for each in means]
    errors = list(map(loss, trials))
    best = int(np.argmin(errors))
    noisy = kernel.alpha >= _NOISY_ALPHA
    kernel = replace(kernel, alpha=kernel.alpha * unit if given is None else float(given[0]))
    model = LearntRidge(
        kernel, "neighbors", dtype, None, local, counts[best], trials[best], variances[best]
    )

    def by(solver: Solver, ridge: Ridge) -> LearntRidge:
        return replace(model, solver=solver, ridge=ridge, left_out=ridge.left_out)

    if not any_solver:
        return by("landmarks", _on_landmarks(mapped, kernel.kernel, problem, validated, seed))
    if len(of_folds) > 1:
        ridge = _in_full(mapped, kernel, problem, validated, seed)
        parts = [
            _validate_fold(sample, targets, replace(each, alpha=each.alpha * unit), problem, rows)
            for each, rows in zip(of_folds, untaught, strict=True)
        ]
        left_out = replace(model.left_out, predictions=np.vstack(parts))
        return by("full", replace(ridge, left_out=left_out)) if ridge else model
    if not (noisy or trials[-2].error > _STILL_FALLING * trials[-1].error):
        return model
    if affords_full:
        ridge = _in_full(mapped, kernel, problem, validated, seed)
        if ridge and loss(ridge.left_out) <= errors[best]:
            return by("full", ridge)
    else:
        sampled = _on_sample(mapped, kernel.kernel, problem, sample, held, seed)
        if loss(sampled) < _PROMISING * errors[best]:
            ridge = _on_landmarks(mapped, kernel.kernel, problem, validated, seed)
            if loss(ridge.left_out) <= errors[best]:
                return by("landmarks", ridge)
    return model


def _validate_fold(
    sample: Sample, targets: np.ndarray, kernel: LearntKernel, problem: Problem, rows: np.ndarray
) -> np.ndarray:
    """The predictions of some of the sample's rows, each from all its others."""
    problem = problem._replace(targets=ArrayRows(targets), weights=ArrayRows(sample.weights))
    mapped = kernel.inputs.rows(ArrayRows(sample.points), np.dtype(np.float64))
    ridge = _in_full(mapped, kernel, problem, rows, 0)
    return ridge.left_out.predictions if ridge else np.zeros_like(targets[rows])


def _on_sample(
    mapped: Rows, kernel: MaternBlend, problem: Problem, sample: Sample, held: np.ndarray, seed: int
) -> LeftOut:
    """How landmarks do if they are fitted to the sample alone."""
    targets = take(problem.targets, sample.positions)
    means = np.average(targets, axis=0, weights=sample.weights) if problem.intercept else 0
    problem = problem._replace(
        targets=ArrayRows(targets - means),
        weights=ArrayRows(sample.weights),
        total=sample.weights.sum(),
    )
    points = ArrayRows(take(mapped, sample.positions), checked=True)
    found = _on_landmarks(points, kernel, problem, held, seed).left_out
    return replace(found, targets=found.targets + means, predictions=found.predictions + means)


def _on_landmarks(
    mapped: Rows, kernel: MaternBlend, problem: Problem, validated: np.ndarray, seed: int
) -> Ridge:
    matrix = KernelMatrix(mapped, kernel=kernel)
    return solve_ridge(Landmarks(matrix, defaults.N_COLUMNS, "uniform", seed), problem, validated)


def _affords_full(mapped: Rows, problem: Problem) -> bool:
    count = len(mapped)
    fits = count * mapped.width <= _FULL_VALUES and count * problem.targets.width <= _SIDE_VALUES
    return count <= _FULL_ROWS and fits


def _in_full(
    mapped: Rows, kernel: LearntKernel, problem: Problem, validated: np.ndarray, seed: int
) -> Ridge | None:
    """Solves A β = y − b, where A = W + diag(α / w) and Σβ = 0. None if that does not converge."""
    points, targets = collect("map-features", mapped, problem.targets)
    weights = problem.weights_at(np.arange(len(points)))
    used = np.flatnonzero(weights)
    if len(used) < len(points):
        points = points[used]
    noise = kernel.alpha / weights[used].clip(1e-12 * weights.max())
    sides = np.column_stack([targets[used], np.ones(len(used))])
    rows = np.searchsorted(used, validated)
    solve = _invert if len(used) <= _DENSE_ROWS else _iterate
    found = solve(kernel.kernel, points, noise, sides, rows, seed)
    if found is None:
        return None
    solved, diagonal = found
    duals = solved[:, :-1]
    of_ones = solved[:, -1]
    intercepts = np.zeros(duals.shape[1])
    if problem.intercept:
        intercepts = duals.sum(axis=0) / of_ones.sum()
        duals = duals - np.outer(of_ones, intercepts)
        diagonal = diagonal - of_ones[rows] ** 2 / of_ones.sum()
    errors = duals[rows] / diagonal.clip(1e-300)[:, None] if len(used) > 1 else 0
    truth = targets[validated]
    left_out = LeftOut(validated, truth, truth - errors, weights[validated])
    magnification = 1.0 if _precision(noise) == np.float32 else np.inf
    features = FeatureMap(kernel.kernel, points, np.ascontiguousarray(duals), magnification)
    return Ridge(features, intercepts, used, np.array([kernel.alpha]), left_out)


def _precision(noise: np.ndarray) -> np.dtype:
    single = np.median(noise) > _SINGLE_ALPHA * np.sqrt(len(noise))
    return np.dtype(np.float32 if single else np.float64)


def _invert(
    kernel: MaternBlend,
    points: np.ndarray,
    noise: np.ndarray,
    sides: np.ndarray,
    rows: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, np.ndarray] | None:
    """A⁻¹ `sides`, and the diagonal of A⁻¹ at some `rows`."""
    inverse = kernel(points, points)
    np.fill_diagonal(inverse, 1 + noise)
    return (inverse @ sides, inverse.diagonal()[rows]) if symmetric.invert(inverse) else None


def _iterate(
    kernel: MaternBlend,
    points: np.ndarray,
    noise: np.ndarray,
    sides: np.ndarray,
    rows: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, np.ndarray] | None:
    """`_invert` by conjugate gradients. The diagonal is the preconditioner's, less its bias.

    For random signs s at those rows, sᵢ (A⁻¹ s)ᵢ has the mean (A⁻¹)ᵢᵢ (Hutchinson's estimate), so
    one more right side compares A⁻¹ with the preconditioner there.
    """
    dtype = _precision(noise)
    matrix, rough = (
        KernelMatrix(ArrayRows(points.astype(each, copy=False), checked=True), kernel=kernel)
        for each in (dtype, _precision(noise / _REFINED))
    )
    preconditioner = precondition(matrix, noise, seed)
    diagonal = preconditioner.diagonal(rows)
    probe = np.zeros((len(points), 1))
    probe[rows, 0] = np.random.default_rng(seed).choice([-1, 1], len(rows)) / np.sqrt(diagonal)
    sides = np.hstack([sides, probe])
    if rehearsal.rehearsing():  # whose products only stand in, and so would never converge
        collect("solve", matrix.product_rows(ArrayRows(sides.astype(dtype), checked=True)))
        return None
    options = _TOL, _MOST_PRODUCTS, dtype, None if rough.dtype == dtype else rough
    found = conjugate_gradients(matrix, noise, sides, preconditioner, *options)
    if not found.residual <= _TOL:
        return None
    bias = np.vdot(probe, preconditioner(probe)) / np.vdot(probe, found.values[:, -1])
    return found.values[:, :-1], diagonal / bias
