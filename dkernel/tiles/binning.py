"""Rows sorted into the cells of a histogram, or shared among the nodes of a lattice."""

import numpy as np

from dkernel.tiles.compiling import compiled, frozen


@compiled
def _locate(
    rows: np.ndarray, edges: np.ndarray, bins: np.ndarray, strides: np.ndarray, keys: np.ndarray
) -> None:
    for feature in range(rows.shape[1]):
        marks, last = edges[feature], bins[feature] - 1
        low, high = marks[0], marks[last + 1]
        rate, word, stride = (
            (last + 1) / (high - low),
            keys[strides[feature, 0]],
            strides[feature, 1],
        )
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
def _tally(keys: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(keys)):
        if keys[row] >= 0:
            counts[np.uint64(keys[row])] += weights[row] if len(weights) else 1.0


def _weights(weights: np.ndarray | None) -> np.ndarray:
    return frozen(np.empty(0) if weights is None else weights)


def tally(keys: np.ndarray, weights: np.ndarray | None, counts: np.ndarray) -> None:
    """Add each row's weight to its key's count, unless the key is negative."""
    _tally(frozen(keys), _weights(weights), counts)


@compiled
def _share(
    rows: np.ndarray,
    weights: np.ndarray,
    origin: tuple,
    rates: tuple,
    shape: tuple,
    out: np.ndarray,
) -> None:
    features = len(shape)  # known when this is compiled, so that the short loops are unrolled
    parts = np.empty(features)
    for row in range(len(rows)):
        first, inside = 0, True
        for feature in range(features):
            place = (rows[row, feature] - origin[feature]) * rates[feature]
            inside &= (place >= 0) & (place < shape[feature] - 1)
            node = np.int64(place)
            first, parts[feature] = first * shape[feature] + node, place - node
        if inside:
            for corner in range(1 << features):
                share, offset = weights[row] if len(weights) else 1.0, 0
                for feature in range(features):
                    upper = corner >> feature & 1
                    share *= parts[feature] if upper else 1 - parts[feature]
                    offset = offset * shape[feature] + upper
                out[np.uint64(first + offset)] += share


def share_out(
    rows: np.ndarray,
    weights: np.ndarray | None,
    origin: np.ndarray,
    steps: np.ndarray,
    out: np.ndarray,
) -> None:
    """Share each row's weight among the nodes around it, linearly. Rows outside are dropped."""
    place = tuple(origin.tolist()), tuple((1 / steps).tolist())
    _share(frozen(rows), _weights(weights), *place, out.shape, out.reshape(-1))
