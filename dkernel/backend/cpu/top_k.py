"""Each query's best rows so far, ordered by (key, index).

A short list is kept sorted. A long one is a heap with its worst entry last, so that in both the
entry to beat is the last.
"""

import numpy as np

from dkernel.backend.compiling import compiled, in_place, inlined

_LONGEST_SORTED = 192
#: The index in a place that no row has taken yet. Its key is infinite.
NOBODY = np.iinfo(np.int64).max


@inlined
def before(key: float, index: int, other_key: float, other_index: int) -> bool:
    return (key < other_key) | ((key == other_key) & (index < other_index))


@inlined
def _insert(keys: np.ndarray, indices: np.ndarray, at: int, key: float, index: int) -> None:
    """Into the sorted entries before `at`, dropping the one at `at`."""
    place, one = np.uint64(at), np.uint64(1)
    while place and before(key, index, keys[place - one], indices[place - one]):
        keys[place], indices[place] = keys[place - one], indices[place - one]
        place -= one
    keys[place], indices[place] = key, index


@inlined
def _sink(keys: np.ndarray, indices: np.ndarray, node: int, key: float, index: int) -> None:
    """Into the heap below `node`, which is counted from the end and from 1."""
    size = len(keys)
    while 2 * node <= size:
        child = 2 * node
        at = size - child
        if at:
            child += before(keys[at], indices[at], keys[at - 1], indices[at - 1])
            at = size - child
        if not before(key, index, keys[at], indices[at]):
            break
        keys[size - node], indices[size - node], node = keys[at], indices[at], child
    keys[size - node], indices[size - node] = key, index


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
        key, index = keys[done], indices[done]
        keys[done], indices[done] = keys[size - 1], indices[size - 1]
        _sink(keys[done + 1 :], indices[done + 1 :], 1, key, index)
    for at in range(size // 2):
        keys[at], keys[-1 - at] = keys[-1 - at], keys[at]
        indices[at], indices[-1 - at] = indices[-1 - at], indices[at]


@compiled
def _sort_each(keys: np.ndarray, indices: np.ndarray) -> None:
    for query in range(len(keys)):
        _sort(keys[query], indices[query])


def finish_lists(keys: np.ndarray, indices: np.ndarray) -> None:
    """Put lists in order once nothing more will be added."""
    if keys.shape[1] > _LONGEST_SORTED:
        _sort_each(keys, indices)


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
    sorted_keys, sorted_indices = np.empty(len(keys)), np.empty(len(keys), np.int64)
    for at in range(len(keys)):
        to = ends[queries[at] + 1]
        sorted_keys[to], sorted_indices[to], ends[queries[at] + 1] = keys[at], indices[at], to + 1
    for query in range(count):
        start, stop = ends[query], ends[query + 1]
        _sort(sorted_keys[start:stop], sorted_indices[start:stop])
    return ends[:-1], sorted_keys, sorted_indices


@in_place
def drop_self(values: np.ndarray, indices: np.ndarray, own: np.ndarray) -> None:
    """Close each list up over its `own` row, if it holds it. Either way its last place is spare."""
    for query in range(len(values)):
        passed = 0
        for at in range(values.shape[1] - 1):
            passed |= indices[query, at] == own[query]
            values[query, at] = values[query, at + passed]


@in_place
def offer_all(
    table: np.ndarray, first: int, keys: np.ndarray, indices: np.ndarray, counts: np.ndarray
) -> None:
    """Offer each query's list its row of a table of keys, whose indices count from `first`."""
    for query in range(len(table)):
        worst = keys[query, -1]
        for at in range(table.shape[1]):
            key = table[query, at]
            if key <= worst and before(key, first + at, worst, indices[query, -1]):
                replace_worst(keys[query], indices[query], counts[query], key, first + at)
                counts[query], worst = counts[query] + 1, keys[query, -1]
