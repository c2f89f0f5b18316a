"""How far rounding can move a squared distance that a tile computes, and when to expand it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

#: Features are summed in runs of this many, so that rounding does not grow with their number.
RUN = 64
#: With fewer features, direct differences are as fast as the expansion |x|² + |y|² − 2x·y.
EXPANDS_FROM_FEATURES = 6


class DistanceError(NamedTuple):
    """|computed − d²| ≤ `relative` × d² + `per_norm` × |y|², for a query y at distance d."""

    relative: float
    per_norm: float


def unit_roundoff(dtype: DTypeLike) -> float:
    """u: the largest relative error of one rounding."""
    return float(np.finfo(np.dtype(dtype).char).eps) / 2


def rounded_terms(features: int) -> int:
    """T: the most roundings that one term of a sum over the features goes through."""
    return min(features, RUN) + features // RUN + 2


def squared_distance_error(
    features: int, dtype: DTypeLike, *, expanded: bool, worst: bool = True
) -> DistanceError:
    """The error of a tile's arithmetic, to first order in u, on the points as the tile gets them.

    Unless the `worst` case is asked for, the roundings of a sum are taken as independent, so that
    n of them count as √n. Underflow, and the rounding of the points when they are centred or
    scaled, are the caller's to add.
    """
    u = unit_roundoff(dtype)
    terms = rounded_terms(features) if worst else math.sqrt(rounded_terms(features))
    if not expanded:  # every term is positive, so nothing cancels; the scale adds one rounding
        return DistanceError((terms + 1) * u, 0.0)
    # With |x| ≤ |y| + d, the inner product is off by T·u·2|x||y| ≤ T·u·(3|y|² + d²). The norms are
    # summed in float64, and |x|² + |y|² ≤ 3|y|² + 2d². Rounding them, and the two additions, add
    # at most u·(4|y|² + 4d²).
    in_norms = (features if worst else math.sqrt(features)) * unit_roundoff(np.float64)
    return DistanceError((terms + 4) * u + 2 * in_norms, (3 * terms + 4) * u + 3 * in_norms)
