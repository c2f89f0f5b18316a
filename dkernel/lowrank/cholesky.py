"""Left-looking Cholesky steps on a small symmetric matrix, with pivots that chance decides.

`columns` receives a column of the factor in each row, and `chosen` its pivot.
"""

import numpy as np

from dkernel.backend.compiling import in_place, inlined


@inlined
def _eliminate(
    block: np.ndarray, pivot: int, first: int, columns: np.ndarray, made: int, residuals: np.ndarray
) -> None:
    """From row `first` on, with p the pivot: l = (Aₚ − Σₖ Lₚₖ Lₖ) / √dₚ, and then d −= l²."""
    root = np.sqrt(residuals[pivot])
    column = columns[made, first:]
    entries = block[pivot, first:]
    for row in range(len(column)):
        column[row] = entries[row]
    for step in range(made):
        earlier = columns[step, first:]
        multiplier = columns[step, pivot]
        for row in range(len(column)):
            column[row] -= multiplier * earlier[row]
    for row in range(len(column)):
        column[row] /= root
    column[pivot - first] = root
    diagonal = residuals[first:]
    for row in range(len(column)):
        diagonal[row] -= column[row] * column[row]


@in_place
def accept_in_turn(
    block: np.ndarray,
    filled: np.ndarray,
    residuals: np.ndarray,
    thresholds: np.ndarray,
    columns: np.ndarray,
    chosen: np.ndarray,
    start: int,
    made: int,
) -> tuple[int, int]:
    """Accept each row whose residual exceeds its threshold, and pause at one that is not `filled`.

    Returns the row to go on from, and the number of pivots.
    """
    for row in range(start, len(block)):
        if made == len(chosen):
            return row, made
        if residuals[row] > thresholds[row]:
            if not filled[row]:
                return row, made
            _eliminate(block, row, row, columns, made, residuals)  # Earlier rows are decided.
            chosen[made] = row
            made += 1
    return len(block), made


@in_place
def draw_in_turn(
    block: np.ndarray,
    residuals: np.ndarray,
    noise: float,
    most_noise: float,
    uniforms: np.ndarray,
    columns: np.ndarray,
    chosen: np.ndarray,
) -> int:
    """Draw each pivot in proportion to the residuals that are not noise. Returns their number.

    `noise` is a share of each diagonal entry. A negative residual shows that it is larger.
    """
    for made in range(len(chosen)):
        for row in range(len(block)):
            if residuals[row] < -noise * block[row, row]:
                noise = min(-residuals[row] / block[row, row], most_noise)
        total = 0.0
        for row in range(len(block)):
            if residuals[row] > 2 * noise * block[row, row]:
                total += residuals[row]
        remaining = total * uniforms[made]
        pivot = -1
        for row in range(len(block)):
            if residuals[row] > 2 * noise * block[row, row] and remaining >= 0:
                remaining -= residuals[row]
                pivot = row
        if pivot < 0:
            return made
        _eliminate(block, pivot, 0, columns, made, residuals)
        chosen[made] = pivot
    return len(chosen)
