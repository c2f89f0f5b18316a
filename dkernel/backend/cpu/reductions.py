"""Reductions that keep or add up a kernel's values."""

from dataclasses import dataclass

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


def add_to_totals(tile: Tile, sums: list[Variable], name: str = "totals") -> None:
    """Add a tile's sums to each query's float64 total."""
    totals = tile.array(name, np.float64)
    for query, total in zip(tile.queries, sums, strict=True):
        totals.store(query, totals.load(query) + total.value.astype(np.float64))


@dataclass(frozen=True)
class Sums(Reduction):
    """Add each query's values to `totals`.

    If `mirrored`, the values stand for their mirror images in a symmetric matrix too, and are
    added to `row_totals` as well. That has a vector for each row, whose lanes are summed later.
    """

    mirrored: bool = False

    def update(self, tile: Tile) -> int:
        sums = [Variable(tile.zeros()) for _ in tile.queries]
        for step in tile.steps():
            for row, values in step:
                for total, value in zip(sums, values, strict=True):
                    total.value += value
                if self.mirrored:
                    self._mirror(tile, row * tile.lanes, values)
        add_to_totals(tile, sums)
        return 0

    def _mirror(self, tile: Tile, at: Value, values: list[Value]) -> None:
        row_totals = tile.array("row_totals")
        row_totals.store(at, sum(values, row_totals.load(at)))
