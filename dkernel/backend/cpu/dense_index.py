"""A block of dense rows, made ready to search: its k-d tree, and the filters that suit it."""

import math
from collections.abc import Iterator

import numpy as np

from dkernel.backend.arrays import counting_places, require_width, robust_centre, spatial_order
from dkernel.backend.compiling import frozen
from dkernel.backend.cpu.boxes import reach
from dkernel.backend.cpu.filtering import Batch, Queries, Traversal, panel_width, prepare_batch
from dkernel.backend.cpu.filters import Filter, TreeRows, filters_for
from dkernel.backend.cpu.kdtree import CHILD, START, STOP, KDTree, build_tree, tree_and_order
from dkernel.backend.cpu.panels import lengths
from dkernel.backend.cpu.projection import find_projection
from dkernel.backend.cpu.repeats import find_repeats, with_copies
from dkernel.backend.cpu.rerank import ExactPoints, Results, search
from dkernel.backend.cpu.tile import GRAIN
from dkernel.backend.cpu.top_k import Pairs, TopK
from dkernel.backend.cpu.visits import Visitors
from dkernel.backend.cpu.walk import LONGEST_RUN
from dkernel.backend.embedding import Embedding
from dkernel.backend.sharing import Share, serially, take_rows

#: Boxes cover at most this many leading coordinates.
_BOXED = 16
#: With fewer features, the root box's farthest corner bounds the rows' lengths well enough.
_MEASURED_FROM = 6
#: Queries whose working arrays stay in the cache together.
_BATCH = 6144
#: About the most pairs that a radius search gives at a time.
_PAIRS = 1 << 18
#: The neighbours that an index is made ready for.
_USUAL_K = 10
#: In place of indices, it lists rows by their numbers in the block.
_BY_NUMBER = np.empty(0, np.int64)


class DenseIndex:
    """An `Index` that filters by an embedding's p-norm, and re-ranks by its key."""

    _projects = True

    @np.errstate(over="ignore")  # a size that overflows leaves the float64 filter alone
    def __init__(self, embedding: Embedding, rows: np.ndarray, share: Share = serially) -> None:
        self.count = len(rows)
        self.embedding = embedding
        embedded = embedding.embed_rows(np.ascontiguousarray(rows), share)
        self.unit = embedded.unit
        self._repeats = find_repeats(embedded.exact)
        space = embedded.space
        if self._repeats:
            space = space.take(self._repeats.firsts, axis=0)

        centre = robust_centre(space)
        projects = self._projects and embedding.power == 2
        self.projection = find_projection(space, centre, share) if projects else None
        if self.projection:
            space = self.projection(space, share)
            centre = np.zeros(space.shape[1])
        self._tight = embedded.tight and not self.projection
        #: How many of the filtered features tell rows apart.
        self.features = _telling_features(space)
        self._traversal = _traversal_for(self.features, bool(self.projection))

        sizes = lengths(space, centre, share) if len(centre) >= _MEASURED_FROM else None
        tree, ordered, order = self._arrange(space, centre, sizes, share)
        if sizes is None:
            radius = math.hypot(*np.abs(tree.boxes[0] - centre).max(axis=0))
        else:
            radius = float(sizes.max())
        self._sizes = None if sizes is None or self.projection else sizes.take(order)
        if ordered is None:
            self.rows = TreeRows(space, tree, embedding.power, centre, radius, order)
        else:
            self.rows = TreeRows(ordered, tree, embedding.power, centre, radius)
        self.filters = sharp_enough(
            [each for each in filters_for(self.rows, share) if each.suits(_USUAL_K)]
        )
        self.filters[0].prepare(share)

        #: Whether the rows can be the queries too, as the methods on own rows need.
        self.mirrors = embedded.exact is embedded.space
        self._ordered = self.mirrors and not self.projection and ordered is not None
        self._exact = self.rows.rows if self._ordered else embedded.exact
        #: The block's row at each place of the tiles' order. Copies have none.
        self.order = self._repeats.firsts[order] if self._repeats else order

    def _arrange(
        self, space: np.ndarray, centre: np.ndarray, sizes: np.ndarray | None, share: Share
    ) -> tuple[KDTree, np.ndarray | None, np.ndarray]:
        """The tree, the rows in its order if they are worth moving, and that order."""
        if space.shape[1] <= _BOXED:
            return build_tree(space, self._traversal.leaf, space.shape[1], share)
        tree, order = tree_and_order(space, self._traversal.leaf, _BOXED, share)
        return tree, None, order

    def __sizeof__(self) -> int:
        """Roughly. Dask asks, to know when a worker must spill."""
        return self._exact.nbytes + 2 * self.rows.rows.nbytes

    def top_k(self, queries: np.ndarray, best: TopK, indices: np.ndarray) -> None:
        self._top_k(*self.prepare(queries), best, indices)

    def _top_k(
        self, points: ExactPoints, prepared: Queries, best: TopK, indices: np.ndarray
    ) -> None:
        results = Results(best, frozen(indices), frozen(np.empty(0)), Pairs.empty(0))
        for batch in self._batches(prepared, best.keys[:, -1].copy(), best.keys.shape[1]):
            search(batch.route, batch.buffers, points, results, np.zeros(5, np.int64), None)
        best.sort()

    def within_radius(self, queries: np.ndarray, radii: np.ndarray) -> Iterator[Pairs]:
        points, prepared = self.prepare(queries)
        unused = TopK.empty(0, 1), frozen(np.empty(0, np.int64))
        for batch in self._batches(prepared, radii, 0):
            cursor = np.zeros(5, np.int64)
            size = _PAIRS // 32  # most searches find few, and fresh memory is dear
            while cursor[0] < batch.route.panels:
                room = Pairs.empty(size + len(batch.buffers.log))
                size = min(2 * size, _PAIRS)
                results = Results(*unused, frozen(radii, float), room)
                yield room.pick(
                    slice(search(batch.route, batch.buffers, points, results, cursor, None))
                )

    def with_copies(self, pairs: Pairs) -> Iterator[Pairs]:
        return with_copies(pairs, self._repeats, _PAIRS) if self._repeats else iter([pairs])

    def leading_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Those that the tree is built on."""
        space = self.embedding.embed_queries(points, self.unit).space
        if self.projection:
            return self.projection._replace(basis=self.projection.basis[:, :_BOXED])(space)
        return space[:, :_BOXED]

    def prepare(self, queries: np.ndarray) -> tuple[ExactPoints, Queries]:
        require_width(queries.shape, self._exact.shape[1])
        embedding = self.embedding
        exact, space, gain, base, *_ = embedding.embed_queries(queries, self.unit)
        noise = embedding.noise(queries.shape[1])
        gains = np.broadcast_to(gain, len(queries))
        bases = np.broadcast_to(base + noise, len(queries))
        if self.projection:
            space, gains, bases = self.projection.queries(space, gains, bases)
        sizes = lengths(space, self.rows.centre)
        upper_noise = noise if self._tight else None
        prepared = Queries(space, sizes, gains, bases, embedding.exponent, upper_noise)
        return self._exact_points(exact), prepared

    def _exact_points(self, queries: np.ndarray) -> ExactPoints:
        embedding = self.embedding
        return ExactPoints(
            int(embedding.key),
            float(embedding.p),
            frozen(self._exact),
            self._ordered,
            frozen(self.order),
            frozen(self._repeats.later if self._repeats else np.empty(0, np.int32)),
            frozen(queries, np.result_type(queries, self._exact)),
        )

    def places(self) -> np.ndarray:
        """Each row's place in the tiles' order, or that of its first copy."""
        places = np.empty(self.count, np.int64)
        places[self.order] = np.arange(len(self.order))
        return places[self._repeats.firsts[self._repeats.kinds]] if self._repeats else places

    def rows_in_order(self) -> np.ndarray:
        """All the block's rows in the tiles' order, with copies side by side."""
        if not self._repeats:
            return self.order
        places = self.places()
        sizes = np.bincount(places)
        rows = np.empty(self.count, np.int64)
        rows[counting_places(places, np.cumsum(sizes) - sizes)] = np.arange(self.count)
        return rows

    def _own(
        self, places: np.ndarray | None, share: Share = serially
    ) -> tuple[ExactPoints, Queries]:
        """`prepare` for the rows at some places of the tiles' order, or at all."""
        assert self.mirrors
        some = slice(None) if places is None else places
        rows = (
            self._exact[some] if self._ordered else take_rows(self._exact, self.order[some], share)
        )
        space = rows
        gains = np.ones(len(rows))
        bases = np.zeros(len(rows))
        if self.projection:
            space, gains, bases = self.projection.queries(rows, gains, bases, share)
        sizes = (
            lengths(space, self.rows.centre, share) if self._sizes is None else self._sizes[some]
        )
        terms = gains, bases, self.embedding.exponent, 0.0 if self._tight else None
        return self._exact_points(rows), Queries(space, sizes, *terms)

    def own_visitors(self, best: TopK, share: Share) -> Visitors:
        sieve = self._filters_for(best.keys.shape[1] // 2)[0]  # each distance serves two rows
        return Visitors(sieve, self._own(None, share), best, _BY_NUMBER, share)

    def exact_lists(self, places: np.ndarray, k: int, share: Share) -> TopK:
        """`top_k` of the rows at some places."""
        best = TopK.empty(len(places), k)

        def fill(band: slice) -> None:
            some = slice(*(-(-edge // (2 * GRAIN)) * 2 * GRAIN for edge in (band.start, band.stop)))
            if len(places[some]):  # in whole panels
                self._top_k(*self._own(places[some]), best.pick(some), _BY_NUMBER)

        share(fill, len(places), float(len(places)) * self._exact.size)
        return best

    def visited_share(self, k: int, share: Share) -> float:
        """Of the rows, those that the tree cannot rule out for a typical one's k nearest."""
        places = np.linspace(0, len(self.order) - 1, GRAIN).astype(int)
        with np.errstate(over="ignore"):
            limits = self.exact_lists(places, k, share).keys[:, -1:] ** self.embedding.exponent
        queries = self._own(places)[1]
        limits = queries.gains[:, None] * limits + queries.bases[:, None]
        tree = self.rows.tree
        ends = tree.nodes[:, CHILD] == np.arange(len(tree.nodes))
        sizes = tree.nodes[ends, STOP] - tree.nodes[ends, START]
        boxes = tree.boxes[ends].astype(float)
        points = queries.space[:, None, : boxes.shape[2]]
        gaps = [
            reach(point, limit, self.rows.power, boxes)[1]
            for point, limit in zip(points, limits, strict=True)
        ]
        return float(np.mean(~np.isnan(gaps) @ sizes)) / len(self.order)

    def own_top_k(self, k: int, share: Share) -> TopK:
        """A list for each place of the tiles' order, with each distance computed about once."""
        best = TopK.empty(len(self.order), k)
        self.own_visitors(best, share).meet_all()
        best.sort()
        return best

    def _filters_for(self, k: int) -> list[Filter]:
        return [each for each in self.filters if each.suits(k)]

    def _batches(self, queries: Queries, bounds: np.ndarray, k: int) -> Iterator[Batch]:
        """Each query goes to the first filter that reaches it."""
        if len(queries.space) > 16 and len(self.order) > LONGEST_RUN:
            waiting = spatial_order(queries.space, panel_width(self.filters[0], self._traversal))
        else:
            waiting = np.arange(len(queries.space), dtype=np.uint32)
        for sieve in self._filters_for(k):
            fits = sieve.reaches(queries.space, queries.lengths)[waiting]
            chosen = waiting[fits]
            for start in range(0, len(chosen), _BATCH):
                some = chosen[start : start + _BATCH]
                yield prepare_batch(sieve, self._traversal, queries, some, bounds, k)
            waiting = waiting[~fits]
            if not len(waiting):
                break


def _telling_features(points: np.ndarray) -> int:
    """Features that vary far less than the widest hardly count."""
    if not 4 < points.shape[1] <= _BOXED:
        return points.shape[1]
    sample = np.sort(points[:: max(1, len(points) // 64)], axis=0)
    spreads = sample[-1 - len(sample) // 8] / 2 - sample[len(sample) // 8] / 2
    return int(np.count_nonzero(spreads >= spreads.max() / 8))


def _traversal_for(features: int, projected: bool) -> Traversal:
    """With few features it pays to prune finely; with many, to share rows that are not cached.

    The sizes were the fastest on normal rows.
    """
    if features <= 4:
        return Traversal(96, True, 1)
    if features <= 8:
        return Traversal(120, True, 4)
    if features <= 12:
        return Traversal(192, False, 4)
    if projected or features <= 2 * _BOXED:
        return Traversal(384, False, 8)
    return Traversal(1536, False, 12)


def sharp_enough(filters: list[Filter]) -> list[Filter]:
    """Without the first filters, if their error is large beside the gaps between near rows.

    That is a matter of speed alone: a blunt filter lets too many rows through.
    """
    rows = filters[0].rows
    starts = np.arange(0, len(rows.rows) - 8, max(8, len(rows.rows) // 32))
    if len(starts) < 8:
        return filters[-2:]
    probes = rows.at(starts).astype(np.float64)
    others = rows.at(starts[:, None] + np.arange(1, 9))
    with np.errstate(over="ignore", under="ignore"):
        gaps = np.linalg.norm(others - probes[:, None], rows.power, axis=2)
    gaps = np.where(gaps > 0, gaps, np.inf).min(axis=1)
    sizes = lengths(probes, rows.centre)
    for at, sieve in enumerate(filters[:-1]):
        slack = sieve.margins(sizes * sieve.scale)[1] / sieve.allowance
        blunt = slack * (min(sieve.features, 32) + 16) > (gaps * sieve.scale) ** sieve.degree
        if blunt.mean() < 0.1:
            return filters[at:]
    return filters[-1:]
