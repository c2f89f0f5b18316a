"""The k nearest rows as a reduction over reference blocks, with whatever those rows carry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dkernel.backend.compiling import frozen
from dkernel.backend.search import TopK, drop_self, find_repeats
from dkernel.engine.blocks import Block
from dkernel.engine.readers import Array
from dkernel.neighbors.blocks import IndexedBlock, Search

#: While rows carry something, each is listed as its position × 2ᵇ + its row in its block. That
#: keeps their order, and shows where to find what they carry.
_ROW_BITS = 24


class Neighbors(NamedTuple):
    """Of a strip of queries, each with a row of k entries, nearest first."""

    distances: np.ndarray
    indices: np.ndarray
    #: What travelled with each neighbour, such as its label.
    carried: list[np.ndarray]
    #: The queries' own blocks of those arrays, if they are the reference rows themselves.
    own: list[np.ndarray]


Summary = Callable[[Neighbors], tuple[np.ndarray, ...]]


def distances_and_indices(neighbors: Neighbors) -> tuple[np.ndarray, ...]:
    return neighbors.distances, neighbors.indices


def _pick(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each query, its own entries at some places."""
    flat = places + values.shape[1] * np.arange(len(values))[:, None]
    return values.reshape(-1, *values.shape[2:]).take(flat, axis=0)


class _Strip(NamedTuple):
    #: The distinct queries: copies are searched once.
    points: Array
    #: For each query, its place among those; None if all are distinct.
    kinds: np.ndarray | None
    #: The queries' positions and, if they are the reference rows, what they carry.
    own: list[np.ndarray]


class _State(NamedTuple):
    best: TopK
    #: What the listed rows carry, in arrays of the lists' shape.
    carried: list[np.ndarray]
    kinds: np.ndarray | None
    own: list[np.ndarray]


@dataclass(frozen=True)
class Nearest(Search):
    k: int
    #: Whether each query is a reference row, which is searched for too and then left out.
    on_itself: bool
    #: The type and trailing shape of each carried array that the summary needs.
    carried: tuple[np.ndarray, ...]
    summary: Summary

    @property
    def places(self) -> int:
        return self.k + 1 if self.on_itself else self.k

    def prepare(self, strip: Block) -> _Strip:
        points, *own = strip.arrays
        repeats = find_repeats(points) if isinstance(points, np.ndarray) else None
        if repeats is None:
            return _Strip(points, None, own)
        return _Strip(points.take(repeats.firsts, axis=0), repeats.kinds, own)

    def start(self, strip: _Strip) -> _State:
        shape = strip.points.shape[0], self.places
        carried = [np.zeros(shape + each.shape[1:], each.dtype) for each in self.carried]
        return _State(TopK.empty(*shape), carried, strip.kinds, strip.own)

    def bounds(self, state: _State, strip: _Strip) -> np.ndarray:
        return state.best.keys[:, -1]

    def update(
        self, state: _State, strip: _Strip, block: IndexedBlock, chosen: np.ndarray | None = None
    ) -> _State:
        some = slice(None) if chosen is None else chosen
        best = state.best.pick(some)
        listed = block.positions
        if self.carried:
            listed = listed << _ROW_BITS | np.arange(len(listed))
        block.index.top_k(strip.points if chosen is None else strip.points[chosen], best, listed)
        if self.carried:
            rows = (best.indices & (1 << _ROW_BITS) - 1).clip(max=len(listed) - 1)
            new = listed[rows] == best.indices
            before = np.cumsum(~new, axis=1) - 1  # the older entries have kept their order
            for held, values in zip(state.carried, block.carried, strict=True):
                merged = _pick(held[some], before.clip(min=0))
                merged[new] = values[rows[new]]
                held[some] = merged
        if chosen is not None:
            for whole, part in zip(state.best, best, strict=True):
                whole[chosen] = part
        return state

    def merge(self, first: _State, second: _State) -> _State:
        sides = ([*state.best[:2], *state.carried] for state in (first, second))
        both = [np.concatenate(pair, axis=1) for pair in zip(*sides, strict=True)]
        places = np.lexsort((both[1], both[0]))[:, : self.places]
        keys, indices, *carried = (_pick(each, places) for each in both)
        best = TopK(keys, indices, first.best.counts + second.best.counts)
        return first._replace(best=best, carried=carried)

    def finish(self, state: _State) -> tuple[np.ndarray, ...]:
        keys, indices, _ = state.best
        lists = [keys, indices >> _ROW_BITS if self.carried else indices, *state.carried]
        if state.kinds is not None:
            lists = [each.take(state.kinds, axis=0) for each in lists]
        positions, *own = state.own
        if self.on_itself:
            lists = _without_self(lists, frozen(positions))
        keys, indices, *carried = lists
        return self.summary(Neighbors(self.metric.distances(keys), indices, carried, own))


def _without_self(lists: list[np.ndarray], positions: np.ndarray) -> list[np.ndarray]:
    """[keys, indices, *carried] without each query's own row, or else without the last."""
    keys, indices, *carried = lists
    if carried:
        places = np.tile(np.arange(keys.shape[1]), (len(keys), 1))
        drop_self(places, indices, positions)
        carried = [_pick(each, places[:, :-1]) for each in carried]
    drop_self(keys, indices, positions)
    drop_self(indices, indices, positions)
    return [keys[:, :-1], indices[:, :-1], *carried]
