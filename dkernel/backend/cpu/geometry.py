"""Geometry, a tile's first stage: a distance or a product for each pair of a row and a query.

Rows lie as the user has them, one after another. Queries lie in panels, a feature after another,
so that a vector holds one feature of several queries.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dkernel.backend.cpu.code import Code
from dkernel.backend.cpu.vector import Value, call_intrinsic


@dataclass(frozen=True)
class Geometry:
    """Inner products. Subclasses replace the steps that differ."""

    #: The names of the arrays of rows and of panels.
    arrays = ("rows", "panels")
    #: The type of their items, if not the tile's own.
    items: ClassVar[Any] = None
    #: The features in one turn of the innermost loop.
    unroll = 4

    def term(self, x: Value, y: Value) -> Value:
        return x * y

    def add(self, total: Value, term: Value) -> Value:
        return total + term

    def add_term(self, total: Value, x: Value, y: Value) -> Value:
        return self.add(total, self.term(x, y))

    def for_row(self, code: Code, total: Value, row: Value) -> Value:
        return total

    def for_query(self, code: Code, total: Value, query: Value) -> Value:
        """The last step. It keeps the order of a query's values."""
        return total


@dataclass(frozen=True)
class Differences(Geometry):
    """Σ|x − y|ᵖ, or the largest |x − y|, times the argument `scale`. Nothing cancels."""

    power: float = 2

    def term(self, x: Value, y: Value) -> Value:
        if self.power == 2:
            return (y - x) ** 2
        return abs(y - x) ** (1 if self.power == np.inf else self.power)

    def add(self, total: Value, term: Value) -> Value:
        return np.maximum(total, term) if self.power == np.inf else total + term

    def for_query(self, code: Code, total: Value, query: Value) -> Value:
        return total * code.number("scale")


@dataclass(frozen=True)
class Expansion(Geometry):
    """|x|² + |y|² − 2x·y: half the work of differences, but it cancels far from the origin.

    Its rows are centred and scaled already, and its panels multiplied by −2 as well.
    """

    arrays = ("centred_rows", "centred_panels")

    def for_row(self, code: Code, total: Value, row: Value) -> Value:
        return total + code.array("row_norms", self.items).broadcast(row)

    def for_query(self, code: Code, total: Value, query: Value) -> Value:
        return (total + code.array("query_norms", self.items).load(query)).astype(code.dtype)


@dataclass(frozen=True)
class IntegerExpansion(Expansion):
    """The expansion on 16-bit integers, two features to a lane: twice the speed of float32.

    It is exact while the result is below 2³¹, even if sums wrap around on the way.
    """

    items = np.int32
    # LLVM regroups unrolled integer sums until they no longer fit the registers.
    unroll = 1

    def term(self, x: Value, y: Value) -> Value:
        # LLVM knows this pattern as one instruction (pmaddwd).
        products = x.view(np.int16).astype(np.int32) * y.view(np.int16).astype(np.int32)
        even, odd = (list(range(first, 2 * x.lanes, 2)) for first in (0, 1))
        return products.pick(even) + products.pick(odd)


@dataclass(frozen=True)
class ByteExpansion(IntegerExpansion):
    """The expansion on bytes, four features to a lane: twice as fast again.

    The instruction wants one side signed, so rows hold x − 128. To make up for that, a query's
    norm is |y|² − 256 Σy.
    """

    def term(self, x: Value, y: Value) -> Value:
        return self.add_term(x.like(0), x, y)

    def add_term(self, total: Value, x: Value, y: Value) -> Value:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * x.lanes}"
        return x.new(call_intrinsic(x.builder, name, x.raw.type, total.raw, y.raw, x.raw))

    def for_row(self, code: Code, total: Value, row: Value) -> Value:
        return code.array("row_norms", self.items).broadcast(row) - total - total
