"""Fᵀ F and Fᵀ Y for the factor F = C T, from one pass over the rows.

Forming F costs as much as its Gram matrix does, and Tᵀ (Cᵀ C) T does without it, but magnifies
rounding twice over. Most of that harm comes from what all columns of C share. So the few leading
columns of F are formed, and projected out of the others, and T is applied to the rest afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.passes import fold_rows
from dkernel.engine.rows import Rows, like, map_rows
from dkernel.errors import InputError
from dkernel.linalg import symmetric, triangular
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.products import subtract_product
from dkernel.matrices.computed import similarity_rows

#: The share of a result that the shorter way's rounding may reach, by the size of the input's type.
_TOLERANCE = {4: 1e-3, 8: 1e-7}
#: The shorter way is not tried if T, applied twice, magnifies the rounding unit beyond this.
_HOPELESS = 1e-3
#: Nor with fewer columns, or fewer rows for each column, where it saves nothing.
_FEWEST_COLUMNS, _ROWS_EACH = 128, 6
#: A task's partial result is c × c, so tasks are few and long.
_MOST_TASKS = 64


@dataclass(frozen=True)
class Moments:
    """Weighted sums over all rows, in float64. Whoever takes them may overwrite `gram`."""

    #: Fᵀ F, of which only the lower triangle counts.
    gram: np.ndarray
    #: Fᵀ Y.
    cross: np.ndarray
    #: The sums of Y⁰, Y¹ and Y², with a column for each target.
    powers: np.ndarray
    #: The share of a result that `disturbance` may reach.
    tolerance: float = 0.0
    #: The part of T that was applied afterwards, and the rounding of each row before that.
    _rest: Any = None
    _rounding: Any = None

    @property
    def rough(self) -> bool:
        """Whether they came the shorter way, so that a more exact attempt follows."""
        return self._rest is not None

    def disturbance(self, vectors: np.ndarray) -> np.ndarray:
        """A typical value of the error in `gram @ vectors` that the shorter way has added."""
        if not self.rough:
            return np.zeros_like(vectors)
        noise = self._rounding[:, None] * np.random.default_rng(0).standard_normal(vectors.shape)
        lead = len(vectors) - len(self._rest)
        sizes = self._rounding[:, None] * np.vstack([vectors[:lead], self._rest @ vectors[lead:]])
        noise *= np.linalg.norm(sizes, axis=0)
        return np.vstack([noise[:lead], self._rest.T @ noise[lead:]])


def _deflated(leading: np.ndarray, shared: np.ndarray, block: np.ndarray) -> np.ndarray:
    first = triangular.multiply(block[:, : len(leading)], leading)
    subtract_product(block[:, len(leading) :], first, shared)
    return block


def _accumulate(blocks: Iterator[list[np.ndarray]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    gram: Any = None
    cross: Any = 0
    powers: Any = 0
    for factor, targets, *weights in blocks:
        shares = weights[0] if weights else np.ones(len(targets))
        powers += np.array([shares @ targets**power for power in range(3)])
        if weights:
            roots = np.sqrt(weights[0])[:, None]
            factor, targets = factor * roots.astype(factor.dtype), targets * roots
        gram = symmetric.add_gram(gram, factor)
        cross += (targets.T.astype(factor.dtype) @ factor).T.astype(np.float64)
    return symmetric.packed(gram), cross, powers


def _sums(factor: Rows, others: list[Rows]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    tasks = limits.power_of_two_below(len(factor) / (4 * factor.width))
    factor.most_tasks = min(max(tasks, 2), _MOST_TASKS)
    work = factor.width * (factor.width / 2 + others[0].width)
    gram, cross, powers = fold_rows("moments", _accumulate, factor, *others, work=work)
    return symmetric.unpacked(gram, factor.width), cross, powers


def _shorter_way(
    features: FeatureMap, inputs: Rows, others: list[Rows], dtype: Any
) -> Iterator[Moments]:
    """One attempt, or none if the sums leave the range of `dtype`."""
    root, landmarks, kernel = features.coefficients, features.landmarks, features.kernel
    assert kernel
    lead = min(len(root) // 16, 128)
    leading, rest = root[:lead, :lead], root[lead:, lead:]
    shared = leading.T @ kernel(landmarks[:lead], landmarks[lead:])
    deflate = partial(_deflated, leading.astype(dtype), shared.astype(dtype))
    columns = similarity_rows(kernel, inputs, landmarks, dtype)
    rows = map_rows(deflate, columns, like=like(dtype, len(root)), work=shared.size)
    gram, cross, powers = _sums(rows, others)
    bounds = np.finfo(dtype)
    if not ((gram.diagonal() > bounds.tiny / bounds.eps) & (gram.diagonal() < bounds.max)).all():
        return
    # An entry's error is a few rounding units of a typical entry in its row and its column.
    lengths = np.sqrt(gram.diagonal())
    typical = np.sqrt(np.einsum("ij,ij,j->i", gram, gram, lengths**-2) @ lengths**-2) / len(root)
    rounding = lengths * np.sqrt(2 * bounds.eps * typical)
    symmetric.congruence(gram, rest)
    cross[lead:] = rest.T @ cross[lead:]
    yield Moments(gram, cross, powers, _TOLERANCE[inputs.dtype.itemsize], rest, rounding)


def attempts(
    features: FeatureMap,
    inputs: Rows,
    targets: Rows,
    weights: Rows | None = None,
    rough: bool = True,
) -> Iterator[Moments]:
    """The moments by ever more exact and costly ways, of which the last is always good enough.

    The targets are a float64 matrix. Unless `rough` ones may do, only that last is made.
    """
    others, count = [targets, *([] if weights is None else [weights])], len(features.coefficients)
    worthwhile = rough and _FEWEST_COLUMNS <= count <= len(inputs) / _ROWS_EACH
    if worthwhile and features.kernel and features.is_upper:
        for dtype in dict.fromkeys([inputs.dtype, np.dtype(np.float64)]):
            if np.finfo(dtype).eps * features.magnification**2 < _HOPELESS:
                yield from _shorter_way(features, inputs, others, dtype)
    moments = Moments(*_sums(features.rows(inputs, np.float64), others))
    if not np.isfinite(moments.gram.diagonal()).all():
        raise InputError("The sums over the rows overflow. Scale the weights or the features down.")
    yield moments
