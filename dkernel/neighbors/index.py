"""One block of reference rows, made ready to search: its tree, and the filter that suits it."""

import math
from typing import Any

import numpy as np

from dkernel.neighbors.components import find_projection
from dkernel.neighbors.filters import Filter, Frame, filters_for
from dkernel.neighbors.metrics import Metric, Placed
from dkernel.tiles.compiling import frozen
from dkernel.tiles.hits import RANKS, Hits, emit_sift
from dkernel.tiles.ordering import into_panels
from dkernel.tiles.panels import aligned, by_lane, lengths, middle
from dkernel.tiles.program import bind
from dkernel.tiles.repeats import find_repeats
from dkernel.tiles.settling import Found, Screen, Truth, search
from dkernel.tiles.tile import Formula, identity
from dkernel.tiles.tree import grow, into_regions
from dkernel.tiles.walk import LONGEST_RUN, pruned_route

#: Boxes cover at most this many leading coordinates.
_BOXED = 16
#: Up to this k, tiles rank their own values; beyond it, settling each hit at once is cheaper.
_RANKED_IN_TILES = 256
#: Queries whose working arrays stay in the cache together.
_BATCH = 6144
_LOG = 4096
#: The entries that gather between settlings when tiles do not rank, so that limits fall slowly.
_PATIENCE = 256
_NO_COPIES = np.empty(0, np.int32)


class Index:
    """`first` is the index of the block's first row. `carried` arrays have a row for each."""

    def __init__(self, metric: Metric, first: int, rows: np.ndarray, *carried: np.ndarray) -> None:
        self.metric, self.first, self.count, self.carried = metric, first, len(rows), carried
        placed = metric.place_rows(rows)
        self.exact, self.length, self.tight = placed.exact, placed.length, placed.tight
        repeats = find_repeats(placed.exact)
        self.later = repeats.later if repeats else _NO_COPIES
        space = placed.space.take(repeats.firsts, axis=0) if repeats else placed.space
        centre = middle(space)
        self.projection = find_projection(space, centre) if metric.power == 2 else None
        if self.projection:
            space, self.tight = self.projection(space), False
            centre = np.zeros(space.shape[1])
        self.boxed = min(space.shape[1], _BOXED)
        leaf, self.narrow, self.group = _walk_shape(space)
        tree, ordered, order = grow(space, leaf, self.boxed)
        corner = np.abs(tree.boxes[0] - centre[: self.boxed]).max(axis=0)
        radius = math.hypot(*corner) if len(centre) < 6 else float(lengths(space, centre).max())
        self.ordered = placed.exact is placed.space and not self.projection
        self.exact = ordered if self.ordered else self.exact
        self.order = repeats.firsts[order] if repeats else order
        self.filters = sharp_enough(filters_for(Frame(ordered, tree, metric.power, centre, radius)))
        self.filters[0].row_arrays, self.filters[0].tree  # noqa: B018  made now, while fitting

    @property
    def nbytes(self) -> int:
        return self.exact.nbytes + 2 * self.filters[0].frame.rows.nbytes

    def search(
        self, queries: np.ndarray, found: Found, grow_found: Any = None
    ) -> tuple[Found, int]:
        """Add this block's rows to `found`. For a radius, `grow_found` makes more room, and the
        result is the last `Found` and the number of entries in it."""
        placed = self.metric.place_queries(queries, self.length)
        space, gain, base = placed.space, placed.gain, placed.base
        noise = self.metric.noise(queries.shape[1])
        gain, base = np.full(len(queries), gain), np.full(len(queries), base + noise)
        if self.projection:
            # Rounding in the projection moves each of two points by a share of its length.
            own = lengths(space, self.projection.centre) * self.projection.scale
            blur, space = 2 * self.projection.blur * own, self.projection(space)
            gain, base = (each * self.projection.scale**2 for each in (gain, base))
            growth = (1 + 2 * self.projection.blur) ** 2 * (1 + 2.0**-9)
            gain, base = gain * growth, base * growth + 513 * blur**2 + 1e-60
            if (huge := ~(own < 1e15)).any():
                space[huge], base[huge] = 0, np.inf
        placed = Placed(frozen(placed.exact, np.float64), space, gain, base)
        sizes = lengths(space, self.filters[0].frame.centre)
        waiting, total = self._by_locality(space), 0
        for screen in self.filters:
            fits = sizes[waiting] * screen.scale <= screen.reach
            chosen, waiting = waiting[fits], waiting[~fits]
            for start in range(0, len(chosen), _BATCH):
                batch = chosen[start : start + _BATCH]
                found, total = self._run(screen, placed, batch, sizes, found, total, grow_found)
            if not len(waiting):
                break
        return found, total

    def regions(self, queries: np.ndarray) -> np.ndarray:
        """An order of the queries in which each strip is a region, rather than a thin sample."""
        space = self.metric.place_queries(queries, self.length).space
        if self.projection:
            space = self.projection._replace(basis=self.projection.basis[:, : self.boxed])(space)
        return into_regions(space[:, : self.boxed], 128)

    def _by_locality(self, space: np.ndarray) -> np.ndarray:
        """An order of the queries in which those of a panel need much the same rows."""
        if len(space) <= 16 or self.count <= LONGEST_RUN:
            return np.arange(len(space), dtype=np.uint32)
        return into_panels(space[:, : self.boxed], 8)

    def _run(
        self,
        screen: Filter,
        placed: Placed,
        batch: np.ndarray,
        sizes: np.ndarray,
        found: Found,
        total: int,
        grow_found: Any,
    ) -> tuple[Found, int]:
        dtype, k, queries = (
            np.dtype(screen.dtype),
            found.keys.shape[1],
            placed.space.take(batch, axis=0),
        )
        ranking = self.tight and grow_found is None and k <= _RANKED_IN_TILES
        features = next(iter(screen.row_arrays.values())).shape[1]
        formula = Formula(
            screen.geometry, identity, Hits(ranking), dtype, features, self.boxed, self.narrow
        )
        width = formula.width
        growth, slack = screen.margins(sizes[batch] * screen.scale)
        units, noise = screen.scale**screen.degree, self.metric.noise(placed.exact.shape[1])
        gains = by_lane(placed.gain[batch] * (units * growth), width, np.float64)
        bases = by_lane(placed.base[batch] * (units * growth) + slack, width, np.float64)
        worst = found.radius if grow_found else by_lane(found.keys[batch, -1], width, np.float64)
        ranks = -(-k // RANKS) * RANKS if ranking else 0
        with np.errstate(over="ignore"):
            limits = (gains * worst**self.metric.exponent + bases).astype(dtype)
        limits[len(batch) :] = -np.inf
        patience = min(_LOG if ranking or grow_found else _PATIENCE, 256 * len(batch))
        arguments = screen.row_arrays | screen.query_arrays(queries, width)
        arguments |= {
            "scale": 1.0,
            "limits": limits,
            "growth": growth**2,
            "slack": by_lane((growth + 1) * slack + 2 * noise * units, width, dtype),
            "rank": k,
            "ranks": ranks,
            "least": np.full(len(limits) * ranks, np.inf, dtype),
            "carried": aligned((LONGEST_RUN, width), dtype),
            "log": aligned((patience + LONGEST_RUN + 1, width), dtype),
            "logged": np.zeros(1, np.int64),
            "lanes": np.empty(patience + LONGEST_RUN + 1, np.int64),
            "places": np.empty(patience + LONGEST_RUN + 1, np.int64),
        }
        outlines = screen.moved(queries[:, : self.boxed])
        route = pruned_route(formula, screen.tree, outlines, arguments, self.group)
        view = Screen(
            bind(formula, arguments),
            bind(formula, arguments, emit_sift),
            arguments["logged"],
            arguments["places"],
            arguments["lanes"],
            arguments["log"].ravel(),
            np.empty((arguments["log"].size, 4), np.uint32),
            np.empty(arguments["log"].size, np.uint32),
            np.empty(1024, np.uint32),
            patience,
            by_lane(batch, width, np.uint32),
            limits,
            gains,
            bases,
            float(self.metric.exponent),
        )
        metric = self.metric
        truth = Truth(
            metric.kind,
            float(metric.p),
            frozen(self.exact),
            self.ordered,
            self.order,
            self.later,
            self.first,
            placed.exact,
        )
        panel, total = search(route, view, truth, found, 0, total)
        while panel < route.panels:
            found = grow_found(found)
            panel, total = search(route, view, truth, found, panel, total)
        return found, total


def _walk_shape(points: np.ndarray) -> tuple[int, bool, int]:
    """Rows in a leaf, whether panels are narrow, and the panels that walk together.

    With few features it pays to prune finely; with many, to share rows that are not in the cache.
    """
    features = points.shape[1]
    if 4 < features <= 16:  # features that vary far less than the widest hardly count
        sample = np.sort(points[:: max(1, len(points) // 64)], axis=0)
        spreads = sample[-1 - len(sample) // 8] / 2 - sample[len(sample) // 8] / 2
        features = np.count_nonzero(spreads >= spreads.max() / 8)
    if features <= 8:
        return (96, True, 1) if features <= 4 else (120, True, 4)
    return (192, False, 4) if features <= 12 else (384, False, 8)


def sharp_enough(filters: list[Filter]) -> list[Filter]:
    """Without the first filters, if their error is large beside the gaps between near rows.

    That is a matter of speed alone: a blunt filter lets too many rows through.
    """
    frame = filters[0].frame
    starts = np.arange(0, len(frame.rows) - 8, max(8, len(frame.rows) // 32))
    if len(starts) < 8:
        return filters[-2:]
    probes = frame.rows[starts].astype(np.float64)
    others = frame.rows[starts[:, None] + np.arange(1, 9)]
    with np.errstate(over="ignore", under="ignore"):
        gaps = np.linalg.norm(others - probes[:, None], frame.power, axis=2)
    gaps, sizes = np.where(gaps > 0, gaps, np.inf).min(axis=1), lengths(probes, frame.centre)
    for at, screen in enumerate(filters[:-1]):
        slack = screen.margins(sizes * screen.scale)[1]
        blunt = slack * (min(screen.features, 32) + 16) > (gaps * screen.scale) ** screen.degree
        if blunt.mean() < 0.1:
            return filters[at:]
    return filters[-1:]
