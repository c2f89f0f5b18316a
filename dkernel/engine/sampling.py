"""Choosing rows by a weight for each, without bringing the weights together."""

from functools import partial

import numpy as np

from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import Positions, Rows, like, view_rows

#: Values that agree in this many leading bits, about 11 digits, count as equal.
_BITS = 36


def _block_total(weights: np.ndarray, positions: np.ndarray) -> list[tuple[int, float]]:
    return [(positions[0], weights.sum())]


def _locate(
    starts: np.ndarray,
    edges: np.ndarray,
    marks: np.ndarray,
    weights: np.ndarray,
    positions: np.ndarray,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows of one block at which the running total of all weights passes the sorted marks."""
    block = np.searchsorted(starts, positions[0])
    first, last = np.searchsorted(marks, edges[block : block + 2])
    if first == last:
        return []
    running = np.cumsum(weights)
    rows = np.searchsorted(running, marks[first:last] - edges[block], "right")
    rows = np.minimum(rows, np.searchsorted(running, running[-1]))  # sums differ by rounding
    return [(positions[rows], weights[rows])]


def _blend(first: float, second: float, weights: np.ndarray, others: np.ndarray) -> np.ndarray:
    return first * weights + second * others


class WeightedSampler:
    """Draws rows in proportion to their weights, which are cheap to read and not negative."""

    def __init__(self, weights: Rows) -> None:
        self.weights = weights
        self._inputs = weights, Positions(len(weights))
        starts, totals = zip(*reduce_rows("total", _block_total, *self._inputs), strict=True)
        self._starts = np.array(starts)
        self._edges = np.cumsum([0, *totals])
        self.total = float(self._edges[-1])

    def blended(self, other: "WeightedSampler", share: float) -> "WeightedSampler":
        """Makes a share of its draws as the other does. Its weights add up to 1."""
        share = share if self.total else 1
        blend = partial(_blend, (1 - share) / (self.total or 1), share / other.total)
        return WeightedSampler(view_rows(blend, self.weights, other.weights, like=like(np.float64)))

    def at(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and their weights, at which the running total passes some shares of it."""
        order = np.argsort(shares)
        marks = np.minimum(shares[order] * self.total, np.nextafter(self.total, 0))
        locate = partial(_locate, self._starts, self._edges, marks)
        found = reduce_rows("draw", locate, *self._inputs, work=40)
        rows = np.empty(len(shares), np.int64)
        weights = np.empty(len(shares))
        rows[order], weights[order] = map(np.concatenate, zip(*found, strict=True))
        return rows, weights

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent draws: the rows, and their weights."""
        return self.at(rng.random(count))


def coarse(values: np.ndarray) -> np.ndarray:
    """Values without the last bits, in which sums differ by the order of their terms."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.round(np.ldexp(fractions, _BITS)), exponents - _BITS)


def _leading(count: int, values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-coarse(values), kind="stable")[:count]
    return values[order], rows[order]


def _leading_of_both(count: int, first: tuple, second: tuple) -> tuple[np.ndarray, np.ndarray]:
    return _leading(count, *map(np.concatenate, zip(first, second, strict=True)))


def largest(weights: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of largest weight, and their weights. Among equals, lower rows come first."""
    inputs = (weights, Positions(len(weights)))
    merge = partial(_leading_of_both, count)
    return reduce_rows("largest", partial(_leading, count), *inputs, merge=merge, work=500)[::-1]
