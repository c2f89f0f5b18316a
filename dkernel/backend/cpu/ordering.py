"""Queries put in an order in which those of one panel need much the same rows."""

import numpy as np

from dkernel.backend.compiling import compiled, frozen, inlined
from dkernel.backend.cpu.kdtree import widest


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
def _halve(points: np.ndarray, width: int) -> np.ndarray:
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


def into_panels(points: np.ndarray, width: int) -> np.ndarray:
    """The points' order after halving them, along their widest feature, down to `width` each."""
    return _halve(frozen(points), width)
