"""Searches of any number of queries through any number of reference rows."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from dkernel.backend.search import DenseIndex, Splits
from dkernel.engine import limits, rehearsal
from dkernel.engine.blocks import References
from dkernel.engine.cache import Cache
from dkernel.engine.executor import Consumer, active_client, run, run_locally
from dkernel.engine.inputs import require_features
from dkernel.engine.pairs import all_pairs, run_pairs
from dkernel.engine.passes import sample
from dkernel.engine.persist import persist
from dkernel.engine.readers import Array
from dkernel.engine.results import collect, require_room
from dkernel.engine.rows import ArrayRows, Positions, Rows, bytes_per_row, like, map_rows
from dkernel.engine.shuffle import permute, sort_rows
from dkernel.errors import InputError
from dkernel.neighbors import cells
from dkernel.neighbors.blocks import Search, index_block
from dkernel.neighbors.metric_names import resolve_metric
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.nearest import Nearest, Summary, Tally, distances_and_indices
from dkernel.parameters import integer

#: From this many queries on, it pays to sort them so that each strip is a region.
_SORTED_FROM = 2048


def _dense(block: Array) -> np.ndarray:
    return block.toarray()


def _region(index: DenseIndex, splits: Splits, points: np.ndarray) -> np.ndarray:
    return splits.route(index.leading_coordinates(points))


class Searcher:
    """Reference points, and arrays that travel with them. Indexes that fit are built at once."""

    def __init__(
        self, points: Rows, metric: str | Metric = "euclidean", carried: Sequence[Rows] = ()
    ) -> None:
        self.points = points
        self.carried = tuple(carried)
        self.metric = resolve_metric(points, metric) if isinstance(metric, str) else metric
        self._cache = Cache()

        block = limits.block_rows(points.width)
        if not (points.lazy or points.sparse) and points.width > cells.MOST_FEATURES:
            block *= 16 if points.width >= 16 else 4  # larger blocks prune better
        prepare = partial(index_block, self.metric, len(points) <= block)
        inputs = [points, Positions(len(points)), *carried]
        self.references = References(inputs, prepare, block, 40 * points.width + 600)
        if self.references.kept and self._cells() is None:
            self.references.prepared()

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
            return persist(self.points)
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
        return self.reduce(name, search, sides, likes, k, state, summary_work)
