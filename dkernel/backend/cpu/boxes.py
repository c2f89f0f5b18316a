"""Bounding boxes of groups of rows, and which of them lie within reach of some queries."""

import numpy as np

from dkernel.backend.compiling import compiled, frozen, in_place, inlined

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
def _gap(low: np.ndarray, high: np.ndarray, box: np.ndarray, power: float) -> float:
    """Σ|x − y|ᵖ between the nearest points of two boxes."""
    total = 0.0
    for feature in range(len(low)):
        gap = max(box[0, feature] - high[feature], low[feature] - box[1, feature], 0.0)
        if power == 2:
            total += gap * gap
        elif power == np.inf:
            total = max(total, gap)
        else:
            total += gap if power == 1 else gap**power
    return total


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
    outline[0] = np.inf
    outline[1] = -np.inf
    limit = 0.0
    for at in range(len(points)):
        limit = max(limit, limits[at])
        for feature in range(points.shape[1]):
            outline[0, feature] = min(outline[0, feature], points[at, feature])
            outline[1, feature] = max(outline[1, feature], points[at, feature])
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
    for start in range(0, len(points) if len(listed) else 0, _GROUP):
        stop = min(start + _GROUP, len(points))
        waiting = stop - start
        near = _keep_near(points[start:stop], limits[start:stop], power, boxes, listed, outline)
        for box in listed[:near]:
            for at in range(start, stop if waiting or np.isnan(gaps[box]) else start):
                if reaching[at] and not np.isnan(gaps[box]):
                    continue
                gap = _gap(points[at], points[at], boxes[box], power)
                if gap <= limits[at]:
                    waiting -= 0 if reaching[at] else 1
                    reaching[at] = True
                    gaps[box] = gap
    return reaching, gaps
