"""Reductions that keep or add up a kernel's values."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from dkernel.backend.cpu.code import Variable
from dkernel.backend.cpu.tile import Reduction, Tile
from dkernel.backend.cpu.vector import Value


@dataclass(frozen=True)
class Entries(Reduction):
    """Write the values to `out`, a matrix of rows × `columns` queries."""

    def update(self, tile: Tile) -> int:
        out = tile.array("out")
        columns = tile.integer("columns")
        whole = tile.queries[-1] + tile.lanes <= columns
        for step in tile.steps():
            places = [
                (row * columns + query, value, query)
                for row, values in step
                for query, value in zip(tile.queries, values, strict=True)
            ]
            with tile.builder.if_else(whole.raw, likely=True) as (inside, at_the_edge):
                with inside:
                    for at, value, _ in places:
                        out.store(at, value)
                with at_the_edge:
                    for at, value, query in places:
                        out.store_first(at, value, columns - query)
        return 0


def add_to_totals(
    tile: Tile, sums: list[Variable], name: str = "totals", start: Value | int = 0
) -> None:
    """Add a tile's sums to each query's float64 total, in the array from `start` on."""
    totals = tile.array(name, np.float64)
    for query, total in zip(tile.queries, sums, strict=True):
        totals.store(query + start, totals.load(query + start) + total.value.astype(np.float64))


@dataclass(frozen=True)
class Sums(Reduction):
    """Add each query's values to `totals`: plainly, or times each column of `row_weights`.

    `totals` has a row of `stride` lanes for each such sum. If `mirrored`, the values stand for
    their mirror images in a symmetric matrix too. They are then also added to `row_totals`, times
    `query_weights`, which is laid out as `totals` is. It has a vector for each row and sum, whose
    lanes are summed later.
    """

    mirrored: bool = False
    #: The columns of weights, if there are any.
    columns: int = 0

    def update(self, tile: Tile) -> int:
        count = self.columns or 1
        stride = tile.integer("stride")
        sums = [[Variable(tile.zeros()) for _ in tile.queries] for _ in range(count)]
        for step in tile.steps():
            for (row, values), column in product(step, range(count)):
                at = row * count + column
                for total, value in zip(sums[column], self._down(tile, at, values), strict=True):
                    total.value += value
                if self.mirrored:
                    across = self._across(tile, stride * column, values)
                    row_totals = tile.array("row_totals")
                    row_totals.store(at * tile.lanes, sum(across, row_totals.load(at * tile.lanes)))
        for column, totals in enumerate(sums):
            add_to_totals(tile, totals, start=stride * column)
        return 0

    def _down(self, tile: Tile, at: Value, values: list[Value]) -> list[Value]:
        if not self.columns:
            return values
        weight = tile.array("row_weights").broadcast(at)
        return [value * weight for value in values]

    def _across(self, tile: Tile, start: Value, values: list[Value]) -> list[Value]:
        if not self.columns:
            return values
        weights = (tile.array("query_weights").load(start + query) for query in tile.queries)
        return [value * weight for value, weight in zip(values, weights, strict=True)]
