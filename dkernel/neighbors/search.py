"""Searches of any number of queries through any number of reference blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.blocks import References
from dkernel.engine.inputs import require_features
from dkernel.engine.pairs import all_pairs
from dkernel.engine.passes import take
from dkernel.engine.persist import persist
from dkernel.engine.results import collect, require_room
from dkernel.engine.rows import ArrayRows, Positions, Rows, bytes_per_row, like, map_rows
from dkernel.errors import InputError
from dkernel.neighbors.index import Index
from dkernel.neighbors.metrics import metric_of
from dkernel.neighbors.nearest import Nearest, distances_and_indices
from dkernel.neighbors.sparse_index import SparseIndex
from dkernel.parameters import integer


def _dense(block: Any) -> np.ndarray:
    return block.toarray()


class Searcher:
    """Reference points, and arrays that travel with them. Indexes that fit are built at once."""

    def __init__(
        self, points: Rows, metric: Any = "euclidean", p: Any = 2, carried: Sequence[Rows] = ()
    ) -> None:
        self.points, self.carried, self.metric = points, tuple(carried), metric_of(metric, p)
        if points.sparse:
            self.metric = self.metric.for_sparse()
        # Larger blocks prune better, and what is in memory already can afford them.
        larger = 1 if points.lazy or points.sparse else max(1, points.width // 32)
        block = limits.power_of_two_below(limits.block_rows(points.width) * larger)
        index = partial(SparseIndex if points.sparse else Index, self.metric)
        self.references = References([points, *carried], index, block, 40 * points.width + 600)
        if self.references.kept:
            self.references.prepared()

    def queries(self, given: Rows | None) -> Rows:
        """Queries in a form that the index takes: by default, the reference rows themselves."""
        if given is None:
            return persist(self.points)
        require_features(given, self.points.shape[1])
        if given.sparse and not self.points.sparse:
            return map_rows(_dense, given, like=like(given.dtype, given.shape[1]))
        return given

    def work(self, k: float, features: int = 0) -> float:
        """A guess at a query's multiply-adds: pruning pays less with more features."""
        count, features = len(self.points), features or self.points.width
        blocks = -(-count // self.references.block)
        features = min(features, 64) if self.points.sparse else features
        visited = min(count, blocks * (k + 30) * 2 ** min(features * 0.8 + 1, 40))
        return visited * (features + 4) / 2 + k * (1000 + 10 * features)

    def nearest(
        self,
        queries: Rows | None,
        k: Any,
        summary: Callable = distances_and_indices,
        likes: Sequence[np.ndarray] = (),
        name: str = "neighbors",
    ) -> list[Rows]:
        """Each query's k nearest rows; without queries, each row's k nearest others.

        The results are distances and indices or, given `likes` that describe them, what `summary`
        makes of a strip's `Neighbors`.
        """
        k, on_itself = integer("n_neighbors", k), queries is None
        if k > (most := len(self.points) - on_itself):
            raise InputError(
                f"n_neighbors is {k}, but there are only {most} {'other ' * on_itself}rows to "
                f"choose from (n_samples = {len(self.points)}). Ask for fewer."
            )
        carried = self.carried if likes else ()
        job = Nearest(self.metric, k, on_itself, bool(carried), summary)
        sides = [self.queries(queries)]
        if on_itself:
            sides += [Positions(len(self.points)), *map(persist, carried)]
        state = k * (48 + 2 * sum(rows.row_bytes for rows in carried)) + 8 * self.points.width
        likes = likes or [like(np.float64, k), like(np.int64, k)]
        if not sides[0].lazy:  # before the planning, which would take long for such a result
            require_room(name, len(sides[0]), bytes_per_row(*likes))
        first = self.references.prepared()[0] if self.references.kept else None
        index, points = getattr(first, "value", None), None if sides[0].lazy else sides[0].array
        if not isinstance(index, Index) or points is None or len(points) < 2048:
            return all_pairs(name, job, sides, self.references, likes, self.work(k), state)
        order = index.regions(points)  # both sides are at hand, so strips can be made compact
        sides, work = [ArrayRows(take(rows, order)) for rows in sides], self.work(k, index.features)
        results = all_pairs(name, job, sides, self.references, likes, work, state)
        return [ArrayRows(result) for result in collect(name, *results, places=order)]
