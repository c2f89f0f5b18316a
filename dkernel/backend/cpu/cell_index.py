"""A block of rows in k-means cells (an inverted file), of which a query probes the nearest."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from dkernel.backend.arrays import counting_places
from dkernel.backend.compiling import frozen, in_place
from dkernel.backend.cpu.centres import Centres
from dkernel.backend.cpu.dense_index import DenseIndex, sharp_enough
from dkernel.backend.cpu.filters import TreeRows, filters_for
from dkernel.backend.cpu.kdtree import KDTree, build_tree, leaves
from dkernel.backend.cpu.top_k import NO_INDEX, TopK
from dkernel.backend.cpu.visits import Visitors
from dkernel.backend.sharing import Share, serially, take_rows

#: Lloyd's algorithm takes so many steps, on so many rows for each cell. Four steps on 32 rows left
#: a quarter fewer pairs for one recall than two on 16, on images and on sentences.
_STEPS = 3
_SAMPLED_EACH = 24
#: The nearest cells of each row that are found along with its own.
_KNOWN = 8


def cell_count(rows: int) -> int:
    """1.5√n: on images and on sentences, from √n to 2√n were about as fast."""
    return min(max(1, int(1.5 * math.sqrt(rows))), rows)


def _rounds(probes: int) -> Iterator[slice]:
    """Of ranks: nearer cells go first, so that they bound what the farther ones must offer."""
    start = 0
    while start < probes:
        stop = probes if 6 * start >= probes else max(1, 4 * start)
        yield slice(start, stop)
        start = stop


@in_place
def _add_shares(
    points: np.ndarray, cells: np.ndarray, shares: np.ndarray, means: np.ndarray
) -> None:
    for row in range(len(points)):
        mean = means[cells[row]]
        for feature in range(points.shape[1]):
            mean[feature] += points[row, feature] * shares[cells[row]]


def _k_means(space: np.ndarray, centre: np.ndarray, radius: float, share: Share) -> Centres:
    count = cell_count(len(space))
    chosen = np.random.default_rng(0).permutation(len(space))[: _SAMPLED_EACH * count]
    tree, sample, order = build_tree(
        take_rows(space, chosen, share), 96, min(space.shape[1], 8), share
    )
    rows = TreeRows(sample, tree, 2, centre, radius)
    sieve = sharp_enough(filters_for(rows, share))[0]
    centres = Centres(sieve, sample[order < count])
    for _ in range(_STEPS):
        cells = centres.nearest(sample, 1, share)[:, 0]
        sizes = np.bincount(cells)
        means = np.zeros((len(sizes), space.shape[1]))
        _add_shares(frozen(sample), frozen(cells), 1 / np.maximum(sizes, 1), means)
        centres = Centres(sieve, means[sizes > 0].astype(space.dtype))
    return centres


class CellIndex(DenseIndex):
    """As an `Index` it is exact, and scans every cell. It depends on nothing but its rows."""

    _projects = False

    def _arrange(
        self, space: np.ndarray, centre: np.ndarray, sizes: np.ndarray | None, share: Share
    ) -> tuple[KDTree, np.ndarray, np.ndarray]:
        assert sizes is not None
        self._centres = _k_means(space, centre, float(sizes.max()), share)
        self.cells = self._centres.count
        known = self._centres.nearest(space, _KNOWN, share)
        counts = np.bincount(known[:, 0], minlength=self.cells)
        #: Where each cell's rows start, in the tiles' order.
        self.starts = np.append(0, np.cumsum(counts))
        order = np.empty(len(space), np.uint32)
        order[counting_places(known[:, 0], self.starts[:-1])] = np.arange(len(space))
        self._known = known[order]
        ordered = take_rows(space, order, share)
        box = np.array([[[space[:, 0].min()], [space[:, 0].max()]]])
        root = leaves(np.array([0]), np.array([len(space)]))
        return KDTree(root, np.full(1, np.inf, space.dtype), box), ordered, order

    def _ranks(self, space: np.ndarray, cells: np.ndarray, most: int, share: Share) -> np.ndarray:
        """The rank of some cells for each point, or `most` if that is less."""
        near = self._centres.nearest(space, most, share)
        ranks = np.full((len(space), self.cells), most, np.int32)
        np.put_along_axis(ranks, near, np.arange(near.shape[1]), axis=1)
        return np.take_along_axis(ranks, cells, axis=1)

    def ranks(self, queries: np.ndarray, rows: np.ndarray, most: int) -> np.ndarray:
        """For each query, the cells that come before that of each of its `rows`, up to `most`."""
        cells = self._known[self.places()[rows], 0]
        return self._ranks(
            self.embedding.embed_queries(queries, self.unit).space, cells, most, serially
        )

    def mutual_ranks(
        self, first: np.ndarray, second: np.ndarray, most: int, share: Share
    ) -> np.ndarray:
        """For pairs of places in the tiles' order: the lesser of their `ranks` for each other."""
        ranks = np.full(len(first), most)
        sides = (first, second), (second, first)
        for own, other in sides:
            found = self._known[own] == self._known[other, :1]
            ranks = np.where(found.any(axis=1), np.minimum(ranks, found.argmax(axis=1)), ranks)
        left = np.flatnonzero((ranks == most) & (most > _KNOWN))
        for own, other in sides if len(left) else ():
            found = self._ranks(
                self.rows.rows[own[left]], self._known[other[left], :1], most, share
            )
            ranks[left] = np.minimum(ranks[left], found[:, 0])
        return ranks

    def probe(self, queries: np.ndarray, best: TopK, indices: np.ndarray, probes: int) -> None:
        """`top_k` among each query's nearest cells. Queries far from all rows meet every cell."""
        points, prepared = self.prepare(queries)
        reached = self.filters[0].reaches(prepared.space, prepared.lengths)
        near = np.flatnonzero(reached & (prepared.lengths <= 2 * self.rows.radius))
        if len(near) == len(queries):
            cells = self._centres.nearest(prepared.space, probes, serially)
            visitors = Visitors(self.filters[0], (points, prepared), best, indices)
            for ranks in _rounds(cells.shape[1]):
                visitors.visit(near, cells[:, ranks], self.starts)
            best.sort()
            return
        far = np.delete(np.arange(len(queries)), near)
        for some, search in (near, partial(self.probe, probes=probes)), (far, self.top_k):
            if len(some):
                part = best.pick(some)
                search(queries[some], part, indices)
                best.put(some, part)

    def probe_own(self, k: int, probes: int, share: Share) -> TopK:
        """`own_top_k` among each row's nearest cells, and the rows that probe its own."""
        cells = self._known
        if probes > cells.shape[1]:
            cells = self._centres.nearest(self.rows.rows, probes, share)
        best = TopK.empty(len(cells), k)
        visitors = self.own_visitors(best, share)
        visitors.visit(np.arange(len(cells)), cells[:, :1], self.starts)
        visitors.mirror()
        for ranks in islice(_rounds(min(probes, self.cells)), 1, None):
            visitors.host(cells[:, ranks], self.starts)
        best.sort()
        if len(short := np.flatnonzero(best.indices[:, -1] == NO_INDEX)):  # too few rows were met
            best.put(short, self.exact_lists(short, k, share))
        return best
