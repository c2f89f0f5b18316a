"""The sweep for neighbours: tiles filter, and what they log is settled exactly, in float64."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dkernel.backend.compiling import in_place, inlined
from dkernel.backend.cpu import exact
from dkernel.backend.cpu.top_k import before, replace_worst
from dkernel.backend.cpu.walk import Route, advance, begin, call


class Screen(NamedTuple):
    """The filter's side: two bound functions of `Hits`, and the arrays that they share with us."""

    tile: np.ndarray
    sift: np.ndarray
    logged: np.ndarray
    places: np.ndarray
    lanes: np.ndarray
    log: np.ndarray
    #: Room for each hit of one query on one row, in two orders, and for counting them.
    hits: np.ndarray
    ordered_hits: np.ndarray
    buckets: np.ndarray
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
def _order_hits(screen: Screen, width: int) -> int:
    """List the hits that still stand, as (lane, row, place in the log), roughly nearest first.

    In that order a query's limit falls at once, and its list hardly needs sorting.
    """
    hits, log, count, largest = screen.hits, screen.log, np.uint64(0), 1e-300
    for entry in range(call(screen.sift, 0, screen.logged[0], 0)):
        place, lanes = screen.places[entry], screen.lanes[entry]
        first, logged, lanes = (place >> 32) * width, (lanes >> 48) * width, lanes & (1 << 48) - 1
        while lanes:
            lane = trailing_zeros(lanes)
            lanes &= lanes - 1
            hits[count, 0], hits[count, 1], hits[count, 2] = first + lane, place, logged + lane
            largest = max(largest, log[np.uint64(logged + lane)])
            count += np.uint64(1)
    screen.logged[0] = 0
    buckets = screen.buckets[: min(np.int64(count) // 2 + 2, len(screen.buckets))]
    scale, last = (len(buckets) - 2) / largest, len(buckets) - 2.0
    buckets[:] = 0
    for hit in range(count):
        place = log[hits[hit, 2]] * scale
        hits[hit, 3] = np.int64(place if 0 <= place <= last else 0.0)
        buckets[hits[hit, 3] + np.uint32(1)] += 1
    for bucket in range(1, len(buckets)):
        buckets[bucket] += buckets[bucket - 1]
    for hit in range(count):
        screen.ordered_hits[buckets[hits[hit, 3]]] = hit
        buckets[hits[hit, 3]] += 1
    return np.int64(count)


@inlined
def _settle(screen: Screen, truth: Truth, found: Found, width: int, total: int) -> int:
    keys, indices, counts = found.keys, found.indices, found.counts
    last = np.uint64(keys.shape[1] - 1)
    for at in range(_order_hits(screen, width)):
        hit = screen.ordered_hits[at]
        lane, position = screen.hits[hit, 0], screen.hits[hit, 1]
        if screen.log[screen.hits[hit, 2]] > screen.limits[lane]:
            continue
        query, row = screen.queries[lane], np.int64(truth.order[position])
        point = truth.rows[position if truth.ordered else np.uint32(row)]
        key = exact.key(truth.kind, truth.p, point, truth.queries[query])
        while row >= 0:  # through its copies, in order of index
            index = truth.first + row
            if key <= found.radius:
                if total < keys.shape[1]:
                    keys[0, total], indices[0, total], counts[total] = key, index, query
                total += 1
            elif np.isnan(found.radius) and before(
                key, index, keys[query, last], indices[query, last]
            ):
                replace_worst(keys[query], indices[query], counts[query], key, index)
                counts[query] += 1
                worst = keys[query, last]
                if screen.exponent == 2:
                    worst *= worst
                elif screen.exponent != 1:
                    worst **= screen.exponent
                limit = screen.gains[lane] * worst + screen.bases[lane]
                screen.limits[lane] = limit if limit < screen.limits[lane] else screen.limits[lane]
            else:
                break
            row = truth.later[row] if len(truth.later) else -1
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
