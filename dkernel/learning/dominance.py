"""Features so wide, as a Unix time is, that no other has any part in a distance."""

from functools import partial

import numpy as np

from dkernel.backend.entries import Block
from dkernel.engine.rows import ArrayRows, Rows, like, view_rows

#: The rows that are looked at, and the most features that sparse ones may have.
_ROWS, _SPARSE_FEATURES = 2048, 1024
#: At this ratio of spreads the others make a millionth of a squared distance.
_RATIO = 1000
#: A spread below this share of a feature's values is rounding.
_JITTER = 1e-9
#: A feature holds the clusters itself if the gaps between them take this share of its spread.
_GAPS = 0.25


def _has_gaps(values: np.ndarray, clusters: int) -> bool:
    """Of sorted values. Between n uniform ones the widest gap is about ln n / n of the range."""
    gaps = np.sort(np.diff(values))[::-1][: clusters - 1] / (values[-1] - values[0])
    return gaps[gaps > 3 * np.log(len(values)) / len(values)].sum() > _GAPS


def taming_scales(rows: Block, clusters: int) -> np.ndarray | None:
    """Factors that shrink a few dominant features to the spread of the next, if there are any.

    The rows are in a random order.
    """
    if not isinstance(rows, np.ndarray):
        if rows.shape[1] > _SPARSE_FEATURES:
            return None
        rows = rows[:_ROWS].toarray()
    values = np.sort(rows[: min(_ROWS, max(256, 2**17 // rows.shape[1]))], axis=0)
    tail = len(values) // 50
    values = values[tail : len(values) - tail].astype(np.float64)
    spreads = values[-1] - values[0]
    varying = np.flatnonzero(spreads > _JITTER * np.abs(values[-1]))
    order = varying[np.argsort(-spreads[varying])]
    widest = spreads[order[: (len(order) + 1) // 2]]  # so that the dominant ones are a minority
    steps = np.flatnonzero(widest[:-1] / _RATIO > widest[1:])
    if not len(steps):
        return None
    dominant = order[: steps[-1] + 1]
    if any(_has_gaps(values[:, feature], clusters) for feature in dominant):
        return None
    scales = np.ones(rows.shape[1])
    scales[dominant] = widest[len(dominant)] / spreads[dominant]
    return scales


def scaled(points: Rows, scales: np.ndarray | None) -> Rows:
    if scales is None:
        return points
    if points.sparse:
        return ArrayRows(points.array.multiply(scales).tocsr())
    return view_rows(partial(np.multiply, scales), points, like=like(np.float64, len(scales)))
