"""Rows that are copies of one another, which need to be searched only once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dkernel.backend.compiling import compiled, frozen, in_place, inlined
from dkernel.backend.cpu.top_k import Pairs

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


def with_copies(pairs: Pairs, repeats: Repeats, batch: int) -> Iterator[Pairs]:
    """Pairs on first copies as pairs on all copies, about `batch` at a time."""
    cursor = np.array([0, -1])
    while cursor[0] < len(pairs.rows):
        room = Pairs.empty(batch)
        yield room.pick(slice(_list_copies(pairs, frozen(repeats.later), cursor, room)))


@in_place
def _list_copies(pairs: Pairs, later: np.ndarray, cursor: np.ndarray, out: Pairs) -> int:
    """Fill `out`, from the `cursor`'s pair and its copy (-1 for the first) on."""
    at, row = cursor
    count = 0
    while at < len(pairs.rows) and count < len(out.rows):
        row = pairs.rows[at] if row < 0 else row
        out.queries[count] = pairs.queries[at]
        out.rows[count] = row
        out.keys[count] = pairs.keys[at]
        count += 1
        row = later[row]
        if row < 0:
            at += 1
    cursor[0] = at
    cursor[1] = row
    return count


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
    count = len(words)
    size = 2
    while size < 2 * count:
        size *= 2
    table = np.zeros(size, np.uint32)  # a row's kind plus 1, by open addressing
    distinct = 0
    firsts = np.empty(count, np.uint32)
    kinds = np.empty(count, np.uint32)
    lasts = np.empty(count, np.uint32)
    later = np.empty(count, np.int32)
    for row in range(count):
        slot = np.int64(_hash(words[row])) & (size - 1)
        while table[slot] and not _same(words, firsts[table[slot] - 1], row):
            slot = (slot + 1) & (size - 1)
        if table[slot]:
            later[lasts[table[slot] - 1]] = row
        else:
            firsts[distinct] = row
            table[slot] = distinct = distinct + 1
        kinds[row] = table[slot] - 1
        lasts[table[slot] - 1] = row
        later[row] = -1
    return firsts[:distinct], kinds, later
