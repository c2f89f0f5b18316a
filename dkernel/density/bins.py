"""A histogram's number of bins, by trial and error."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from dkernel.backend.arrays import row_hashes
from dkernel.density.binning import tally
from dkernel.density.cells import Cells, Directory, Extent, most_bins
from dkernel.density.histogram import blocks_with_weights
from dkernel.density.sample import Sample
from dkernel.density.trials import FEWEST, OCTAVE, SURVEYED, Climb, likelihood, rounding_steps
from dkernel.engine.passes import fold_rows

#: One far outlier makes every further bin worth having, so there must be an end.
_MOST_BINS = 10_000

Keys = Callable[[np.ndarray], np.ndarray]


def _count_listed(lists: list[tuple[Keys, Directory]], blocks: Iterable) -> tuple[np.ndarray, ...]:
    counts = tuple(np.zeros(len(listed.keys)) for _, listed in lists)
    for rows, weights in blocks_with_weights(blocks):
        for (keys, listed), out in zip(lists, counts, strict=True):
            tally(listed.find(keys(rows)), weights, out)
    return counts


def _weights_beside(
    sample: Sample, rows: np.ndarray, namings: list[tuple[Keys, float]]
) -> list[np.ndarray]:
    """For each way to give keys: the whole sample's weight under each of these rows' keys."""
    found = [np.unique(keys(rows), return_inverse=True) for keys, _ in namings]
    lists = [
        (keys, Directory(each[0], size)) for (keys, size), each in zip(namings, found, strict=True)
    ]
    work = len(lists) * (30 * sample.features + 300)
    counts = fold_rows("bin-trials", partial(_count_listed, lists), *sample.inputs, work=work)
    return [each[places] for each, (_, places) in zip(counts, found, strict=True)]


def search_bins(
    sample: Sample, extent: Extent, size: float, seed: int
) -> tuple[int, list[int], dict[int, float]]:
    """The best number of bins, what it comes to for each feature, and the score of each trial.

    A feature gets no more bins than it has room for: one if it is constant, and one for each
    possible value if it is rounded. The search starts from the usual number for `size` rows.
    """
    _, rows, weights = sample.some(SURVEYED, seed)
    whole = Cells.over(extent, [1] * sample.features)
    inside = whole.inside(whole.keys(rows))
    rows, weights, room = rows[inside], weights[inside], most_bins(extent)
    steps = rounding_steps(rows) if len(rows) >= FEWEST else None
    if steps is not None:
        room = np.minimum(room, np.rint((extent[1] - extent[0]) / steps) + 1)
    most = int(min(room.max(), _MOST_BINS, max(size, sample.count)))

    def value(place: int) -> int:
        return max(1, round(min(2 ** (place / OCTAVE), most)))

    def bins(count: int) -> list[int]:
        return np.minimum(room, count).astype(int).tolist()

    usual = min(size ** (1 / (sample.features + 2)), most)
    place = math.ceil(OCTAVE * math.log2(usual))
    if len(rows) < FEWEST:
        return value(place), bins(value(place)), {}
    own = weights if steps is not None else _weights_beside(sample, rows, [(row_hashes, np.inf)])[0]
    # As if one more sample were spread over the whole range, so that no likelihood is zero.
    spare = sample.mass.total / sample.effective_count
    floor = math.log(spare) - whole.log_volumes(np.zeros(1, np.int64))[0]
    totals = np.log(np.maximum(sample.mass.total - own, 0) + spare)

    def scores(counts: list[int]) -> list[float]:
        grids = [Cells.over(extent, bins(count)) for count in counts]
        beside = _weights_beside(sample, rows, [(cells.keys, cells.size) for cells in grids])
        with np.errstate(divide="ignore"):
            heights = [
                np.log(np.maximum(weight - own, 0)) - cells.log_volumes(cells.keys(rows))
                for cells, weight in zip(grids, beside, strict=True)
            ]
        return [
            likelihood(np.logaddexp(each, floor) - totals, weights, count / (2 * usual))
            for each, count in zip(heights, counts, strict=True)
        ]

    climb = Climb(value, scores)
    best = value(climb.best(place, OCTAVE, 3, 1))
    return best, bins(best), dict(sorted(climb.scores.items()))
