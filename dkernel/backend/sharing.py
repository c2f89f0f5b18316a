"""How the back end, which starts no thread, lets its caller share out a pass over rows."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

#: `share(fill, count, work)` calls `fill` on slices that cover `count` rows, from any threads.
#: The rows cost `work` multiply-adds in all.
Share = Callable[[Callable[[slice], None], int, float], None]
#: The multiply-adds that moving a value through memory is worth.
_VALUE_WORK = 10


def serially(fill: Callable[[slice], None], count: int, work: float) -> None:
    fill(slice(0, count))


def fill_rows(
    share: Share,
    fill: Callable[..., None],
    rows: np.ndarray,
    *outs: tuple[tuple[int, ...], DTypeLike],
    work: float = 0,
) -> list[np.ndarray]:
    """New arrays, each of a (trailing shape, dtype), that `fill(rows, *arrays)` writes by bands."""
    arrays = [np.empty((len(rows), *trailing), dtype) for trailing, dtype in outs]

    def fill_band(band: slice) -> None:
        fill(rows[band], *(array[band] for array in arrays))

    share(fill_band, len(rows), _VALUE_WORK * rows.size + work * len(rows))
    return arrays


def take_rows(rows: np.ndarray, order: np.ndarray, share: Share) -> np.ndarray:
    """`rows[order]`."""

    def fill(some: np.ndarray, out: np.ndarray) -> None:
        rows.take(some, axis=0, out=out, mode="clip")  # any other mode goes through a buffer

    work = _VALUE_WORK * math.prod(rows.shape[1:])
    return fill_rows(share, fill, order, (rows.shape[1:], rows.dtype), work=work)[0]
