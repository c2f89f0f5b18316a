"""Arrays laid out as tiles read them."""

import math
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from dkernel.backend.arrays import require_width
from dkernel.backend.compiling import frozen, in_place
from dkernel.backend.cpu.exact import squared_norm, squares
from dkernel.backend.sharing import Share, fill_rows, serially

_CACHE_LINE = 64


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array in which no vector straddles two cache lines."""
    size = np.dtype(dtype).itemsize * math.prod(shape)
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


@in_place
def _transpose(queries: np.ndarray, panels: np.ndarray) -> None:
    count, features, width = panels.shape
    for panel in range(count):
        for lane in range(width):
            query = min(panel * width + lane, len(queries) - 1)
            for feature in range(features):
                panels[panel, feature, lane] = queries[query, feature]


def pack(queries: np.ndarray, width: int, features: int | None = None) -> np.ndarray:
    """Panels × (leading) features × lanes. Spare lanes repeat the last query."""
    shape = (-(-len(queries) // width), features or queries.shape[1], width)
    assert shape[1] <= queries.shape[1]
    panels = aligned(shape, queries.dtype)
    _transpose(frozen(queries), panels)
    return panels


@in_place
def _gather(queries: np.ndarray, lanes: np.ndarray, panels: np.ndarray) -> None:
    """Eight queries at a time, so that their cache misses overlap."""
    count, features, width = panels.shape
    for panel in range(count):
        for first in range(0, width, 8):
            own = lanes[panel * width + first :]
            for feature in range(features):
                for lane in range(8):
                    panels[panel, feature, first + lane] = queries[own[lane], feature]


def pack_chosen(queries: np.ndarray, chosen: np.ndarray, width: int) -> np.ndarray:
    """`pack(queries[chosen], width)`."""
    if width % 8:
        return pack(queries.take(chosen, axis=0), width)
    lanes = by_lane(chosen, width, np.uint32)
    panels = aligned((len(lanes) // width, queries.shape[1], width), queries.dtype)
    _gather(frozen(queries), lanes, panels)
    return panels


def by_lane(values: np.ndarray, width: int, dtype: DTypeLike) -> np.ndarray:
    """A value for each lane of the panels, from one for each query."""
    lanes = np.empty(-(-len(values) // width) * width, dtype)
    lanes[: len(values)] = values
    lanes[len(values) :] = values[-1]
    return lanes


@in_place
def _lengths(centre: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(rows)):
        out[row] = np.sqrt(squares(rows[row], centre))


def lengths(rows: np.ndarray, centre: np.ndarray, share: Share = serially) -> np.ndarray:
    """Each row's Euclidean distance from the centre."""
    require_width(rows.shape, len(centre))
    return fill_rows(share, partial(_lengths, frozen(centre, float)), frozen(rows), ((), float))[0]


@in_place
def _centre(
    centre: np.ndarray, scale: float, rows: np.ndarray, out: np.ndarray, norms: np.ndarray
) -> None:
    for row in range(len(rows)):
        for feature in range(len(centre)):
            out[row, feature] = (rows[row, feature] - centre[feature]) * scale
        norms[row] = squared_norm(out[row])


def centred(
    rows: np.ndarray, centre: np.ndarray, scale: float, dtype: DTypeLike, share: Share = serially
) -> tuple[np.ndarray, np.ndarray]:
    """(rows − centre) × scale, rounded to `dtype` once, and its squared norms in float64."""
    require_width(rows.shape, len(centre))
    fill = partial(_centre, frozen(centre, float), float(scale))
    out, norms = fill_rows(share, fill, frozen(rows), (centre.shape, dtype), ((), float))
    return out, norms
