"""The histogram estimate: a cell's share of the weight over its volume."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.density.binning import tally
from dkernel.density.cells import TABLE_CELLS, Cells, Directory
from dkernel.density.sample import Mass, Sample
from dkernel.engine import limits
from dkernel.engine.passes import fold_rows
from dkernel.engine.rows import Rows, like, map_rows

#: Sorted keys, and the weight in each one's cell.
Counts = tuple[np.ndarray, np.ndarray]


def blocks_with_weights(
    blocks: Iterable[list[np.ndarray]],
) -> Iterable[tuple[np.ndarray, np.ndarray | None]]:
    return ((rows, weights[0] if weights else None) for rows, *weights in blocks)


def _count_in_table(cells: Cells, blocks: Iterable[list[np.ndarray]]) -> np.ndarray:
    counts = np.zeros(cells.size)
    for rows, weights in blocks_with_weights(blocks):
        tally(cells.keys(rows), weights, counts)
    return counts


def _joined(*parts: Counts) -> Counts:
    size = sum(keys.nbytes + counts.nbytes for keys, counts in parts)
    limits.require_memory(4 * size, "The histogram's occupied cells", "Ask for fewer bins.")
    keys, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    keys, places = np.unique(keys, return_inverse=True)
    return keys, np.bincount(places, counts)


def _count_by_key(cells: Cells, blocks: Iterable[list[np.ndarray]]) -> Counts:
    parts = []
    for rows, weights in blocks_with_weights(blocks):
        keys = cells.keys(rows)
        weights = np.ones(len(rows)) if weights is None else weights
        kept = cells.inside(keys) & (weights > 0)
        parts.append((keys[kept], weights[kept]))
    return _joined(*parts)


def _count(sample: Sample, cells: Cells) -> Counts:
    work = 30 * sample.features
    if cells.size > min(TABLE_CELLS, 4 * sample.count):
        count = partial(_count_by_key, cells)
        return fold_rows("count-cells", count, *sample.inputs, merge=_joined, work=work + 500)
    table = fold_rows("count-cells", partial(_count_in_table, cells), *sample.inputs, work=work)
    keys = np.flatnonzero(table)
    return keys, table[keys]


@dataclass(frozen=True, eq=False)
class _LookUp:
    """All that a task needs of a histogram."""

    cells: Cells
    occupied: Directory
    #: Of each occupied cell, and last of any other.
    counts: np.ndarray
    log_volumes: np.ndarray
    mass: Mass

    def log_densities(
        self, leave_out: bool, rows: np.ndarray, own: np.ndarray | float = 1
    ) -> np.ndarray:
        places = self.occupied.find(self.cells.keys(rows))
        counts = np.maximum(self.counts[places] - own, 0) if leave_out else self.counts[places]
        total = self.mass.without(own) if leave_out else self.mass.total
        with np.errstate(divide="ignore"):
            return np.log(counts / total) - self.log_volumes[places]


class Histogram:
    """`bins` is the number that was asked for. A feature may have got fewer."""

    def __init__(self, sample: Sample, cells: Cells, bins: int | tuple[int, ...]) -> None:
        self.sample = sample
        self.cells = cells
        self.bins = bins
        keys, counts = _count(sample, cells)
        log_volumes = np.append(cells.log_volumes(keys), 0)
        occupied = Directory(keys, cells.size)
        self._look_up = _LookUp(cells, occupied, np.append(counts, 0.0), log_volumes, sample.mass)

    def log_densities(self, queries: Rows | None) -> Rows:
        if queries is None:
            self.sample.require_others()
        inputs = self.sample.inputs if queries is None else [queries]
        function = partial(self._look_up.log_densities, queries is None)
        work = 30 * self.sample.features + 300
        return map_rows(function, *inputs, like=like(np.float64), work=work)
