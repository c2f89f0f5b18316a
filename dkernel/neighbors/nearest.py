"""The k nearest rows as a reduction over reference blocks, with whatever those rows carry."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.compiling import frozen
from dkernel.backend.cpu.repeats import find_repeats
from dkernel.backend.cpu.rerank import Found
from dkernel.backend.cpu.top_k import NOBODY, drop_self, finish_lists
from dkernel.engine.sweeps import PairJob
from dkernel.neighbors.index import Index
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.screening import Tally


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


def _pick(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values))[:, None], places]


@dataclass(frozen=True)
class Nearest(PairJob):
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
            block.search(points, Tally(found))
            if self.carrying:
                seen = _carry(seen, found.indices, block)
            del block  # before the next one is made
        finish_lists(found.keys, found.indices)
        lists = [found.keys, found.indices]
        if self.carrying:
            places = np.searchsorted(seen[0], found.indices).clip(max=len(seen[0]) - 1)
            lists += [values[places] for values in seen[1:]]
        return [each.take(repeats.kinds, axis=0) for each in lists] if repeats else lists, own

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
