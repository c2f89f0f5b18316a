"""The histogram estimate: a cell's share of the weight over its volume."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dkernel.density.binning import tally
from dkernel.density.cells import TABLE_CELLS, Cells, Directory
from dkernel.density.sample import Mass, Sample
from dkernel.engine import limits
from dkernel.engine.passes import fold_rows
from dkernel.engine.rows import Rows, like, map_rows

#: Sorted keys, and the weight in each one's cell.
Counts = tuple[np.ndarray, np.ndarray]


def blocks_with_weights(blocks: Iterable[list[np.ndarray]]) -> Iterable[tuple[np.ndarray, Any]]:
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


@dataclass(frozen=True, eq=False)
class Histogram:
    cells: Cells
    occupied: Directory
    #: Of each occupied cell, and last of any other.
    counts: np.ndarray
    log_volumes: np.ndarray
    mass: Mass

    @classmethod
    def of(cls, sample: Sample, cells: Cells) -> "Histogram":
        inputs, work = sample.inputs, 30 * sample.features
        if cells.size <= min(TABLE_CELLS, 4 * sample.count):
            table = fold_rows("count-cells", partial(_count_in_table, cells), *inputs, work=work)
            keys = np.flatnonzero(table)
            counts = table[keys]
        else:
            count = partial(_count_by_key, cells)
            keys, counts = fold_rows("count-cells", count, *inputs, merge=_joined, work=work + 500)
        counts, volumes = np.append(counts, 0.0), np.append(cells.log_volumes(keys), 0)
        return cls(cells, Directory(keys, cells.size), counts, volumes, sample.mass)

    def _log_densities(self, leave_out: bool, rows: np.ndarray, own: Any = 1) -> np.ndarray:
        places = self.occupied.find(self.cells.keys(rows))
        counts, total = self.counts[places], self.mass.total
        if leave_out:
            counts, total = np.maximum(counts - own, 0), self.mass.without(own)
        with np.errstate(divide="ignore"):
            return np.log(counts / total) - self.log_volumes[places]

    def score(self, inputs: list[Rows], leave_out: bool) -> Rows:
        """The log densities of [queries] or, left out, of the sample's own inputs."""
        function, work = partial(self._log_densities, leave_out), 30 * len(self.cells.bins) + 300
        return map_rows(function, *inputs, like=like(np.float64), work=work)
