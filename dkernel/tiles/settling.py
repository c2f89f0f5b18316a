"""The sweep for neighbours: tiles filter, and what they log is settled exactly, in float64."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dkernel.tiles import exact
from dkernel.tiles.compiling import in_place, inlined
from dkernel.tiles.ranking import before, replace_worst
from dkernel.tiles.walk import Route, advance, begin, call


class Screen(NamedTuple):
    """The filter's side: two bound functions of `Hits`, and the arrays that they share with us."""

    tile: np.ndarray
    sift: np.ndarray
    logged: np.ndarray
    places: np.ndarray
    lanes: np.ndarray
    #: The log is settled once it is longer than this.
    patience: int
    #: For each lane: its query, and its limit, which is gain × key ** exponent + base.
    queries: np.ndarray
    limits: np.ndarray
    gains: np.ndarray
    bases: np.ndarray
    exponent: float


class Truth(NamedTuple):
    """The exact side. The i-th row that tiles see has the index `first` + `order[i]`."""

    kind: int
    p: float
    rows: np.ndarray
    #: Whether `rows` are in the tiles' order instead of their own.
    ordered: bool
    order: np.ndarray
    #: `Repeats.later` if tiles see only first copies, else empty.
    later: np.ndarray
    first: int
    queries: np.ndarray


class Found(NamedTuple):
    """For the k nearest, a list for each query and the number of entries offered to it.

    For a radius, one row of entries in any order, with the query of each in `counts`.
    """

    keys: np.ndarray
    indices: np.ndarray
    counts: np.ndarray
    #: The largest key within the radius; NaN for the k nearest.
    radius: float


@inlined
def _settle(screen: Screen, truth: Truth, found: Found, width: int, total: int) -> int:
    keys, indices, counts = found.keys, found.indices, found.counts
    last = keys.shape[1] - 1
    for entry in range(call(screen.sift, 0, screen.logged[0], 0)):
        panel, position = screen.places[entry] >> 32, np.uint32(screen.places[entry])
        lanes, first_copy = screen.lanes[entry], np.int64(truth.order[position])
        point = truth.rows[position if truth.ordered else np.uint32(first_copy)]
        while lanes:
            lane = np.uint64(panel * width + trailing_zeros(lanes))
            lanes &= lanes - 1
            query, row = screen.queries[lane], first_copy
            key = exact.key(truth.kind, truth.p, point, truth.queries[query])
            while row >= 0:  # through its copies, in order of index
                index = truth.first + row
                if key <= found.radius:
                    if total <= last:
                        keys[0, total], indices[0, total], counts[total] = key, index, query
                    total += 1
                elif np.isnan(found.radius) and before(
                    key, index, keys[query, last], indices[query, last]
                ):
                    replace_worst(keys[query], indices[query], counts[query], key, index)
                    counts[query] += 1
                    if counts[query] > last:
                        worst = keys[query, last]
                        worst = worst if screen.exponent == 1 else worst**screen.exponent
                        limit = screen.gains[lane] * worst + screen.bases[lane]
                        if limit < screen.limits[lane]:
                            screen.limits[lane] = limit
                else:
                    break
                row = truth.later[row] if len(truth.later) else -1
    screen.logged[0] = 0
    return total


@in_place
def search(
    route: Route, screen: Screen, truth: Truth, found: Found, panel: int, total: int
) -> tuple[int, int]:
    """Search from a panel on, with `total` entries found within the radius so far.

    Returns where it stopped and the new total. It stops early only if `found` is full.
    """
    for first in range(panel, route.panels, route.group):
        top, reached, over = begin(route, first), total, False
        while not over:
            top, start, stop, live = advance(route, first, top)
            over = not live
            while True:
                logged = 0
                if live:
                    logged = call(screen.tile, start, stop, first + trailing_zeros(live))
                    live &= live - 1
                if over or logged > screen.patience:
                    reached = _settle(screen, truth, found, route.width, reached)
                if not live:
                    break
        if reached > found.keys.shape[1]:
            return first, total
        total = reached
    return route.panels, total
