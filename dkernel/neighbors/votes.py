"""Which class the nearest neighbours choose."""

import numpy as np

from dkernel.backend.compiling import compiled, frozen
from dkernel.errors import InputError


def leaders(codes: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    """For each query and each k, the class with the most votes among its first k neighbours.

    Of tied classes, the one with the nearest member leads.
    """
    assert codes.shape == weights.shape
    if not 0 <= codes.min() <= codes.max() < classes:
        raise InputError("y holds a label that was not there at `fit`. Fit the model again.")
    return _leaders(frozen(codes), frozen(weights), classes)


@compiled
def _leaders(codes: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    out = np.empty(codes.shape, np.int32)
    votes, nearest = np.zeros(classes), np.zeros(classes, np.int64)
    for query in range(len(codes)):
        for rank in range(codes.shape[1] - 1, -1, -1):
            votes[codes[query, rank]], nearest[codes[query, rank]] = 0, rank
        best = codes[query, 0]
        for rank in range(codes.shape[1]):
            code = codes[query, rank]
            votes[code] += weights[query, rank]
            tied = votes[code] == votes[best] and nearest[code] < nearest[best]
            out[query, rank] = best = code if tied or votes[code] > votes[best] else best
    return out
