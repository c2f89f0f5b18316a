"""Cholesky's method on a small symmetric matrix, with pivots that chance decides.

`columns` receives a column of the factor in each row, and `chosen` its pivot.
"""

import numpy as np

from dkernel.backend.compiling import in_place, inlined


@inlined
def _eliminate(
    block: np.ndarray, at: int, columns: np.ndarray, made: int, residuals: np.ndarray
) -> None:
    column, row, root = columns[made], block[at], np.sqrt(residuals[at])
    for other in range(len(column)):
        column[other] = row[other]
    for step in range(made):
        earlier = columns[step]
        share = earlier[at]
        for other in range(len(column)):
            column[other] -= share * earlier[other]
    for other in range(len(column)):
        column[other] /= root
    column[at] = root
    for other in range(len(column)):
        residuals[other] -= column[other] * column[other]


@in_place
def accept_in_turn(
    block: np.ndarray,
    filled: np.ndarray,
    residuals: np.ndarray,
    hurdles: np.ndarray,
    columns: np.ndarray,
    chosen: np.ndarray,
    start: int,
    made: int,
) -> tuple[int, int]:
    """Take each row whose residual clears its hurdle, and pause at one that is not `filled`.

    Returns the row to go on from, and the number of pivots.
    """
    for at in range(start, len(block)):
        if made == len(chosen):
            return at, made
        if residuals[at] > hurdles[at]:
            if not filled[at]:
                return at, made
            _eliminate(block, at, columns, made, residuals)
            chosen[made] = at
            made += 1
    return len(block), made


@in_place
def draw_in_turn(
    block: np.ndarray,
    residuals: np.ndarray,
    noise: float,
    most_noise: float,
    draws: np.ndarray,
    columns: np.ndarray,
    chosen: np.ndarray,
) -> int:
    """Draw each pivot in proportion to the residuals that are not noise. Returns their number.

    `noise` is a share of each diagonal entry. A negative residual shows that it is larger.
    """
    for made in range(len(chosen)):
        total, at = 0.0, -1
        for row in range(len(block)):
            if residuals[row] < -noise * block[row, row]:
                noise = min(-residuals[row] / block[row, row], most_noise)
        for row in range(len(block)):
            total += residuals[row] if residuals[row] > 2 * noise * block[row, row] else 0
        total *= draws[made]
        for row in range(len(block)):
            if residuals[row] > 2 * noise * block[row, row] and total >= 0:
                total, at = total - residuals[row], row
        if at < 0:
            return made
        _eliminate(block, at, columns, made, residuals)
        chosen[made] = at
    return len(chosen)
