"""Points rounded to 16-bit integers or to bytes, for `IntegerExpansion` and `ByteExpansion`."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dkernel.backend.arrays import require_width
from dkernel.backend.compiling import frozen, in_place, inlined_sum
from dkernel.backend.sharing import Share, fill_rows, serially

#: The longest row and query. Twice a row fits 16 bits, and a squared distance fits 31.
LONGEST_ROW = 14_000
LONGEST_QUERY = 32_000


@in_place
def _quantise(
    centre: np.ndarray,
    scale: float,
    factor: int,
    rows: np.ndarray,
    out: np.ndarray,
    norms: np.ndarray,
) -> None:
    for row in range(len(rows)):
        total = np.int32(0)
        for feature in range(len(centre)):
            value = np.int32(np.rint((rows[row, feature] - centre[feature]) * scale))
            out[row, feature] = value * factor
            total = np.int32(total + value * value)
        out[row, len(centre) :] = 0
        norms[row] = total


def quantised(
    rows: np.ndarray, centre: np.ndarray, scale: float, factor: int, share: Share = serially
) -> tuple[np.ndarray, np.ndarray]:
    """`factor` × round((rows − centre) × scale), and the squared norms without the factor."""
    require_width(rows.shape, len(centre))
    fill = partial(_quantise, frozen(centre, float), float(scale), factor)
    even = (len(centre) + 1) // 2 * 2
    out, norms = fill_rows(share, fill, frozen(rows), ((even,), np.int16), ((), np.int32))
    return out.view(np.int32), norms


class Bytes(NamedTuple):
    """Points whose coordinates are whole numbers from 0 to 255, four to a word."""

    words: np.ndarray
    #: As `ByteExpansion` takes them.
    norms: np.ndarray
    #: How far each point was moved, by rounding and by clipping.
    errors: np.ndarray


@inlined_sum
def _round_row(
    row: np.ndarray, origin: np.ndarray, scale: float, flip: int, out: np.ndarray
) -> tuple[int, int, float]:
    total = np.int32(0)
    squares = np.int32(0)
    error = 0.0
    for feature in range(len(origin)):
        value = (row[feature] - origin[feature]) * scale
        whole = np.rint(min(max(value, 0.0), 255.0))
        error += (value - whole) ** 2
        byte = np.int32(whole)
        total = np.int32(total + byte)
        squares = np.int32(squares + byte * byte)
        out[feature] = byte ^ flip
    return total, squares, error


@in_place
def _round_rows(
    origin: np.ndarray,
    scale: float,
    flip: int,
    rows: np.ndarray,
    out: np.ndarray,
    norms: np.ndarray,
    errors: np.ndarray,
) -> None:
    for row in range(len(rows)):
        total, squares, error = _round_row(rows[row], origin, scale, flip, out[row])
        out[row, len(origin) :] = 0
        norms[row] = squares if flip else squares - 256 * total
        errors[row] = np.sqrt(error)


def as_bytes(
    rows: np.ndarray, origin: np.ndarray, scale: float, signed: bool, share: Share = serially
) -> Bytes:
    """(rows − origin) × scale, rounded and clipped. If `signed`, the words hold 128 less."""
    require_width(rows.shape, len(origin))
    fill = partial(_round_rows, frozen(origin, float), float(scale), 128 if signed else 0)
    padded = (-(-len(origin) // 4) * 4,), np.uint8
    out, *sums = fill_rows(share, fill, frozen(rows), padded, ((), np.int32), ((), float))
    return Bytes(out.view(np.int32), *sums)
