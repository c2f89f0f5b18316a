"""Points rounded to 16-bit integers, two to a lane, for `IntegerExpansion`."""

from functools import partial

import numpy as np

from dkernel.backend.arrays import require_width
from dkernel.backend.compiling import frozen, in_place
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
