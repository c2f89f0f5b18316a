"""Rows grouped by locality, with a box around each group, so that far groups can be skipped."""

from dataclasses import dataclass

import numpy as np

from dkernel.backend.compiling import compiled, frozen, in_place, inlined

#: The columns of `nodes`. A node's children are CHILD and CHILD + 1; a leaf is its own CHILD.
START, STOP, CHILD, FEATURE = range(4)
#: No path is longer, which bounds the stack of a walk.
DEPTH = 96
_BATCH = 64


@dataclass(frozen=True)
class KDTree:
    """A node holds rows START to STOP. Its second child has those above its threshold."""

    nodes: np.ndarray
    thresholds: np.ndarray
    #: Nodes × (lowest, highest) × leading features.
    boxes: np.ndarray


def build_tree(points: np.ndarray, leaf: int, boxed: int) -> tuple[KDTree, np.ndarray, np.ndarray]:
    """A tree over the first `boxed` features, the points in its order, and their old positions.

    The splits come from a sample, so each point is moved once, not once for each level.
    """
    assert boxed <= 64
    points, count = frozen(points), len(points)
    stride = max(1, leaf // 4 if count > 4096 else leaf // 12)
    nodes, thresholds = _split_sample(points, stride, max(1, leaf // stride), boxed)
    order = _sort_by_leaf(points, nodes, thresholds)
    ordered = np.empty_like(points) if boxed == points.shape[1] else points.take(order, axis=0)
    boxes = np.empty((len(nodes), 2, boxed), points.dtype)
    _enclose(points, order, nodes, ordered, boxes)
    return KDTree(nodes, thresholds, boxes), ordered, order


def into_regions(points: np.ndarray, regions: int) -> np.ndarray:
    """An order of the points that keeps each of about that many regions together."""
    points, stride = frozen(points), max(1, len(points) // (8 * regions))
    return _sort_by_leaf(points, *_split_sample(points, stride, 10, points.shape[1]))


@inlined
def widest(sample: np.ndarray, members: np.ndarray, step: int) -> tuple[int, float]:
    """The feature that varies most over every `step`-th member, and its mean; -1 if none does."""
    best, best_spread, best_mean = -1, 0.0, 0.0
    for feature in range(sample.shape[1]):
        origin = np.float64(sample[members[0], feature])
        count, total, squares = 0, 0.0, 0.0
        for at in range(0, len(members), step):
            value = sample[members[at], feature] - origin
            count, total, squares = count + 1, total + value, squares + value * value
        spread = squares - total * total / count
        if spread > best_spread:
            best, best_spread, best_mean = feature, spread, origin + total / count
    return best, best_mean


@compiled
def _split_sample(
    points: np.ndarray, stride: int, leaf: int, boxed: int
) -> tuple[np.ndarray, np.ndarray]:
    size = max(1, len(points) // stride)
    sample, members = np.empty((size, boxed), points.dtype), np.empty(size, np.uint32)
    for at in range(size):  # the jitter keeps periodic data from fooling the sample
        row = min(at * stride + (at * 2654435761 >> 13) % stride, len(points) - 1)
        members[at] = at
        for feature in range(boxed):
            sample[at, feature] = points[row, feature]
    nodes, depths = np.empty((2 * size, 4), np.uint32), np.empty(2 * size, np.int32)
    thresholds = np.empty(2 * size, points.dtype)
    nodes[0, START], nodes[0, STOP], depths[0] = 0, size, 1
    node, count = 0, 1
    while node < count:
        start, stop = np.int64(nodes[node, START]), np.int64(nodes[node, STOP])
        nodes[node, CHILD], nodes[node, FEATURE], thresholds[node] = node, 0, np.inf
        feature, mean, step = -1, 0.0, max(1, (stop - start) // 24)
        while feature < 0 and step and stop - start > leaf and depths[node] < DEPTH:
            feature, mean = widest(sample, members[start:stop], step)
            step = 1 if step > 1 else 0  # a second look, at every member
        if feature >= 0:
            thresholds[node], middle = mean, start
            for at in range(start, stop):  # a partition without a branch
                member = members[at]
                members[at], members[middle] = members[middle], member
                middle += sample[member, feature] <= thresholds[node]
            if start < middle < stop:
                nodes[node, CHILD], nodes[node, FEATURE] = count, feature
                nodes[count, START], nodes[count, STOP] = start, middle
                nodes[count + 1, START], nodes[count + 1, STOP] = middle, stop
                depths[count] = depths[count + 1] = depths[node] + 1
                count += 2
            else:
                thresholds[node] = np.inf
        node += 1
    return nodes[:count], thresholds[:count]


@inlined
def _route(points: np.ndarray, steps: np.ndarray, thresholds: np.ndarray, at: np.ndarray) -> None:
    """Take a batch of points down to their leaves, a level at a time, so that steps overlap."""
    moved = 1
    while moved:
        moved = 0
        for row in range(len(at)):
            node = at[row]
            step = steps[node]
            at[row] = (step >> 6) + (points[row, step & 63] > thresholds[node])
            moved |= at[row] ^ node


@compiled
def _sort_by_leaf(points: np.ndarray, nodes: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The points' order. Nodes hold rows of the sample before, and the points' rows after."""
    count = len(points)
    leaves, sizes = np.zeros(count, np.uint32), np.zeros(len(nodes), np.uint32)
    steps = np.empty(len(nodes), np.uint32)  # small enough for the L1 cache
    for node in range(len(nodes)):
        steps[node] = nodes[node, CHILD] << 6 | nodes[node, FEATURE]
    for start in range(0, count, _BATCH):
        _route(points[start:], steps, thresholds, leaves[start : start + _BATCH])
    for row in range(count):
        sizes[leaves[row]] += 1
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        if child != node:
            sizes[node] = sizes[child] + sizes[child + 1]
    for node in range(len(nodes)):
        start, child = nodes[node, START], nodes[node, CHILD]
        nodes[node, STOP], sizes[node] = start + sizes[node], start  # now: where its next row goes
        if child != node:
            nodes[child, START], nodes[child + 1, START] = start, start + sizes[child]
    order = np.empty(count, np.uint32)
    for row in range(count):
        order[sizes[leaves[row]]] = row
        sizes[leaves[row]] += 1
    return order


@in_place
def _enclose(
    points: np.ndarray, order: np.ndarray, nodes: np.ndarray, ordered: np.ndarray, boxes: np.ndarray
) -> None:
    """Fill in the boxes, and copy the boxed features into their order on the way."""
    for node in range(len(nodes) - 1, -1, -1):
        child, start, stop = nodes[node, CHILD], nodes[node, START], nodes[node, STOP]
        for feature in range(boxes.shape[2]):
            if child == node:  # never empty: it holds a row of the sample
                low = high = points[order[start], feature]
                for row in range(np.uint64(start), np.uint64(stop)):
                    ordered[row, feature] = value = points[order[row], feature]
                    low, high = value if value < low else low, value if value > high else high
            else:
                low = min(boxes[child, 0, feature], boxes[child + 1, 0, feature])
                high = max(boxes[child, 1, feature], boxes[child + 1, 1, feature])
            boxes[node, 0, feature], boxes[node, 1, feature] = low, high


@inlined
def _select(keys: np.ndarray, rank: int) -> None:
    """Move the `rank` smallest of some distinct keys to the front."""
    start, stop = np.uint64(0), np.uint64(len(keys))
    one, target = np.uint64(1), np.uint64(rank)
    while start < target < stop:
        last, at = stop - one, start + (stop * np.uint64(40503) >> one) % (stop - start)
        pivot, keys[at], middle = keys[at], keys[last], start
        for at in range(start, last):  # a partition without a branch
            key = keys[at]
            keys[at], keys[middle] = keys[middle], key
            middle += np.uint64(key < pivot)
        keys[last], keys[middle] = keys[middle], pivot
        start, stop = (middle + one, stop) if middle < target else (start, middle)


@compiled
def median_split_order(points: np.ndarray, width: int) -> np.ndarray:
    """The order after halving the points, along their widest feature, down to `width` each."""
    count = len(points)
    order, keys = np.empty(count, np.uint32), np.empty(count, np.int64)
    for at in range(count):
        order[at] = at
    stack, top = np.empty((64, 2), np.int64), 1
    stack[0, 0], stack[0, 1] = 0, count
    while top:
        top -= 1
        start, stop = stack[top, 0], stack[top, 1]
        members, own = order[start:stop], keys[start:stop]
        half = (len(members) + width - 1) // width // 2 * width
        if not half:
            continue
        feature, mean = widest(points, members, max(1, len(members) // 16))
        feature = max(feature, 0)
        for at in range(len(members)):  # a float's bits, made to sort as it does, above the row
            bits = np.float32(points[members[at], feature] - mean).view(np.int32)
            own[at] = np.int64(bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | members[at]
        _select(own, half)
        for at in range(len(members)):
            members[at] = own[at]
        stack[top, 1], stack[top + 1, 0], stack[top + 1, 1] = start + half, start + half, stop
        top += 2
    return order
