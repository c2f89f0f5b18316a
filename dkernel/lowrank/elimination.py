"""From candidate columns to the few that leave the residual with the least trace.

Every step is a sweep of two symmetric matrices. S is the candidates' core, swept on those that
are kept: it holds −U⁻¹ among them, the residual among the others, and in between the weights by
which the first interpolate the second. The same sweep turns all other rows into weights and
residuals, and M is their Gram matrix. Sweeping candidate j in or out lowers the trace by Mⱼⱼ / Sⱼⱼ.
"""

import numpy as np

from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.lowrank import sweep_operator
from dkernel.lowrank.core import inverse_cholesky
from dkernel.lowrank.products import column_products, product

#: Drops that are applied to the whole matrices at once.
_BATCH = 64
#: The kept candidates, and the others, that may take part in exchanges.
_SHORTLIST = 96


def _apply_drops(matrix: np.ndarray, left: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """matrix − aᵀ b, on the rows and columns that are `left`."""
    out, a, b = np.empty((len(left),) * 2), a[:, left], b[:, left]

    def fill(band: slice) -> None:
        for start, stop in limits.spans(band.start, band.stop, _BATCH):  # within the cache
            part = matrix[left[start:stop]].take(left, axis=1)
            np.subtract(part, a[:, start:stop].T @ b, out[start:stop])

    in_bands("drop-candidates", fill, len(left), out.size * (len(a) + 4 * limits.READ_WORK))
    return out


def thin(inverse: np.ndarray, gram: np.ndarray, count: int) -> np.ndarray:
    """Drop the least useful candidate until `count` remain. At first, S = −`inverse`."""
    kept = np.arange(len(inverse))
    while True:
        changes = np.empty((3, min(_BATCH, len(kept) - count), len(kept)))
        used = gram.diagonal().copy()
        sweep_operator.drop(inverse, gram, inverse.diagonal().copy(), used, changes)
        left = np.flatnonzero(used < np.inf)
        if len(kept := kept[left]) == count:
            return kept
        rows, shares, pulls = changes
        inverse = _apply_drops(inverse, left, shares, rows)
        gram = _apply_drops(gram, left, np.vstack([shares, pulls]), np.vstack([pulls, shares]))


def _gains(swept: np.ndarray, gram: np.ndarray, kept: np.ndarray, others: np.ndarray) -> np.ndarray:
    gains = np.empty((len(kept), len(others)))
    sweep_operator.gains(swept, gram, kept, others, gains)
    return gains


def exchange(core: np.ndarray, gram: np.ndarray, kept: np.ndarray, rounding: float) -> np.ndarray:
    """Make the best exchange of a kept candidate for a dropped one, for as long as one helps.

    `gram` is M with all the candidates kept.
    """
    count = len(kept)
    order = np.concatenate([kept, np.setdiff1d(np.arange(len(core)), kept)])
    core, gram = core[order].take(order, axis=1), gram[order].take(order, axis=1)
    if (root := inverse_cholesky(core[:count, :count], rounding)) is None:
        return kept
    factor = core[count:, :count] @ root
    weights, residual = factor @ root.T, core[count:, count:] - column_products(factor.T)
    swept = np.block([[-root @ root.T, weights.T], [weights, residual]])
    for _ in range(2):  # on both sides, a swept column is interpolated from the candidates
        turned = product(swept[count:].T, gram[count:])
        turned[:count] += gram[:count]
        gram = turned.T
    gram = gram.T
    inside = np.arange(count)
    outside = count + np.flatnonzero(residual.diagonal() > 1e3 * rounding * core.diagonal()[count:])
    if not len(outside):
        return kept
    gains = _gains(swept, gram, inside, outside)
    inside = inside[np.argsort(-gains.max(axis=1), kind="stable")[:_SHORTLIST]]
    outside = outside[np.argsort(-gains.max(axis=0), kind="stable")[:_SHORTLIST]]
    short = np.concatenate([inside, outside])
    swept, gram = swept[np.ix_(short, short)], gram[np.ix_(short, short)]
    ins, outs = np.split(np.arange(len(short)), [len(inside)])
    # Less than this is rounding, such as an exchange of a row for its copy.
    least = 1e-4 * abs(np.median(gram.diagonal()[ins] / swept.diagonal()[ins]))
    for _ in range(len(inside)):
        gains = _gains(swept, gram, ins, outs)
        i, j = np.unravel_index(gains.argmax(), gains.shape)
        if gains[i, j] <= least or swept[outs[j], outs[j]] <= 0:
            break
        for at in (outs[j], ins[i]):
            sweep_operator.sweep(swept, gram, at, np.empty((2, len(short))))
        ins[i], outs[j] = outs[j], ins[i]
    kept = order[:count].copy()
    kept[inside] = order[short[ins]]
    return kept
