"""k-means on rows of unit length, from greedy k-means++ seeds (Arthur and Vassilvitskii, 2007).

For ten starts on 5,000 × 10 rows scikit-learn's takes twice as long and SciPy's four times, and on
500 × 2 thirty and six times. A command would also wait a second to import scikit-learn.
"""

from functools import partial

import numpy as np

from dkernel.backend.compiling import compiled
from dkernel.engine.bands import on_threads
from dkernel.linalg.blas import one_blas_thread

_MOST_STEPS = 300
#: The steps end once the centres move by less than this share of the rows' scatter around them.
_TOL = 1e-4
#: The rows in one product with the centres.
_STRIP = 512
#: Seeding looks inner products up, if it needs most of them and there are at most so many rows.
_GRAM_ROWS = 6000


@compiled
def plus_plus_seeds(rows: np.ndarray, gram: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """A row for each row of `draws`, whose uniform numbers draw the candidates for it.

    `gram` holds the rows' inner products, or is empty.
    """
    chosen = np.empty(len(draws), np.int64)
    gaps = np.full(len(rows), 4.0, rows.dtype)  # to the nearest seed: |x − y|² = 2 − 2x·y ≤ 4
    candidates = np.empty(draws.shape[1], np.int64)
    points = np.empty((len(candidates), rows.shape[1]), rows.dtype)
    running = np.empty(len(rows))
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
        after = gram[candidates] if len(gram) else points @ rows.T
        best = 0
        least = np.inf
        for trial in range(len(candidates)):
            total = 0.0
            for row in range(len(rows)):
                after[trial, row] = min(gaps[row], max(2 - 2 * after[trial, row], 0))
                total += after[trial, row]
            if total < least:
                best = trial
                least = total
        chosen[step] = candidates[best]
        gaps = after[best]
    return chosen


@compiled
def lloyd(rows: np.ndarray, centres: np.ndarray) -> float:
    """Move the centres by Lloyd's steps. Returns the rows' sum of squared distances to them."""
    count, features = centres.shape
    scatter = 0.0
    for _ in range(_MOST_STEPS):
        sums = np.zeros((count, features))
        sizes = np.zeros(count)
        squares = np.zeros(count)
        for centre in range(count):
            for feature in range(features):
                squares[centre] += centres[centre, feature] ** 2
        scatter = 0.0
        moved = 0.0
        farthest = 0
        widest = 0.0
        for start in range(0, len(rows), _STRIP):
            products = rows[start : start + _STRIP] @ centres.T
            for row in range(len(products)):
                label = 0
                least = np.inf
                for centre in range(count):
                    gap = 1 + squares[centre] - 2 * products[row, centre]
                    if gap < least:
                        label = centre
                        least = gap
                scatter += max(least, 0)
                sizes[label] += 1
                for feature in range(features):
                    sums[label, feature] += rows[start + row, feature]
                if least > widest:
                    farthest = start + row
                    widest = least
        for centre in range(count):
            for feature in range(features):
                size = sizes[centre]  # a centre without rows goes to the one that is served worst
                mean = sums[centre, feature] / size if size else rows[farthest, feature]
                moved += (mean - centres[centre, feature]) ** 2
                centres[centre, feature] = mean
        if moved <= _TOL * scatter / len(rows):
            break
    return scatter


def _best_start(rows: np.ndarray, count: int, starts: int, seed: int) -> np.ndarray:
    draws = np.random.default_rng(seed).random((starts, count, 2 + int(np.log(count))))
    worth_it = len(rows) <= min(draws.size, _GRAM_ROWS)
    gram = rows @ rows.T if worth_it else rows[:0]

    def attempt(each: np.ndarray) -> tuple[float, np.ndarray]:
        centres = rows[plus_plus_seeds(rows, gram, each)]
        return lloyd(rows, centres), centres

    attempts = [partial(attempt, each) for each in draws]
    trials = on_threads("k-means", attempts, 30 * starts * count * rows.size)
    return min(trials, key=lambda trial: trial[0])[1]


def k_means(
    rows: np.ndarray, count: int, starts: int, seed: int, tried: np.ndarray | None = None
) -> np.ndarray:
    """The centres of the best start. Starts may be `tried` on some rows, and the best go on."""
    with one_blas_thread():
        centres = _best_start(rows if tried is None else rows[tried], count, starts, seed)
        if tried is not None:
            lloyd(rows, centres)
    return centres
