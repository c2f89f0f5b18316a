"""One tile: some rows against one panel of queries, from geometry to reduction, in registers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir

from dkernel.backend.cpu import machine
from dkernel.backend.cpu.code import Code, Slots, Variable
from dkernel.backend.cpu.geometry import Differences, Geometry
from dkernel.backend.cpu.rounding import RUN
from dkernel.backend.cpu.vector import Value

#: A multiple of every panel's width and of the rows in a step, on every CPU.
GRAIN = 48

#: A profile maps the geometry's value to the kernel's. It may use NumPy's sqrt, abs, minimum and
#: maximum, and `exp2_neg`. Its second argument gives the function's named numbers.
Profile = Callable[[Any, Callable[[str], Any]], Any]
#: The values of one row against a panel: a vector for each of `Tile.queries`.
RowValues = tuple[Value, list[Value]]


def identity(value: Any, number: Callable[[str], Any]) -> Any:
    return value


@dataclass(frozen=True)
class Reduction:
    """A tile's last stage. Its methods run once, to emit code."""

    def update(self, tile: Tile) -> Value | int:
        """Consume `tile.steps()`. The compiled tile returns the result."""
        raise NotImplementedError

    def matters(self, tile: Tile, values: list[Value]) -> list[Value]:
        """Masks of the queries that could be changed by rows no nearer than gives these values."""
        raise NotImplementedError


@dataclass(frozen=True)
class Formula:
    """All that a tile is compiled from. Equal formulas share their machine code."""

    geometry: Geometry
    profile: Profile
    reduction: Reduction
    dtype: np.dtype
    features: int
    #: Rows are skipped by boxes around this many leading coordinates; none for a plain sweep.
    boxed: int = 0
    #: Few queries to a panel, which is slower, but easier to keep from far rows.
    narrow: bool = False
    #: Whether the walk goes along the array `listed`, which holds the numbers of rows.
    listed: bool = False
    cpu: machine.Machine = field(default_factory=lambda: machine.host())

    @property
    def lanes(self) -> int:
        return self.cpu.vector_bytes // self.dtype.itemsize

    @property
    def width(self) -> int:
        """Queries in a panel: as many as leave registers for six rows' sums and their operands."""
        if self.narrow:
            return max(self.lanes, 8)
        if self.cpu.vector_bytes == 64:
            return self.lanes * (1 if self.boxed and self.features <= 8 else 3)
        return self.lanes * self.cpu.registers // 8

    @property
    def step_rows(self) -> int:
        return 8 if self.width == self.lanes else 6


class Tile(Code):
    """The function `(frame, first row, end row, panel)`, as a reduction sees it."""

    def __init__(self, module: ir.Module, name: str, slots: Slots, formula: Formula) -> None:
        super().__init__(module, name, slots, formula.dtype, formula.lanes)
        self.formula = formula
        self.start, self.stop, self.panel = self.parameters
        self.offsets = range(0, formula.width, self.lanes)
        #: The index of the first query in each of the panel's vectors.
        self.queries = [self.panel * formula.width + offset for offset in self.offsets]

    def steps(self) -> Iterator[list[RowValues]]:
        """Loop over the rows, a few at a time and then the last ones singly."""
        for step in self.raw_steps():
            yield [(row, self.finished(values)) for row, values in step]

    def raw_steps(self) -> Iterator[list[RowValues]]:
        """`steps`, short of `finished`."""
        step = self.formula.step_rows
        whole = self.stop - (self.stop - self.start) % step
        for first in self.loop(self.start, whole, step):
            yield self._values(first, step)
        for first in self.loop(whole, self.stop):
            yield self._values(first, 1)

    def finished(self, values: list[Value]) -> list[Value]:
        geometry = self.formula.geometry
        profile = self.formula.profile
        pairs = zip(values, self.queries, strict=True)
        return [profile(geometry.for_query(self, *pair), self.number) for pair in pairs]

    def mask_bits(self, masks: list[Value]) -> Value:
        """An integer with a bit for each query of the panel."""
        shifted = (mask.bits() << at for mask, at in zip(masks, self.offsets, strict=True))
        return reduce(operator.or_, shifted)

    def _values(self, first: Value, count: int) -> list[RowValues]:
        geometry = self.formula.geometry
        features = self.formula.features
        rows = [first + row for row in range(count)]
        origins = [(first * features, row * features) for row in range(count)]
        if self.formula.listed:
            rows = [self.array("listed", np.int32).item(at).astype(np.int64) for at in rows]
            origins = [(row * features, 0) for row in rows]
        runs = features // RUN if features > RUN and geometry.items is None else 0
        if runs:
            totals = [Variable(self.zeros()) for _ in range(count * len(self.queries))]
            for start in self.loop(0, runs * RUN, RUN):
                self._accumulate(totals, self._sums(origins, start, RUN))
            if features % RUN:
                self._accumulate(totals, self._sums(origins, runs * RUN, features % RUN))
            sums = iter([total.value for total in totals])
        else:
            sums = iter(self._sums(origins, 0, features))
        return [
            (row, [geometry.for_row(self, next(sums), row) for _ in self.queries]) for row in rows
        ]

    def _accumulate(self, totals: list[Variable], terms: Any) -> None:
        for total, term in zip(totals, terms, strict=True):
            total.value = self.formula.geometry.add(total.value, term)

    def _sums(
        self, origins: list[tuple[Value, int]], start: Value | int, length: int
    ) -> list[Value]:
        """Over `length` features from `start`, for some rows against each vector of queries.

        Each row starts at the sum of its pair of `origins`.
        """
        geometry = self.formula.geometry
        features = self.formula.features
        width = self.formula.width
        rows, panels = (self.array(name, geometry.items) for name in geometry.arrays)
        panel_origin = self.panel * (features * width)

        def operands(base: Value | int, ahead: int) -> Iterator[tuple[Value, Value]]:
            # Constants are added last, so that they become part of the addresses.
            panel_at = panel_origin + base * width
            ys = [panels.load(panel_at + (ahead * width + at)) for at in self.offsets]
            for origin, constant in origins:
                x = rows.broadcast(origin + base + (constant + ahead))
                yield from ((x, y) for y in ys)

        totals = [Variable(geometry.term(*pair)) for pair in operands(start, 0)]

        def add_terms(base: Value | int, ahead: int) -> None:
            for total, pair in zip(totals, operands(base, ahead), strict=True):
                total.value = geometry.add_term(total.value, *pair)

        unroll = geometry.unroll if len(origins) > 1 else 1
        singles = 1 + (length - 1) % unroll
        for ahead in range(1, singles):
            add_terms(start, ahead)
        if length > singles:
            for base in self.loop(start + singles, start + length, unroll):
                for ahead in range(unroll):
                    add_terms(base, ahead)
        return [total.value for total in totals]


def emit_reach(tile: Tile) -> Value:
    """The function `(frame, node, _, panel)`: which queries must look into a node's box.

    It returns a bit for each. If any of them lie inside the box, only those are set.
    """
    formula = tile.formula
    node = tile.start
    geometry = formula.geometry if isinstance(formula.geometry, Differences) else Differences()
    boxes = tile.array("boxes")
    outlines = tile.array("outlines")
    gaps = [Variable(tile.zeros()) for _ in tile.queries]
    for feature in tile.loop(0, formula.boxed):
        low = boxes.broadcast(node * (2 * formula.boxed) + feature)
        high = boxes.broadcast(node * (2 * formula.boxed) + feature + formula.boxed)
        for gap, offset in zip(gaps, tile.offsets, strict=True):
            y = outlines.load((tile.panel * formula.boxed + feature) * formula.width + offset)
            nearest: Any = np.minimum(np.maximum(y, low), high)
            gap.value = geometry.add(gap.value, geometry.term(nearest, y))
    values = [formula.profile(gap.value * tile.number("scale"), tile.number) for gap in gaps]
    needed = tile.mask_bits(formula.reduction.matters(tile, values))
    inside = needed & tile.mask_bits([gap.value.equals(0) for gap in gaps])
    return (inside > 0).choose(inside, needed)
