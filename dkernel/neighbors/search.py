"""Searches of any number of queries through any number of reference rows."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dkernel.backend.search import CellIndex, DenseIndex, Splits, TopK, cell_count
from dkernel.engine import limits, rehearsal
from dkernel.engine.bands import in_bands
from dkernel.engine.blocks import Block, References
from dkernel.engine.cache import Cache
from dkernel.engine.executor import Consumer, active_client, run, run_locally
from dkernel.engine.inputs import require_features
from dkernel.engine.pairs import all_pairs, run_pairs
from dkernel.engine.passes import sample, sample_positions, take
from dkernel.engine.persist import persist
from dkernel.engine.readers import Array
from dkernel.engine.results import collect, require_room
from dkernel.engine.rows import (
    ArrayRows,
    Positions,
    Rows,
    bytes_per_row,
    like,
    map_rows,
    provenance,
)
from dkernel.engine.shuffle import permute, sort_rows
from dkernel.errors import InputError
from dkernel.neighbors import cells
from dkernel.neighbors.blocks import IndexedBlock, Search, index_block
from dkernel.neighbors.metric_names import resolve_metric
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.nearest import Nearest, Summary, Tally, distances_and_indices
from dkernel.neighbors.recall import (
    MOST_PROBED,
    SAMPLE,
    Probing,
    Ranking,
    Recall,
    cell_block,
    could_pay,
    fewest_probes,
    listed_ranks,
    measured,
    own_lists,
)
from dkernel.parameters import integer

#: From this many queries on, it pays to sort them so that each strip is a region.
_SORTED_FROM = 2048
#: Rows and lists of up to this many tasks' memory each are held at once, to mirror their search.
_HELD_TASKS = 8
#: With fewer features, keeping two rows' lists costs more than the distance that it spares.
_MIRRORED_FROM = 48


def _dense(block: Array) -> np.ndarray:
    return block.toarray()


def _region(index: DenseIndex, splits: Splits, points: np.ndarray) -> np.ndarray:
    return splits.route(index.leading_coordinates(points))


class Searcher:
    """Reference points, and arrays that travel with them. Indexes that fit are built at once."""

    def __init__(
        self,
        points: Rows,
        metric: str | Metric = "euclidean",
        carried: Sequence[Rows] = (),
        recall: float = 1,
    ) -> None:
        self.points = points
        self.carried = tuple(carried)
        self.metric = resolve_metric(points, metric) if isinstance(metric, str) else metric
        self.recall = recall
        self._cache = Cache()

        block = limits.block_rows(points.width)
        if not (points.lazy or points.sparse) and points.width > cells.MOST_FEATURES:
            block *= 16 if points.width >= 16 else 4  # larger blocks prune better
        prepare = partial(index_block, self.metric, len(points) <= block)
        inputs = [points, Positions(len(points)), *carried]
        self.references = References(inputs, prepare, block, 40 * points.width + 600)
        if self.references.kept and not self._may_probe(recall) and self._cells() is None:
            self.references.prepared()

    @property
    def _has_many_features(self) -> bool:
        """Whether rows are dense, filtered by a p-norm, and too wide for cells with boxes."""
        points = self.points
        return points.width > cells.MOST_FEATURES and not (
            points.sparse or self.metric.pair_work(points)
        )

    def _may_probe(self, recall: float) -> bool:
        return recall < 1 and self._has_many_features

    def _cells(self) -> cells.Cells | None:
        """The partition, where there is one."""
        points = self.points
        suits = self.metric.has_space and not points.sparse and points.width <= cells.MOST_FEATURES
        if not (suits and len(points) > 2 * cells.block_rows()) or points.lazy or active_client():
            return None
        return self._cache.get("cells", self._partition) if self.references.kept else None

    def _partition(self) -> cells.Cells:
        return cells.Cells(self.metric, *cells.partition(self.metric, self.references.inputs, True))

    def _only_index(self) -> DenseIndex | None:
        """The index of the first block, if this process holds it."""
        if not self.references.kept or self._cells():
            return None
        block = getattr(self.references.prepared()[0], "value", None)
        return block.index if block and isinstance(block.index, DenseIndex) else None

    def queries(self, given: Rows | None) -> Rows:
        """Queries in a form that the index takes: by default, the reference rows themselves."""
        if given is None:
            return self._cache.put("own", persist(self.points))
        require_features(given, self.points.shape[1])
        if given.sparse and not self.points.sparse:
            return map_rows(_dense, given, like=like(given.dtype, given.shape[1]))
        return given

    def work(self, k: float) -> float:
        """A guess at a query's multiply-adds: pruning pays less with more features."""
        count = len(self.points)
        if each := self.metric.pair_work(self.points):
            return count * each
        index = self._only_index()
        features = index.features if index else self.points.width
        if self.points.sparse:
            features = min(features, 64)
        blocks = 1 if self._cells() else math.ceil(count / self.references.block)
        visited = min(count, blocks * (k + 30) * 2 ** min(features * 0.8 + 1, 40))
        return visited * (features + 4) / 2 + k * (1000 + 10 * features)

    def _sides(self, sides: Sequence[Rows] | None) -> Sequence[Rows]:
        return [persist(rows) for rows in self.references.inputs] if sides is None else sides

    def reduce(
        self,
        name: str,
        search: Search,
        sides: Sequence[Rows] | None,
        likes: Sequence[np.ndarray],
        k: float,
        state: int,
        more_work: float = 0,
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
        work = self.work(k) + more_work
        if not points.lazy and (partition := self._cells()):
            state += bytes_per_row(*likes)
            calls = partition.plan(name, search, partition.sort(sides), work, state)
            return permute(name, calls, likes, len(points), in_memory=True)
        sides = self._sides(sides)
        index = self._only_index()
        if index is None or points.lazy or len(points) < _SORTED_FROM:
            return all_pairs(name, search, sides, self.references, likes, work, state)
        with run_locally():
            depth = min(7, int(math.log2(len(points) / 256)))
            splits = Splits.of(index.leading_coordinates(sample(points, 8 << depth)), depth)
            regions = map_rows(
                partial(_region, index, splits), points, like=like(np.uint16), work=100
            )
            sides = sort_rows("order-queries", sides, regions, splits.regions, True).rows
        results = all_pairs(name, search, sides, self.references, likes, work, state)
        return [ArrayRows(result) for result in collect(name, *results, places=sides[1].array)]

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
        if points.lazy or not (partition := self._cells()):
            arguments = self._sides(sides), self.references, self.work(k), state
            return run_pairs(name, search, *arguments, consume)
        calls = partition.plan(name, search, partition.sort(sides), self.work(k), state)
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
        recall: float | None = None,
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
        search = Nearest(self.metric, k, on_itself, carried, summary, tally if k < most else None)
        sides = None if queries is None else [self.queries(queries), Positions(len(queries))]
        state = k * (48 + 3 * bytes_per_row(*carried)) + 8 * self.points.width
        state += 16 * search.tally_width
        likes = likes or [like(np.float64, k), like(np.int64, k)]
        points = self.points if sides is None else sides[0]
        if not points.lazy:
            require_room(name, len(points), bytes_per_row(*likes))
        recall = self.recall if recall is None else recall
        probing = self._may_probe(recall) and could_pay(len(points), len(self.points), k)
        results = None
        if (sides is None or points is self._cache.peek("own")) and self._lists_fit(search):
            results = self._from_own_lists(name, search, likes, recall if probing else 1)
        elif probing:
            results = self._by_probing(name, search, self._sides(sides), likes, state, recall)
        return results or self.reduce(name, search, sides, likes, k, state, summary_work)

    def _lists_fit(self, search: Nearest) -> bool:
        """Whether all the rows and their lists can be held. It goes by their shape alone."""
        size = max(self.points.nbytes, 16 * search.places * len(self.points))
        suits = self._has_many_features and self.metric.has_space and not rehearsal.rehearsing()
        return suits and size <= _HELD_TASKS * limits.TASK_BYTES

    def _whole(self, name: str, prepare: Callable[..., IndexedBlock]) -> IndexedBlock:
        """All the rows as one block, in this process."""
        arrays = [collect("index", rows)[0] for rows in self._sides(None)]
        return self._cache.get(name, lambda: prepare(self.metric, True, 0, *arrays))

    def _from_own_lists(
        self, name: str, search: Nearest, likes: Sequence[np.ndarray], recall: float
    ) -> list[Rows] | None:
        """Every row's results, with each distance offered to both rows; None if that is slower."""
        best = None
        block: Any
        if recall < 1:
            block = self._whole("k-means", cell_block)
            assert isinstance(block.index, CellIndex)
            best = own_lists(block.index, search.places, recall) if search.places > 1 else None
        if best is None:
            count = len(self.points)
            worthwhile = self.points.width >= _MIRRORED_FROM and count >= 500 * search.places + 4096
            if not worthwhile or active_client() or self.points.lazy:
                return None
            whole = self.references.kept and count <= self.references.block
            block = getattr(self.references.prepared()[0], "value", None) if whole else None
            index = block.index if block else None
            share = partial(in_bands, name)
            if not (isinstance(index, DenseIndex) and index.mirrors):
                return None
            if index.visited_share(search.places, share) < 0.6:
                return None
            best = index.own_top_k(search.places, share)
        return self._finished(name, search, block, best, likes)

    def _finished(
        self,
        name: str,
        search: Nearest,
        block: IndexedBlock,
        best: TopK,
        likes: Sequence[np.ndarray],
    ) -> list[Rows]:
        assert isinstance(block.index, DenseIndex)
        places = block.index.places()
        arrays = [collect(name, rows)[0] for rows in self._sides(None)]
        outs = [np.empty((len(places), *each.shape[1:]), each.dtype) for each in likes]

        def fill(band: slice) -> None:
            strip = Block(band.start, [array[band] for array in arrays])
            blocks = search.finish_listed(block, best.pick(places[band]), strip)
            for out, values in zip(outs, blocks, strict=True):
                out[band] = values

        in_bands(name, fill, len(places), 200 * best.keys.size)
        return [ArrayRows(out, **provenance(self.points)) for out in outs]

    def _by_probing(
        self,
        name: str,
        search: Nearest,
        sides: Sequence[Rows],
        likes: Sequence[np.ndarray],
        state: int,
        recall: float,
    ) -> list[Rows] | None:
        """The results from each block's nearest cells; None if an exact search is as fast."""
        count, width = len(self.points), self.points.width
        size = min(8 * limits.block_rows(width), count)
        prepare = partial(cell_block, self.metric, size == count)
        work = 3 * cell_count(size) * width
        references = self._cache.get(
            "probed", lambda: References(self.references.inputs, prepare, size, work)
        )
        sides = [persist(rows) for rows in sides]
        most = int(cell_count(size) * MOST_PROBED)
        ranking = Ranking(
            self.metric, search.k, search.on_itself, (like(np.int32),), listed_ranks, most=most
        )
        trial = [ArrayRows(sample(rows, SAMPLE)) for rows in sides[:2]]
        ranks = all_pairs(
            "tune", ranking, trial, references, [like(np.int32, search.k)], count * width
        )
        if not (probes := fewest_probes(collect("tune", *ranks)[0], recall, most)):
            return None
        probing = Probing(**vars(search), probes=probes)
        work = count * width * (probes + 4) // cell_count(size)
        return all_pairs(name, probing, sides, references, likes, work, state + 16 * probes)

    def estimate_recall(self, queries: Rows | None, k: int) -> Recall:
        """Of a whole search, against an exact one of another sample than it was tuned on."""
        points = persist(self.queries(queries))
        chosen = sample_positions(len(points), 2 * SAMPLE, seed=1)
        found = take(self.nearest(None if queries is None else points, k)[0], chosen)
        search = Nearest(self.metric, k, queries is None, (), distances_and_indices)
        sides = [ArrayRows(take(points, chosen)), ArrayRows(chosen)]
        likes = [like(np.float64, k), like(np.int64, k)]
        true = all_pairs("recall", search, sides, self.references, likes, self.work(k))[0]
        return measured(found, collect("recall", true)[0], len(points))
