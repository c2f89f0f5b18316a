"""All rows within a distance of each query. The result's size is unknown, so it is watched."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dkernel.backend.cpu.rerank import Found
from dkernel.backend.cpu.top_k import gather_lists
from dkernel.engine import limits
from dkernel.engine.blocks import Block
from dkernel.engine.pairs import Reduction, all_pairs, run_pairs
from dkernel.engine.passes import sample
from dkernel.engine.persist import persist
from dkernel.engine.readers import join
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like
from dkernel.neighbors.index import Index
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.screening import Tally
from dkernel.neighbors.search import Searcher
from dkernel.parameters import number

#: The memory that an entry takes at the worst moment: a key and an index, twice, and its query.
_ENTRY_BYTES = 40
#: A search that could find more entries than this is first tried on a few queries.
_WATCHED_FROM, _TRIAL = 1 << 24, 16


class Lists(NamedTuple):
    """Query i's neighbours, nearest first, are the entries from `starts[i]` to `starts[i + 1]`."""

    starts: np.ndarray
    distances: np.ndarray
    indices: np.ndarray


def _require_room(entries: float) -> None:
    what = f"The {entries:,.0f} or so neighbours within that radius"
    remedy = "Use a smaller radius, fewer queries at a time, or kneighbors."
    limits.require_memory(_ENTRY_BYTES * entries, what, remedy)


def _room(size: int, radius: float) -> Found:
    return Found(
        np.empty((1, size)), np.empty((1, size), np.int64), np.empty(size, np.int64), radius
    )


def _doubled(found: Found) -> Found:
    size = len(found.counts)
    _require_room(2 * size)
    larger = _room(2 * size, found.radius)
    for new, old in zip(larger[:3], found[:3], strict=True):
        new[..., :size] = old
    return larger


class _Entries(NamedTuple):
    """What a strip of `size` queries has found: (queries, distances, indices) for each block."""

    parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    size: int


@dataclass(frozen=True)
class _Within(Reduction):
    metric: Metric
    radius: float
    on_itself: bool

    def start(self, strip: Block) -> _Entries:
        return _Entries([], strip.arrays[0].shape[0])

    def update(self, state: _Entries, strip: Block, block: Index) -> _Entries:
        room = _room(256 * state.size + 4096, self.metric.key(self.radius))
        block.search(strip.arrays[0], tally := Tally(room, _doubled))
        found, total = tally.found, tally.total
        owners, indices = found.counts[:total], found.indices[0, :total]
        distances = self.metric.distances(found.keys[0, :total])
        wanted = distances <= self.radius
        if self.on_itself:
            wanted &= indices != owners + strip.first
        state.parts.append((owners[wanted], distances[wanted], indices[wanted]))
        _require_room(sum(len(part[0]) for part in state.parts))
        return state

    def merge(self, first: _Entries, second: _Entries) -> _Entries:
        return _Entries(first.parts + second.parts, first.size)

    def finish(self, state: _Entries) -> tuple[np.ndarray, ...]:
        return gather_lists(state.size, *map(join, zip(*state.parts, strict=True)))


@dataclass(frozen=True)
class _Count(_Within):
    def finish(self, state: _Entries) -> tuple[np.ndarray, ...]:
        return (np.sum([np.bincount(part[0], minlength=state.size) for part in state.parts], 0),)


def within(searcher: Searcher, queries: Rows | None, radius: Any) -> Lists:
    """Without queries, each row's neighbours leave out that row."""
    sign = None if searcher.metric.name == "dot" else "non-negative"
    radius = np.inf if radius == np.inf else number("radius", radius, sign)
    job = _Within(searcher.metric, radius, queries is None)
    queries = persist(searcher.queries(queries))
    each = 30.0
    if len(queries) > 64 and len(queries) * len(searcher.points) > _WATCHED_FROM:
        trial = [ArrayRows(sample(queries, _TRIAL))]
        count = _Count(job.metric, radius, False)
        arguments = searcher.references, [like(np.int64)], searcher.work(each)
        (sizes,) = collect("radius-trial", *all_pairs("radius-trial", count, trial, *arguments))
        each = np.sort(sizes)[:-2].sum() / _TRIAL  # without the largest, so luck refuses nothing
        _require_room(each * len(queries) / 2)
    parts: dict[int, tuple[np.ndarray, ...]] = {}

    def receive(at: int, lists: tuple[np.ndarray, ...]) -> None:
        parts[at] = lists
        _require_room(sum(len(part[1]) for part in list(parts.values())) / 2)  # for joining them

    costs = searcher.work(each), int(_ENTRY_BYTES * each)
    run_pairs("radius-search", job, [queries], searcher.references, *costs, receive)
    starts, distances, indices = zip(*(parts[at] for at in sorted(parts)), strict=True)
    sizes = np.concatenate([[0], *map(np.diff, starts)])
    return Lists(np.cumsum(sizes), join(distances), join(indices))
