"""Rows that are copies of one another, which need to be searched only once."""

from typing import NamedTuple

import numpy as np

from dkernel.backend.compiling import compiled, frozen, in_place, inlined

_SAMPLE = 2048


class Repeats(NamedTuple):
    #: The first copy of each distinct row.
    firsts: np.ndarray
    #: For each row, the position of its first copy in `firsts`.
    kinds: np.ndarray
    #: For each row, its next copy, or -1.
    later: np.ndarray


def find_repeats(rows: np.ndarray) -> Repeats | None:
    """None if a sample shows copies to be too rare to matter. Rows are compared bit for bit."""
    words = frozen(rows).view(np.uint32)
    if len(rows) < 256:
        return None
    stride = max(1, len(rows) // min(_SAMPLE, max(256, 2**17 // words.shape[1])))
    sample = frozen(words[::stride])
    # A row with m copies shows about m / stride times; m copies make each one m times the work.
    extra = len(sample) - len(_group(sample)[0])
    return Repeats(*_group(words)) if extra * stride > len(sample) / 2 else None


@inlined
def _hash(row: np.ndarray) -> np.uint64:
    state = np.uint64(0)
    for word in row:
        state = (state ^ (state >> np.uint64(29)) ^ np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@in_place
def hash_rows(words: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(words)):
        out[row] = _hash(words[row])


@inlined
def _same(words: np.ndarray, first: int, second: int) -> bool:
    difference = 0
    for at in range(words.shape[1]):
        difference |= words[first, at] ^ words[second, at]
    return difference == 0


@compiled
def _group(words: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, size = len(words), 2
    while size < 2 * count:
        size *= 2
    table, distinct = np.zeros(size, np.uint32), 0  # a row's kind plus 1, by open addressing
    firsts, kinds = np.empty(count, np.uint32), np.empty(count, np.uint32)
    lasts, later = np.empty(count, np.uint32), np.empty(count, np.int32)
    for row in range(count):
        slot = np.int64(_hash(words[row])) & (size - 1)
        while table[slot] and not _same(words, firsts[table[slot] - 1], row):
            slot = (slot + 1) & (size - 1)
        if table[slot]:
            later[lasts[table[slot] - 1]] = row
        else:
            firsts[distinct] = row
            table[slot] = distinct = distinct + 1
        kinds[row], lasts[table[slot] - 1], later[row] = table[slot] - 1, row, -1
    return firsts[:distinct], kinds, later
