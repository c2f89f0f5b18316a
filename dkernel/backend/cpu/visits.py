"""Sweeps of chosen queries over chosen runs of an index's rows, in place of a walk down its tree.

When the queries are the rows themselves a sweep can be mirrored: each distance is then offered to
both rows' lists. A list is the best k of what it was offered, so the order of the threads that
share the lists changes nothing.
"""

import numpy as np

from dkernel.backend.arrays import counting_places
from dkernel.backend.compiling import frozen
from dkernel.backend.cpu.filtering import Queries, Traversal, Visits, limit_terms, prepare_batch
from dkernel.backend.cpu.filters import Filter
from dkernel.backend.cpu.kdtree import leaves
from dkernel.backend.cpu.rerank import ExactPoints, Mirror, Results, search
from dkernel.backend.cpu.tile import GRAIN
from dkernel.backend.cpu.top_k import Pairs, TopK
from dkernel.backend.sharing import Share, serially

#: The lanes of a batch, and the panels that share each run of rows while it is in the cache.
_BATCH = 64 * GRAIN
_GROUP = 12
#: Rows on either side of its own that a row meets first, to bound its list.
_NEARBY = 768


class Visitors:
    """Queries, all within reach of a filter, and their lists."""

    def __init__(
        self,
        sieve: Filter,
        prepared: tuple[ExactPoints, Queries],
        best: TopK,
        indices: np.ndarray,
        share: Share = serially,
    ) -> None:
        self._sieve = sieve
        self._points, self._queries = prepared
        self._best = best
        self._results = Results(best, frozen(indices), frozen(np.empty(0)), Pairs.empty(0))
        self._encoded = self._sieve.encode(self._queries.space, share)
        self._share = share
        self._mirror: Mirror | None = None

    def mirror(self) -> None:
        """From now on, offer each distance to both rows. Query i must be the tiles' i-th row."""
        everyone = np.arange(len(self._best.keys))
        terms = limit_terms(self._sieve, self._queries, everyone, self._best.keys[:, -1])
        self._mirror = Mirror(
            terms.limits, terms.gains, terms.bases, np.zeros(len(everyone), np.int32)
        )

    def _sweep(
        self,
        lanes: np.ndarray,
        nodes: np.ndarray,
        roots: np.ndarray,
        traversal: Traversal,
        listed: np.ndarray | None = None,
    ) -> None:
        """`lanes` has a query or -1 for each lane, and `roots` a node for each `GRAIN` of those."""
        chosen = np.where(lanes < 0, np.repeat(lanes[::GRAIN], GRAIN), lanes)
        visits = Visits(self._encoded, nodes, roots, lanes < 0, self._mirror, listed)
        keys = self._best.keys
        batch = prepare_batch(
            self._sieve, traversal, self._queries, chosen, keys[:, -1], keys.shape[1], visits
        )
        search(
            batch.route,
            batch.buffers,
            self._points,
            self._results,
            np.zeros(5, np.int64),
            self._mirror,
        )

    def visit(self, queries: np.ndarray, cells: np.ndarray, starts: np.ndarray) -> None:
        """Each query meets its row of `cells`, whose rows lie between the `starts`.

        Only a visit to one cell each may be shared among threads.
        """
        self._meet(queries, cells, starts, None)

    def host(self, cells: np.ndarray, starts: np.ndarray) -> None:
        """A mirrored `visit` of all the rows, in which the sides change places.

        Each cell's own rows fill the lanes, so its many visitors need not be packed into panels.
        """
        firsts = np.append(0, np.cumsum(np.bincount(cells.ravel(), minlength=len(starts) - 1)))
        everyone = np.arange(len(cells), dtype=np.int32)
        guests = np.empty(cells.size, np.int32)
        guests[counting_places(cells.ravel(), firsts[:-1])] = np.repeat(everyone, cells.shape[1])
        homes = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        self._meet(everyone, homes[:, None], firsts, guests)

    def _meet(
        self, queries: np.ndarray, cells: np.ndarray, starts: np.ndarray, listed: np.ndarray | None
    ) -> None:
        counts = np.bincount(cells.ravel(), minlength=len(starts) - 1)
        grains = -(-counts // GRAIN)
        lanes = np.full(GRAIN * grains.sum(), -1, np.int32)
        places = counting_places(cells.ravel(), GRAIN * (np.cumsum(grains) - grains))
        lanes[places] = np.repeat(queries, cells.shape[1])
        roots = np.repeat(np.arange(len(counts), dtype=np.uint32), grains)
        nodes = leaves(starts[:-1], starts[1:])
        traversal = Traversal(0, cells.size < GRAIN * int(np.count_nonzero(counts)) // 2, 1)

        def fill(band: slice) -> None:
            for start in range(_aligned(band.start), _aligned(band.stop), _BATCH):
                stop = min(start + _BATCH, _aligned(band.stop))
                own = roots[start // GRAIN : stop // GRAIN]
                self._sweep(lanes[start:stop], nodes, own, traversal, listed)

        self._share(fill, len(lanes), float(counts @ np.diff(starts)) * self._sieve.features)

    def meet_all(self) -> None:
        """Each row meets the half of the rows that follow it round a ring, so each pair once."""
        count = len(self._best.keys)
        work = float(count) * self._sieve.features

        def sweep(band: slice, before: int, after: int) -> None:
            for start in range(_aligned(band.start), _aligned(band.stop), _GROUP * GRAIN):
                lanes = np.arange(start, min(start + _GROUP * GRAIN, _aligned(band.stop)))
                lanes[lanes >= count] = -1
                end = start + len(lanes) + after
                spans = [(max(start - before, 0), min(end, count))]
                if self._mirror and end > count:
                    spans.append((0, end - count))
                for first, stop in spans:
                    roots = np.zeros(len(lanes) // GRAIN, np.uint32)
                    nodes = leaves(np.array([first]), np.array([min(stop, count)]))
                    self._sweep(lanes, nodes, roots, Traversal(0, False, _GROUP))

        self._share(lambda band: sweep(band, _NEARBY, _NEARBY), count, work * 2 * _NEARBY)
        self.mirror()
        self._share(lambda band: sweep(band, 0, count // 2), count, work * count / 2)


def _aligned(place: int) -> int:
    return -(-place // GRAIN) * GRAIN
