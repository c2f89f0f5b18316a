"""Each query's k least squared distances, in no order and without their rows, by a k-d tree.

With no list to keep sorted, a candidate costs one store, whatever k is. Candidates gather in a
buffer, and quickselect cuts it back to k whenever it fills.
"""

import numpy as np

from dkernel.backend.arrays import require_width, spatial_order
from dkernel.backend.compiling import compiled, frozen, inlined
from dkernel.backend.cpu.kdtree import CHILD, DEPTH, FEATURE, START, STOP, build_tree
from dkernel.backend.sharing import Share, serially

#: The most rows whose distances are computed at once.
_RUN = 256


@inlined
def _select(values: np.ndarray, count: int, k: int) -> float:
    """Move the k least of the first `count` values to the front, and return the k-th."""
    start = np.uint64(0)
    stop = np.uint64(count)
    one = np.uint64(1)
    while True:
        a = values[start]
        b = values[(start + stop) >> one]
        c = values[stop - one]
        pivot = max(min(a, b), min(max(a, b), c))
        middle = start
        for at in range(start, stop):  # a partition without a branch
            value = values[at]
            values[at] = values[middle]
            values[middle] = value
            middle += np.uint64(value < pivot)
        if np.int64(middle) >= k:
            stop = middle
        elif middle > start:
            start = middle
        else:  # the pivot is the least, so its copies come next
            for at in range(start, stop):
                value = values[at]
                values[at] = values[start]
                values[start] = value
                start += np.uint64(value == pivot)
            if np.int64(start) >= k:
                return pivot


@inlined
def _gap(boxes: np.ndarray, node: int, query: np.ndarray) -> float:
    """The squared distance to a node's box."""
    gap = 0.0
    for feature in range(len(query)):
        nearest = min(max(query[feature], boxes[node, 0, feature]), boxes[node, 1, feature])
        gap += (nearest - query[feature]) ** 2
    return gap


@inlined
def _gather(tree: tuple, query: np.ndarray, k: int, bound: float, count: int, room: tuple) -> int:
    """Add to the first `count` candidates the squares below `bound`. Returns how many there are."""
    nodes, thresholds, boxes, columns = tree
    candidates, squares, stack = room
    stack[0] = 0
    top = 1
    while top:
        top -= 1
        node = stack[top]
        if _gap(boxes, node, query) >= bound:
            continue
        while nodes[node, CHILD] != node:
            child = np.int64(nodes[node, CHILD])
            beyond = query[nodes[node, FEATURE]] - np.float64(thresholds[node])
            node = child + np.int64(beyond > 0)
            stack[top] = 2 * child + 1 - node  # the farther side, if its plane is within reach
            top += np.int64(beyond * beyond < bound)
        gap = _gap(boxes, node, query)
        if gap >= bound:
            continue
        for start in range(np.int64(nodes[node, START]), np.int64(nodes[node, STOP]), _RUN):
            size = np.uint64(min(_RUN, nodes[node, STOP] - start))
            first = np.uint64(start)
            for at in range(size):
                squares[at] = 0
            for feature in range(len(query)):
                value = query[feature]
                for at in range(size):
                    squares[at] += (columns[feature, first + at] - value) ** 2
            for at in range(size):
                candidates[np.uint64(count)] = squares[at]
                count += np.int64(squares[at] < bound)
            if count > len(candidates) - _RUN - 1:
                bound = _select(candidates, count, k)
                count = k
                if gap >= bound:
                    break
    return count


@compiled
def _search(tree: tuple, queries: np.ndarray, order: np.ndarray, least: np.ndarray) -> None:
    k = least.shape[1]
    room = np.empty(3 * k + _RUN + 16), np.empty(_RUN), np.empty(DEPTH + 2, np.int64)
    candidates = room[0]
    # Queries come in spatial order, so the last one's ball, with 1.4 times its volume and some
    # more for chance, is likely to hold k rows. If it does not, the bound grows.
    slack = (1.4 + 3 / np.sqrt(k)) ** (2 / queries.shape[1])
    guess = np.inf
    for at in order:
        worst = least[at].max()
        if worst < np.inf or least[at, 0] < np.inf:  # it has met rows before
            candidates[:k] = least[at]
            count = _gather(tree, queries[at], k, worst, k, room)
        else:
            count = _gather(tree, queries[at], k, guess, 0, room)
            if 0 < count < k:
                guess *= slack * (k / count) ** (2 / queries.shape[1])
                count = _gather(tree, queries[at], k, guess, 0, room)
            if count < k:
                count = _gather(tree, queries[at], k, np.inf, 0, room)
        if count >= k:
            guess = _select(candidates, count, k) * slack
        count = min(count, k)
        least[at, :count] = candidates[:count]


class KSmallest:
    """A block of rows, in units in which their squared distances stay within float64's range."""

    def __init__(self, rows: np.ndarray, k: int, share: Share = serially) -> None:
        features = rows.shape[1]
        leaf = int(min(max(k / 4, 48 + 12 * features), 128))
        tree, ordered, _ = build_tree(rows, leaf, features, share)
        self._tree = tuple(map(frozen, (tree.nodes, tree.thresholds, tree.boxes, ordered.T)))

    def __sizeof__(self) -> int:
        return sum(each.nbytes for each in self._tree)

    def offer(self, queries: np.ndarray, least: np.ndarray) -> None:
        """Update `least`, queries × k, which starts out infinite."""
        require_width(queries.shape, len(self._tree[3]))
        assert len(least) == len(queries)
        tree = tuple(map(frozen, self._tree))  # a pickle may have made them writeable
        _search(tree, frozen(queries), spatial_order(queries, 4), least)
