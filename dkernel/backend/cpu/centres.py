"""Each point's nearest centres, by a filter's values alone. Choosing cells needs no more."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from dkernel.backend.cpu.code import Variable
from dkernel.backend.cpu.filters import Filter
from dkernel.backend.cpu.panels import aligned
from dkernel.backend.cpu.program import bind
from dkernel.backend.cpu.tile import GRAIN, Formula, Reduction, Tile, identity
from dkernel.backend.cpu.vector import Value
from dkernel.backend.cpu.walk import WHOLE, plain_route, sweep
from dkernel.backend.sharing import Share, fill_rows

#: Points that stay in the cache between their encoding and their sweep.
_PIECE = 32 * GRAIN
_minimum: Any = np.minimum
_maximum: Any = np.maximum


def _integers(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


@dataclass(frozen=True)
class Least(Reduction):
    """Each query's smallest values in order, with their rows' numbers in place of the lowest bits.

    Floats that are not negative are in the order of their bits, so these sort as integers.
    """

    def update(self, tile: Tile) -> int:
        integers = _integers(tile.dtype)
        least = tile.array("least", integers)
        numbers = tile.array("numbers", integers)
        width = tile.formula.width
        size = tile.integer("ranks") * width
        for step in tile.steps():
            mask = tile.array("mask", integers).broadcast(0)
            tagged = [
                [(value.view(integers) & mask) | numbers.broadcast(row) for value in values]
                for row, values in step
            ]
            for offset, column in zip(tile.offsets, zip(*tagged, strict=True), strict=True):
                first = tile.panel * size + offset
                last = least.load(first + size - width)
                with tile.when((reduce(_minimum, column) < last).bits() > 0):
                    moving = [Variable(value) for value in column]
                    for at in tile.loop(first, first + size, width):
                        least.store(at, _exchange(least.load(at), moving))
        return 0


def _exchange(kept: Value, moving: list[Variable]) -> Value:
    """The least of them all. The others move on, down the ranks."""
    for each in moving:
        kept, each.value = _minimum(kept, each.value), _maximum(kept, each.value)
    return kept


class Centres:
    """Some centres among the rows that a filter was made for."""

    def __init__(self, sieve: Filter, centres: np.ndarray) -> None:
        self.count = len(centres)
        self._sieve = sieve
        self._arrays = sieve.encode_rows(centres)

    def nearest(self, points: np.ndarray, ranks: int, share: Share) -> np.ndarray:
        """So many centres for each point within the filter's reach, nearest first."""

        def fill(some: np.ndarray, out: np.ndarray) -> None:
            for start in range(0, len(some), _PIECE):
                out[start : start + _PIECE] = self._sweep(
                    some[start : start + _PIECE], out.shape[1]
                )

        shape = (min(ranks, self.count),)
        return fill_rows(share, fill, points, (shape, np.int32), work=self.count * points.shape[1])[
            0
        ]

    def _sweep(self, points: np.ndarray, ranks: int) -> np.ndarray:
        sieve = self._sieve
        words = self._arrays[sieve.geometry.arrays[0]].shape[1]
        formula = Formula(sieve.geometry, identity, Least(), np.dtype(sieve.dtype), words)
        route = plain_route(formula, self.count, len(points))
        integers = _integers(formula.dtype)
        least = aligned((route.panels, ranks, route.width), integers)
        least[:] = np.iinfo(integers).max
        tags = 1 << self.count.bit_length()
        arguments = {
            **self._arrays,
            **sieve.query_arrays(sieve.encode(points), np.arange(len(points)), route.width),
            "scale": 1.0,
            "least": least,
            "ranks": ranks,
            "numbers": np.arange(self.count, dtype=integers),
            "mask": np.array([-tags], integers),
        }
        sweep(route, bind(formula, arguments), np.ones(route.panels, bool), WHOLE)
        return (least & tags - 1).transpose(0, 2, 1).reshape(-1, ranks)[: len(points)]
