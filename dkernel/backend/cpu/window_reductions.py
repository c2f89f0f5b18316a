"""Reductions that add up windows: smooth ones far into their tails, bounded ones up to an edge."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dkernel.backend.cpu.code import Variable
from dkernel.backend.cpu.reductions import add_to_totals
from dkernel.backend.cpu.tile import Reduction, Tile
from dkernel.backend.cpu.vector import Value, exp2_neg

#: A term is at most 2 to this power, so that a run's sum cannot overflow float32.
_HEADROOM = 64
#: No row in a box comes out nearer than the box by more than this factor: rounding is monotonic,
#: but the two sums may be fused differently.
_BOX_SLACK = 1.00001
#: cos(π √t / 2) / (1 − t) to float64's precision on [0, 1], highest power first.
_COSINE = np.cumsum([(-(math.pi**2) / 4) ** k / math.factorial(2 * k) for k in range(11)])[::-1]

#: The shapes serve traced vectors and NumPy's arrays alike.
Numbers = TypeVar("Numbers", Value, np.ndarray)


def root(value: Value, number: Callable[[str], Value]) -> Value:
    return np.sqrt(value)


# The shapes of bounded windows, from t = (distance / radius)² and 1 − t. No slope in t is above 2
# in size, except the cone's near its tip.


def parabola(t: Numbers, rest: Numbers) -> Numbers:
    return rest


def cone(t: Numbers, rest: Numbers) -> Numbers:
    return rest / (np.sqrt(t) + 1)


def arch(t: Numbers, rest: Numbers) -> Numbers:
    return reduce(lambda total, coefficient: t * total + coefficient, _COSINE.tolist()) * rest


@dataclass(frozen=True)
class WindowShape:
    """A function of the distance r from a sample, in units of the window's radius."""

    #: exp(−rᵖ/p) for a p of 1 or 2; zero for a window that ends at r = 1.
    decay: int = 0
    #: The height of a bounded window that is not flat.
    shape: Callable | None = None
    #: Whether r is the largest coordinate.
    cube: bool = False

    @property
    def flat(self) -> bool:
        return not self.decay and not self.shape

    @property
    def power(self) -> int:
        """The power of the distance that its tiles work with."""
        return 1 if self.cube or self.decay == 1 else 2

    @property
    def smooth_peak(self) -> bool:
        """Whether it is a smooth function of r² near zero."""
        return self.decay != 1 and self.shape is not cone and not self.cube


def _loaded(tile: Tile, name: str, dtype: DTypeLike | None = None) -> list[Value]:
    return [tile.array(name, dtype).load(query) for query in tile.queries]


@dataclass(frozen=True)
class WindowReduction(Reduction):
    weighted: bool = False
    #: Whether each query leaves out the row at the position that `own` gives for it.
    leave_out: bool = False
    #: Whether each row's values are multiplied by its entry in `rates`, to widen its window.
    #: `node_rates` then has the least of each node of the tree.
    adaptive: bool = False

    def terms(self, tile: Tile) -> Iterator[tuple[int, Value, Value | None]]:
        """(which vector of queries, its values, the row's weight). What is left out is infinite."""
        for step in tile.steps():
            for row, values in step:
                weight = tile.array("weights").broadcast(row) if self.weighted else None
                for at, value in enumerate(values):
                    if self.leave_out:  # a block's positions are exact in float32
                        own = tile.array("own").load(tile.queries[at])
                        omitted = own.equals(row.astype(tile.dtype).splat(tile.lanes))
                        value = omitted.choose(value.like(np.inf), value)
                    if self.adaptive:
                        value = value * tile.array("rates").broadcast(row)
                    yield at, value, weight

    def widened(self, tile: Tile, values: list[Value]) -> list[Value]:
        """A node's values, for the widest window in it."""
        if not self.adaptive:
            return values
        return [value * tile.array("node_rates").broadcast(tile.start) for value in values]


@dataclass(frozen=True)
class LogSumExp(WindowReduction):
    """Each query's sum of 2^−(value + weight), held as `totals` × 2^−`shifts`, so none underflows.

    `weights` are −log₂ of weight × peak, both at most 1. Shifts start out huge. A run of rows that
    is far nearer than its query's shift lowers the shift, and is added up again.
    """

    def update(self, tile: Tile) -> int:
        pending = Variable(tile.index(1))
        for _ in tile.loop(0, 2):
            with tile.when(pending.value > 0):
                shifts = _loaded(tile, "shifts")
                sums = [Variable(tile.zeros()) for _ in shifts]
                least = [Variable(shift) for shift in shifts]
                for at, value, weight in self.terms(tile):
                    value = value if weight is None else value + weight
                    least[at].value = np.minimum(value, least[at].value)
                    # Not fused with the product before it: the nearest row must give exactly 0.
                    exponent = value.new(tile.builder.fsub(value.raw, shifts[at].raw))
                    sums[at].value += exp2_neg(exponent, rough=True)
                drops = [shift - low.value for shift, low in zip(shifts, least, strict=True)]
                pending.value = tile.mask_bits([drop > _HEADROOM for drop in drops])
                with tile.builder.if_else((pending.value > 0).raw, likely=False) as (again, done):
                    with again:
                        totals = tile.array("totals", np.float64)
                        for query, low, drop in zip(tile.queries, least, drops, strict=True):
                            tile.array("shifts").store(query, low.value)
                            shrunk = totals.load(query) * exp2_neg(drop.astype(np.float64))
                            totals.store(query, shrunk)
                    with done:
                        add_to_totals(tile, sums)
        return 0

    def matters(self, tile: Tile, values: list[Value]) -> list[Value]:
        """All that is skipped comes to less than `share` × the rows' weight × the total."""
        values = self.widened(tile, values)
        if self.adaptive:
            values = [value + tile.array("node_drops").broadcast(tile.start) for value in values]
        shifts = _loaded(tile, "shifts")
        totals = _loaded(tile, "totals", np.float64)
        share = tile.array("share", np.float64).broadcast(0)
        return [
            exp2_neg(np.maximum(value - shift, -_HEADROOM)).astype(np.float64) >= total * share
            for value, shift, total in zip(values, shifts, totals, strict=True)
        ]


@dataclass(frozen=True)
class BoundedSum(WindowReduction):
    """`totals` of the window over values up to `inner`, and `counts` of rows up to `outer`.

    The two lie on either side of the window's `edge`, as far from it as rounding could move a
    row. So `counts` shows how far off `totals` may be.
    """

    #: None for a flat window.
    shape: Callable | None = None

    def update(self, tile: Tile) -> int:
        inner = _loaded(tile, "inner")
        outer = _loaded(tile, "outer")
        sums = [Variable(tile.zeros()) for _ in tile.queries]
        counts = [Variable(tile.zeros()) for _ in tile.queries]
        for at, value, weight in self.terms(tile):
            height = weight = value.like(1) if weight is None else weight
            if self.shape:
                inverse = tile.number("inverse_edge")
                rest = (tile.number("edge") - value) * inverse
                height = self.shape(value * inverse, rest) * weight
            sums[at].value += (value <= inner[at]).choose(height, 0)
            counts[at].value += (value <= outer[at]).choose(weight, 0)
        add_to_totals(tile, sums)
        add_to_totals(tile, counts, "counts")
        return 0

    def matters(self, tile: Tile, values: list[Value]) -> list[Value]:
        values = self.widened(tile, values)
        limits = _loaded(tile, "outer")
        return [value <= outer * _BOX_SLACK for value, outer in zip(values, limits, strict=True)]


@dataclass(frozen=True)
class NearestDistinct(Reduction):
    """Each query's `copies`, its `least` value above zero, and the `ties` at that value."""

    def update(self, tile: Tile) -> int:
        names = "copies", "least", "ties"
        states = [list(map(Variable, _loaded(tile, name))) for name in names]
        for step in tile.steps():
            for _, values in step:
                for value, copies, least, ties in zip(values, *states, strict=True):
                    one = value.like(1)
                    apart = (value > 0).choose(value, np.inf)
                    copies.value += value.equals(0).choose(one, 0)
                    tied = ties.value + apart.equals(least.value).choose(one, 0)
                    ties.value = (apart < least.value).choose(one, tied)
                    least.value = np.minimum(apart, least.value)
        for name, variables in zip(names, states, strict=True):
            for query, variable in zip(tile.queries, variables, strict=True):
                tile.array(name).store(query, variable.value)
        return 0

    def matters(self, tile: Tile, values: list[Value]) -> list[Value]:
        limits = _loaded(tile, "least")
        return [value <= least * _BOX_SLACK for value, least in zip(values, limits, strict=True)]
