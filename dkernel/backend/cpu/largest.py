"""Top-k selection among a block of entries, along its rows and its columns at once."""

import numpy as np

from dkernel.backend.compiling import frozen, in_place, inlined
from dkernel.backend.cpu.top_k import RUN, TopK, before, replace_worst

#: The most entries in each of the groups that a first threshold is taken from.
_DEPTH = 8


def _thresholds(entries: np.ndarray, best: TopK | None) -> np.ndarray:
    """For each row, a value that its entries must reach to be listed. Keys are entries negated.

    The start of a row is dealt into groups. The (k + 1)-th largest of their maxima is at most the
    k-th largest entry off the diagonal.
    """
    if best is None:
        return np.full(len(entries), np.inf, entries.dtype)
    listed = (-best.keys[:, -1]).astype(entries.dtype)
    k = best.keys.shape[1]
    groups = max(64, 4 * k)
    depth = min(entries.shape[1] // groups, _DEPTH)
    if depth < 2 or np.isfinite(listed).all():
        return listed
    maxima = entries[:, : depth * groups].reshape(len(entries), depth, groups).max(axis=1)
    return np.maximum(listed, np.partition(maxima, -k - 1, axis=1)[:, -k - 1])


@inlined
def _offer(best: TopK, query: int, entry: float, index: int) -> float:
    """Returns the least entry on the query's list."""
    keys, indices, counts = best
    if before(-entry, index, keys[query, -1], indices[query, -1]):
        replace_worst(keys[query], indices[query], counts[query], -entry, index)
        counts[query] += 1
    return -keys[query, -1]


@in_place
def _scan(
    entries: np.ndarray,
    corner: tuple[int, int],
    diagonal: bool,
    across: TopK,
    row_least: np.ndarray,
    down: TopK,
    column_least: np.ndarray,
) -> None:
    top, left = corner
    for row in range(len(entries)):
        for start in range(0, entries.shape[1], RUN):
            run = entries[row, start : start + RUN]
            least = column_least[start : start + RUN]
            own = row_least[row]
            reached = False
            for at in range(len(run)):
                reached |= (run[at] >= own) | (run[at] >= least[at])
            for at in range(len(run) if reached else 0):
                if not diagonal and top + row == left + start + at:
                    continue
                if run[at] >= row_least[row]:
                    listed = _offer(across, row, run[at], left + start + at)
                    row_least[row] = max(row_least[row], listed)
                if run[at] >= least[at]:
                    least[at] = max(least[at], _offer(down, start + at, run[at], top + row))


def offer_entries(
    entries: np.ndarray,
    corner: tuple[int, int],
    diagonal: bool,
    across: TopK | None,
    down: TopK | None = None,
) -> None:
    """Offer finite entries to the lists of their rows' largest, and to those of their columns'.

    `corner` is the first entry's place in the whole matrix, whose `diagonal` may be left out.
    """
    if not entries.flags.c_contiguous and entries.T.flags.c_contiguous:
        return offer_entries(entries.T, corner[::-1], diagonal, down, across)
    for best, count in zip((across, down), entries.shape, strict=True):
        assert best is None or len(best.keys) == count
    unused = TopK.empty(0, 1)
    rows = across or unused, _thresholds(entries, across)
    columns = down or unused, _thresholds(entries.T, down)
    _scan(frozen(entries), corner, diagonal, *rows, *columns)
