"""Backward elimination and exchanges: the candidate columns that leave the least residual trace.

As in stepwise regression, each step is the sweep operator, here on two symmetric matrices. S is
the candidates' core, swept on those that are kept. It holds −U⁻¹ among them, the residual among the
others, and in between the weights by which the first interpolate the second. The same sweep turns
all other rows into weights and residuals, and M is their Gram matrix. Sweeping candidate j in or
out lowers the trace by Mⱼⱼ / Sⱼⱼ.
"""

import numpy as np

from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.linalg.blas import subtract_product
from dkernel.lowrank import sweep_operator
from dkernel.lowrank.core import inverse_cholesky
from dkernel.lowrank.products import (
    column_products,
    product,
    submatrix,
    subtract_row_products,
)

#: Steps whose updates are applied to the whole matrices at once.
_BATCH = 48
#: The kept candidates, and the dropped ones, that may take part in exchanges.
_SHORTLIST = 96


def _apply(
    inverse: np.ndarray, gram: np.ndarray, updates: np.ndarray, remains: np.ndarray
) -> np.ndarray:
    """Make a batch's updates in place, and move what `remains` to the matrices' leading corner.

    Returns the place that each row of that corner came from.
    """
    size = int(np.count_nonzero(remains))
    holes = np.flatnonzero(~remains[:size])
    moved = size + np.flatnonzero(remains[size:])
    order = np.arange(size)
    order[holes] = moved
    for array in inverse, gram, updates.T:
        array[holes] = array[moved]
    rows, s, p = updates[:, :, :size]

    def fill(band: slice) -> None:
        for matrix in inverse, gram:
            matrix[band, holes] = matrix[band, moved]
        for matrix, left, right in (inverse, s, rows), (gram, s, p), (gram, p, s):
            subtract_product(matrix[band, :size], left[:, band].T.copy(), right)

    in_bands("eliminate", fill, size, 3 * size**2 * (len(s) + 2 * limits.READ_WORK))
    return order


def eliminate(inverse: np.ndarray, gram: np.ndarray, count: int) -> np.ndarray:
    """Drop the least useful candidate until `count` remain, and return those.

    At first all are kept, and S = −`inverse`. Both matrices are overwritten.
    """
    kept = np.arange(len(inverse))
    while True:
        size = len(kept)
        updates = np.empty((3, min(_BATCH, size - count), size))
        diagonals = np.stack([inverse.diagonal()[:size], gram.diagonal()[:size]])
        sweep_operator.eliminate(inverse, gram, diagonals, updates)
        remains = diagonals[1] < np.inf
        if np.count_nonzero(remains) <= count:
            return np.sort(kept[remains])
        kept = kept[_apply(inverse, gram, updates, remains)]


def _gains(
    swept: np.ndarray, gram: np.ndarray, kept: np.ndarray, dropped: np.ndarray
) -> np.ndarray:
    gains = np.empty((len(kept), len(dropped)))

    def fill(band: slice) -> None:
        sweep_operator.exchange_gains(swept, gram, kept[band], dropped, gains[band])

    in_bands("exchange-gains", fill, len(kept), 20 * limits.READ_WORK * gains.size)
    return gains


def _sweep_leading(core: np.ndarray, root: np.ndarray) -> None:
    """Sweep a core, in place, on its leading block U. `root` is T, with T Tᵀ = U⁻¹."""
    count = len(root)
    factor = product(core[count:, :count], root)
    subtract_row_products(core[count:, count:], factor)
    core[count:, :count] = weights = product(factor, root.T)
    core[:count, count:] = weights.T
    core[:count, :count] = -column_products(root.T, "lower")


def _swept_gram(swept: np.ndarray, gram: np.ndarray, count: int) -> np.ndarray:
    """M with the first `count` candidates kept, from M with all kept.

    It is Bᵀ M B, where column j of B interpolates swept column j from the candidates: it is Sⱼ on
    the dropped ones, and the unit vector on those that are kept.
    """
    left = product(swept[:, count:], gram[count:])
    left[:count] += gram[:count]
    both = product(left[:, count:], swept[count:])
    both[:, :count] += left[:, :count]
    return both


def _best_exchanges(swept: np.ndarray, gram: np.ndarray, count: int) -> np.ndarray:
    """Greedy exchanges on a shortlist whose first `count` are kept. Returns those kept then."""
    kept, dropped = np.split(np.arange(len(swept)), [count])
    # Less than this is rounding, such as an exchange of a row for its copy.
    least = 1e-4 * abs(np.median(gram.diagonal()[kept] / swept.diagonal()[kept]))
    scratch = np.empty((2, len(swept)))
    for _ in range(count):
        gains = _gains(swept, gram, kept, dropped)
        i, j = np.unravel_index(gains.argmax(), gains.shape)
        if gains[i, j] <= least or swept[dropped[j], dropped[j]] <= 0:
            break
        sweep_operator.sweep(swept, gram, dropped[j], scratch)
        sweep_operator.sweep(swept, gram, kept[i], scratch)
        kept[i], dropped[j] = dropped[j], kept[i]
    return kept


def exchange(core: np.ndarray, gram: np.ndarray, kept: np.ndarray, rounding: float) -> np.ndarray:
    """Make the best exchange of a kept candidate for a dropped one, for as long as one helps.

    `gram` is M with all the candidates kept.
    """
    count = len(kept)
    order = np.concatenate([kept, np.setdiff1d(np.arange(len(core)), kept)])
    swept = submatrix(core, order)
    root = inverse_cholesky(swept[:count, :count], rounding)
    if root is None:
        return kept
    _sweep_leading(swept, root)
    above_noise = swept.diagonal() > 1e3 * rounding * core.diagonal()[order]
    outside = count + np.flatnonzero(above_noise[count:])
    if not len(outside):
        return kept

    gram = _swept_gram(swept, submatrix(gram, order), count)
    gains = _gains(swept, gram, np.arange(count), outside)
    inside = np.argsort(-gains.max(axis=1), kind="stable")[:_SHORTLIST]
    outside = outside[np.argsort(-gains.max(axis=0), kind="stable")[:_SHORTLIST]]
    shortlist = np.concatenate([inside, outside])
    winners = _best_exchanges(submatrix(swept, shortlist), submatrix(gram, shortlist), len(inside))
    kept = kept.copy()
    kept[inside] = order[shortlist[winners]]
    return kept
