"""All rows within a distance of each query. The result's size is unknown, so it is watched."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dkernel.backend.search import gather_lists
from dkernel.engine import limits
from dkernel.engine.blocks import Block
from dkernel.engine.inputs import as_numbers
from dkernel.engine.passes import sample
from dkernel.engine.persist import persist
from dkernel.engine.readers import Array, join
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Positions, Rows, like
from dkernel.errors import InputError
from dkernel.neighbors.blocks import IndexedBlock, Search
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.search import Searcher
from dkernel.parameters import number

#: The memory that an entry takes at the worst moment: a key and an index, twice, and its query.
_ENTRY_BYTES = 40
#: A search that could find more entries than this is first tried on a few queries.
_WATCHED_FROM = 1 << 24
#: A search of fewer pairs, whose result is held anyway, is refused soon enough as that grows.
_TRIED_FROM = 1 << 27
_TRIAL = 16
#: The entries that a query is taken to have without a trial.
_GUESS = 30


class Lists(NamedTuple):
    """Query i's neighbours, nearest first, are the entries from `starts[i]` to `starts[i + 1]`."""

    starts: np.ndarray
    distances: np.ndarray
    indices: np.ndarray


def _require_room(entries: float) -> None:
    what = f"The {entries:,.0f} or so neighbours within that radius"
    remedy = "Use a smaller radius, fewer queries at a time, or kneighbors."
    limits.require_memory(_ENTRY_BYTES * entries, what, remedy)


class _Strip(NamedTuple):
    points: Array
    positions: np.ndarray
    radii: np.ndarray


class _Entries(NamedTuple):
    """What the queries at some positions have found: batches of (queries, distances, indices)."""

    positions: np.ndarray
    parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Within(Search):
    #: None if each query's own comes after its position.
    radius: float | None
    #: For queries that are reference rows: whether to leave out that row, or all up to it.
    skip: Literal["itself", "earlier"] | None = None
    #: A strip gives up once it has more entries than this. Otherwise free memory is the limit.
    most: int | None = None

    def prepare(self, strip: Block) -> _Strip:
        points, positions = strip.arrays[:2]
        if self.radius is not None:
            return _Strip(points, positions, np.full(len(positions), self.radius))
        radii = strip.arrays[2]
        if not self.metric.signed and radii.min() < 0:
            raise InputError(f"radius is negative at row {positions[radii.argmin()]}.")
        return _Strip(points, positions, radii)

    def start(self, strip: _Strip) -> _Entries:
        none = np.empty(0, np.int64)
        return _Entries(strip.positions, [(none, np.empty(0), none)])

    def bounds(self, state: _Entries, strip: _Strip) -> np.ndarray:
        return self.metric.largest_keys(strip.radii)

    def update(
        self, state: _Entries, strip: _Strip, block: IndexedBlock, chosen: np.ndarray | None = None
    ) -> _Entries:
        total = sum(len(part[0]) for part in state.parts)
        for owners, distances, indices in self._entries(strip, block, chosen):
            if self.most is not None and total > self.most:
                break
            state.parts.append((owners, distances, indices))
            total += len(owners)
            _require_room(total)
        return state

    def _entries(
        self, strip: _Strip, block: IndexedBlock, chosen: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        points = strip.points if chosen is None else strip.points[chosen]
        chosen = np.arange(len(strip.radii)) if chosen is None else chosen
        found = block.index.within_radius(points, self.metric.largest_keys(strip.radii[chosen]))
        for pairs in chain.from_iterable(map(block.index.with_copies, found)):
            owners = chosen[pairs.queries]
            indices = block.positions[pairs.rows]
            distances = self.metric.distances(pairs.keys)
            wanted = distances <= strip.radii[owners]
            if self.skip == "itself":
                wanted &= indices != strip.positions[owners]
            elif self.skip == "earlier":
                wanted &= indices > strip.positions[owners]
            yield owners[wanted], distances[wanted], indices[wanted]

    def merge(self, first: _Entries, second: _Entries) -> _Entries:
        return _Entries(first.positions, first.parts + second.parts)

    def finish(self, state: _Entries) -> tuple[np.ndarray, ...]:
        """Each query's position and number of entries, and then all the entries."""
        columns = map(np.concatenate, zip(*state.parts, strict=True))
        starts, distances, indices = gather_lists(len(state.positions), *columns)
        return state.positions, np.diff(starts), distances, indices


@dataclass(frozen=True)
class _Count(Within):
    """Its state is each query's number of entries."""

    def start(self, strip: _Strip) -> Any:
        return np.zeros(len(strip.radii), np.int64)

    def update(
        self, state: Any, strip: _Strip, block: IndexedBlock, chosen: np.ndarray | None = None
    ) -> Any:
        for owners, _, _ in self._entries(strip, block, chosen):
            state += np.bincount(owners, minlength=len(state))
        return state

    def merge(self, first: Any, second: Any) -> Any:
        return first + second

    def finish(self, state: Any) -> tuple[np.ndarray, ...]:
        return (state,)


def typical_size(
    searcher: Searcher, queries: Rows, radius: float | None, radii: list[Rows], tried: int
) -> float:
    """About how many entries a query has, from a trial on a few. Small searches get a guess."""
    if len(queries) <= 4 * tried or len(queries) * len(searcher.points) <= _WATCHED_FROM:
        return _GUESS
    trial = [ArrayRows(sample(queries, tried)), Positions(tried)]
    trial += [ArrayRows(sample(rows, tried)) for rows in radii]
    count = _Count(searcher.metric, radius)
    results = searcher.reduce("radius-trial", count, trial, [like(np.int64)], 30, 0)
    sizes = np.sort(collect("radius-trial", *results)[0])
    return sizes[:-2].sum() / tried  # without the largest, so that luck refuses nothing


def _in_order(parts: list[tuple[np.ndarray, ...]]) -> Lists:
    """The strips' results as one, in the order of the queries."""
    positions, sizes, distances, indices = zip(*parts, strict=True)
    first = min(each.min() for each in positions)
    order = join(positions) - first
    starts = np.zeros(len(order) + 1, np.int64)
    starts[order + 1] = join(sizes)
    np.cumsum(starts, out=starts)
    if (np.diff(order) > 0).all():
        return Lists(starts, join(distances), join(indices))
    lists = Lists(starts, np.empty(starts[-1]), np.empty(starts[-1], np.int64))
    for own, counts, *entries in parts:
        places = np.repeat(starts[own - first] - (np.cumsum(counts) - counts), counts)
        places += np.arange(len(places))
        lists.distances[places], lists.indices[places] = entries
    return lists


def checked_radius(metric: Metric, radius: object) -> float:
    sign = None if metric.signed else "non-negative"
    return np.inf if radius == np.inf else number("radius", radius, sign)


def _radii(searcher: Searcher, count: int, radius: ArrayLike) -> tuple[float | None, list[Rows]]:
    """One radius for all the queries, or else the rows of each one's own."""
    if not hasattr(radius, "__len__") or isinstance(radius, str) or getattr(radius, "ndim", 1) == 0:
        value = radius.item() if isinstance(radius, np.ndarray) else radius
        return checked_radius(searcher.metric, value), []
    radii = as_numbers(radius, "radius", dtype=np.float64)
    if radii.shape != (count,):
        raise InputError(
            f"radius has shape {radii.shape}. Give one number, or {count}: one for each query."
        )
    return None, [persist(radii)]


def gather(
    searcher: Searcher, search: Within, sides: list[Rows] | None, typical: float
) -> Lists | None:
    """The lists of some queries at consecutive positions; None if they pass the search's `most`."""
    parts: dict[int, tuple[np.ndarray, ...]] = {}
    sizes: list[int] = []

    def receive(at: int, lists: tuple[np.ndarray, ...]) -> None:
        sizes.append(len(lists[2]))
        if search.most is None or sum(sizes) <= search.most:
            parts[at] = lists
            _require_room(sum(sizes) / 2)  # for joining them

    searcher.stream("radius-search", search, sides, typical, int(_ENTRY_BYTES * typical), receive)
    return _in_order([parts[at] for at in sorted(parts)]) if len(parts) == len(sizes) else None


def within(searcher: Searcher, queries: Rows | None, radius: ArrayLike) -> Lists:
    """Without queries, each row's neighbours leave out that row."""
    points = persist(searcher.queries(queries))
    common, radii = _radii(searcher, len(points), radius)
    typical: float = _GUESS
    if len(points) * len(searcher.points) > _TRIED_FROM:
        typical = typical_size(searcher, points, common, radii, _TRIAL)
    _require_room(typical * len(points) / 2)
    search = Within(searcher.metric, common, "itself" if queries is None else None)
    sides = None if queries is None and not radii else [points, Positions(len(points)), *radii]
    lists = gather(searcher, search, sides, typical)
    assert lists is not None
    return lists
