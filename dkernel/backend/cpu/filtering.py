"""One batch of queries through one filter: the arrays that tiles and re-ranking share."""

from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.cpu.filters import Encoded, Filter
from dkernel.backend.cpu.hits import RANKS, Hits, emit_compact
from dkernel.backend.cpu.panels import aligned, by_lane
from dkernel.backend.cpu.program import bind
from dkernel.backend.cpu.rerank import FilterBuffers, Mirror
from dkernel.backend.cpu.tile import GRAIN, Formula, identity
from dkernel.backend.cpu.walk import LONGEST_RUN, Route, plain_route, pruned_route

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


class Visits(NamedTuple):
    """Where a batch goes, if not down the tree."""

    #: All the queries, of which the batch is some.
    encoded: Encoded
    #: Leaves, and the one that each `GRAIN` of lanes sweeps.
    nodes: np.ndarray
    roots: np.ndarray
    #: A mask of the lanes that only fill their panels.
    spare: np.ndarray
    mirror: Mirror | None
    #: If the leaves are runs of a list of rows, and not of the rows themselves.
    listed: np.ndarray | None = None


class LimitTerms(NamedTuple):
    """Each query's limit on the filter's values, which is gain × key ** exponent + base."""

    limits: np.ndarray
    gains: np.ndarray
    bases: np.ndarray
    #: As `Filter.margins` gives them.
    growth: float
    slack: np.ndarray


def _of_chosen(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """One value that is broadcast to all the queries needs no gathering."""
    return values.take(chosen) if values.strides[0] else np.full(len(chosen), values[0])


def limit_terms(
    sieve: Filter, queries: Queries, chosen: np.ndarray, bounds: np.ndarray
) -> LimitTerms:
    units = sieve.scale**sieve.degree
    growth, slack = sieve.margins(queries.lengths.take(chosen) * sieve.scale)
    gains = _of_chosen(queries.gains, chosen) * (units * growth)
    bases = _of_chosen(queries.bases, chosen) * (units * growth) + slack
    with np.errstate(over="ignore"):
        limits = (gains * bounds[chosen] ** queries.exponent + bases).astype(sieve.dtype)
    return LimitTerms(limits, gains, bases, growth, slack)


class Batch(NamedTuple):
    """What `rerank.search` needs of a batch."""

    route: Route
    buffers: FilterBuffers
    #: The arrays whose addresses the bound functions hold.
    arguments: dict[str, Any]


def _log_plan(k: int, ranking: bool, group: int) -> tuple[int, int]:
    """The entries that may gather in the log, and the panels that may walk together."""
    if not ranking:
        return _SHORT_LOG, group
    if k <= 16:
        return _LONG_LOG, group
    entries = min(256 * k, _LONGEST_LOG)  # a panel logs about 100 × k, which are best kept late
    return entries, min(group, max(2, entries // (100 * k)))


def panel_width(sieve: Filter, traversal: Traversal) -> int:
    """The queries that go down the tree as one."""
    shape = np.dtype(sieve.dtype), sieve.words, sieve.tree.boxes.shape[2], traversal.narrow
    return Formula(sieve.geometry, identity, Hits(False), *shape).width


def prepare_batch(
    sieve: Filter,
    traversal: Traversal,
    queries: Queries,
    chosen: np.ndarray,
    bounds: np.ndarray,
    k: int,
    visits: Visits | None = None,
) -> Batch:
    """For the `chosen` queries, which want no key above their `bounds`. `k` is 0 for a radius."""
    dtype = np.dtype(sieve.dtype)
    mirror = visits.mirror if visits else None
    ranking = queries.noise is not None and 0 < k <= _RANKED_IN_TILES and mirror is None
    boxed = 0 if visits else sieve.tree.boxes.shape[2]
    hits = Hits(ranking, mirror is not None)
    listed = visits.listed if visits else None
    shape = sieve.words, boxed, traversal.narrow, listed is not None
    formula = Formula(sieve.geometry, identity, hits, dtype, *shape)
    width = formula.width
    units = sieve.scale**sieve.degree
    lane_queries = by_lane(chosen, width, np.uint32)
    limits, gains, bases, growth, slack = limit_terms(sieve, queries, lane_queries, bounds)
    limits[visits.spare if visits else slice(len(chosen), None)] = -np.inf

    log_limit, group = _log_plan(k, ranking, traversal.group)
    log_limit = min(log_limit, 256 * len(chosen))
    room = log_limit + LONGEST_RUN + 1
    log = aligned((room * width,), dtype)
    places, lanes = np.empty((2, room), np.int64)
    shared = {"logged": np.zeros(1, np.int64), "log": log, "places": places, "lanes": lanes}
    arguments: dict[str, Any] = {"scale": 1.0, "limits": limits, "listed": listed, **shared}
    arguments |= sieve.row_arrays
    if visits:
        arguments |= sieve.query_arrays(visits.encoded, chosen, width)
        roots = np.repeat(visits.roots, GRAIN // width)
        route = plain_route(formula, 0, len(chosen))._replace(
            nodes=visits.nodes, roots=roots, group=group
        )
    else:
        points = queries.space.take(chosen, axis=0)
        arguments |= sieve.query_arrays(sieve.encode(points), np.arange(len(points)), width)
        route = pruned_route(formula, sieve.tree, sieve.moved(points[:, :boxed]), arguments, group)
    if mirror:
        arguments["row_limits"] = mirror.limits
    if ranking:
        ranks = -(-k // RANKS) * RANKS
        noise = 2 * (queries.noise or 0) * units
        arguments.update(
            growth=growth**2,
            slack=((growth + 1) * slack + noise).astype(dtype),
            rank=k,
            fold=int(k > 32 and sieve.features > 32),  # where two hits seldom share a query
            ranks=ranks,
            least=np.full(len(limits) * ranks, np.inf, dtype),
            carried=aligned((LONGEST_RUN, width), dtype),
        )
    buffers = FilterBuffers(
        tile=bind(formula, arguments),
        compact=bind(formula, arguments, emit_compact),
        **shared,
        hits=np.empty((len(log), 4), np.uint32),
        ordered_hits=np.empty(len(log), np.uint32),
        buckets=np.empty(1024, np.uint32),
        log_limit=log_limit,
        queries=lane_queries,
        limits=limits,
        gains=gains,
        bases=bases,
        exponent=float(queries.exponent),
    )
    return Batch(route, buffers, arguments)
