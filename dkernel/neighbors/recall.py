"""Searches that give up a chosen share of the true neighbours, and the measure of that share.

Rows lie in k-means cells, and a query probes the nearest few. An exact search of a sample of the
queries shows how many probes each of its true neighbours needs, and so how many reach the recall.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import NamedTuple

import numpy as np

from dkernel.backend.search import CellIndex, TopK, cell_count
from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.engine.blocks import References
from dkernel.engine.pairs import all_pairs
from dkernel.engine.passes import sample
from dkernel.engine.readers import Array
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like
from dkernel.errors import InputError
from dkernel.neighbors.blocks import IndexedBlock
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.nearest import Nearest, Neighbors
from dkernel.parameters import number

#: The queries that are searched exactly. At a recall of 0.95 their mean is within about 0.003.
SAMPLE = 1000
#: Beyond this share of the cells, probing is no faster than an exact search.
MOST_PROBED = 1 / 6
#: Hardly any search falls further short of the recall that was asked for.
_SHORTFALL = 0.005


class Recall(NamedTuple):
    """The share of the true neighbours that a search finds.

    Attributes
    ----------
    value : float
        As measured on a sample of the queries.
    low, high : float
        A 95% interval for its value over all the queries.
    """

    value: float
    low: float
    high: float


def checked_recall(recall: object) -> float:
    value = number("recall", recall)
    if value > 1:
        raise InputError(f"recall is a share, above 0 and at most 1, not {recall!r}.")
    return value


def could_pay(queries: int, rows: int, k: int) -> bool:
    """Whether cells could repay their cost: each row meets every centre, and so does the sample."""
    cells = cell_count(rows)
    return queries >= 6 * (cells + SAMPLE) and 4 * k <= rows * MOST_PROBED and rows >= 8 * SAMPLE


def cell_block(
    metric: Metric,
    shared: bool,
    first: int,
    points: Array,
    positions: np.ndarray,
    *carried: np.ndarray,
) -> IndexedBlock:
    """`index_block` with k-means cells."""
    options = [partial(in_bands, "index")] if shared else []
    return IndexedBlock(CellIndex(metric, points, *options), positions, carried)


def fewest_probes(ranks: np.ndarray, recall: float, most: int) -> int | None:
    """That reach the recall on queries whose neighbours have those ranks; None if `most` do not.

    The margin is a standard error, or more where three of those exceed the shortfall allowed.
    """
    for probes in np.unique(ranks[ranks < most]) + 1:
        found = (ranks < probes).mean(axis=1)
        error = found.std() / math.sqrt(len(found))
        if found.mean() - max(error, 3 * error - _SHORTFALL) >= recall:
            return int(probes)
    return None


@dataclass(frozen=True)
class Probing(Nearest):
    """`Nearest` among so many cells of each block."""

    probes: int = 1
    #: A cell's visitors must fill the SIMD lanes.
    strip_rows = 4096

    def _offer(self, block: IndexedBlock, points: Array, best: TopK, listed: np.ndarray) -> None:
        assert isinstance(block.index, CellIndex)
        if len(listed) * MOST_PROBED < 4 * self.places:
            return block.index.top_k(points, best, listed)
        block.index.probe(points, best, listed, self.probes)
        if len(short := np.flatnonzero(best.keys[:, -1] == np.inf)):  # too few rows were met
            whole = TopK.empty(len(short), self.places)
            block.index.top_k(points[short], whole, listed)
            best.put(short, whole)


def listed_ranks(neighbors: Neighbors) -> tuple[np.ndarray]:
    return (neighbors.carried[0],)


@dataclass(frozen=True)
class Ranking(Nearest):
    """An exact search, in which each neighbour carries the rank of its cell for the query."""

    most: int = 1

    def _carried(self, block: IndexedBlock, points: Array, rows: np.ndarray) -> list[np.ndarray]:
        assert isinstance(block.index, CellIndex)
        return [block.index.ranks(points, rows, self.most)]


def probed_references(metric: Metric, inputs: Sequence[Rows]) -> References:
    """Blocks with k-means cells. Their size follows from the points' shape alone."""
    count, width = inputs[0].shape
    size = min(8 * limits.block_rows(width), count)
    return References(
        inputs, partial(cell_block, metric, size == count), size, 3 * cell_count(size) * width
    )


def by_probing(
    name: str,
    search: Nearest,
    sides: Sequence[Rows],
    references: References,
    likes: Sequence[np.ndarray],
    state: int,
    recall: float,
) -> list[Rows] | None:
    """The results from each block's nearest cells; None if an exact search is as fast."""
    cells = cell_count(references.block)
    most = int(cells * MOST_PROBED)
    work = references.count * sides[0].width
    ranking = Ranking(
        search.metric, search.k, search.on_itself, (like(np.int32),), listed_ranks, most=most
    )
    trial = [ArrayRows(sample(rows, SAMPLE)) for rows in sides[:2]]
    ranks = all_pairs("tune", ranking, trial, references, [like(np.int32, search.k)], work)
    if not (probes := fewest_probes(collect("tune", *ranks)[0], recall, most)):
        return None
    probing = Probing(
        **{each.name: getattr(search, each.name) for each in fields(search)}, probes=probes
    )
    return all_pairs(
        name, probing, sides, references, likes, work * (probes + 4) / cells, state + 16 * probes
    )


def measured(found: np.ndarray, true: np.ndarray, queries: int) -> Recall:
    """From the distances of a sample of so many queries. A row tied with a true one is as good.

    The interval is Wilson's, for the number of independent trials that would vary as much.
    """
    shares = (found <= true[:, -1:]).mean(axis=1)
    value = float(shares.mean())
    if len(shares) == queries:
        return Recall(value, value, value)
    trials = value * (1 - value) * len(shares) / shares.var() if shares.var() else len(shares)
    z = 1.96**2 / min(trials, true.size)
    half = math.sqrt(z * value * (1 - value) + z * z / 4)
    low, high = ((value + z / 2 + sign * half) / (1 + z) for sign in (-1, 1))
    return Recall(value, min(low, value), min(max(high, value), 1.0))
