"""The k nearest rows as a reduction over reference blocks, with whatever those rows carry."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dkernel.backend.compiling import frozen
from dkernel.backend.search import Pairs, TopK, drop_self, find_repeats
from dkernel.engine.blocks import Block
from dkernel.engine.readers import Array
from dkernel.errors import InputError
from dkernel.neighbors.blocks import IndexedBlock, Search

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: While rows carry something, each is listed as its position × 2ᵇ + its row in its block. That
#: keeps their order, and shows where to find what they carry.
_ROW_BITS = 24

#: `tally(groups, carried, count)` sums what some rows carry, for each of `count` groups. Its last
#: column is their number.
Tally = Callable[[np.ndarray, list[np.ndarray], int], "csr_array"]


class Neighbors(NamedTuple):
    """Of a strip of queries, each with a row of entries, nearest first."""

    distances: np.ndarray
    indices: np.ndarray
    #: What travelled with each neighbour, such as its label.
    carried: list[np.ndarray]
    #: The queries' own blocks of those arrays, if they are the reference rows themselves.
    own: list[np.ndarray]
    #: The neighbours that were asked for. With a `Tally` there is one entry more, if a row is left.
    k: int
    #: The tally of all the rows at the last entry's distance, or zeros where those are all listed.
    tied: np.ndarray | None = None


Summary = Callable[[Neighbors], tuple[np.ndarray, ...]]


def distances_and_indices(neighbors: Neighbors) -> tuple[np.ndarray, ...]:
    return neighbors.distances, neighbors.indices


def _pick(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each query, its own entries at some places."""
    flat = places + values.shape[1] * np.arange(len(values))[:, None]
    return values.reshape(-1, *values.shape[2:]).take(flat, axis=0)


def _ends_in_a_tie(keys: np.ndarray) -> np.ndarray:
    return np.flatnonzero((keys[:, -1] == keys[:, -2]) & (keys[:, -1] < np.inf))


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
    #: Where a list's last two keys are equal: the tally of every row met at that key.
    tied: np.ndarray
    #: As `Metric.own_keys` gives them, if they are needed.
    own_keys: np.ndarray | None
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
    #: If ties at the k-th distance matter. It needs a row beyond the k-th.
    tally: Tally | None = None

    @property
    def places(self) -> int:
        return self.k + (1 if self.on_itself else 0) + (1 if self.tally else 0)

    @cached_property
    def tally_width(self) -> int:
        return (
            self.tally(np.empty(0, np.int64), list(self.carried), 1).shape[1] if self.tally else 0
        )

    def prepare(self, strip: Block) -> _Strip:
        points, *own = strip.arrays
        floats = isinstance(points, np.ndarray) and points.dtype.kind == "f"
        repeats = find_repeats(points) if floats and self.metric.has_features else None
        if repeats is None:
            return _Strip(points, None, own)
        return _Strip(points.take(repeats.firsts, axis=0), repeats.kinds, own)

    def start(self, strip: _Strip) -> _State:
        shape = strip.points.shape[0], self.places
        carried = [np.zeros(shape + each.shape[1:], each.dtype) for each in self.carried]
        tied = np.zeros((shape[0], self.tally_width))
        own_keys = None
        if self.tally and self.on_itself:
            own_keys = self.metric.own_keys(strip.points, strip.own[0])
        return _State(TopK.empty(*shape), carried, tied, own_keys, strip.kinds, strip.own)

    def bounds(self, state: _State, strip: _Strip) -> np.ndarray:
        return state.best.keys[:, -1]

    def update(
        self, state: _State, strip: _Strip, block: IndexedBlock, chosen: np.ndarray | None = None
    ) -> _State:
        some = slice(None) if chosen is None else chosen
        points = strip.points if chosen is None else strip.points[chosen]
        best = (
            TopK(*(each.copy() for each in state.best))
            if self.tally and chosen is None
            else state.best.pick(some)
        )
        listed = block.positions
        if self.carried:
            listed = listed << _ROW_BITS | np.arange(len(listed))
        self._offer(block, points, best, listed)
        if self.tally and len(ties := _ends_in_a_tie(best.keys)):
            queries = ties if chosen is None else chosen[ties]
            keys = best.keys[ties, -1]
            earlier = self._tally_met(state, queries, keys)
            state.tied[queries] = earlier + self.tally_block(block, points[ties], keys)
        if self.carried:
            rows = (best.indices & (1 << _ROW_BITS) - 1).clip(max=len(listed) - 1)
            new = listed[rows] == best.indices
            before = np.cumsum(~new, axis=1) - 1  # the older entries have kept their order
            for held, values in zip(state.carried, self._carried(block, points, rows), strict=True):
                older = _pick(held[some], before.clip(min=0))
                older[new] = values[new]
                held[some] = older
        if chosen is None:
            return state._replace(best=best)
        state.best.put(chosen, best)
        return state

    def _offer(self, block: IndexedBlock, points: Array, best: TopK, listed: np.ndarray) -> None:
        block.index.top_k(points, best, listed)

    def _carried(self, block: IndexedBlock, points: Array, rows: np.ndarray) -> list[np.ndarray]:
        """What some of a block's rows carry, for each of the points."""
        return [values[rows] for values in block.carried]

    def finish_listed(
        self, block: IndexedBlock, best: TopK, strip: Block
    ) -> tuple[np.ndarray, ...]:
        """The results of some of the only block's own rows, from their finished lists."""
        points, *own = strip.arrays
        state = self.start(_Strip(points, None, own))
        if self.tally and len(ties := _ends_in_a_tie(best.keys)):
            state.tied[ties] = self.tally_block(block, points[ties], best.keys[ties, -1])
        if self.carried:
            state = state._replace(carried=self._carried(block, points, best.indices))
            best = best._replace(indices=best.indices << _ROW_BITS)
        return self.finish(state._replace(best=best))

    def _tally_met(self, state: _State, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Of the rows that some queries have met at keys that are now their last two.

        Unless those were their last two already, no such row has left their lists.
        """
        assert self.tally
        at_key = state.best.keys[queries] == keys[:, None]
        carried = [each[queries][at_key] for each in state.carried]
        listed = self.tally(np.nonzero(at_key)[0], carried, len(queries)).toarray()
        return np.where(at_key[:, -2:].all(axis=1, keepdims=True), state.tied[queries], listed)

    def tally_block(self, block: IndexedBlock, points: Array, keys: np.ndarray) -> np.ndarray:
        """Of a block's rows at exactly those keys. Copies of a row are summed once, for all."""
        from scipy.sparse import csr_array

        assert self.tally
        sums = np.zeros((len(keys), self.tally_width))
        for found in block.index.within_radius(points, keys):
            pairs = found.pick(found.keys == keys[found.queries])
            firsts, columns = np.unique(pairs.rows, return_inverse=True)
            table = csr_array(
                (np.ones(len(columns)), (pairs.queries, columns)), (len(keys), len(firsts))
            )
            for copies in block.index.with_copies(
                Pairs(np.arange(len(firsts)), firsts, np.zeros(len(firsts)))
            ):
                carried = [values[copies.rows] for values in block.carried]
                added = (table @ self.tally(copies.queries, carried, len(firsts))).tocoo()
                sums[added.coords] += added.data
        return sums

    def merge(self, first: _State, second: _State) -> _State:
        sides = ([*state.best[:2], *state.carried] for state in (first, second))
        both = [np.concatenate(pair, axis=1) for pair in zip(*sides, strict=True)]
        places = np.lexsort((both[1], both[0]))[:, : self.places]
        keys, indices, *carried = (_pick(each, places) for each in both)
        tied = np.zeros_like(first.tied)
        if self.tally and len(ties := _ends_in_a_tie(keys)):
            tied[ties] = sum(
                self._tally_met(each, ties, keys[ties, -1]) for each in (first, second)
            )
        best = TopK(keys, indices, first.best.counts + second.best.counts)
        return first._replace(best=best, carried=carried, tied=tied)

    def finish(self, state: _State) -> tuple[np.ndarray, ...]:
        keys, indices, _ = state.best
        lists = [keys, indices >> _ROW_BITS if self.carried else indices, *state.carried]
        if state.kinds is not None:
            lists = [each.take(state.kinds, axis=0) for each in lists]
        positions, *own = state.own
        tied = self._others_tied(state, *lists[:2]) if self.tally else None
        if self.on_itself:
            lists = _without_self(lists, frozen(positions))
        keys, indices, *carried = lists
        distances = self.metric.distances(keys)
        if not self.metric.has_features and distances[:, self.k - 1].max() == np.inf:
            raise InputError(
                f"Row {positions[distances[:, self.k - 1].argmax()]} of the sparse graph has fewer "
                f"than {self.k} neighbours. Build it with more, or lower n_neighbors."
            )
        return self.summary(Neighbors(distances, indices, carried, own, self.k, tied))

    def _others_tied(
        self, state: _State, keys: np.ndarray, indices: np.ndarray
    ) -> np.ndarray | None:
        """`Neighbors.tied`, from the lists of all the queries."""
        assert self.tally
        if not len(ties := _ends_in_a_tie(keys)):
            return None
        kinds = ties if state.kinds is None else state.kinds[ties]
        tied = np.zeros((len(keys), state.tied.shape[1]))
        tied[ties] = state.tied[kinds]
        if self.on_itself:
            positions, *own = state.own
            last = keys[ties, -1]
            itself = indices[ties] == positions[ties, None]
            # A row that is as near to itself as any can be, and is not listed, is in the tie.
            unlisted = (
                True
                if state.own_keys is None
                else np.isclose(state.own_keys[kinds], last, 1e-13, 0)
            )
            listed = (itself & (keys[ties] == last[:, None])).any(axis=1)
            among = ties[np.where(itself.any(axis=1), listed, unlisted)]
            tied[among] -= self.tally(
                np.arange(len(among)), [each[among] for each in own], len(among)
            ).toarray()
        return tied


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
