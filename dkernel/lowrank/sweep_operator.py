"""Sweeps of a candidate into or out of a selection. `lowrank.elimination` explains S and M."""

import numpy as np

from dkernel.backend.compiling import in_place, inlined


@in_place
def drop(
    inverse: np.ndarray, gram: np.ndarray, own: np.ndarray, used: np.ndarray, changes: np.ndarray
) -> None:
    """Drop the least useful candidates one by one, changing only the diagonals `own` and `used`.

    A drop takes the outer product of its share and its row from the inverse, and those of its
    share and its pull, both ways round, from M. `changes` receives the rows, shares and pulls.
    """
    rows, shares, pulls = changes[0], changes[1], changes[2]
    for step in range(len(rows)):
        at, least = -1, np.inf
        for other in range(len(own)):
            loss = used[other] / max(own[other], 1e-300)
            if used[other] < np.inf and (at < 0 or loss < least):
                at, least = other, loss
        row, share, pull = rows[step], shares[step], pulls[step]
        for other in range(len(own)):
            row[other], pull[other] = inverse[at, other], gram[at, other]
        for earlier in range(step):
            along, across = shares[earlier, at], pulls[earlier, at]
            for other in range(len(own)):
                row[other] -= along * rows[earlier, other]
            for other in range(len(own)):
                pull[other] -= along * pulls[earlier, other] + across * shares[earlier, other]
        pivot, half = row[at], pull[at] / 2
        for other in range(len(own)):
            share[other] = row[other] / pivot
            pull[other] -= half * share[other]
            own[other] -= share[other] * row[other]
            used[other] -= 2 * share[other] * pull[other]
        own[at], used[at] = 1, np.inf


@in_place
def sweep(swept: np.ndarray, gram: np.ndarray, at: int, scratch: np.ndarray) -> None:
    """`scratch` has two rows."""
    share, pull, pivot, own = scratch[0], scratch[1], swept[at, at], gram[at, at]
    for other in range(len(swept)):
        share[other] = swept[at, other] / pivot
        pull[other] = gram[at, other] - own / 2 * share[other]
    for row in range(len(swept)):
        along, across, entry = share[row], pull[row], share[row] * pivot
        for other in range(len(swept)):
            swept[row, other] -= entry * share[other]
        for other in range(len(swept)):
            gram[row, other] -= along * pull[other] + across * share[other]
    for other in range(len(swept)):
        swept[at, other] = swept[other, at] = share[other] * np.sign(pivot)
        gram[at, other] = gram[other, at] = (pull[other] - own / 2 * share[other]) / abs(pivot)
    swept[at, at], gram[at, at] = -1 / pivot, own / pivot**2


@inlined
def _gain(swept: np.ndarray, gram: np.ndarray, kept: int, other: int) -> float:
    first, second, between = swept[kept, kept], swept[other, other], swept[kept, other]
    gain = gram[kept, kept] * second + first * gram[other, other] - 2 * between * gram[kept, other]
    return gain / min(first * second - between**2, -1e-300)


@in_place
def gains(
    swept: np.ndarray, gram: np.ndarray, kept: np.ndarray, others: np.ndarray, out: np.ndarray
) -> None:
    """What exchanging each kept candidate for each other one takes off the trace."""
    for row in range(len(kept)):
        for column in range(len(others)):
            out[row, column] = _gain(swept, gram, kept[row], others[column])
