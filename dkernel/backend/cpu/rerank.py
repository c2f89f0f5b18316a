"""Filter and re-rank: tiles log the rows that may be near, and their exact keys decide."""

from typing import NamedTuple

import numpy as np

from dkernel.backend.compiling import exchange, in_place, inlined, prefetch, trailing_zeros
from dkernel.backend.cpu import exact
from dkernel.backend.cpu.top_k import Pairs, TopK, before, replace_worst
from dkernel.backend.cpu.walk import Route, advance, begin, call

#: The columns of `FilterBuffers.hits`.
_LANE, _ROW, _VALUE, _BUCKET = range(4)
#: What a hit needs is fetched so many hits before its turn.
_AHEAD = 3
_CACHE_LINE = 64


class Mirror(NamedTuple):
    """For each row, where rows are queries too: its limit with the terms of that, and its lock."""

    limits: np.ndarray
    gains: np.ndarray
    bases: np.ndarray
    locks: np.ndarray


class FilterBuffers(NamedTuple):
    """The filter's side: two bound functions of `Hits`, and the arrays that they write."""

    tile: np.ndarray
    compact: np.ndarray
    logged: np.ndarray
    places: np.ndarray
    lanes: np.ndarray
    log: np.ndarray
    #: Room for each hit of one query on one row, and for a counting sort of them.
    hits: np.ndarray
    ordered_hits: np.ndarray
    buckets: np.ndarray
    #: The log is re-ranked once it has more entries than this.
    log_limit: int
    #: For each lane: its query, and its limit, which is gain × key ** exponent + base.
    queries: np.ndarray
    limits: np.ndarray
    gains: np.ndarray
    bases: np.ndarray
    exponent: float


class ExactPoints(NamedTuple):
    """The exact side. The i-th row that tiles see is row `order[i]` of the block."""

    key: int
    p: float
    rows: np.ndarray
    #: Whether `rows` are in the tiles' order instead of their own.
    ordered: bool
    order: np.ndarray
    #: `Repeats.later` if tiles see only first copies, else empty.
    later: np.ndarray
    queries: np.ndarray


class Results(NamedTuple):
    """Where re-ranked hits go: to `best` or, if there are `radii`, to `pairs`."""

    best: TopK
    #: The index under which each of the block's rows is listed; empty if that is its number.
    indices: np.ndarray
    radii: np.ndarray
    pairs: Pairs


@inlined
def _list_hits(buffers: FilterBuffers, width: int) -> int:
    """Unpack the log into the hits that are still within their limits, and count them."""
    hits = buffers.hits
    count = np.uint64(0)
    for entry in range(call(buffers.compact, 0, buffers.logged[0], 0)):
        place = buffers.places[entry]
        first_lane = (place >> 32) * width
        first_value = (buffers.lanes[entry] >> 48) * width
        lanes = buffers.lanes[entry] & (1 << 48) - 1
        while lanes:
            lane = trailing_zeros(lanes)
            lanes &= lanes - 1
            hits[count, _LANE] = first_lane + lane
            hits[count, _ROW] = place
            hits[count, _VALUE] = first_value + lane
            count += np.uint64(1)
    buffers.logged[0] = 0
    return np.int64(count)


@inlined
def _order_hits(buffers: FilterBuffers, count: int) -> None:
    """Nearest first, so that limits fall at once and lists hardly need sorting.

    It is a counting sort by each value's share of its limit, which is even at any density.
    """
    hits = buffers.hits
    largest = 1e-300
    for hit in range(count):
        largest = max(largest, buffers.log[hits[hit, _VALUE]])
    buckets = buffers.buckets[: min(count // 2 + 2, len(buffers.buckets))]
    last = len(buckets) - 2.0
    buckets[:] = 0
    for hit in range(count):
        share = buffers.log[hits[hit, _VALUE]] / min(buffers.limits[hits[hit, _LANE]], largest)
        hits[hit, _BUCKET] = np.int64(min(share, 1.0) * last if share > 0 else 0.0)
        buckets[hits[hit, _BUCKET] + np.uint32(1)] += 1
    for bucket in range(1, len(buckets)):
        buckets[bucket] += buckets[bucket - 1]
    for hit in range(count):
        buffers.ordered_hits[buckets[hits[hit, _BUCKET]]] = hit
        buckets[hits[hit, _BUCKET]] += 1


@inlined
def _lower_limit(side: FilterBuffers | Mirror, at: int, worst: float, exponent: float) -> None:
    if exponent == 2:
        worst *= worst
    elif exponent != 1:
        worst **= exponent
    limit = side.gains[at] * worst + side.bases[at]
    side.limits[at] = limit if limit < side.limits[at] else side.limits[at]


@inlined
def _offer(results: Results, later: np.ndarray, query: int, row: int, key: float) -> bool:
    """Offer a query's list a row and its copies, in order of index. Says whether it took any."""
    keys, indices, counts = results.best
    last = np.uint64(keys.shape[1] - 1)
    taken = False
    while row >= 0:
        index = results.indices[np.uint64(row)] if len(results.indices) else row
        if not before(key, index, keys[query, last], indices[query, last]):
            break
        replace_worst(keys[query], indices[query], counts[query], key, index)
        counts[query] += 1
        taken = True
        row = later[row] if len(later) else -1
    return taken


@inlined
def _exact_key(points: ExactPoints, query: int, position: int) -> float:
    point = points.rows[position if points.ordered else points.order[position]]
    return exact.key(points.key, points.p, point, points.queries[query])


@inlined
def _rerank(
    buffers: FilterBuffers, points: ExactPoints, results: Results, count: int, total: int
) -> int:
    """Put so many hits into the results. Gives the number of pairs, which was `total`."""
    keys = results.best.keys
    last = np.uint64(keys.shape[1] - 1)
    for at in range(count):
        hit = buffers.ordered_hits[at]
        lane = buffers.hits[hit, _LANE]
        if buffers.log[buffers.hits[hit, _VALUE]] > buffers.limits[lane]:
            continue
        position = buffers.hits[hit, _ROW]
        query = buffers.queries[lane]
        row = np.int64(points.order[position])
        key = _exact_key(points, query, position)
        if not len(results.radii):
            if _offer(results, points.later, query, row, key):
                _lower_limit(buffers, lane, keys[query, last], buffers.exponent)
        elif key <= results.radii[query]:
            results.pairs.queries[total] = query
            results.pairs.rows[total] = row
            results.pairs.keys[total] = key
            total += 1
    return total


@inlined
def _lists(indices: np.ndarray, owner: int, index: int) -> bool:
    listed = False
    for place in range(indices.shape[1]):
        listed |= indices[owner, place] == index
    return listed


@inlined
def _fetch_row(array: np.ndarray, row: int) -> None:
    for at in range(0, array.shape[1], _CACHE_LINE // array.itemsize):
        prefetch(array, row * array.shape[1] + at)


@inlined
def _fetch_visitor(mirror: Mirror, points: ExactPoints, best: TopK, position: int) -> None:
    """Its row and its list are far from the last one's, and would each cost a wait for memory."""
    _fetch_row(points.rows, position if points.ordered else np.int64(points.order[position]))
    _fetch_row(best.keys, position)
    _fetch_row(best.indices, position)
    prefetch(points.order, position)
    prefetch(best.counts, position)
    prefetch(mirror.gains, position)
    prefetch(mirror.bases, position)
    prefetch(mirror.locks, position)


@inlined
def _rerank_mirrored(
    buffers: FilterBuffers, mirror: Mirror, points: ExactPoints, results: Results, count: int
) -> None:
    """Offer each hit to the lists of both its rows, by number. A list is locked to change it."""
    keys, indices, _ = results.best
    last = np.uint64(keys.shape[1] - 1)
    for at in range(count):
        hit = buffers.ordered_hits[at]
        lane = buffers.hits[hit, _LANE]
        position = buffers.hits[hit, _ROW]
        query = buffers.queries[lane]
        coming = buffers.hits[buffers.ordered_hits[min(at + _AHEAD, count - 1)], _ROW]
        _fetch_visitor(mirror, points, results.best, np.int64(coming))
        value = buffers.log[buffers.hits[hit, _VALUE]]
        wanted = False
        for owner, other in ((query, position), (position, query)):
            if not wanted and value <= mirror.limits[owner]:
                wanted = not _lists(indices, owner, points.order[other])
        if not wanted or buffers.limits[lane] == -np.inf:  # such a lane only fills its panel
            continue
        key = _exact_key(points, query, position)
        for owner, other in ((query, position), (position, query)):
            if key <= keys[owner, last]:  # which only falls, so an old value is a bound too
                row = np.int64(points.order[other])
                while exchange(mirror.locks, owner, 1):
                    pass
                listed = _lists(indices, owner, row)
                if not listed and _offer(results, points.later, owner, row, key):
                    _lower_limit(mirror, owner, keys[owner, last], buffers.exponent)
                exchange(mirror.locks, owner, 0)
        _lower_limit(buffers, lane, keys[query, last], buffers.exponent)


@in_place
def search(
    route: Route,
    buffers: FilterBuffers,
    points: ExactPoints,
    results: Results,
    cursor: np.ndarray,
    mirror: Mirror | None,
) -> int:
    """Go on along a route until it ends, or a further log might not fit in `results.pairs`.

    Returns the number of pairs written. The `cursor` starts as zeros. Its first item is the first
    panel of the group that is walking, and so reaches `route.panels` at the end.
    """
    first, top, start, stop, live = cursor
    total = 0
    while first < route.panels and total <= max(len(results.pairs.keys) - len(buffers.log), 0):
        if not live:
            top, start, stop, live = advance(route, first, top if stop else begin(route, first))
        ended = not live
        logged = 0
        if live:
            logged = call(buffers.tile, start, stop, first + trailing_zeros(live))
            live &= live - 1
        if ended or logged > buffers.log_limit:
            count = _list_hits(buffers, route.width)
            _order_hits(buffers, count)
            if mirror is None:
                total = _rerank(buffers, points, results, count, total)
            else:
                _rerank_mirrored(buffers, mirror, points, results, count)
        if ended:
            first += route.group
    for at, value in enumerate((first, top, start, stop, live)):
        cursor[at] = value
    return total
