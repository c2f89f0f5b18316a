"""Small operations on plain blocks of rows, for algorithms on either side of the back end."""

import numpy as np

from dkernel.backend.compiling import frozen, in_place
from dkernel.backend.cpu.exact import squared_norm
from dkernel.backend.cpu.kdtree import median_split_order
from dkernel.backend.cpu.repeats import hash_rows
from dkernel.backend.sharing import Share, fill_rows, serially
from dkernel.errors import InputError

#: A spatial order looks at no more than this many leading features.
_ORDERED_FEATURES = 16


def require_width(shape: tuple[int, ...], features: int) -> None:
    """Compiled loops have no bounds checks, so rows of another width would be read past."""
    if shape[1:] != (features,):
        raise InputError(
            f"Points of shape {shape} cannot be compared with points of {features} features. "
            "Give the same features, in the same order."
        )


def magnitudes(values: np.ndarray) -> tuple[float, float]:
    """The least absolute value that is not zero (or infinity), and the greatest."""
    sizes = np.abs(values)
    return float(sizes.min(where=sizes > 0, initial=np.inf)), float(sizes.max(initial=0))


def robust_centre(rows: np.ndarray) -> np.ndarray:
    """The trimmed mean of a sample of the rows, which outliers do not move."""
    sample = np.sort(rows[:: max(1, len(rows) // 128)].astype(np.float64), axis=0)
    tail = len(sample) // 16
    kept = sample[tail : len(sample) - tail]
    return (kept / 512).mean(axis=0) * 512  # exact, and a sum of under 512 rows cannot overflow


@in_place
def _normalise(rows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows)):
        square = squared_norm(rows[row])
        unit = 1.0
        if not 1e-200 < square < 1e200:  # squares lose such rows, so the largest value goes first
            largest = 0.0
            for value in rows[row]:
                largest = max(largest, abs(value))
            unit = largest if largest else 1.0
            square = 0.0
            for value in rows[row]:
                square += (value / unit) ** 2
        factor = 1 / np.sqrt(square) if square else 0.0
        for feature in range(rows.shape[1]):
            value = np.float64(rows[row, feature])
            out[row, feature] = (value if unit == 1 else value / unit) * factor


def unit_rows(rows: np.ndarray, share: Share = serially) -> np.ndarray:
    """Rows scaled to length 1, in float64. A zero row stays zero."""
    return fill_rows(share, _normalise, frozen(rows), (rows.shape[1:], float))[0]


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """A uint64 for each row of 4- or 8-byte items. Rows that are equal bit for bit share it."""
    out = np.empty(len(rows), np.uint64)
    hash_rows(frozen(rows).view(np.uint32), out)
    return out


def spatial_order(points: np.ndarray, group: int = 8) -> np.ndarray:
    """Positions (uint32) in an order in which each run of `group` × 2ʲ points is compact."""
    return median_split_order(frozen(points[:, :_ORDERED_FEATURES]), group)


def counting_places(keys: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Where a stable counting sort puts each key, if those that equal i start at `firsts[i]`."""
    assert keys.min(initial=0) >= 0 and keys.max(initial=0) < len(firsts)
    places = np.empty(len(keys), np.int64)
    _count_off(frozen(keys), firsts.astype(np.int64), places)
    return places


@in_place
def _count_off(keys: np.ndarray, nexts: np.ndarray, places: np.ndarray) -> None:
    for at in range(len(keys)):
        key = np.uint64(keys[at])
        places[at] = nexts[key]
        nexts[key] += 1


def put_rows(out: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    """`out[places] = rows`, with each row moved as one item, which is several times faster."""
    if (
        out.ndim == 2
        and out.dtype == rows.dtype
        and out.dtype.kind in "fiub"
        and rows.strides[1] == rows.itemsize
    ):
        whole = f"V{out.shape[1] * out.itemsize}"
        out = out.view(whole)[:, 0]
        rows = rows.view(whole)[:, 0]
    out[places] = rows
