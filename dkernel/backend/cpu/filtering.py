"""One batch of queries through one filter: the arrays that tiles and re-ranking share."""

from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.cpu.filters import Filter
from dkernel.backend.cpu.hits import RANKS, Hits, emit_compact
from dkernel.backend.cpu.panels import aligned, by_lane
from dkernel.backend.cpu.program import bind
from dkernel.backend.cpu.rerank import FilterBuffers
from dkernel.backend.cpu.tile import Formula, identity
from dkernel.backend.cpu.walk import LONGEST_RUN, Route, pruned_route

#: Up to this k, tiles rank their own values; beyond it, re-ranking hits as they come is cheaper.
_RANKED_IN_TILES = 256
#: The entries that gather in the log before it is re-ranked: few, where only that lowers limits.
_LONG_LOG = 4096
_SHORT_LOG = 256
#: An entry's number has 15 bits.
_LONGEST_LOG = 30_000


class Traversal(NamedTuple):
    """How a block's k-d tree is cut and walked."""

    #: The rows in a leaf.
    leaf: int
    #: As in `Formula`.
    narrow: bool
    #: The panels that walk together.
    group: int


class Queries(NamedTuple):
    """Queries in the filters' space, where a key is a value of gain × key ** exponent + base."""

    space: np.ndarray
    #: Their distances from the rows' centre.
    lengths: np.ndarray
    gains: np.ndarray
    bases: np.ndarray
    exponent: float
    #: If values bound keys from above too: how far the metric's rounding can move one.
    noise: float | None


class Batch(NamedTuple):
    """What `rerank.search` needs of a batch."""

    route: Route
    buffers: FilterBuffers
    #: The arrays whose addresses the bound functions hold.
    arguments: dict[str, Any]


def _log_plan(k: int, ranking: bool, group: int) -> tuple[int, int]:
    """The entries that may gather in the log, and the panels that may walk together."""
    if not ranking:
        return _SHORT_LOG if k else _LONG_LOG, group
    if k <= 16:
        return _LONG_LOG, group
    entries = min(256 * k, _LONGEST_LOG)  # a panel logs about 100 × k, which are best kept late
    return entries, min(group, max(2, entries // (100 * k)))


def prepare_batch(
    sieve: Filter,
    traversal: Traversal,
    queries: Queries,
    chosen: np.ndarray,
    bounds: np.ndarray,
    k: int,
) -> Batch:
    """For the `chosen` queries, which want no key above their `bounds`. `k` is 0 for a radius."""
    dtype = np.dtype(sieve.dtype)
    ranking = queries.noise is not None and 0 < k <= _RANKED_IN_TILES
    boxed = sieve.tree.boxes.shape[2]
    formula = Formula(
        sieve.geometry, identity, Hits(ranking), dtype, sieve.words, boxed, traversal.narrow
    )
    width = formula.width
    units = sieve.scale**sieve.degree

    growth, slack = sieve.margins(queries.lengths[chosen] * sieve.scale)
    gains = by_lane(queries.gains[chosen] * (units * growth), width, float)
    bases = by_lane(queries.bases[chosen] * (units * growth) + slack, width, float)
    with np.errstate(over="ignore"):
        powers = np.power(by_lane(bounds[chosen], width, float), queries.exponent)
        limits = (gains * powers + bases).astype(dtype)
    limits[len(chosen) :] = -np.inf

    log_limit, group = _log_plan(k, ranking, traversal.group)
    log_limit = min(log_limit, 256 * len(chosen))
    room = log_limit + LONGEST_RUN + 1
    log = aligned((room * width,), dtype)
    places, lanes = np.empty((2, room), np.int64)
    shared = {"logged": np.zeros(1, np.int64), "log": log, "places": places, "lanes": lanes}
    points = queries.space.take(chosen, axis=0)
    arguments: dict[str, Any] = {"scale": 1.0, "limits": limits, **shared}
    arguments |= sieve.row_arrays | sieve.query_arrays(points, width)
    if ranking:
        ranks = -(-k // RANKS) * RANKS
        noise = 2 * (queries.noise or 0) * units
        arguments.update(
            growth=growth**2,
            slack=by_lane((growth + 1) * slack + noise, width, dtype),
            rank=k,
            fold=int(k > 32 and sieve.features > 32),  # where two hits seldom share a query
            ranks=ranks,
            least=np.full(len(limits) * ranks, np.inf, dtype),
            carried=aligned((LONGEST_RUN, width), dtype),
        )
    route = pruned_route(formula, sieve.tree, sieve.moved(points[:, :boxed]), arguments, group)
    buffers = FilterBuffers(
        tile=bind(formula, arguments),
        compact=bind(formula, arguments, emit_compact),
        **shared,
        hits=np.empty((len(log), 4), np.uint32),
        ordered_hits=np.empty(len(log), np.uint32),
        buckets=np.empty(1024, np.uint32),
        log_limit=log_limit,
        queries=by_lane(chosen, width, np.uint32),
        limits=limits,
        gains=gains,
        bases=bases,
        exponent=float(queries.exponent),
    )
    return Batch(route, buffers, arguments)
