"""Each feature's extent, mean and scatter, from one pass."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import Rows

#: How much of the scatter matrix is wanted. With "none" there is no mean either.
Scatter = Literal["none", "diagonal", "full"]


class Moments(NamedTuple):
    """In float64, of the rows that have any weight. What was not asked for is empty."""

    low: np.ndarray
    high: np.ndarray
    total: float
    mean: np.ndarray
    #: Σ w (x − mean)(x − mean)ᵀ, or its diagonal. It may have overflowed.
    scatter: np.ndarray


def _of_block(kind: Scatter, rows: np.ndarray, weights: np.ndarray | None = None) -> Moments | None:
    if weights is not None:
        rows = rows[weights > 0]
        weights = weights[weights > 0]
        if not len(rows):
            return None
    total = len(rows) if weights is None else weights.sum()
    # NumPy reduces long contiguous axes many times faster than short ones.
    columns = np.array(rows.T, rows.dtype if kind == "none" else np.float64, order="C")
    low = columns.min(axis=1).astype(np.float64)
    high = columns.max(axis=1).astype(np.float64)
    if kind == "none":
        return Moments(low, high, total, np.empty(0), np.empty(0))
    with np.errstate(over="ignore", invalid="ignore"):
        mean = columns.sum(axis=1) / total if weights is None else columns @ (weights / total)
        columns -= mean[:, None]
        weighted = columns if weights is None else columns * weights
        if kind == "diagonal":
            scatter = np.vecdot(weighted, columns)
        elif len(columns) < 4:  # BLAS's matrix product is slow for so thin a result
            scatter = np.vecdot(weighted[:, None], columns)
        else:
            scatter = weighted @ columns.T
    return Moments(low, high, total, mean, scatter)


def _merge(first: Moments | None, second: Moments | None) -> Moments | None:
    """The pairwise update of Chan, Golub and LeVeque."""
    if first is None or second is None:
        return first or second
    total = first.total + second.total
    share = second.total / total
    with np.errstate(over="ignore", invalid="ignore"):
        gap = second.mean - first.mean
        between = np.outer(gap, gap) if first.scatter.ndim == 2 else gap**2
        scatter = first.scatter + second.scatter + between * (first.total * share)
    low = np.minimum(first.low, second.low)
    high = np.maximum(first.high, second.high)
    return Moments(low, high, total, first.mean + gap * share, scatter)


def measure_moments(points: Rows, weights: Rows | None = None, *, scatter: Scatter) -> Moments:
    """Of dense points. Some weight must be above zero."""
    features = points.shape[1]
    work = features * (20 + (features if scatter == "full" else 0))
    inputs = [points] if weights is None else [points, weights]
    return reduce_rows("moments", partial(_of_block, scatter), *inputs, merge=_merge, work=work)
