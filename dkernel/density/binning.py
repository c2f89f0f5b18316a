"""Rows sorted into the cells of a histogram, or shared among the nodes of a lattice."""

import numpy as np

from dkernel.backend.compiling import compiled, frozen

_BATCH = 256


@compiled
def _locate(
    rows: np.ndarray, edges: np.ndarray, bins: np.ndarray, strides: np.ndarray, keys: np.ndarray
) -> None:
    for feature in range(rows.shape[1]):
        marks = edges[feature]
        last = bins[feature] - 1
        low, high = marks[0], marks[last + 1]
        rate = (last + 1) / (high - low)
        word = keys[strides[feature, 0]]
        stride = strides[feature, 1]
        for row in range(len(rows)):
            value = np.float64(rows[row, feature])
            if low <= value <= high:
                cell = np.uint64(min(np.int64((value - low) * rate), last))
                # The edges decide, as in NumPy; the product is only a guess.
                while value < marks[cell]:
                    cell -= np.uint64(1)
                while value >= marks[cell + np.uint64(1)] and np.int64(cell) < last:
                    cell += np.uint64(1)
                word[row] += np.int64(cell) * stride
            else:
                keys[0, row] |= np.int64(-(2**63))


def cell_keys(
    rows: np.ndarray, edges: np.ndarray, bins: np.ndarray, strides: np.ndarray
) -> np.ndarray:
    """Words × rows: each row's cell as a few integers. The first is negative outside the range.

    For each feature, `strides` gives the word that takes its interval's number, and the factor.
    """
    keys = np.zeros((strides[-1, 0] + 1, len(rows)), np.int64)
    _locate(frozen(rows), frozen(edges), frozen(bins), frozen(strides), keys)
    return keys


@compiled
def _tally(keys: np.ndarray, weights: np.ndarray | None, counts: np.ndarray) -> None:
    for row in range(len(keys)):
        if keys[row] >= 0:
            counts[np.uint64(keys[row])] += 1.0 if weights is None else weights[row]


def tally(keys: np.ndarray, weights: np.ndarray | None, counts: np.ndarray) -> None:
    """Add each row's weight to its key's count, unless the key is negative."""
    _tally(frozen(keys), None if weights is None else frozen(weights), counts)


@compiled
def _share(
    values: np.ndarray,
    weights: np.ndarray | None,
    origin: tuple,
    rates: tuple,
    shape: tuple,
    out: np.ndarray,
) -> None:
    features = len(shape)  # known when this is compiled, so that the short loops are unrolled
    firsts = np.empty(_BATCH, np.uint32)
    parts = np.empty((features, _BATCH))
    for start in range(0, len(values) // features, _BATCH):
        rows = values[start * features : (start + _BATCH) * features]
        for row in range(len(rows) // features):  # without a branch, so that it runs on vectors
            first = 0.0
            for feature in range(features):
                place = (rows[row * features + feature] - origin[feature]) * rates[feature]
                place = min(max(place, 0.0), shape[feature] - 2.0)
                first = first * shape[feature] + np.floor(place)
                parts[feature, row] = place - np.floor(place)
            firsts[row] = np.int32(first)
        for row in range(len(rows) // features):
            node = np.uint64(firsts[row])
            last = parts[features - 1, row]
            for corner in range(1 << (features - 1)):
                share = 1.0 if weights is None else weights[start + row]
                offset = 0
                for feature in range(features - 1):
                    upper = corner >> feature & 1
                    share *= parts[feature, row] if upper else 1 - parts[feature, row]
                    offset = (offset + upper) * shape[feature + 1]
                out[node + np.uint64(offset)] += share * (1 - last)
                out[node + np.uint64(offset + 1)] += share * last


def bin_linearly(
    rows: np.ndarray,
    weights: np.ndarray | None,
    origin: np.ndarray,
    steps: np.ndarray,
    out: np.ndarray,
) -> None:
    """Linear binning: share each row's weight among the nodes around it.

    Rows outside the lattice pile up on the first and the last but one node of an axis.
    """
    assert out.size < 2**31
    place = tuple(origin.tolist()), tuple((1 / steps).tolist()), out.shape
    _share(frozen(rows).ravel(), None if weights is None else frozen(weights), *place, out.ravel())
