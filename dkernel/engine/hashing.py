"""Hashes of values, which do not depend on what holds them or on how tasks share them."""

from typing import Any

import numpy as np
import xxhash

from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import Positions, Rows


def hash_block(block: Any) -> bytes:
    state = xxhash.xxh3_128(repr((block.shape, block.dtype)).encode())
    dense = isinstance(block, np.ndarray)
    for array in [block] if dense else [block.data, block.indices, block.indptr]:
        plain = array.dtype.kind in "fiub"
        state.update(np.ascontiguousarray(array).data if plain else repr(array.tolist()).encode())
    return state.digest()


def _hash_placed(block: Any, positions: np.ndarray) -> int:
    return xxhash.xxh3_128_intdigest(hash_block(block), seed=int(positions[0]))


def hash_rows(name: str, rows: Rows) -> int:
    """The sum of the pieces' hashes, each seeded by its place."""
    return reduce_rows(name, _hash_placed, rows, Positions(len(rows))) if len(rows) else 0
