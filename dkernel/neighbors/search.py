"""Searches of any number of queries through any number of reference rows."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from dkernel.backend.arrays import spatial_order
from dkernel.backend.entries import as_csr
from dkernel.backend.search import CellIndex, DenseIndex, Splits
from dkernel.engine import limits, rehearsal
from dkernel.engine.blocks import References
from dkernel.engine.cache import Cache
from dkernel.engine.deferred import deferred
from dkernel.engine.executor import Consumer, active_client, run, run_locally
from dkernel.engine.inputs import require_features
from dkernel.engine.joined import JoinedRows
from dkernel.engine.nodes import Call
from dkernel.engine.pairs import all_pairs, run_pairs
from dkernel.engine.passes import reduce_rows, sample, sample_positions, take
from dkernel.engine.persist import persist
from dkernel.engine.readers import Array, join
from dkernel.engine.results import block_call, collect, require_room
from dkernel.engine.rows import (
    ArrayRows,
    Positions,
    Rows,
    bytes_per_row,
    like,
    map_rows,
    provenance,
)
from dkernel.engine.shuffle import permute, slab_rows, sort_rows
from dkernel.errors import InputError
from dkernel.neighbors import cells, own_lists
from dkernel.neighbors.blocks import IndexedBlock, Search, index_block
from dkernel.neighbors.metric_names import resolve_metric
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.nearest import Nearest, Summary, Tally, distances_and_indices
from dkernel.neighbors.recall import (
    SAMPLE,
    Recall,
    by_probing,
    cell_block,
    could_pay,
    measured,
    probed_references,
)
from dkernel.neighbors.routing import Router
from dkernel.parameters import integer

#: From this many queries on, it pays to sort them so that each strip is a region.
_SORTED_FROM = 512
#: With more, that is worth sharing among the threads.
_SORTED_IN_TASKS_FROM = 1 << 16


def _dense(block: Array) -> np.ndarray:
    return block.toarray()


def _place() -> str | None:
    return getattr(active_client(), "id", None)


def _embeddable(metric: Metric, block: np.ndarray) -> int:
    """It raises where the metric refuses some row."""
    return len(metric.embed_rows(block).space)


def _region(index: DenseIndex, splits: Splits, points: np.ndarray) -> np.ndarray:
    return splits.route(index.leading_coordinates(points))


def _in_spatial_order(sides: Sequence[Rows], index: DenseIndex, own: bool) -> Sequence[Rows]:
    """The index's `own` rows take the order of its tree."""
    points = sides[0]
    depth = min(7, int(math.log2(len(points) / 64)))
    if len(points) > _SORTED_IN_TASKS_FROM:
        splits = Splits.of(index.leading_coordinates(sample(points, 8 << depth)), depth)
        regions = map_rows(partial(_region, index, splits), points, like=like(np.uint16), work=100)
        return sort_rows("order-queries", sides, regions, splits.regions, True).rows
    arrays = [collect("order-queries", rows)[0] for rows in sides]
    if own:
        order = index.rows_in_order()
    else:
        order = spatial_order(index.leading_coordinates(arrays[0]), len(points) >> min(depth, 4))
    return [ArrayRows(each.take(order, axis=0), checked=True) for each in arrays]


class Searcher:
    """Reference points, and arrays that travel with them.

    Parameters
    ----------
    saved
        A partition of the points, or of the first of them, that exists already.
    eager
        Whether to build an index that fits in memory at once.
    """

    def __init__(
        self,
        points: Rows,
        metric: str | Metric = "euclidean",
        carried: Sequence[Rows] = (),
        recall: float = 1,
        saved: Router | None = None,
        eager: bool = True,
    ) -> None:
        self.points = points
        self.carried = tuple(carried)
        self.metric = resolve_metric(points, metric) if isinstance(metric, str) else metric
        self.recall = recall
        self._saved = saved
        self._cache = Cache()

        indexed = points if self.metric.has_features else Positions(len(points))
        block = limits.block_rows(indexed.width)
        if not (indexed.lazy or indexed.sparse) and indexed.width > cells.MOST_FEATURES:
            block *= 16 if indexed.width >= 16 else 4  # larger blocks prune better
        prepare = partial(index_block, self.metric, len(points) <= block)
        inputs = [indexed, Positions(len(points)), *carried]
        self.references = References(inputs, prepare, block, 40 * indexed.width + 600)
        if eager and self.references.kept and not self._may_probe:
            if self._is_routed(0):
                self._router()
            else:
                self.references.prepared()

    def extended(self, more: Rows) -> "Searcher":
        """With further rows. A partition stays in use while they are few beside it."""
        more = self.queries(more)
        if self.points.sparse and not more.sparse:
            more = ArrayRows(as_csr(collect("index", more)[0]), checked=True)
        parts = list(self.points.parts) if isinstance(self.points, JoinedRows) else [self.points]
        last = parts[-1]
        if last.array is not None and more.array is not None and len(last) <= 2 * len(more):
            more = ArrayRows(join([parts.pop().array, more.array]), checked=True)
        points = JoinedRows([*parts, more]) if parts else more
        if self.metric.has_space and not points.sparse:
            reduce_rows("check", partial(_embeddable, self.metric), more)
        router = self._saved or self._cache.peek("router", _place())
        if router and len(points) - len(router.rows[0]) > cells.block_rows():
            router = None
        saved = router if router is self._saved else None
        searcher = Searcher(points, self.metric, recall=self.recall, saved=saved, eager=False)
        searcher._cache.put("router", router, _place())
        return searcher

    @property
    def _has_many_features(self) -> bool:
        """Whether rows are dense, filtered by a p-norm, and too wide for cells with boxes."""
        filtered = not (self.points.sparse or self.metric.pair_work(self.points))
        return filtered and self.points.width > cells.MOST_FEATURES

    @property
    def _may_probe(self) -> bool:
        return self.recall < 1 and self._has_many_features

    @property
    def _has_cells(self) -> bool:
        points = self.points
        suits = self.metric.has_space and not points.sparse and points.width <= cells.MOST_FEATURES
        return suits and len(points) > 2 * cells.block_rows()

    def _is_routed(self, queries: int) -> bool:
        """Whether so many queries go through the partition. A few do not repay one on a disk."""
        if self._saved or not self._has_cells:
            return bool(self._saved)
        if self.references.kept:
            return not active_client()  # each worker holds all the blocks
        return queries > cells.block_rows() or bool(self._cache.peek("router", _place()))

    def _router(self) -> Router:
        return self._saved or self._cache.get("router", self._partition, _place())

    def _partition(self) -> Router:
        kept = self.references.kept and not active_client()
        return Router(self.metric, *cells.partition(self.metric, self._sides(None), kept), kept)

    def partition(self) -> Router | None:
        """Of all the rows, if they have cells."""
        if not self._has_cells:
            return None
        router = self._router()
        return router if len(router.rows[0]) == len(self.points) else self._partition()

    def whole_points(self) -> Array:
        return run([block_call("index", self.points, 0, len(self.points))])[0]

    def _added(self, router: Router) -> IndexedBlock | None:
        """The rows that came after the partition, as one block."""
        positions = np.arange(len(router.rows[0]), len(self.points))
        if not len(positions):
            return None
        return self._cache.get(
            "added",
            lambda: index_block(self.metric, False, 0, take(self.points, positions), positions),
        )

    def _first_block(self) -> IndexedBlock | None:
        """If this process holds it, and it has a k-d tree."""
        if not self.references.kept or self._is_routed(0):
            return None
        block = getattr(self.references.prepared()[0], "value", None)
        return block if block and isinstance(block.index, DenseIndex) else None

    def _first_index(self) -> DenseIndex | None:
        return getattr(self._first_block(), "index", None)

    def queries(self, given: Rows | None) -> Rows:
        """Queries in a form that the index takes: by default, the reference rows themselves."""
        if given is None:
            return self._cache.put("own", persist(self.points))
        require_features(given, self.points.shape[1])
        if given.sparse and not self.points.sparse and self.metric.has_features:
            return map_rows(_dense, given, like=like(given.dtype, given.shape[1]))
        return given

    def work(self, k: float, routed: bool = False) -> float:
        """A guess at a query's multiply-adds: pruning pays less with more features."""
        count = len(self.points)
        if each := self.metric.pair_work(self.points):
            return count * each
        index = self._first_index()
        features = index.features if index else self.points.width
        if self.points.sparse:
            features = min(features, 64)
        blocks = 1 if routed else math.ceil(count / self.references.block)
        visited = min(count, blocks * (k + 30) * 2 ** min(features * 0.8 + 1, 40))
        return visited * (features + 4) / 2 + k * (1000 + 10 * features)

    def _sides(self, sides: Sequence[Rows] | None) -> Sequence[Rows]:
        own = self.points, *self.references.inputs[1:]
        return [persist(rows) for rows in own] if sides is None else sides

    def reduce(
        self,
        name: str,
        search: Search,
        sides: Sequence[Rows] | None,
        likes: Sequence[np.ndarray],
        k: float,
        state: int,
    ) -> list[Rows]:
        """A search's results, which `likes` describe, with a row for each query.

        Parameters
        ----------
        sides
            The queries, their positions and whatever else the search takes. None stands for the
            reference rows, their positions and what they carry.
        k, state
            About how many rows a query finds, and the bytes that it holds meanwhile.
        """
        points = self.points if sides is None else sides[0]
        if not points.lazy:  # before the planning, which would take long for such a result
            require_room(name, len(points), bytes_per_row(*likes))
        plain = partial(self._by_blocks, name, search, sides, likes, k, state)
        if not self._is_routed(len(points)):
            return plain()
        route = partial(self._by_cells, name, search, sides, likes, k, state)
        if not points.lazy:
            return route()
        given = tuple(self.references.inputs if sides is None else sides)
        recipe = search, given, self.references.recipe
        fields = provenance(*given, *self.references.inputs) | {"work": self.work(k, True)}
        return deferred(route, plain, likes, len(points), slab_rows(likes), recipe, **fields)

    def _routed_calls(
        self, name: str, search: Search, sides: Sequence[Rows] | None, k: float, state: int
    ) -> list[Call] | None:
        router = self._router()
        added = self._added(router)
        if sides is not None or added:
            sides = [persist(rows) if rows.volatile else rows for rows in self._sides(sides)]
        queries = router.sort(sides, in_memory=bool(sides and not sides[0].lazy))
        return router.plan(
            name, search, queries, added, self.work(k, True) + search.summary_work, state
        )

    def _by_cells(
        self,
        name: str,
        search: Search,
        sides: Sequence[Rows] | None,
        likes: Sequence[np.ndarray],
        k: float,
        state: int,
    ) -> list[Rows]:
        points = self.points if sides is None else sides[0]
        if calls := self._routed_calls(name, search, sides, k, state + bytes_per_row(*likes)):
            return permute(name, calls, likes, len(points), in_memory=not points.lazy)
        return self._by_blocks(name, search, sides, likes, k, state)

    def _by_blocks(
        self,
        name: str,
        search: Search,
        sides: Sequence[Rows] | None,
        likes: Sequence[np.ndarray],
        k: float,
        state: int,
    ) -> list[Rows]:
        ordered = self._ordered_sides(sides)
        work = self.work(k) + search.summary_work
        given = ordered or self._sides(sides)
        results = all_pairs(name, search, given, self.references, likes, work, state)
        if not ordered:
            return results
        return [ArrayRows(result) for result in collect(name, *results, places=ordered[1].array)]

    def _ordered_sides(self, sides: Sequence[Rows] | None) -> Sequence[Rows] | None:
        """Queries in memory, sorted so that each strip is a region, if that pays."""
        given = self._sides(sides)
        index = self._first_index()
        if index is None or given[0].lazy or len(given[0]) < _SORTED_FROM:
            return None
        with run_locally():
            return _in_spatial_order(
                given, index, self._is_own(sides) and index.count == len(given[0])
            )

    def _is_own(self, sides: Sequence[Rows] | None) -> bool:
        return sides is None or sides[0] is self._cache.peek("own")

    def stream(
        self,
        name: str,
        search: Search,
        sides: Sequence[Rows] | None,
        k: float,
        state: int,
        consume: Consumer,
    ) -> None:
        """`reduce` for results of unknown size, which go to `consume` a strip at a time."""
        points = self.points if sides is None else sides[0]
        calls = (
            self._routed_calls(name, search, sides, k, state)
            if self._is_routed(len(points))
            else None
        )
        if calls is None:
            given = self._ordered_sides(sides) or self._sides(sides)
            arguments = given, self.references, self.work(k), state
            return run_pairs(name, search, *arguments, consume)
        rehearsal.end_before(calls)
        run(calls, lambda at, results: consume(at, results[1:]))

    def nearest(
        self,
        queries: Rows | None,
        k: int,
        summary: Summary = distances_and_indices,
        likes: Sequence[np.ndarray] = (),
        name: str = "neighbors",
        tally: Tally | None = None,
        summary_work: float = 0,
    ) -> list[Rows]:
        """Each query's k nearest rows; without queries, each row's k nearest others.

        The results are distances and indices or, given `likes` that describe them, what `summary`
        makes of a strip's `Neighbors`, at `summary_work` multiply-adds for each query. With a
        `tally`, those include all that tie with the last.
        """
        k = integer("n_neighbors", k)
        on_itself = queries is None
        most = len(self.points) - 1 if on_itself else len(self.points)
        if k > most:
            rows = "other rows" if on_itself else "rows"
            raise InputError(
                f"n_neighbors is {k}, but there are only {most} {rows} "
                f"to choose from (n_samples = {len(self.points)}). Ask for fewer."
            )
        carried = tuple(like(rows.dtype, *rows.shape[1:]) for rows in self.carried if likes)
        search = Nearest(
            self.metric,
            k,
            on_itself,
            carried,
            summary,
            tally if k < most else None,
            summary_work=summary_work,
        )
        sides = None if queries is None else [self.queries(queries), Positions(len(queries))]
        state = k * (48 + 3 * bytes_per_row(*carried)) + 8 * self.points.width
        state += 16 * search.tally_width
        likes = likes or [like(np.float64, k), like(np.int64, k)]
        points = self.points if sides is None else sides[0]
        if not points.lazy:
            require_room(name, len(points), bytes_per_row(*likes))
        probing = self._may_probe and could_pay(len(points), len(self.points), k)
        results = None
        if self._is_own(sides) and not summary_work and self._can_mirror(search.places):
            results = self._mirrored(search, likes, probing)
        elif probing:
            make = partial(probed_references, self.metric, self.references.inputs)
            given = [persist(rows) for rows in self._sides(sides)]
            results = by_probing(
                name, search, given, self._cache.get("probed", make), likes, state, self.recall
            )
        return results or self.reduce(name, search, sides, likes, k, state)

    def _can_mirror(self, k: int) -> bool:
        suits = self._has_many_features and self.metric.has_space and not rehearsal.rehearsing()
        return suits and own_lists.lists_fit(self.points, k)

    def _k_means_block(self) -> IndexedBlock:
        arrays = [collect("index", rows)[0] for rows in self._sides(None)]
        return cell_block(self.metric, True, 0, *arrays)

    def _mirrored(
        self, search: Nearest, likes: Sequence[np.ndarray], probing: bool
    ) -> list[Rows] | None:
        """Every row's results, with each distance offered to both rows; None if that is slower."""
        best = block = None
        if probing:
            block = self._cache.get("k-means", self._k_means_block)
            assert isinstance(block.index, CellIndex)
            best = own_lists.probed_lists(block.index, search.places, self.recall)
        if best is None and not (active_client() or self.points.lazy):
            block = self._first_block() if len(self.points) <= self.references.block else None
            if block and isinstance(block.index, DenseIndex):
                best = own_lists.exact_lists(block.index, search.places)
        if best is None or block is None:
            return None
        return own_lists.results_of(search, block, best, self._sides(None), likes)

    def estimate_recall(self, queries: Rows | None, k: int) -> Recall:
        """Of a whole search, against an exact one of another sample than it was tuned on."""
        points = persist(self.queries(queries))
        chosen = sample_positions(len(points), 2 * SAMPLE, seed=1)
        found = take(self.nearest(None if queries is None else points, k)[0], chosen)
        search = Nearest(self.metric, k, queries is None, (), distances_and_indices)
        sides = [ArrayRows(take(points, chosen)), ArrayRows(chosen)]
        likes = [like(np.float64, k), like(np.int64, k)]
        true = all_pairs(
            "recall", search, sides, self.references, likes, len(self.points) * points.width
        )[0]
        return measured(found, collect("recall", true)[0], len(points))
