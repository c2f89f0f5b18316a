"""Whether sampled columns have found the leading eigenpairs, and passes over W if they have not.

Columns miss eigenvectors that carry a small share of the trace, as in genotypes or in text.
"""

from functools import cached_property, partial

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.engine.passes import take
from dkernel.engine.persist import persist
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like, map_rows
from dkernel.engine.sampling import WeightedSampler
from dkernel.errors import AccuracyWarning
from dkernel.linalg.eigen import inverse_roots
from dkernel.lowrank.error_estimate import estimate
from dkernel.lowrank.factor import ColumnFactor, Factor, HeldFactor
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.selection import Selection, along, spectrum, unweighted
from dkernel.matrices import tall
from dkernel.matrices.krylov import start_width
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.subset import Subset

#: How far off a leading eigenvalue may be.
EIGENVALUE_RTOL = 0.01
#: Residuals of this share of each eigenvalue kept that, on flat spectra too, with half to spare.
RESIDUAL_RTOL = 0.025
#: Below this share of the largest, an eigenvalue is lost in rounding, by the size of W's type.
_NEGLIGIBLE = {4: 1e-5, 8: 1e-9}
#: The rows of the residual that are looked at.
_ROWS = 384


def _importance(share: float, vectors: np.ndarray) -> np.ndarray:
    return squared_lengths(vectors) + share


def estimate_shortfall(
    matrix: Matrix, values: np.ndarray, vectors: Rows, seed: int, centred: bool = False
) -> float:
    """The most by which an approximate eigenvalue is off, as a share of it. It is linear in n.

    With r = W v − θ v, an eigenvalue is about θ + vᵀr + ‖r‖² / θ. Both sums are estimated from rows
    that are drawn half uniformly, and half by their leverage. If `centred`, the pairs are those of
    W with its row and column means taken out.
    """
    vectors = persist(tall.as_type(vectors), "eigenvectors")
    importance = partial(_importance, vectors.width / len(vectors))
    sampler = WeightedSampler(map_rows(importance, vectors, like=like(np.float64)))
    drawn, chances = sampler.draw(_ROWS, np.random.default_rng([seed, 3]))
    rows, first, counts = np.unique(drawn, return_index=True, return_counts=True)
    weights = counts * sampler.total / (_ROWS * chances[first])

    sampled = take(vectors, rows)
    residuals = tall.inner(matrix.subset_columns(matrix.subset(rows)), vectors) - sampled * values
    if centred:
        residuals -= np.average(residuals, axis=0, weights=weights)
    least = _NEGLIGIBLE[matrix.dtype.itemsize] * np.abs(values).max()
    residuals /= np.maximum(np.abs(values), least or 1)
    return float((np.abs(weights @ (sampled * residuals)) + weights @ residuals**2).max())


def too_few_columns(count: int, shortfall: float) -> AccuracyWarning:
    return AccuracyWarning(
        f"From {count:,} columns, the leading eigenvalues are off by up to an estimated "
        f"{shortfall:.1%}, and the matrix is too large to sweep unasked. Give more n_columns, or "
        "call KernelMatrix.eigh, which makes a few sweeps."
    )


class SampledSpectrum:
    """The leading eigenpairs of an approximation from columns, of which `rank` are wanted."""

    def __init__(
        self, matrix: Matrix, landmarks: Subset, features: FeatureMap, rank: int, seed: int
    ) -> None:
        self._matrix = matrix
        self._factor = ColumnFactor(matrix, landmarks, features)
        self._rank = rank
        self._seed = seed
        self._negligible = _NEGLIGIBLE[matrix.dtype.itemsize]
        rows = self._factor.rows(dtype=np.float64)
        self._values, self._axes = spectrum(rows, features.signs, start_width(rank))

    def _vectors(self, count: int | None = None) -> Rows:
        axes = self._axes * inverse_roots(np.abs(self._values))
        return self._factor.rows(axes[:, :count], np.float64)

    @cached_property
    def shortfall(self) -> float:
        values = self._values[: self._rank]
        return estimate_shortfall(self._matrix, values, self._vectors(self._rank), self._seed)

    def suffices(self) -> bool:
        """Whether the pairs are right, and the residual is too small to hide a larger one."""
        if self.shortfall > EIGENVALUE_RTOL / 2:
            return False
        sizes = np.abs(self._values)
        last = sizes[self._rank - 1] if len(sizes) >= self._rank else 0
        residual = estimate(self._matrix, self._factor, self._factor.features.signs, self._seed)
        return residual.absolute <= max(last, self._negligible * sizes[0])

    def truncated(self) -> FeatureMap:
        features = self._factor.features
        if features.width <= self._rank:
            return features
        return along(features, self._values[: self._rank], self._axes[:, : self._rank])

    def refined(self, method: str) -> tuple[Factor, str, Selection, FeatureMap]:
        """F = W V |θ|^-½, for Ritz pairs from passes. That is Nyström's method on V."""
        matrix = self._matrix
        start = self._vectors()
        pairs = matrix.ritz_pairs(self._rank, self._negligible, RESIDUAL_RTOL, start, True)
        vectors, images = collect("eigenvectors", pairs.vectors, pairs.images)
        sizes = np.abs(pairs.values)
        count = max(1, np.count_nonzero(sizes > self._negligible * sizes[0] / 10))
        scales = inverse_roots(sizes[:count])
        signs: np.ndarray | None = np.where(pairs.values[:count] < 0, -1.0, 1.0)
        if self._factor.features.signs is None and pairs.values[:count].min() >= 0:
            signs = None
        factor = ArrayRows((images[:, :count] * scales).astype(matrix.dtype), lazy=matrix.lazy)
        landmarks = matrix.subset(np.arange(matrix.shape[0]))
        largest = squared_lengths(factor.array).max()
        features = FeatureMap.of(matrix, landmarks, vectors[:, :count] * scales, largest, signs)
        return HeldFactor(factor), method, unweighted(landmarks), features
