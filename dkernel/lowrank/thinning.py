"""From candidate columns to the few that leave the residual with the least trace.

Every step is a sweep of two symmetric matrices. S is the candidates' core, swept on those that
are kept: it holds −U⁻¹ among them, the residual among the others, and in between the weights by
which the first interpolate the second. The same sweep turns all other rows into weights and
residuals, and M is their Gram matrix. Sweeping candidate j in or out lowers the trace by Mⱼⱼ / Sⱼⱼ.
"""

import numpy as np

from dkernel.lowrank.core import inverse_cholesky

#: Drops that are applied to the whole matrices at once.
_BATCH = 64
#: The kept candidates, and the others, that may take part in exchanges.
_SHORTLIST = 96


def thin(inverse: np.ndarray, gram: np.ndarray, count: int) -> np.ndarray:
    """Drop the least useful candidate until `count` remain. At first, S = −`inverse`."""
    kept = np.arange(len(inverse))
    while True:
        steps = min(_BATCH, len(kept) - count)
        # A drop takes the outer product of its share and its row from the inverse, and those of
        # its share and its pull, both ways round, from M.
        shares, rows, pulls = np.empty((3, steps, len(kept)))
        own, used = inverse.diagonal().copy(), gram.diagonal().copy()
        for step in range(steps):
            at = np.argmin(used / np.maximum(own, 1e-300))
            along = shares[:step, at]
            rows[step] = row = inverse[at] - along @ rows[:step]
            shares[step] = share = row / row[at]
            pull = gram[at] - along @ pulls[:step] - pulls[:step, at] @ shares[:step]
            pulls[step] = pull = pull - pull[at] / 2 * share
            own -= share * row
            used -= 2 * share * pull
            own[at], used[at] = 1, np.inf
        left = np.flatnonzero(used < np.inf)
        if len(kept := kept[left]) == count:
            return kept
        shares, rows, pulls = shares[:, left], rows[:, left], pulls[:, left]
        inverse, gram = inverse[left].take(left, axis=1), gram[left].take(left, axis=1)
        inverse -= shares.T @ rows
        gram -= np.vstack([shares, pulls]).T @ np.vstack([pulls, shares])


def _sweep(swept: np.ndarray, gram: np.ndarray, at: int) -> None:
    pivot, row, own = swept[at, at], swept[at].copy(), gram[at].copy()
    share = row / pivot
    swept -= np.outer(share, row)
    swept[at] = swept[:, at] = row / abs(pivot)
    swept[at, at] = -1 / pivot
    half = np.outer(share, own - own[at] / 2 * share)
    gram -= half + half.T
    gram[at] = gram[:, at] = (own - own[at] * share) / abs(pivot)
    gram[at, at] = own[at] / pivot**2


def _gains(swept: np.ndarray, gram: np.ndarray, kept: np.ndarray, others: np.ndarray) -> np.ndarray:
    """What exchanging each kept candidate for each other one takes off the trace."""
    s, m = swept.diagonal(), gram.diagonal()
    between, shared = (each[kept].take(others, axis=1) for each in (swept, gram))
    gains = np.outer(m[kept], s[others]) + np.outer(s[kept], m[others]) - 2 * between * shared
    return gains / np.minimum(np.outer(s[kept], s[others]) - between**2, -1e-300)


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
    weights, residual = factor @ root.T, core[count:, count:] - factor @ factor.T
    swept = np.block([[-root @ root.T, weights.T], [weights, residual]])
    for side in (gram, gram.T):  # a swept column is interpolated from its values at the candidates
        dropped = side[:, count:] @ swept[count:]
        side[:, count:] = 0
        side += dropped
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
        _sweep(swept, gram, outs[j])
        _sweep(swept, gram, ins[i])
        ins[i], outs[j] = outs[j], ins[i]
    kept = order[:count].copy()
    kept[inside] = order[short[ins]]
    return kept
