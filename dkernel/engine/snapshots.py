"""Rows that answer for the user's array as it is now, whatever is done to that array later."""

from functools import partial

import numpy as np

from dkernel.backend.compiling import frozen, in_place
from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.engine.persist import persist
from dkernel.engine.rows import ArrayRows, Positions, Rows, like, map_rows, provenance, view_rows
from dkernel.errors import InputError

#: An array is copied while the copy takes less than this share of the free memory.
_COPIED_SHARE = 1 / 8


@in_place
def _hash_rows(words: np.ndarray, out: np.ndarray) -> None:
    """A multilinear hash: Σ word × an odd number for its place, mod 2⁶⁴."""
    for row in range(len(words)):
        total = np.uint64(0)
        for at in range(words.shape[1]):
            factor = np.uint32(np.uint32(at) * np.uint32(2654435761))
            factor = np.uint32(factor ^ (factor >> np.uint32(15))) | np.uint32(1)
            total += np.uint64(words[row, at]) * np.uint64(np.uint32(factor))
        out[row] = total


def _checksums(block: np.ndarray) -> np.ndarray:
    out = np.empty(len(block), np.uint64)
    values = frozen(block).reshape(len(block), -1)
    _hash_rows(values.view(np.uint32 if values.itemsize >= 4 else np.uint8), out)
    return out


def _unchanged(
    name: str, kept: bool, block: np.ndarray, checksums: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    block = block.copy() if kept else block
    changed = _checksums(block) != checksums
    if changed.any():
        raise InputError(
            f"{name} has changed at row {positions[np.argmax(changed)]} since it was given, and "
            "was too large to copy. Give it again, by a new fit or a new matrix."
        )
    return block


def _copy(array: np.ndarray) -> np.ndarray:
    out = np.empty(array.shape, array.dtype)

    def fill(band: slice) -> None:
        out[band] = array[band]

    in_bands("copy", fill, len(array), limits.READ_WORK * array.size)
    return out


def snapshot(rows: Rows, name: str, copy_large: bool = True, kept: bool = True) -> Rows:
    """Checked rows of the user's array: a copy if there is room, else checked as they are read.

    A block is then a view of that array, unless it may be `kept`, as by an index.
    """
    if not (rows.borrowed and rows.checked):
        return rows
    mapped = bool(rows.origins)
    small = rows.nbytes <= limits.KEPT_BYTES
    roomy = small or (
        copy_large and not mapped and rows.nbytes < _COPIED_SHARE * limits.free_memory()
    )
    if rows.array is not None and (roomy or rows.sparse):
        own: Rows = ArrayRows(rows.array.copy() if rows.sparse else _copy(rows.array))
    elif roomy:
        own = persist(map_rows(np.asarray, rows, like=like(rows.dtype, *rows.shape[1:])))
    else:
        checksums = persist(map_rows(_checksums, rows, like=like(np.uint64)), "checksums")
        inputs = rows, checksums, Positions(len(rows))
        own = view_rows(
            partial(_unchanged, name, kept), *inputs, like=like(rows.dtype, *rows.shape[1:])
        )
    return own.replace(checked=True, **provenance(rows))
