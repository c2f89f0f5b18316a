"""A warning for features in units so unequal that only one of them counts."""

import warnings

import numpy as np

from dkernel.engine import rehearsal
from dkernel.engine.passes import sample
from dkernel.engine.rows import Rows
from dkernel.tables.messages import listed

#: The metrics that add up differences in the features' own units.
BY_UNITS = "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski"
_ROWS = 4096
#: Its spread is then over four times that of all the others together.
_MOST_SHARE = 0.95


def warn_of_dominance(points: Rows, columns: list[str], remedy: str) -> None:
    """A feature's share of the variance is its share of the mean squared distance."""
    if points.sparse or len(columns) < 2 or rehearsal.rehearsing():
        return
    rows = sample(points, min(_ROWS, 1 + (1 << 22) // len(columns))).astype(float)
    rows -= rows[0]
    variances = (rows / (np.abs(rows).max() or 1)).var(axis=0)
    at = int(variances.argmax())
    if np.count_nonzero(variances) > 1 and (share := variances[at] / variances.sum()) > _MOST_SHARE:
        warnings.warn(
            f"The feature {listed([columns[at]])} makes up {np.floor(1000 * share) / 10:g}% of the "
            f"squared distance between rows, so the others hardly count. {remedy}",
            stacklevel=2,
        )
