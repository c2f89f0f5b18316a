"""The nearest-neighbour estimate: k samples' share over the volume of the ball that holds them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkernel.backend.arrays import magnitudes
from dkernel.backend.cpu.geometry import Differences
from dkernel.backend.cpu.tile import Formula, identity
from dkernel.backend.cpu.windows import NearestDistinct
from dkernel.density.blocks import INDEXED_QUERIES
from dkernel.density.frames import Frame, Whitening, local_order
from dkernel.density.windows import log_ball
from dkernel.engine.blocks import Block, References
from dkernel.engine.pairs import Reduction, all_pairs
from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows, like
from dkernel.errors import InputError
from dkernel.neighbors.nearest import Neighbors
from dkernel.neighbors.search import Searcher


def _radii(neighbors: Neighbors) -> tuple[np.ndarray, ...]:
    return (neighbors.distances[:, -1].astype(np.float64),)


def _nearest_distinct(queries: np.ndarray, rows: np.ndarray, power: float = 2) -> np.ndarray:
    """(copies, the least `Differences(power)` above zero, the rows at it) × queries."""
    features, unchanged = rows.shape[1], Whitening(np.ones((1, rows.shape[1])))
    frame = Frame(unchanged, rows, None, None, np.float64, len(queries) >= INDEXED_QUERIES)
    boxed = features if frame.tree else 0
    formula = Formula(Differences(power), identity, NearestDistinct(), frame.dtype, features, boxed)
    state = np.zeros((3, -(-len(queries) // formula.width) * formula.width))
    state[1] = np.finfo(np.float64).max
    frame.sweep(formula, queries, None, 1.0, copies=state[0], least=state[1], ties=state[2])
    return state[:, : len(queries)]


def _require_range(queries: np.ndarray, rows: np.ndarray) -> None:
    """Squares must tell the nearest distinct row from a copy, and from no row at all."""
    if all(least > 1e-130 and most < 1e140 for least, most in map(magnitudes, (queries, rows))):
        return
    _, gaps, ties = _nearest_distinct(queries, rows, np.inf)
    if ((ties > 0) & ((gaps < 1e-150) | (gaps > 1e150))).any():
        raise InputError(
            "The squared distance from a repeated point to the nearest other leaves float64's "
            "range. Scale the features toward 1, or round values that are nearly zero."
        )


def _nearer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    least = np.minimum(first[1], second[1])
    ties = first[2] * (first[1] == least) + second[2] * (second[1] == least)
    return np.stack([first[0] + second[0], least, ties])


@dataclass(frozen=True)
class _Balls(Reduction):
    """Queries are [points, radii]. Only those of radius zero meet the rows again.

    A state is (the radii, what `_nearest_distinct` gives for the zeros among them).
    """

    k: int
    features: int
    count: int
    on_itself: bool

    def start(self, strip: Block) -> Any:
        radii = strip.arrays[1]
        return radii, np.tile([[0], [np.inf], [0]], np.count_nonzero(radii == 0))

    def needs(self, state: Any, strip: Block, rows: tuple[int, int]) -> bool:
        return bool(state[1].size)

    def update(self, state: Any, strip: Block, block: Block) -> Any:
        (points, radii), (rows,) = strip.arrays, block.arrays
        points, kinds = np.unique(points[radii == 0].astype(float), axis=0, return_inverse=True)
        order = local_order(points)
        _require_range(points[order], rows)
        found = _nearest_distinct(points[order], rows)[:, np.argsort(order)[kinds]]
        return radii, _nearer(state[1], found)

    def merge(self, first: Any, second: Any) -> Any:
        return first[0], _nearer(first[1], second[1])

    def finish(self, partial: Any) -> tuple[np.ndarray, ...]:
        radii, (copies, least, ties) = partial
        grown, inside, radii = radii == 0, np.full(len(radii), float(self.k)), radii.copy()
        # If every sample coincides with the query, nothing gives a scale.
        radii[grown] = np.where(ties > 0, np.sqrt(least), 1)
        inside[grown] = copies + ties - self.on_itself
        constant = log_ball(self.features) + math.log(self.count - self.on_itself)
        return (np.log(inside) - self.features * np.log(radii) - constant,)


def log_densities(searcher: Searcher, queries: Rows | None, k: int) -> Rows:
    """Without queries, each row's with that row left out."""
    points, result = searcher.points, [like(np.float64)]
    (radii,) = searcher.nearest(queries, k, _radii, result, "density")
    job = _Balls(k, points.shape[1], len(points), queries is None)
    sides = [persist(points) if queries is None else queries, radii]
    state = 64 * (points.width + 2)
    (logs,) = all_pairs("grow-balls", job, sides, References([points]), result, 100, state)
    return logs
