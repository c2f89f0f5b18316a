"""A histogram's number of bins, by leave-one-out likelihood."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from dkernel.density.binning import tally
from dkernel.density.cells import Cells, Directory, Extent, most_bins
from dkernel.density.histogram import blocks_with_weights
from dkernel.density.sample import Sample
from dkernel.density.survey import Survey, take_survey
from dkernel.density.trials import FEWEST, OCTAVE, HillClimb, Likelihood
from dkernel.engine.passes import fold_rows

#: One far outlier makes every further bin worth having, so there must be an end.
_MOST_BINS = 10_000


def _count_listed(lists: list[tuple[Cells, Directory]], blocks: Iterable) -> tuple[np.ndarray, ...]:
    counts = tuple(np.zeros(len(listed.keys)) for _, listed in lists)
    for rows, weights in blocks_with_weights(blocks):
        for (cells, listed), out in zip(lists, counts, strict=True):
            tally(listed.find(cells.keys(rows)), weights, out)
    return counts


def _cell_weights(sample: Sample, survey: Survey, grids: list[Cells]) -> list[np.ndarray]:
    """For each grid: the weight in each surveyed row's cell, of all the sample but its atoms."""
    found = [np.unique(cells.keys(survey.rows), return_inverse=True) for cells in grids]
    lists = [
        (cells, Directory(keys, cells.size)) for cells, (keys, _) in zip(grids, found, strict=True)
    ]
    work = len(lists) * (30 * sample.features + 300)
    counts = fold_rows("bin-trials", partial(_count_listed, lists), *sample.inputs, work=work)
    atoms = _count_listed(lists, [[survey.atoms, survey.atom_weights]] if len(survey.atoms) else [])
    return [(a - b)[places] for a, b, (_, places) in zip(counts, atoms, found, strict=True)]


def _log_aliasing(cells: Cells, survey: Survey, values: np.ndarray) -> np.ndarray:
    """For each row: the log of the possible `values` in its cell, over the mean for a cell."""
    logs = np.zeros(len(survey.rows))
    for column, edges, count in zip(survey.rows.T, cells.edge_lists(), values, strict=True):
        if 1 < count <= _MOST_BINS:
            held, _ = np.histogram(np.linspace(edges[0], edges[-1], int(count)), edges)
            places = np.searchsorted(edges[1:-1], column, "right")
            logs += np.log(np.maximum(held, 1) / held.mean())[places]
    return logs


def search_bins(
    sample: Sample, extent: Extent, size: float | None, seed: int
) -> tuple[int, list[int], dict[float, float]]:
    """The best number of bins, what it comes to for each feature, and the score of each trial.

    A feature gets no more bins than it has room for: one if it is constant, and one for each
    possible value if it is rounded. The search starts from the usual number for `size` rows,
    which are by default the sample's independent ones.
    """
    survey = take_survey(sample, seed)
    whole = Cells.over(extent, [1] * sample.features)
    survey = survey.only(whole.inside(whole.keys(survey.rows)))
    values = np.full(sample.features, np.inf)
    if survey.explained.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.nan_to_num(np.rint((extent[1] - extent[0]) / survey.steps) + 1, nan=1)
    room = np.minimum(most_bins(extent), values)
    size = size or (survey.effective_count / survey.share if len(survey.rows) else 1)
    most = int(min(room.max(), _MOST_BINS, max(size, survey.copies / survey.share)))
    usual = min(size ** (1 / (sample.features + 2)), most)

    def value(place: int) -> int:
        return max(1, round(min(2 ** (-place / OCTAVE), most)))

    def bins(count: int) -> list[int]:
        return np.minimum(room, count).astype(int).tolist()

    place = -math.ceil(OCTAVE * math.log2(usual))
    if survey.copies < FEWEST or len(survey.rows) < 2:
        return value(place), bins(value(place)), {}
    # Copies that rounding does not explain are left out with their row. The scores are as if one
    # more sample were spread over the whole range, so that none is zero.
    own = survey.weights - survey.explained
    spare = survey.weights.sum() / survey.effective_count
    floor = math.log(spare) - whole.log_volumes(np.zeros(1, np.int64))[0]
    totals = np.log(np.maximum(sample.mass.total - survey.atom_weights.sum() - own, 0) + spare)

    def log_densities(counts: list[int]) -> list[np.ndarray]:
        grids = [Cells.over(extent, bins(count)) for count in counts]
        logs = []
        for cells, weights in zip(grids, _cell_weights(sample, survey, grids), strict=True):
            with np.errstate(divide="ignore"):
                heights = np.log(np.maximum(weights - own, 0))
            heights -= cells.log_volumes(cells.keys(survey.rows))
            # Cells that hold unequal numbers of rounded values make a comb. At those values it
            # gains about as much as it loses over their steps.
            logs.append(
                np.logaddexp(heights, floor) - totals - 2 * _log_aliasing(cells, survey, values)
            )
        return logs

    likelihood = Likelihood(survey, len(survey.rows))
    climb = HillClimb(value, log_densities, likelihood)
    best = value(climb.best(place, 2 * OCTAVE, OCTAVE, 3, 1))
    if values.max() < 2 * best:  # with one or two values in a bin, the comb would be at its worst
        best = most
    scores = {count: likelihood.mean(logs) for count, logs in sorted(climb.tried.items())}
    return best, bins(best), scores
