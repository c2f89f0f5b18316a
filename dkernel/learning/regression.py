"""Kernel ridge regression, from the user's parameters to a model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from dkernel.engine.cache import Cache
from dkernel.engine.passes import reduce_rows, take, total_weight
from dkernel.engine.rows import ArrayRows, Rows, like, map_rows, view_rows
from dkernel.errors import InputError
from dkernel.learning import defaults
from dkernel.learning.landmarks import Landmarks
from dkernel.learning.learnt_kernel import LearntKernel
from dkernel.learning.learnt_ridge import LearntRidge, Solver, fit_learnt, learning_sample
from dkernel.learning.outliers import without_outliers
from dkernel.learning.ridge import LandmarkVariance, Problem, Ridge, Trials, solve_ridge
from dkernel.learning.validation import MOST_LEFT_OUT, Deviations, LeftOut, weighted_sample
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.kernels import KernelFunction
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import RandomState, integer, number, one_of, seed

#: One penalty, one for each target, or "cv".
Alpha: TypeAlias = float | str | Sequence[float] | np.ndarray

#: Sparse points with more features than this are not made dense, and so get no learnt kernel.
_MOST_DENSIFIED = 1024
#: float32 holds predictions whose mean is up to this many times their spread, to 1e-4 of that.
_SINGLE_OFFSET = 1000


@dataclass(frozen=True, eq=False)
class RidgeOptions:
    """The user's parameters, as `KernelRidge` documents them."""

    alpha: Alpha = defaults.ALPHA
    kernel: str | KernelFunction = defaults.AUTO
    gamma: float | str | None = defaults.AUTO
    degree: int | None = defaults.DEGREE
    coef0: float | None = defaults.COEF0
    nu: float | str = defaults.AUTO
    fit_intercept: bool = True
    n_columns: int | str = defaults.AUTO
    method: str = defaults.AUTO
    random_state: RandomState = 0

    @property
    def learns(self) -> bool:
        """Whether nothing was said of the kernel or of its landmarks."""
        return all(map(_is_auto, (self.kernel, self.gamma, self.n_columns, self.method)))

    def matrix(self, points: Rows) -> KernelMatrix:
        return KernelMatrix(
            points,
            kernel=_given_or(self.kernel, defaults.KERNEL),
            gamma=_given_or(self.gamma, defaults.GAMMA),
            degree=defaults.DEGREE if self.degree is None else self.degree,
            coef0=defaults.COEF0 if self.coef0 is None else self.coef0,
            nu=_given_or(self.nu, defaults.NU),
        )


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == defaults.AUTO


def _given_or(value: Any, default: object) -> Any:
    return default if _is_auto(value) else value


@dataclass(frozen=True, eq=False)
class _Units:
    """The solvers see y / unit − centre. Predictions are shrunk toward the centre by `kept`."""

    #: A power of two near the largest target, so that squares stay within range.
    unit: float
    centres: np.ndarray
    kept: np.ndarray | float = 1.0

    def inward(self, block: np.ndarray) -> np.ndarray:
        return block / self.unit - self.centres

    def outward(self, dtype: np.dtype, block: np.ndarray) -> np.ndarray:
        return ((block * self.kept + self.centres) * self.unit).astype(dtype, copy=False)

    def deviations(self, calibrated: Deviations, dtype: np.dtype, block: np.ndarray) -> np.ndarray:
        return (calibrated(block) * self.unit).astype(dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Regression:
    """Predicts a matrix of targets from points or, without a kernel, from similarities to the
    landmarks."""

    solver: Solver
    #: The sum of kernels, unless each query is solved on its neighbours.
    ridge: Ridge | None
    #: If the kernel was learnt.
    learnt: LearntRidge | None
    gamma: float | None
    _variance: LandmarkVariance | None
    _units: _Units
    #: In the solvers' units.
    _left_out: LeftOut
    _cache: Cache = field(default_factory=Cache)

    @property
    def kernel(self) -> LearntKernel | None:
        return self.learnt.kernel if self.learnt else None

    @property
    def alphas(self) -> np.ndarray:
        if self.ridge:
            return self.ridge.alphas
        assert self.kernel
        return np.array([self.kernel.alpha])

    @property
    def coefficients(self) -> np.ndarray:
        """A row for each landmark, of which the neighbours' solver has none."""
        units = self._units
        if self.ridge is None:
            return np.empty((0, len(units.centres)))
        return self.ridge.features.coefficients * (units.kept * units.unit)

    @property
    def intercepts(self) -> np.ndarray:
        own = self.ridge.intercepts if self.ridge else np.zeros_like(self._units.centres)
        return self._units.outward(np.dtype(np.float64), own)

    @property
    def landmark_indices(self) -> np.ndarray:
        return self.ridge.landmark_indices if self.ridge else np.empty(0, np.int64)

    @property
    def left_out(self) -> LeftOut:
        outward = partial(replace(self._units, kept=1.0).outward, np.dtype(np.float64))
        rows = self._left_out
        return replace(rows, targets=outward(rows.targets), predictions=outward(rows.predictions))

    @property
    def validated_rows(self) -> int:
        return len(self._left_out.positions)

    @property
    def validated_error(self) -> float:
        """The root mean square over the rows left out, and over the targets."""
        return math.sqrt(self._left_out.error) * self._units.unit

    @property
    @np.errstate(over="ignore")
    def trials(self) -> Trials:
        """The values of α that were scored, and their mean squared errors."""
        values = self.alphas[:1]
        errors = np.array([self._left_out.error])
        if self.ridge and self.ridge.trials:
            values, errors = self.ridge.trials
        return values, errors * self._units.unit * self._units.unit

    def _dtype(self, inputs: Rows) -> np.dtype:
        """float32 for such points, if it can hold the predictions."""
        units = self._units
        spreads = np.abs(self._left_out.targets).max(axis=0)
        holds = 1e-20 < units.unit < 1e20 and (abs(units.centres) <= _SINGLE_OFFSET * spreads).all()
        return inputs.dtype if holds else np.dtype(np.float64)

    def rows(self, inputs: Rows, with_std: bool = False) -> list[Rows]:
        """The predictions and, if asked for, the standard deviations of new observations."""
        dtype = self._dtype(inputs)
        if self.learnt:
            means, variances = self.learnt.rows(inputs, with_std)
        else:
            assert self.ridge
            means = self.ridge.rows(inputs, dtype)
            variances = self._landmark_variance().rows(inputs) if with_std else None
        return self._results(self._units, means, variances if with_std else None, dtype)

    def left_out_rows(self, count: int, with_std: bool = False) -> list[Rows]:
        """`rows` for each of the `count` training rows, without its own target.

        It takes a learnt kernel. Unless all were validated, each is solved on its nearest others.
        """
        assert self.learnt
        units = self._units
        means: Rows
        variances: Rows
        if len(self._left_out.positions) == count:
            order = np.argsort(self._left_out.positions)
            means = ArrayRows(self._left_out.predictions[order])
            variances = ArrayRows(self.learnt.left_out_variances[order])
            units = replace(units, kept=1.0)  # which they have had
        else:
            means, variances = self.learnt.local.rows(None, self.learnt.n_neighbors)
        return self._results(units, means, variances if with_std else None, np.dtype(np.float64))

    def _results(
        self, units: _Units, means: Rows, variances: Rows | None, dtype: np.dtype
    ) -> list[Rows]:
        result = like(dtype, means.width)
        results = [map_rows(partial(units.outward, dtype), means, like=result)]
        if variances is not None:
            calibrated = self._cache.get("deviations", self._calibrate)
            deviations = partial(units.deviations, calibrated, dtype)
            results.append(map_rows(deviations, variances, like=result))
        return results

    def _landmark_variance(self) -> LandmarkVariance:
        if self._variance is None:
            raise InputError(
                "return_std needs each new point's similarity to itself, which a precomputed "
                "matrix does not give. Fit on points, with a kernel."
            )
        return self._variance

    def _calibrate(self) -> Deviations:
        if self.learnt:
            return Deviations.calibrate(self._left_out, self.learnt.left_out_variances)
        return Deviations.calibrate(self._left_out, self._landmark_variance().left_out())


def _as_matrix(block: np.ndarray) -> np.ndarray:
    return block.reshape(len(block), -1).astype(np.float64)


def _largest(block: np.ndarray) -> float:
    return float(np.abs(block).max())


def _sum(units: _Units, block: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return units.inward(block).sum(axis=0) if weights is None else weights @ units.inward(block)


def _measure(problem: Problem) -> _Units:
    targets = problem.targets
    largest = reduce_rows("largest-target", _largest, targets, merge=max)
    units = _Units(2.0 ** (math.frexp(largest)[1] - 1), np.zeros(targets.width))
    inputs = [targets] if problem.weights is None else [targets, problem.weights]
    for _ in range(2 if problem.intercept else 0):  # the second pass finds the first's rounding
        sums = reduce_rows("mean-target", partial(_sum, units), *inputs)
        units = replace(units, centres=units.centres + sums / problem.total)
    return units


def _checked_alphas(alpha: Alpha, targets: int) -> np.ndarray | None:
    if isinstance(alpha, str) and alpha == "cv":
        return None
    values = np.ravel(np.asarray(alpha, object))
    if len(values) not in (1, targets):
        raise InputError(f"alpha has {len(values)} values. Give one, or {targets}: one a target.")
    return np.array([number("alpha", each, "non-negative", '"cv"') for each in values])


def _shrinkage(left_out: LeftOut) -> np.ndarray:
    """1 for a target that is predicted better than by its mean, and else the best factor."""
    weights = left_out.weights
    predictions = left_out.predictions
    agreement = weights @ (predictions * left_out.targets)
    size = weights @ predictions**2
    best = np.divide(agreement, size, out=np.ones_like(size), where=size > 0)
    return np.where(best < 0.5, best.clip(0), 1)  # Σ (y − p)² > Σ y² just if Σ y p < Σ p² / 2


def fit_ridge(
    source: Rows | Matrix,
    targets: Rows,
    weights: Rows | None,
    options: RidgeOptions,
    indicators: bool = False,
) -> Regression:
    """The model of some targets, from points or from their matrix.

    Targets that are `indicators` of classes share a unit, and have no outliers.
    """
    intercept = one_of("fit_intercept", _plain(options.fit_intercept), (True, False))
    alphas = _checked_alphas(options.alpha, targets.width)
    key = seed(options.random_state)
    total = len(targets) if weights is None else total_weight(weights)
    targets = view_rows(_as_matrix, targets, like=like(np.float64, targets.width))
    problem = Problem(targets, weights, total, alphas, intercept)
    if isinstance(source, Rows):
        if options.learns and not (source.sparse and source.shape[1] > _MOST_DENSIFIED):
            return _with_learnt_kernel(source, problem, options, indicators, key)
        source = options.matrix(source)
    return _with_given_kernel(source, problem, options, indicators, key)


def _plain(value: object) -> object:
    return bool(value) if isinstance(value, np.bool_) else value


def _in_units(problem: Problem) -> tuple[Problem, _Units]:
    units = _measure(problem)
    result = like(np.float64, problem.targets.width)
    return problem._replace(targets=view_rows(units.inward, problem.targets, like=result)), units


def _with_given_kernel(
    matrix: Matrix, problem: Problem, options: RidgeOptions, indicators: bool, key: int
) -> Regression:
    count = integer("n_columns", _given_or(options.n_columns, defaults.N_COLUMNS))
    problem, units = _in_units(problem)  # which reads y, so a bad value is found before the work
    landmarks = Landmarks(matrix, count, _given_or(options.method, defaults.METHOD), key)
    # A row that is left out costs twice what it costs the fit.
    rows = matrix.shape[0]
    most = MOST_LEFT_OUT if indicators else min(max(int(3 * rows**0.5), 256), MOST_LEFT_OUT)
    ridge = solve_ridge(landmarks, problem, weighted_sample(problem.weights, rows, most, key)[0])
    variance = None
    if matrix.kernel and not indicators:
        variance = LandmarkVariance.of(ridge, landmarks, problem)
    solver: Solver = "full" if landmarks.complete else "landmarks"
    return Regression(solver, ridge, None, matrix.gamma, variance, units, ridge.left_out)


def _with_learnt_kernel(
    points: Rows, problem: Problem, options: RidgeOptions, indicators: bool, key: int
) -> Regression:
    nu = None if _is_auto(options.nu) else one_of("nu", options.nu, (0.5, 1.5, 2.5), '"auto"')
    sample = learning_sample(points, problem, key)
    if not indicators:
        sampled = take(problem.targets, sample.positions)
        tamed = without_outliers(problem.targets, sample.points, sampled, key)
        problem = problem._replace(targets=tamed)
    problem, units = _in_units(problem)
    learnt = fit_learnt(points, problem, sample, nu, units.centres if indicators else None, key)
    left_out = learnt.left_out
    if problem.alphas is None:
        kept = _shrinkage(left_out)
        units = replace(units, kept=kept)
        left_out = replace(left_out, predictions=left_out.predictions * kept)
    gamma = learnt.kernel.kernel.gamma
    return Regression(learnt.solver, learnt.ridge, learnt, gamma, None, units, left_out)
