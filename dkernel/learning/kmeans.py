"""k-means on rows of unit length, from greedy k-means++ seeds (Arthur and Vassilvitskii, 2007).

scikit-learn's spends longer on checks in each start than a small data set takes to cluster.
"""

import numpy as np

from dkernel.backend.compiling import compiled

_MOST_STEPS = 300
#: The steps end once the centres move by less than this share of the rows' scatter around them.
_SETTLED = 1e-4
#: The rows in one product with the centres.
_STRIP = 512


@compiled
def seeds(rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """A row for each row of `draws`, whose uniform numbers draw the candidates for it."""
    chosen, gaps = np.empty(len(draws), np.int64), np.full(len(rows), 4.0)
    candidates = np.empty(draws.shape[1], np.int64)
    points, running = np.empty((len(candidates), rows.shape[1])), np.empty(len(rows))
    for step in range(len(draws)):
        total = 0.0
        for row in range(len(rows)):
            total += gaps[row]
            running[row] = total
        for trial in range(len(candidates)):
            found = np.searchsorted(running, draws[step, trial if step else 0] * total, "right")
            candidates[trial] = min(found, len(rows) - 1)
            for feature in range(rows.shape[1]):
                points[trial, feature] = rows[candidates[trial], feature]
        after, best, least = points @ rows.T, 0, np.inf
        for trial in range(len(candidates)):
            total = 0.0
            for row in range(len(rows)):
                after[trial, row] = min(gaps[row], max(2 - 2 * after[trial, row], 0))
                total += after[trial, row]
            if total < least:
                best, least = trial, total
        chosen[step], gaps = candidates[best], after[best]
    return chosen


@compiled
def settle(rows: np.ndarray, centres: np.ndarray) -> float:
    """Move the centres by Lloyd's steps. Returns the rows' sum of squared distances to them."""
    count, features = centres.shape
    scatter = 0.0
    for _ in range(_MOST_STEPS):
        sums, sizes, squares = np.zeros((count, features)), np.zeros(count), np.zeros(count)
        for centre in range(count):
            for feature in range(features):
                squares[centre] += centres[centre, feature] ** 2
        scatter, moved, farthest, widest = 0.0, 0.0, 0, 0.0
        for start in range(0, len(rows), _STRIP):
            products = rows[start : start + _STRIP] @ centres.T
            for row in range(len(products)):
                label, least = 0, np.inf
                for centre in range(count):
                    gap = 1 + squares[centre] - 2 * products[row, centre]
                    if gap < least:
                        label, least = centre, gap
                scatter += max(least, 0)
                sizes[label] += 1
                for feature in range(features):
                    sums[label, feature] += rows[start + row, feature]
                if least > widest:
                    farthest, widest = start + row, least
        for centre in range(count):
            for feature in range(features):
                size = sizes[centre]  # a centre without rows goes to the one that is served worst
                mean = sums[centre, feature] / size if size else rows[farthest, feature]
                moved += (mean - centres[centre, feature]) ** 2
                centres[centre, feature] = mean
        if moved <= _SETTLED * scatter / len(rows):
            break
    return scatter
