"""The Gram matrix Fᵀ F of the factor F = C T, and Fᵀ Y, from one pass over the rows.

Forming F costs as much as its Gram matrix does. Tᵀ (Cᵀ C) T does without it, but magnifies rounding
twice over. Most of that harm comes from what all columns of C share, so they are deflated: the few
leading columns of F are formed and projected out of the others, and the rest of T is applied to
the sums. A random probe of the rounding tells the caller whether that was good enough.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.engine.passes import fold_rows
from dkernel.engine.rows import Positions, Rows, like, map_rows
from dkernel.errors import InputError
from dkernel.linalg import symmetric, triangular
from dkernel.linalg.blas import subtract_product
from dkernel.linalg.eigen import Eigenpairs, principal_axes
from dkernel.lowrank.features import FeatureMap
from dkernel.matrices.computed import similarity_rows

#: The share of a result that a deflated pass's rounding may reach, by the size of the input's type.
_TOLERANCE = {4: 1e-3, 8: 1e-7}
#: Deflation is not tried if T, applied twice, magnifies the rounding unit beyond this.
_HOPELESS = 1e-3
#: Nor with fewer columns, or fewer rows for each column, where it saves nothing.
_FEWEST_COLUMNS, _ROWS_EACH = 128, 6
#: Eigenpairs are taken from a deflated pass if its rounding is within this share of each value.
_EXACT = 1e-8
#: That is likely with so many columns for each pair, or below this magnification.
_COLUMNS_EACH, _MILD = 8, 300
#: A partial result is c × c, so a part of the rows has this many for each column. Past so many
#: parts, it has up to four times as many.
_ROWS_A_PART, _AMPLE_PARTS = 4, 64


@dataclass(frozen=True)
class Moments:
    """Weighted sums over all rows, in float64. Whoever takes them may overwrite `gram`."""

    #: Fᵀ F, of which only the lower triangle counts.
    gram: np.ndarray
    #: Fᵀ Y.
    cross: np.ndarray
    #: The sums of Y⁰, Y¹ and Y², with a column for each target.
    powers: np.ndarray
    #: The share of a result that `rounding_probe` may reach.
    tolerance: float = 0.0
    #: The part of T that was applied to the sums, and the rounding of each row before that.
    _deferred: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def rough(self) -> bool:
        """Whether they come from a deflated pass, so that a more exact one can follow."""
        return self._deferred is not None

    def rounding_probe(self, vectors: np.ndarray) -> np.ndarray:
        """A typical value of the error in `gram @ vectors` that deflation has added."""
        if self._deferred is None:
            return np.zeros_like(vectors)
        rest, rounding = self._deferred
        noise = rounding[:, None] * np.random.default_rng(0).standard_normal(vectors.shape)
        lead = len(vectors) - len(rest)
        sizes = rounding[:, None] * np.vstack([vectors[:lead], rest @ vectors[lead:]])
        noise *= np.linalg.norm(sizes, axis=0)
        return np.vstack([noise[:lead], rest.T @ noise[lead:]])

    def resolves(self, values: np.ndarray, vectors: np.ndarray, rtol: float) -> bool:
        """Whether rounding adds at most rtol × λ to the residual of each eigenpair."""
        return bool((np.linalg.norm(self.rounding_probe(vectors), axis=0) <= rtol * values).all())


@dataclass(frozen=True, eq=False)
class Reweighting:
    """Weights that depend on the factor: a row f with the weight w gets function(f · vector, w)."""

    vector: np.ndarray
    function: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def __call__(self, factor: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.function(factor @ self.vector.astype(factor.dtype), weights)


def _accumulate(
    reweigh: Reweighting | None, blocks: Iterator[list[np.ndarray]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    total = None
    cross = powers = np.zeros(())
    for factor, targets, *given in blocks:
        weights = given[0] if given else np.ones(len(targets))
        if reweigh:
            weights = reweigh(factor, weights)
        powers = powers + np.array([weights @ targets**power for power in range(3)])
        if given or reweigh:
            roots = np.sqrt(weights)[:, None]
            factor = factor * roots.astype(factor.dtype)
            targets = targets * roots
        total = symmetric.add_gram(total, factor)
        cross = cross + (targets.T.astype(factor.dtype) @ factor).T.astype(np.float64)
    assert total is not None
    return symmetric.packed(total), cross, powers


def _no_targets(positions: np.ndarray) -> np.ndarray:
    return np.empty((len(positions), 0))


def moments(
    factor: Rows,
    targets: Rows | None = None,
    weights: Rows | None = None,
    reweigh: Reweighting | None = None,
) -> Moments:
    """The sums over any rows, in their own precision. The targets are a float64 matrix."""
    if targets is None:
        targets = map_rows(_no_targets, Positions(len(factor)), like=like(np.float64, 0))
    # With 2ᵏ equal parts, each of whole pieces, no thread is left idle in the last round.
    most = len(factor) / (_ROWS_A_PART * factor.width)
    parts = max(limits.power_of_two_below(min(most, max(most / 4, _AMPLE_PARTS))), 2)
    pieces = max(parts, 2 * limits.power_of_two_below((len(factor) - 1) / factor.piece))
    factor = factor.replace(piece=min(math.ceil(len(factor) / pieces), factor.piece))
    fewest = factor.piece * (pieces // parts)
    inputs = [factor, targets] if weights is None else [factor, targets, weights]
    work = factor.width * (factor.width / 2 + targets.width)
    accumulate = partial(_accumulate, reweigh)
    triangle, cross, powers = fold_rows("gram", accumulate, *inputs, work=work, fewest=fewest)
    return Moments(symmetric.unpacked(triangle, factor.width), cross, powers)


def gram(factor: Rows) -> np.ndarray:
    """Fᵀ F, with both triangles."""
    total = moments(factor).gram
    symmetric.mirror(total)
    return total


def _deflate(leading: np.ndarray, shared: np.ndarray, block: np.ndarray) -> np.ndarray:
    first = triangular.multiply(block[:, : len(leading)], leading)
    subtract_product(block[:, len(leading) :], first, shared)
    return block


def _deflation_pays(features: FeatureMap, rows: int, dtype: np.dtype) -> bool:
    worthwhile = _FEWEST_COLUMNS <= len(features.coefficients) <= rows / _ROWS_EACH
    hopeful = np.finfo(dtype).eps * features.magnification**2 < _HOPELESS
    return bool(worthwhile and hopeful and features.kernel and features.is_upper)


def _deflated_moments(
    features: FeatureMap,
    inputs: Rows,
    targets: Rows | None,
    weights: Rows | None,
    reweigh: Reweighting | None,
    dtype: np.dtype,
) -> Iterator[Moments]:
    """Yields them, unless the sums leave the range of `dtype`."""
    root = features.coefficients
    landmarks = features.landmarks
    assert features.kernel
    lead = min(len(root) // 16, 128)
    leading = root[:lead, :lead]
    rest = root[lead:, lead:]
    shared = leading.T @ features.kernel(landmarks[:lead], landmarks[lead:])
    deflate = partial(_deflate, leading.astype(dtype), shared.astype(dtype))
    columns = similarity_rows(features.kernel, inputs, landmarks, dtype)
    rows = map_rows(deflate, columns, like=like(dtype, len(root)), work=shared.size)
    if reweigh:
        vector = reweigh.vector
        reweigh = replace(reweigh, vector=np.concatenate([vector[:lead], rest @ vector[lead:]]))
    sums = moments(rows, targets, weights, reweigh)
    diagonal = sums.gram.diagonal()
    bounds = np.finfo(dtype)
    if not ((diagonal > bounds.tiny / bounds.eps) & (diagonal < bounds.max)).all():
        return
    # An entry's error is a few rounding units of a typical entry in its row and its column.
    cosines = np.einsum("ij,ij,j->i", sums.gram, sums.gram, 1 / diagonal) @ (1 / diagonal)
    rounding = np.sqrt(diagonal * 2 * bounds.eps * np.sqrt(cosines) / len(root))
    symmetric.congruence(sums.gram, rest, in_bands)
    sums.cross[lead:] = rest.T @ sums.cross[lead:]
    yield replace(sums, tolerance=_TOLERANCE[inputs.dtype.itemsize], _deferred=(rest, rounding))


def leading_axes(features: FeatureMap, inputs: Rows, count: int) -> Eigenpairs | None:
    """The leading eigenpairs of Fᵀ F, if a deflated pass gives them all but exactly."""
    double = np.dtype(np.float64)
    likely = count <= features.width / _COLUMNS_EACH or features.magnification < _MILD
    if likely and features.signs is None and _deflation_pays(features, len(inputs), double):
        for sums in _deflated_moments(features, inputs, None, None, None, double):
            symmetric.mirror(sums.gram)
            values, axes = principal_axes(sums.gram, count)
            if sums.resolves(values, axes, _EXACT):
                return values, axes
    return None


def moments_by_precision(
    features: FeatureMap,
    inputs: Rows,
    targets: Rows | None = None,
    weights: Rows | None = None,
    reweigh: Reweighting | None = None,
    rough: bool = True,
    dtype: DTypeLike = np.float64,
) -> Iterator[Moments]:
    """The moments by ever more exact and costly passes. The last forms F, precisely for `dtype`.

    Unless `rough` ones may do, only that last is made.
    """
    for each in dict.fromkeys([inputs.dtype, features.precision(dtype)]):
        if rough and _deflation_pays(features, len(inputs), each):
            yield from _deflated_moments(features, inputs, targets, weights, reweigh, each)
    sums = moments(features.rows(inputs, features.precision(dtype)), targets, weights, reweigh)
    if not np.isfinite(sums.gram.diagonal()).all():
        raise InputError("The sums over the rows overflow. Scale the weights or the features down.")
    yield sums
