"""A sample of distinct rows that depends on their values alone, and not on their order.

Each row has a 64-bit hash as its key, and the sample is the rows with the least keys (a bottom-k
sketch). A key is a sum over the values that are not zero, so sparse and dense rows share it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dkernel.backend.compiling import frozen, in_place, inlined
from dkernel.backend.entries import Block, unit_rows
from dkernel.engine.passes import reduce_rows
from dkernel.engine.persist import persist
from dkernel.engine.rows import Positions, Rows, like, map_rows

#: The key of a row of zeros.
ZERO_ROW = 0


class Distinct(NamedTuple):
    #: In increasing order.
    keys: np.ndarray
    #: Where each row is first met, and how many copies it has.
    firsts: np.ndarray
    counts: np.ndarray


@inlined
def _term(value: float, column: int, salt: np.uint64) -> np.uint64:
    """SplitMix64's finaliser, of a value's bits and its column."""
    state = np.float64(value).view(np.uint64)
    state ^= state >> np.uint64(32)
    state += (np.uint64(column) + salt) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31)) if value else np.uint64(0)


@in_place
def _dense_keys(rows: np.ndarray, salt: np.uint64, out: np.ndarray) -> None:
    for row in range(len(rows)):
        key = np.uint64(0)
        for column in range(rows.shape[1]):
            key += _term(rows[row, column], column, salt)
        out[row] = key


@in_place
def _sparse_keys(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, salt: np.uint64, out: np.ndarray
) -> None:
    for row in range(len(out)):
        key = np.uint64(0)
        for at in range(starts[row], starts[row + 1]):
            key += _term(values[at], columns[at], salt)
        out[row] = key


def _keys(seed: int, by_direction: bool, block: Block) -> np.ndarray:
    if by_direction:
        block = unit_rows(block).astype(np.float32)  # which drops the division's rounding
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    out = np.empty(block.shape[0], np.uint64)
    if isinstance(block, np.ndarray):
        _dense_keys(frozen(block), salt, out)
    else:
        places = frozen(block.indptr, np.int64), frozen(block.indices, np.int64)
        _sparse_keys(*places, frozen(block.data, np.float64), salt, out)
    return out


def row_keys(points: Rows, seed: int, by_direction: bool) -> Rows:
    """Each row's key. `by_direction`, a row shares it with its positive multiples."""
    keys = partial(_keys, seed, by_direction)
    rows = map_rows(keys, points, like=like(np.uint64), work=20 * points.width)
    return persist(rows, "hash-rows")


def _least(most: int, keys: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> Distinct:
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    firsts = np.minimum.reduceat(firsts[order], starts)
    counts = np.add.reduceat(counts[order], starts)
    return Distinct(keys[starts[:most]], firsts[:most].copy(), counts[:most].copy())


def _of_block(most: int, keys: np.ndarray, positions: np.ndarray) -> Distinct:
    return _least(most, keys, positions, np.ones(len(keys), np.int64))


def _of_both(most: int, first: Distinct, second: Distinct) -> Distinct:
    return _least(most, *map(np.concatenate, zip(first, second, strict=True)))


def distinct_rows(keys: Rows, most: int) -> Distinct:
    inputs = keys, Positions(len(keys))
    merge = partial(_of_both, most)
    return reduce_rows("distinct-rows", partial(_of_block, most), *inputs, merge=merge, work=300)
