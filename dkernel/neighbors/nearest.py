"""The k nearest rows as a reduction over reference blocks, with whatever those rows carry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.compiling import frozen
from dkernel.backend.cpu.repeats import find_repeats
from dkernel.backend.cpu.rerank import Found
from dkernel.backend.cpu.top_k import NOBODY, drop_self, finish_lists
from dkernel.engine.blocks import Block
from dkernel.engine.pairs import Reduction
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


class _Strip(NamedTuple):
    """Queries, of which copies are searched once."""

    distinct: Any
    #: For each query, its place among the distinct ones; None if all are.
    kinds: np.ndarray | None
    #: If they are the reference rows: their positions, and what they carry.
    own: list[np.ndarray]


class _Best(NamedTuple):
    """The distinct queries' best rows so far."""

    found: Found
    #: The indices on those lists in increasing order, and then what those rows carry.
    seen: list[np.ndarray]
    kinds: np.ndarray | None
    own: list[np.ndarray]


@dataclass(frozen=True)
class Nearest(Reduction):
    metric: Metric
    k: int
    #: Whether each query is a reference row, which is searched for too and then left out.
    on_itself: bool
    carrying: bool
    summary: Callable[[Neighbors], tuple[np.ndarray, ...]]

    def prepare(self, strip: Block) -> _Strip:
        points, *own = strip.arrays
        repeats = find_repeats(points) if isinstance(points, np.ndarray) else None
        if repeats is None:
            return _Strip(points, None, own)
        return _Strip(points.take(repeats.firsts, axis=0), repeats.kinds, own)

    def start(self, strip: _Strip) -> _Best:
        shape = strip.distinct.shape[0], self.k + self.on_itself
        counts = np.zeros(shape[0], np.int64)
        found = Found(np.full(shape, np.inf), np.full(shape, NOBODY), counts, np.nan)
        return _Best(found, [], strip.kinds, strip.own)

    def update(self, state: _Best, strip: _Strip, block: Index) -> _Best:
        block.search(strip.distinct, Tally(state.found))
        if not self.carrying:
            return state
        return state._replace(seen=_carry(state.seen, state.found.indices, block))

    def merge(self, first: _Best, second: _Best) -> _Best:
        keys = np.hstack([first.found.keys, second.found.keys])
        indices = np.hstack([first.found.indices, second.found.indices])
        places = np.lexsort((indices, keys))[:, : self.k + self.on_itself]
        found = first.found._replace(keys=_pick(keys, places), indices=_pick(indices, places))
        seen = [np.concatenate(pair) for pair in zip(first.seen, second.seen, strict=True)]
        still = np.isin(seen[0], found.indices) if seen else None
        return first._replace(found=found, seen=[each[still] for each in seen])

    def finish(self, state: _Best) -> tuple[np.ndarray, ...]:
        lists, own = [state.found.keys, state.found.indices], state.own
        finish_lists(*lists)
        if self.carrying:
            listed, *carried = state.seen
            places = np.searchsorted(listed, lists[1]).clip(max=len(listed) - 1)
            lists += [values[places] for values in carried]
        if state.kinds is not None:
            lists = [each.take(state.kinds, axis=0) for each in lists]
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
