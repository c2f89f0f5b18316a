"""Points rounded to 16-bit integers, two to a lane, for `IntegerExpansion`."""

import numpy as np

from dkernel.backend.arrays import require_width
from dkernel.backend.compiling import frozen, in_place

#: The longest row and query. Twice a row fits 16 bits, and a squared distance fits 31.
LONGEST_ROW, LONGEST_QUERY = 14_000, 32_000


@in_place
def _quantise(
    rows: np.ndarray,
    centre: np.ndarray,
    scale: float,
    factor: int,
    out: np.ndarray,
    norms: np.ndarray,
) -> None:
    for row in range(len(rows)):
        total = np.int32(0)
        for feature in range(len(centre)):
            value = np.int32(np.rint((rows[row, feature] - centre[feature]) * scale))
            out[row, feature] = value * factor
            total = np.int32(total + value * value)
        norms[row] = total


def quantised(
    rows: np.ndarray, centre: np.ndarray, scale: float, factor: int
) -> tuple[np.ndarray, np.ndarray]:
    """`factor` × round((rows − centre) × scale), and the squared norms without the factor."""
    require_width(rows.shape, len(centre))
    out = np.zeros((len(rows), (len(centre) + 1) // 2 * 2), np.int16)
    norms = np.empty(len(rows), np.int32)
    _quantise(frozen(rows), frozen(centre, np.float64), float(scale), factor, out, norms)
    return out.view(np.int32), norms
