"""K-d trees: rows grouped by locality, with a box around each group to bound its distance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.backend.compiling import compiled, frozen, in_place, inlined
from dkernel.backend.cpu.boxes import widen
from dkernel.backend.sharing import Share, fill_rows, serially, take_rows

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


@dataclass(frozen=True)
class Splits:
    """A balanced k-d tree without its rows, which cuts space into regions.

    Node i has the children 2i + 1 and 2i + 2, and the second takes what is above its threshold.
    """

    features: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray, depth: int) -> "Splits":
        """Each split is at the sample's median, along the feature that varies most."""
        return cls(*_median_splits(frozen(sample), depth))

    @property
    def regions(self) -> int:
        return len(self.features) + 1

    def route(self, points: np.ndarray) -> np.ndarray:
        """Each point's region, as uint16. A subtree's regions are consecutive."""
        assert self.regions <= 1 << 16 and self.features.max(initial=0) < points.shape[1]
        regions = np.empty(len(points), np.uint16)
        _descend(frozen(points), frozen(self.features), frozen(self.thresholds), regions)
        return regions


def leaves(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Nodes that are each a tree of their own."""
    own = np.arange(len(starts))
    return np.column_stack([starts, stops, own, np.zeros_like(own)]).astype(np.uint32)


def build_tree(
    points: np.ndarray, leaf: int, boxed: int, share: Share = serially
) -> tuple[KDTree, np.ndarray, np.ndarray]:
    """A tree over the first `boxed` features, the points in its order, and their old positions."""
    if boxed < points.shape[1]:
        tree, order = tree_and_order(points, leaf, boxed, share)
        return tree, take_rows(points, order, share), order
    ordered = np.empty(points.shape, points.dtype)
    tree, order = _grow(frozen(points), leaf, boxed, share, partial(_fill_leaves, ordered))
    return tree, ordered, order


def tree_and_order(
    points: np.ndarray, leaf: int, boxed: int, share: Share = serially
) -> tuple[KDTree, np.ndarray]:
    """`build_tree` without the copy of the points."""
    return _grow(frozen(points), leaf, boxed, share, _box_leaves)


def _grow(
    points: np.ndarray, leaf: int, boxed: int, share: Share, enclose: Callable[..., None]
) -> tuple[KDTree, np.ndarray]:
    """The splits come from a sample, so each point is moved once, not once for each level."""
    assert boxed <= 64
    stride = max(1, leaf // 4 if len(points) > 4096 else leaf // 12)
    nodes, thresholds = _split_sample(points, stride, max(1, leaf // stride), boxed)
    steps = nodes[:, CHILD] << 6 | nodes[:, FEATURE]  # small enough for the L1 cache
    find = partial(_find_leaves, steps, thresholds)
    order = _sort_by_leaf(fill_rows(share, find, points, ((), np.uint32), work=200)[0], nodes)
    boxes = np.empty((len(nodes), 2, boxed), points.dtype)

    def fill(band: slice) -> None:
        enclose(points, order, nodes, band.start, band.stop, boxes)

    share(fill, len(nodes), 20 * len(points) * boxed)
    _enclose_children(nodes, boxes)
    return KDTree(nodes, thresholds, boxes), order


@compiled
def _median_splits(sample: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    count = (1 << depth) - 1
    features = np.zeros(count, np.uint32)
    thresholds = np.full(count, np.inf)
    members = np.arange(len(sample)).astype(np.uint32)
    keys = np.empty(len(sample), np.int64)
    spans = np.zeros((2 * count + 1, 2), np.int64)
    spans[0, 1] = len(sample)
    for node in range(count):
        start, stop = spans[node]
        own = members[start:stop]
        middle = stop
        if len(own) > 1:
            feature = _halve(sample, own, keys[start:stop], len(own) // 2, len(own) // 256)
            features[node] = feature
            thresholds[node] = sample[own[len(own) // 2], feature]
            middle = start + _partition(sample, own, feature, thresholds[node])
            if middle == stop:  # the median is the largest value, so its copies go above
                thresholds[node] = np.nextafter(thresholds[node], -np.inf)
                middle = start + _partition(sample, own, feature, thresholds[node])
        spans[2 * node + 1, 0] = start
        spans[2 * node + 1, 1] = spans[2 * node + 2, 0] = middle
        spans[2 * node + 2, 1] = stop
    return features, thresholds


@in_place
def _descend(
    points: np.ndarray, features: np.ndarray, thresholds: np.ndarray, regions: np.ndarray
) -> None:
    """A batch at a time and a level at a time, so that the steps of several points overlap."""
    for start in range(0, len(points), _BATCH):
        rows = points[start : start + _BATCH]
        at = regions[start : start + _BATCH]
        at[:] = 0
        first = 0  # the level's first node
        while first < len(features):
            for row in range(len(at)):
                node = np.uint64(first + at[row])
                at[row] = 2 * at[row] + (1 if rows[row, features[node]] > thresholds[node] else 0)
            first = 2 * first + 1


@inlined
def _partition(sample: np.ndarray, members: np.ndarray, feature: int, threshold: float) -> int:
    """Lomuto's, without a branch. Gives the number of members that are not above the threshold."""
    below = 0
    for at in range(len(members)):
        member = members[at]
        members[at] = members[below]
        members[below] = member
        below += 1 if sample[member, feature] <= threshold else 0
    return below


@inlined
def widest(sample: np.ndarray, members: np.ndarray, step: int) -> tuple[int, float]:
    """The feature that varies most over every `step`-th member, and its mean; -1 if none does."""
    best = -1
    best_spread = 0.0
    best_mean = 0.0
    for feature in range(sample.shape[1]):
        origin = np.float64(sample[members[0], feature])
        count = 0
        total = 0.0
        squares = 0.0
        for at in range(0, len(members), step):
            value = sample[members[at], feature] - origin
            count = count + 1
            total = total + value
            squares = squares + value * value
        spread = squares - total * total / count
        if spread > best_spread:
            best = feature
            best_spread = spread
            best_mean = origin + total / count
    return best, best_mean


@compiled
def _split_sample(
    points: np.ndarray, stride: int, leaf: int, boxed: int
) -> tuple[np.ndarray, np.ndarray]:
    size = max(1, len(points) // stride)
    sample = np.empty((size, boxed), points.dtype)
    members = np.empty(size, np.uint32)
    for at in range(size):  # the jitter keeps periodic data from fooling the sample
        row = min(at * stride + (at * 2654435761 >> 13) % stride, len(points) - 1)
        members[at] = at
        for feature in range(boxed):
            sample[at, feature] = points[row, feature]
    nodes = np.empty((2 * size, 4), np.uint32)
    depths = np.empty(2 * size, np.int32)
    thresholds = np.empty(2 * size, points.dtype)
    nodes[0, START] = 0
    nodes[0, STOP] = size
    depths[0] = 1
    node = 0
    count = 1
    while node < count:
        start = np.int64(nodes[node, START])
        stop = np.int64(nodes[node, STOP])
        nodes[node, CHILD] = node
        nodes[node, FEATURE] = 0
        thresholds[node] = np.inf
        feature = -1
        mean = 0.0
        step = max(1, (stop - start) // 24)
        while feature < 0 and step and stop - start > leaf and depths[node] < DEPTH:
            feature, mean = widest(sample, members[start:stop], step)
            step = 1 if step > 1 else 0  # a second look, at every member
        if feature >= 0:
            thresholds[node] = mean
            middle = start + _partition(sample, members[start:stop], feature, thresholds[node])
            if start < middle < stop:
                nodes[node, CHILD] = count
                nodes[node, FEATURE] = feature
                nodes[count, START] = start
                nodes[count, STOP] = middle
                nodes[count + 1, START] = middle
                nodes[count + 1, STOP] = stop
                depths[count] = depths[count + 1] = depths[node] + 1
                count += 2
            else:
                thresholds[node] = np.inf
        node += 1
    return nodes[:count], thresholds[:count]


@in_place
def _find_leaves(
    steps: np.ndarray, thresholds: np.ndarray, points: np.ndarray, leaves: np.ndarray
) -> None:
    """As `_descend`, in a tree of any shape. A step is a node's CHILD × 64 + its FEATURE."""
    for start in range(0, len(points), _BATCH):
        rows = points[start : start + _BATCH]
        at = leaves[start : start + _BATCH]
        at[:] = 0
        moved = 1
        while moved:
            moved = 0
            for row in range(len(at)):
                node = at[row]
                step = steps[node]
                at[row] = (step >> 6) + (1 if rows[row, step & 63] > thresholds[node] else 0)
                moved |= at[row] ^ node


@compiled
def _sort_by_leaf(leaves: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """A counting sort. Nodes hold rows of the sample before, and rows of the points after."""
    sizes = np.zeros(len(nodes), np.uint32)
    for leaf in leaves:
        sizes[leaf] += 1
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        if child != node:
            sizes[node] = sizes[child] + sizes[child + 1]
    for node in range(len(nodes)):
        start = nodes[node, START]
        child = nodes[node, CHILD]
        nodes[node, STOP] = start + sizes[node]
        sizes[node] = start  # from now on: where its next row goes
        if child != node:
            nodes[child, START] = start
            nodes[child + 1, START] = start + sizes[child]
    order = np.empty(len(leaves), np.uint32)
    for row in range(len(leaves)):
        order[sizes[leaves[row]]] = row
        sizes[leaves[row]] += 1
    return order


@in_place
def _fill_leaves(
    ordered: np.ndarray,
    points: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    first: int,
    end: int,
    boxes: np.ndarray,
) -> None:
    """Box the leaves among some nodes, and copy those features into the tree's order."""
    for node in range(first, end):
        if nodes[node, CHILD] != node:
            continue
        start = np.uint64(nodes[node, START])
        stop = np.uint64(nodes[node, STOP])
        for feature in range(boxes.shape[2]):
            low = high = points[order[start], feature]  # it holds at least a row of the sample
            for row in range(start, stop):
                ordered[row, feature] = value = points[order[row], feature]
                low = value if value < low else low
                high = value if value > high else high
            boxes[node, 0, feature] = low
            boxes[node, 1, feature] = high


@in_place
def _box_leaves(
    points: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    first: int,
    end: int,
    boxes: np.ndarray,
) -> None:
    """`_fill_leaves` without the copy, and a row at a time, as suits many features."""
    for node in range(first, end):
        if nodes[node, CHILD] != node:
            continue
        low = boxes[node, 0]
        high = boxes[node, 1]
        low[:] = np.inf
        high[:] = -np.inf
        for row in range(np.uint64(nodes[node, START]), np.uint64(nodes[node, STOP])):
            widen(low, high, points[order[row]])


@in_place
def _enclose_children(nodes: np.ndarray, boxes: np.ndarray) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        for feature in range(boxes.shape[2] if child != node else 0):
            boxes[node, 0, feature] = min(boxes[child, 0, feature], boxes[child + 1, 0, feature])
            boxes[node, 1, feature] = max(boxes[child, 1, feature], boxes[child + 1, 1, feature])


@inlined
def _select(keys: np.ndarray, rank: int) -> None:
    """Quickselect: move the `rank` smallest of some distinct keys to the front, then the next."""
    one = np.uint64(1)
    target = np.uint64(rank)
    start = np.uint64(0)
    stop = np.uint64(len(keys))
    while start <= target < stop:
        last = stop - one
        chosen = start + (stop * np.uint64(40503) >> one) % (stop - start)
        pivot = keys[chosen]
        keys[chosen] = keys[last]
        middle = start
        for at in range(start, last):
            key = keys[at]
            keys[at] = keys[middle]
            keys[middle] = key
            middle += one if key < pivot else np.uint64(0)
        keys[last] = keys[middle]
        keys[middle] = pivot
        if middle == target:
            return
        if middle < target:
            start = middle + one
        else:
            stop = middle


@inlined
def _halve(points: np.ndarray, members: np.ndarray, keys: np.ndarray, half: int, step: int) -> int:
    """Put first the `half` members that are lowest in the widest feature, which is returned."""
    feature, mean = widest(points, members, max(1, step))
    feature = max(feature, 0)
    for at in range(len(members)):  # a float's bits, made to sort as it does, above the row
        bits = np.float32(points[members[at], feature] - mean).view(np.int32)
        keys[at] = np.int64(bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | members[at]
    _select(keys, half)
    for at in range(len(members)):
        members[at] = keys[at]
    return feature


@compiled
def median_split_order(points: np.ndarray, width: int) -> np.ndarray:
    """The order after halving the points, along their widest feature, down to `width` each."""
    order = np.empty(len(points), np.uint32)
    for at in range(len(points)):
        order[at] = at
    keys = np.empty(len(points), np.int64)
    stack = np.empty((64, 2), np.int64)  # the spans that are still to be halved
    stack[0, 0] = 0
    stack[0, 1] = len(points)
    top = 1
    while top:
        top -= 1
        start, stop = stack[top]
        half = (stop - start + width - 1) // width // 2 * width
        if half:
            _halve(points, order[start:stop], keys[start:stop], half, (stop - start) // 16)
            stack[top, 1] = stack[top + 1, 0] = start + half
            stack[top + 1, 1] = stop
            top += 2
    return order
