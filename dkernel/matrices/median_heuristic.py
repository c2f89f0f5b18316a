"""The median heuristic: γ is 1 over the median of the distances in a kernel's exponent."""

from functools import partial

import numpy as np

from dkernel.backend.entries import Block, powered_distances
from dkernel.engine.passes import reduce_rows, sample
from dkernel.engine.rows import Rows
from dkernel.errors import InputError

#: Rows whose pairs give the median distance, to within about 2%.
_MEDIAN_ROWS = 512


@np.errstate(over="ignore")
def median_gamma(points: Rows, power: float) -> float:
    """1 / median Σ|x − y|ᵖ, over the pairs of distinct points in a sample."""
    rows = sample(points, _MEDIAN_ROWS)
    upper = np.triu(np.ones((rows.shape[0], rows.shape[0]), bool))
    distances = powered_distances(rows, rows, power)[upper]
    distances = distances[distances > 0]
    if len(distances):
        median = np.median(distances)
    else:  # nearly all rows are one row: the few others set the scale
        distances_from_it = partial(_total_distance, rows[:1], power)
        total, count = reduce_rows("median-distance", distances_from_it, points)
        median = total / count if count else 1.0
    if not 1e-300 < median < 1e300:
        raise InputError(
            "The distances between the points leave float64's range. Scale the features."
        )
    return float(1 / median)


def _total_distance(row: Block, power: float, block: Block) -> tuple[float, int]:
    distances = powered_distances(block, row, power)
    return distances.sum(), int(np.count_nonzero(distances))
