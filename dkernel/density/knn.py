"""The k-nearest-neighbour density: k samples' share over the volume of the ball that holds them."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dkernel.backend.arrays import magnitudes
from dkernel.backend.sharing import Share, serially
from dkernel.backend.windows import Distinct, KSmallest, nearest_distinct
from dkernel.density.sample import Sample
from dkernel.density.shapes import log_ball
from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.engine.blocks import Block, References
from dkernel.engine.limits import Span
from dkernel.engine.pairs import Reduction, all_pairs
from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows, like
from dkernel.errors import InputError
from dkernel.matrices import tall
from dkernel.neighbors.nearest import Neighbors
from dkernel.neighbors.search import Searcher

#: With more features, or with so few neighbours and more than three, the search for neighbours is
#: faster than selecting distances alone.
_MOST_SELECTED_FEATURES, _FEWEST_SELECTED = 12, 64


def _radii(neighbors: Neighbors) -> tuple[np.ndarray, ...]:
    return (neighbors.distances[:, -1].astype(np.float64),)


def _index(unit: float, k: int, share: Share, first: int, rows: np.ndarray) -> KSmallest:
    return KSmallest(np.divide(rows, unit, dtype=np.float64), k, share)


@dataclass(frozen=True)
class _KthDistance(Reduction):
    """A state is each query's k least squared distances, in a `unit` that is a power of two."""

    k: int
    unit: float

    def prepare(self, strip: Block) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.divide(strip.arrays[0], self.unit, dtype=np.float64)

    def start(self, strip: np.ndarray) -> np.ndarray:
        return np.full((len(strip), self.k), np.inf)

    def update(self, state: np.ndarray, strip: np.ndarray, block: KSmallest) -> np.ndarray:
        block.offer(strip, state)
        return state

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.partition(np.hstack([first, second]), self.k - 1)[:, : self.k]

    def finish(self, state: np.ndarray) -> tuple[np.ndarray, ...]:
        squares = state.max(axis=1)
        if ((squares > 0) & ((squares < 1e-300) | (squares == np.inf))).any():
            raise InputError(
                "A squared distance, over the square of the samples' size, leaves float64's range. "
                "Leave out gross outliers, or round values that are nearly zero."
            )
        return (np.sqrt(squares) * self.unit,)


def _require_range(queries: np.ndarray, rows: np.ndarray) -> None:
    """Squares must tell the nearest distinct row from a copy, and from no row at all."""
    if all(least > 1e-130 and most < 1e140 for least, most in map(magnitudes, (queries, rows))):
        return
    _, gaps, ties = nearest_distinct(queries, rows, np.inf)
    if ((ties > 0) & ((gaps < 1e-150) | (gaps > 1e150))).any():
        raise InputError(
            "The squared distance from a repeated point to the nearest other leaves float64's "
            "range. Scale the features toward 1, or round values that are nearly zero."
        )


class _Strip(NamedTuple):
    radii: np.ndarray
    #: The distinct queries whose radius is zero, and which of them each such query is.
    points: np.ndarray
    kinds: np.ndarray


class _Balls(NamedTuple):
    radii: np.ndarray
    #: For the queries whose radius is zero.
    nearest: Distinct


@dataclass(frozen=True)
class _GrowEmptyBalls(Reduction):
    """Queries are [points, radii]. Only those of radius zero meet the rows again."""

    k: int
    features: int
    count: int
    on_itself: bool

    def prepare(self, strip: Block) -> _Strip:
        points, radii = strip.arrays
        repeated = points[radii == 0].astype(np.float64)
        return _Strip(radii, *np.unique(repeated, axis=0, return_inverse=True))

    def start(self, strip: _Strip) -> _Balls:
        zeros = np.zeros(len(strip.kinds))
        return _Balls(strip.radii, Distinct(zeros, np.full_like(zeros, np.inf), zeros))

    def needs(self, state: _Balls, strip: _Strip, rows: Span) -> bool:
        return len(strip.points) > 0

    def update(self, state: _Balls, strip: _Strip, block: Block) -> _Balls:
        (rows,) = block.arrays
        _require_range(strip.points, rows)
        found = Distinct(*(each[strip.kinds] for each in nearest_distinct(strip.points, rows)))
        return self.merge(state, _Balls(strip.radii, found))

    def merge(self, first: _Balls, second: _Balls) -> _Balls:
        a = first.nearest
        b = second.nearest
        least = np.minimum(a.least, b.least)
        ties = np.where(a.least == least, a.ties, 0) + np.where(b.least == least, b.ties, 0)
        return _Balls(first.radii, Distinct(a.copies + b.copies, least, ties))

    def finish(self, state: _Balls) -> tuple[np.ndarray, ...]:
        copies, least, ties = state.nearest
        left_out = 1 if self.on_itself else 0
        grown = state.radii == 0
        radii = state.radii.copy()
        # If every sample coincides with the query, nothing gives a scale.
        radii[grown] = np.where(ties > 0, np.sqrt(least), 1)
        inside = np.full(len(radii), float(self.k))
        inside[grown] = copies + ties - left_out
        constant = log_ball(self.features) + math.log(self.count - left_out)
        return (np.log(inside) - self.features * np.log(radii) - constant,)


class KNNDensity:
    """log k / (N V). A ball of radius zero grows to the nearest distinct sample."""

    def __init__(self, sample: Sample, k: int) -> None:
        self.sample = sample
        self.k = k
        self._searcher: Searcher | None = None
        features = sample.features
        if features > _MOST_SELECTED_FEATURES or (features > 3 and k < _FEWEST_SELECTED):
            sample.check()
            self._searcher = Searcher(sample.points)
            return
        largest = tall.largest_entry(sample.inputs[0])
        self._unit = math.ldexp(0.5, math.frexp(largest)[1])
        alone = sample.count <= limits.block_rows(features)
        index = partial(_index, self._unit, k, partial(in_bands, "index") if alone else serially)
        self._references = References(sample.inputs, index, work=40 * features + 400)

    def _kth_distances(self, queries: Rows | None) -> Rows:
        result = [like(np.float64)]
        if self._searcher:
            return self._searcher.nearest(queries, self.k, _radii, result, "density")[0]
        count, features = self.sample.points.shape
        k = self.k
        if queries is None:  # each row is its own nearest
            if k == count:
                raise InputError(
                    f"n_neighbors is {k}, but there are only {k - 1} other rows to choose from "
                    f"(n_samples = {count}). Ask for fewer."
                )
            queries = self.sample.inputs[0]
            k += 1
        work = min(count, (k + 50) * 2 ** (features / 2 + 1)) * (features + 20)
        reduction = _KthDistance(k, self._unit)
        return all_pairs("density", reduction, [queries], self._references, result, work, 32 * k)[0]

    def log_densities(self, queries: Rows | None) -> Rows:
        points = self.sample.points
        count, features = points.shape
        result = [like(np.float64)]
        radii = self._kth_distances(queries)
        reduction = _GrowEmptyBalls(self.k, features, count, queries is None)
        sides = [persist(points) if queries is None else queries, radii]
        state = 64 * (features + 2)
        return all_pairs("grow-balls", reduction, sides, References([points]), result, 100, state)[
            0
        ]
