"""Top-k selection: each query's best rows so far, ordered by (key, index).

A short list is kept sorted. A long one is a heap with its worst entry last, so that in both the
entry to beat is the last.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dkernel.backend.compiling import compiled, in_place, inlined

_LONGEST_SORTED = 192
#: Values that are compared with their thresholds by vectors, before any is looked at alone.
RUN = 32
#: The index in a place that no row has taken yet. Its key is infinite.
NO_INDEX = np.iinfo(np.int64).max


class TopK(NamedTuple):
    """A list of k places for each query, and the number of entries that each has accepted."""

    keys: np.ndarray
    indices: np.ndarray
    counts: np.ndarray

    @classmethod
    def empty(cls, queries: int, k: int) -> TopK:
        keys = np.full((queries, k), np.inf)
        return cls(keys, np.full((queries, k), NO_INDEX), np.zeros(queries, np.int64))

    def pick(self, queries: slice | np.ndarray) -> TopK:
        return TopK(*(each[queries] for each in self))

    def put(self, queries: slice | np.ndarray, lists: TopK) -> None:
        for whole, part in zip(self, lists, strict=True):
            whole[queries] = part

    def sort(self) -> None:
        """Put heaps in order. A sorted list is a heap too, so more may be added afterwards."""
        if self.keys.shape[1] > _LONGEST_SORTED:
            _sort_each(self.keys, self.indices)


class Pairs(NamedTuple):
    """Pairs of a query and a row of a block, by their positions, with their keys."""

    queries: np.ndarray
    rows: np.ndarray
    keys: np.ndarray

    @classmethod
    def empty(cls, size: int) -> Pairs:
        return cls(np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size))

    def pick(self, pairs: slice | np.ndarray) -> Pairs:
        return Pairs(*(each[pairs] for each in self))


@inlined
def before(key: float, index: int, other_key: float, other_index: int) -> bool:
    return (key < other_key) | ((key == other_key) & (index < other_index))


@inlined
def _insert(keys: np.ndarray, indices: np.ndarray, at: int, key: float, index: int) -> None:
    """Into the sorted entries before `at`, dropping the one at `at`."""
    place = np.uint64(at)
    one = np.uint64(1)
    while place and before(key, index, keys[place - one], indices[place - one]):
        keys[place] = keys[place - one]
        indices[place] = indices[place - one]
        place -= one
    keys[place] = key
    indices[place] = index


@inlined
def _sink(keys: np.ndarray, indices: np.ndarray, node: int, key: float, index: int) -> None:
    """Into the heap below `node`, which is counted from the end and from 1."""
    size = len(keys)
    while 2 * node <= size:
        child = 2 * node
        at = size - child
        if at:
            child += 1 if before(keys[at], indices[at], keys[at - 1], indices[at - 1]) else 0
            at = size - child
        if not before(key, index, keys[at], indices[at]):
            break
        keys[size - node] = keys[at]
        indices[size - node] = indices[at]
        node = child
    keys[size - node] = key
    indices[size - node] = index


@inlined
def replace_worst(
    keys: np.ndarray, indices: np.ndarray, taken: int, key: float, index: int
) -> None:
    """Add an entry to a list of which `taken` places are filled."""
    if len(keys) <= _LONGEST_SORTED:
        _insert(keys, indices, min(taken, len(keys) - 1), key, index)
    else:
        _sink(keys, indices, 1, key, index)


@inlined
def _sort(keys: np.ndarray, indices: np.ndarray) -> None:
    size = len(keys)
    if size <= _LONGEST_SORTED:
        for at in range(1, size):
            _insert(keys, indices, at, keys[at], indices[at])
        return
    for node in range(size // 2, 0, -1):
        _sink(keys, indices, node, keys[size - node], indices[size - node])
    for done in range(size - 1):  # the worst goes to the front, so the order comes out reversed
        key = keys[done]
        index = indices[done]
        keys[done] = keys[size - 1]
        indices[done] = indices[size - 1]
        _sink(keys[done + 1 :], indices[done + 1 :], 1, key, index)
    for at in range(size // 2):
        keys[at], keys[-1 - at] = keys[-1 - at], keys[at]
        indices[at], indices[-1 - at] = indices[-1 - at], indices[at]


@compiled
def _sort_each(keys: np.ndarray, indices: np.ndarray) -> None:
    for query in range(len(keys)):
        _sort(keys[query], indices[query])


@compiled
def gather_lists(
    count: int, queries: np.ndarray, keys: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Entries in any order as (where each of `count` queries' list starts, keys, indices)."""
    ends = np.zeros(count + 2, np.int64)
    for query in queries:
        ends[query + 2] += 1
    for query in range(count):
        ends[query + 2] += ends[query + 1]
    sorted_keys = np.empty(len(keys))
    sorted_indices = np.empty(len(keys), np.int64)
    for at in range(len(keys)):
        to = ends[queries[at] + 1]
        sorted_keys[to] = keys[at]
        sorted_indices[to] = indices[at]
        ends[queries[at] + 1] = to + 1
    for query in range(count):
        start = ends[query]
        stop = ends[query + 1]
        _sort(sorted_keys[start:stop], sorted_indices[start:stop])
    return ends[:-1], sorted_keys, sorted_indices


@in_place
def drop_self(values: np.ndarray, indices: np.ndarray, own: np.ndarray) -> None:
    """Close each list up over its `own` row, if it holds it. Either way its last place is spare."""
    for query in range(len(values)):
        passed = 0
        for at in range(values.shape[1] - 1):
            passed = 1 if indices[query, at] == own[query] else passed
            values[query, at] = values[query, at + passed]


@in_place
def offer_table(table: np.ndarray, row_indices: np.ndarray, best: TopK) -> None:
    """Offer each query's list its row of a table of keys, whose columns have `row_indices`."""
    keys, indices, counts = best
    for query in range(len(table)):
        worst = keys[query, -1]
        for start in range(0, table.shape[1], RUN):
            run = table[query, start : start + RUN]
            reached = False
            for at in range(len(run)):
                reached |= run[at] <= worst
            for at in range(len(run) if reached else 0):
                index = row_indices[start + at]
                if run[at] <= worst and before(run[at], index, worst, indices[query, -1]):
                    replace_worst(keys[query], indices[query], counts[query], run[at], index)
                    counts[query] += 1
                    worst = keys[query, -1]
