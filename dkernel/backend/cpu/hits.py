"""The reduction that filters: it logs the rows that are within some query's limit."""

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from dkernel.backend.cpu.code import Variable
from dkernel.backend.cpu.tile import Reduction, Tile
from dkernel.backend.cpu.vector import Value

#: Each query's smallest values are updated this many at a time, in registers.
RANKS = 6
_minimum: Any = np.minimum
_maximum: Any = np.maximum


@dataclass(frozen=True)
class Hits(Reduction):
    """An entry of the log has a row's values for a whole panel, and its place: panel × 2³² + row.

    If `ranking`, each query also keeps its smallest values in order, in `least`, and lowers its
    limit to `growth` × the `rank`-th of them + its slack. That takes no branch, so the scalar
    code that re-ranks the log sees little more than the true neighbours.
    """

    ranking: bool
    #: Whether a value within its row's limit, in `row_limits`, is a hit too.
    mirrored: bool = False

    def matters(self, tile: Tile, values: list[Value]) -> list[Value]:
        limits = tile.array("limits")
        return [value <= limits.load(at) for value, at in zip(values, tile.queries, strict=True)]

    def update(self, tile: Tile) -> Value:
        logged = tile.array("logged", np.int64)
        places = tile.array("places", np.int64)
        log = tile.array("log")
        before = logged.item(0)
        count = Variable(before)
        for step in tile.raw_steps():
            least = [reduce(_minimum, column) for column in zip(*(v for _, v in step), strict=True)]
            with tile.when(
                self._any(tile, tile.finished(least), [row for row, _ in step]), likely=False
            ):
                for row, raw in step:  # always written, but kept only if it is a hit
                    values = tile.finished(raw)
                    places.store(count.value, (tile.panel << 32) | row)
                    for offset, value in zip(tile.offsets, values, strict=True):
                        log.store(count.value * tile.formula.width + offset, value)
                    count.value += self._any(tile, values, [row]).bits()
        logged.store(0, count.value)
        if self.ranking:
            with tile.when(count.value > before):
                self._rank(tile, before, count.value)
        return count.value

    def within(
        self, tile: Tile, values: list[Value], lanes: list[Value], rows: list[Value]
    ) -> list[Value]:
        """Masks of the values that are within their lanes' limits, or that of one of the rows."""
        limits = [tile.array("limits").load(at) for at in lanes]
        if self.mirrored:
            widest = reduce(_maximum, map(tile.array("row_limits").broadcast, rows))
            limits = [_maximum(limit, widest) for limit in limits]
        return [value <= limit for value, limit in zip(values, limits, strict=True)]

    def _any(self, tile: Tile, values: list[Value], rows: list[Value]) -> Value:
        return reduce(operator.or_, self.within(tile, values, tile.queries, rows)).bits() > 0

    def _rank(self, tile: Tile, first: Value, end: Value) -> None:
        least = tile.array("least")
        ranks = tile.integer("ranks")
        width = tile.formula.width
        log = tile.array("log")
        carried = tile.array("carried")
        origin = tile.panel * ranks * width
        # With `fold` 1, entries are ranked in pairs. A query that both hit loses the larger value,
        # which can only leave its limit higher.
        size = (end - first - (end - first) / 2 * tile.integer("fold")) * width
        for at in tile.loop(first * width, first * width + size, tile.lanes):
            partner = (at + size < end * width).choose(at + size, at)
            carried.store(at - first * width, _minimum(log.load(at), log.load(partner)))
        for rank in tile.loop(0, ranks, RANKS):
            places = [
                [origin + (rank + i) * width + at for i in range(RANKS)] for at in tile.offsets
            ]
            kept = [[Variable(least.load(at)) for at in column] for column in places]
            for entry in tile.loop(0, size, width):
                for offset, column in zip(tile.offsets, kept, strict=True):
                    value = carried.load(entry + offset)
                    for slot in column:  # the larger of the two moves on, down the ranks
                        slot.value, value = _minimum(slot.value, value), _maximum(slot.value, value)
                    carried.store(entry + offset, value)
            for homes, column in zip(places, kept, strict=True):
                for at, slot in zip(homes, column, strict=True):
                    least.store(at, slot.value)
        limits = tile.array("limits")
        slack = tile.array("slack")
        for query, offset in zip(tile.queries, tile.offsets, strict=True):
            last = least.load(origin + (tile.integer("rank") - 1) * width + offset)
            limit = last * tile.number("growth") + slack.load(query)
            limits.store(query, _minimum(limits.load(query), limit))


def emit_compact(tile: Tile) -> Value:
    """The function `(frame, first entry, end entry, _)`, which drops what the limits now rule out.

    It returns the number of entries left, and moves their places up. In `lanes`, each gets a bit
    for each of its queries, and its old number × 2⁴⁸.
    """
    hits = tile.formula.reduction
    assert isinstance(hits, Hits)
    log = tile.array("log")
    width = tile.formula.width
    places = tile.array("places", np.int64)
    lanes = tile.array("lanes", np.int64)
    count = Variable(tile.start)
    for entry in tile.loop(tile.start, tile.stop):
        place = places.item(entry)
        first = place / (1 << 32) * width
        values = [log.load(entry * width + at) for at in tile.offsets]
        own = [first + at for at in tile.offsets]
        bits = tile.mask_bits(hits.within(tile, values, own, [place & 0xFFFFFFFF]))
        places.store(count.value, place)
        lanes.store(count.value, bits | (entry << 48))
        count.value += (bits > 0).bits()
    return count.value
