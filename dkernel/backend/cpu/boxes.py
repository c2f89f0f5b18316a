"""Bounding boxes of groups of rows, and which of them lie within reach of some queries."""

import numpy as np

from dkernel.backend.compiling import compiled, frozen, in_place, inlined
from dkernel.backend.sharing import Share

#: Queries that are tested together first, by the box around them.
_GROUP = 512
#: Covers the rounding of a gap and of a key, and then their underflow.
_SLACK = 1e-9
_TINY = 1e-290


def bounding_boxes(points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Runs × (lowest, highest) × features, for the runs of points between the `starts`."""
    assert starts[0] >= 0 and starts[-1] <= len(points) and (np.diff(starts) > 0).all()
    boxes = np.empty((len(starts) - 1, 2, points.shape[1]))
    _enclose(frozen(points), frozen(starts, np.int64), boxes)
    return boxes


@in_place
def _enclose(points: np.ndarray, starts: np.ndarray, boxes: np.ndarray) -> None:
    for run in range(len(boxes)):
        for feature in range(points.shape[1]):
            low = high = points[starts[run], feature]
            for row in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
                value = points[row, feature]
                low = value if value < low else low
                high = value if value > high else high
            boxes[run, 0, feature] = low
            boxes[run, 1, feature] = high


def reach(
    points: np.ndarray, limits: np.ndarray, power: float, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which boxes are within Σ|x − y|ᵖ ≤ limit of a point. Points that are near should be adjacent.

    Gives a mask of the points that reach some box, and for each box how far it is from one that
    does: NaN if none does.
    """
    assert points.shape[1] == boxes.shape[2] and len(points) == len(limits)
    with np.errstate(over="ignore"):
        limits = limits * (1 + _SLACK) + _TINY
    return _reach(frozen(points, float), frozen(limits), float(power), frozen(boxes, float))


@inlined
def _with_term(total: float, gap: float, power: float) -> float:
    if power == 2:
        return total + gap * gap
    if power == np.inf:
        return max(total, gap)
    return total + (gap if power == 1 else gap**power)


@inlined
def _gap(low: np.ndarray, high: np.ndarray, box: np.ndarray, power: float) -> float:
    """Σ|x − y|ᵖ between the nearest points of two boxes."""
    total = 0.0
    for feature in range(len(low)):
        gap = max(box[0, feature] - high[feature], low[feature] - box[1, feature], 0.0)
        total = _with_term(total, gap, power)
    return total


@inlined
def _gaps_to(columns: np.ndarray, box: np.ndarray, power: float, out: np.ndarray) -> None:
    """`_gap` of points that lie a feature after another, so that it runs on vectors."""
    out[:] = 0
    for feature in range(len(columns)):
        low = box[0, feature]
        high = box[1, feature]
        for at in range(len(out)):
            value = columns[feature, at]
            nearest = low if value < low else high if value > high else value
            out[at] = _with_term(out[at], abs(nearest - value), power)


@inlined
def _keep_near(
    points: np.ndarray,
    limits: np.ndarray,
    power: float,
    boxes: np.ndarray,
    listed: np.ndarray,
    outline: np.ndarray,
) -> int:
    """Move to the front the `listed` boxes that the points may reach, and count them."""
    limit = 0.0
    for at in range(len(points)):
        limit = limits[at] if limits[at] > limit else limit
    for feature in range(points.shape[1]):
        low = np.inf
        high = -np.inf
        for at in range(len(points)):
            low = points[at, feature] if points[at, feature] < low else low
            high = points[at, feature] if points[at, feature] > high else high
        outline[0, feature] = low
        outline[1, feature] = high
    count = 0
    for at in range(len(listed)):
        box = listed[at]
        if _gap(outline[0], outline[1], boxes[box], power) <= limit:
            listed[at] = listed[count]
            listed[count] = box
            count += 1
    return count


@compiled
def _reach(
    points: np.ndarray, limits: np.ndarray, power: float, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    reaching = np.zeros(len(points), np.bool_)
    gaps = np.full(len(boxes), np.nan)
    outline = np.empty((2, points.shape[1]))
    listed = np.arange(len(boxes))
    listed = listed[: _keep_near(points, limits, power, boxes, listed, outline)]
    columns = np.empty((points.shape[1], _GROUP))
    sums = np.empty(_GROUP)
    for start in range(0, len(points) if len(listed) else 0, _GROUP):
        group = points[start : start + _GROUP]
        bounds = limits[start : start + _GROUP]
        flags = reaching[start : start + _GROUP]
        near = _keep_near(group, bounds, power, boxes, listed, outline)
        for at in range(len(group) if near else 0):
            for feature in range(len(columns)):
                columns[feature, at] = group[at, feature]
        waiting = len(group)
        for box in listed[:near]:
            if not waiting and not np.isnan(gaps[box]):
                continue
            _gaps_to(columns, boxes[box], power, sums[: len(group)])
            hits = waiting = 0
            for at in range(len(group)):
                hit = sums[at] <= bounds[at]
                flags[at] |= hit
                hits += 1 if hit else 0
                waiting += 0 if flags[at] else 1
            if hits and np.isnan(gaps[box]):
                gaps[box] = sums[: len(group)].min()
    return reaching, gaps


@inlined
def widen(low: np.ndarray, high: np.ndarray, row: np.ndarray) -> None:
    """Make a box hold a row's leading features."""
    for feature in range(len(low)):
        value = row[feature]
        low[feature] = value if value < low[feature] else low[feature]
        high[feature] = value if value > high[feature] else high[feature]


@in_place
def _widen_to_all(rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    for row in range(len(rows)):
        widen(low, high, rows[row])


def bounding_box(rows: np.ndarray, share: Share) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest of each of many features, in float64."""
    corners: list[np.ndarray] = []

    def fill(band: slice) -> None:
        box = rows[[0, 0]]
        _widen_to_all(frozen(rows[band]), *box)
        corners.extend(box)

    share(fill, len(rows), 5 * rows.size)
    return np.min(corners, axis=0).astype(float), np.max(corners, axis=0).astype(float)
