"""One batch of queries through one filter: the arrays that the tiles and the settling share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.cpu.hits import RANKS, Hits, emit_sift
from dkernel.backend.cpu.panels import aligned, by_lane
from dkernel.backend.cpu.program import bind
from dkernel.backend.cpu.rerank import Found, Screen, Truth, search
from dkernel.backend.cpu.tile import Formula, identity
from dkernel.backend.cpu.walk import LONGEST_RUN, pruned_route
from dkernel.neighbors.filters import Filter

#: Up to this k, tiles rank their own values; beyond it, settling hits as they come is cheaper.
_RANKED_IN_TILES = 256
#: The entries that gather in the log between settlings: few, where only settling lowers limits.
_LONG_LOG, _SHORT_LOG = 4096, 256
#: An entry's number has 15 bits.
_LONGEST_LOG = 30_000


class Walk(NamedTuple):
    """How a block's tree is cut and walked."""

    leaf: int
    narrow: bool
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


class Tally:
    """Where results go. A radius search gives `grow`, which returns a `Found` with more room."""

    def __init__(self, found: Found, grow: Callable[[Found], Found] | None = None) -> None:
        self.found, self.grow = found, grow
        #: The entries found within the radius.
        self.total = 0


def screen(
    sieve: Filter, walk: Walk, truth: Truth, queries: Queries, batch: np.ndarray, tally: Tally
) -> None:
    """Add to the tally the rows of a block that belong there, for the queries in `batch`."""
    dtype, k, points = (
        np.dtype(sieve.dtype),
        tally.found.keys.shape[1],
        queries.space.take(batch, 0),
    )
    ranking = queries.noise is not None and not tally.grow and k <= _RANKED_IN_TILES
    words, boxed = next(iter(sieve.row_arrays.values())).shape[1], sieve.tree.boxes.shape[2]
    formula = Formula(sieve.geometry, identity, Hits(ranking), dtype, words, boxed, walk.narrow)
    width, units = formula.width, sieve.scale**sieve.degree

    growth, slack = sieve.margins(queries.lengths[batch] * sieve.scale)
    gains = by_lane(queries.gains[batch] * (units * growth), width, float)
    bases = by_lane(queries.bases[batch] * (units * growth) + slack, width, float)
    worst = tally.found.radius if tally.grow else by_lane(tally.found.keys[batch, -1], width, float)
    with np.errstate(over="ignore"):
        limits = (gains * np.power(worst, queries.exponent) + bases).astype(dtype)
    limits[len(batch) :] = -np.inf

    patience, group = _LONG_LOG if ranking or tally.grow else _SHORT_LOG, walk.group
    if ranking and k > 16:  # a panel logs about 100 × k entries, which are best settled late
        patience = min(256 * k, _LONGEST_LOG)
        group = min(group, max(2, patience // (100 * k)))
    patience = min(patience, 256 * len(batch))
    room = patience + LONGEST_RUN + 1
    log, (places, lanes) = aligned((room * width,), dtype), np.empty((2, room), np.int64)
    shared = {"logged": np.zeros(1, np.int64), "log": log, "places": places, "lanes": lanes}
    arguments: dict[str, Any] = {"scale": 1.0, "limits": limits, **shared}
    arguments |= sieve.row_arrays | sieve.query_arrays(points, width)
    if ranking:
        ranks, noise = -(-k // RANKS) * RANKS, 2 * (queries.noise or 0) * units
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
    view = Screen(
        tile=bind(formula, arguments),
        sift=bind(formula, arguments, emit_sift),
        **shared,
        hits=np.empty((len(log), 4), np.uint32),
        ordered_hits=np.empty(len(log), np.uint32),
        buckets=np.empty(1024, np.uint32),
        patience=patience,
        queries=by_lane(batch, width, np.uint32),
        limits=limits,
        gains=gains,
        bases=bases,
        exponent=float(queries.exponent),
    )
    panel, tally.total = search(route, view, truth, tally.found, 0, tally.total)
    while tally.grow and panel < route.panels:
        tally.found = tally.grow(tally.found)
        panel, tally.total = search(route, view, truth, tally.found, panel, tally.total)
