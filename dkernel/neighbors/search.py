"""Searches of any number of queries through any number of reference blocks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkernel.engine import limits
from dkernel.engine.nodes import Constant
from dkernel.engine.passes import take
from dkernel.engine.results import collect, keep
from dkernel.engine.rows import ArrayRows, Positions, Rows, like, map_rows
from dkernel.engine.sweeps import PairJob, References, all_pairs
from dkernel.errors import InputError
from dkernel.neighbors.index import Index
from dkernel.neighbors.metrics import Metric, metric_of
from dkernel.neighbors.sparse_index import SparseIndex
from dkernel.parameters import integer
from dkernel.tiles.compiling import frozen
from dkernel.tiles.ranking import NOBODY, drop_self, finish_lists
from dkernel.tiles.repeats import find_repeats
from dkernel.tiles.settling import Found


class Neighbors(NamedTuple):
    """Of a strip of queries, each with a row of k entries, nearest first."""

    distances: np.ndarray
    indices: np.ndarray
    #: What travelled with each neighbour, such as its label.
    carried: list[np.ndarray]
    #: The queries' own blocks of those arrays, if they are the reference rows themselves.
    own: list[np.ndarray]


def distances_and_indices(neighbors: Neighbors) -> tuple[np.ndarray, ...]:
    return neighbors.distances, neighbors.indices


def _dense(block: Any) -> np.ndarray:
    return block.toarray()


def _pick(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values))[:, None], places]


@dataclass(frozen=True)
class _Nearest(PairJob):
    """A partial result is ([keys, indices, *carried], the queries' positions and own blocks)."""

    metric: Metric
    k: int
    #: Whether each query is a reference row, which is searched for too and then left out.
    on_itself: bool
    carrying: bool
    summary: Callable[[Neighbors], tuple[np.ndarray, ...]]

    def sweep(self, start: int, queries: list[Any], blocks: Iterable[Index]) -> Any:
        points, *own = queries
        repeats = find_repeats(points) if isinstance(points, np.ndarray) else None
        points = points.take(repeats.firsts, axis=0) if repeats else points
        shape = points.shape[0], self.k + self.on_itself
        found = Found(
            np.full(shape, np.inf), np.full(shape, NOBODY), np.zeros(shape[0], np.int64), np.nan
        )
        seen: list[np.ndarray] = []  # the indices of the best so far, and what they carry
        for block in blocks:
            block.search(points, found)
            if self.carrying:
                seen = _carry(seen, found.indices, block)
        finish_lists(found.keys, found.indices)
        lists = [found.keys, found.indices]
        if self.carrying:
            places = np.searchsorted(seen[0], found.indices).clip(max=len(seen[0]) - 1)
            lists += [values[places] for values in seen[1:]]
        return (
            [each.take(repeats.kinds, axis=0) for each in lists] if repeats else lists,
            own,
        )

    def merge(self, first: Any, second: Any) -> Any:
        both = [np.concatenate(pair, axis=1) for pair in zip(first[0], second[0], strict=True)]
        places = np.lexsort((both[1], both[0]))[:, : self.k + self.on_itself]
        return [_pick(each, places) for each in both], *first[1:]

    def finish(self, partial: Any) -> tuple[np.ndarray, ...]:
        lists, own = partial
        if self.on_itself:
            indices, (positions, *own) = lists[1], own
            if lists[2:]:
                places = np.tile(np.arange(self.k + 1), (len(indices), 1))
                drop_self(places, indices, frozen(positions))
                lists[2:] = [_pick(each, places) for each in lists[2:]]
            for each in lists[:2]:
                drop_self(each, indices, frozen(positions))
            lists = [each[:, :-1] for each in lists]
        keys, indices, *carried = lists
        return self.summary(Neighbors(self.metric.distances(keys), indices, carried, own))


def _carry(seen: list[np.ndarray], indices: np.ndarray, block: Index) -> list[np.ndarray]:
    """[indices in increasing order, *their carried rows], for the rows that are on some list."""
    used = np.zeros(block.count, bool)
    used[indices[(indices >= block.first) & (indices != NOBODY)] - block.first] = True
    rows = np.flatnonzero(used)
    new = [rows + block.first, *(values[rows] for values in block.carried)]
    if not seen:
        return new
    still = np.isin(seen[0], indices) if len(seen[0]) > 2 * indices.size else slice(None)
    return [np.concatenate([old[still], more]) for old, more in zip(seen, new, strict=True)]


class Searcher:
    """Reference points, with any arrays that travel with them. Indexes that fit are built at once."""

    def __init__(
        self, points: Rows, metric: Any = "euclidean", p: Any = 2, carried: Sequence[Rows] = ()
    ) -> None:
        self.points, self.carried, self.metric = points, tuple(carried), metric_of(metric, p)
        # Larger blocks prune better, and what is in memory already can afford them.
        block = limits.block_rows(points.width) * (
            1 if points.lazy or points.sparse else max(1, points.width // 48)
        )
        block = limits.power_of_two_below(block)
        work = 40 * points.width + 600
        self.references = References(
            [points, *carried],
            partial(SparseIndex if points.sparse else Index, self.metric),
            block,
            work,
        )
        if self.references.kept:
            self.references.prepared()

    def queries(self, given: Rows | None) -> Rows:
        """Queries in a form that the index takes: by default, the reference rows themselves."""
        if given is None:
            return keep(self.points)
        if given.sparse and not self.points.sparse:
            return map_rows(_dense, given, like=like(given.dtype, given.shape[1]))
        return given

    def plan(self, k: float) -> tuple[References, float]:
        """The references, and a guess at a query's work: pruning pays less with more features."""
        count, features = len(self.points), self.points.width
        blocks = -(-count // self.references.block)
        features = min(features, 64) if self.points.sparse else features
        visited = min(count, blocks * (k + 30) * 2 ** min(features * 0.8 + 1, 40))
        return self.references, visited * (features + 4) / 2 + k * (1000 + 10 * features)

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
                f"n_neighbors is {k}, but there are only {most} {'other ' * on_itself}rows to choose "
                f"from (n_samples = {len(self.points)}). Ask for fewer."
            )
        carried = self.carried if likes else ()
        job = _Nearest(self.metric, k, on_itself, bool(carried), summary)
        sides = [self.queries(queries)]
        if on_itself:
            sides += [Positions(len(self.points)), *map(keep, carried)]
        state = k * (48 + 2 * sum(rows.row_bytes for rows in carried)) + 8 * self.points.width
        likes = likes or [like(np.float64, k), like(np.int64, k)]
        references, work = self.plan(k)
        plan = partial(
            all_pairs, name, job, references=references, likes=likes, work=work, state=state
        )
        first = references.prepared()[0] if references.kept else None
        points = sides[0].array
        local = isinstance(first, Constant) and isinstance(first.value, Index)
        if not local or points is None or len(points) < 2048:
            return plan(sides)
        order = first.value.regions(points)
        results = plan([ArrayRows(take(rows, order)) for rows in sides])
        return [ArrayRows(result) for result in collect(name, *results, places=order)]
