"""The sweep operator on the two symmetric matrices S and M that `elimination` defines.

With s = Sⱼ / Sⱼⱼ and p = Mⱼ − Mⱼⱼ s / 2, sweeping on j is, outside row and column j,

    S ← S − Sⱼⱼ s sᵀ        M ← M − s pᵀ − p sᵀ.
"""

import numpy as np

from dkernel.backend.compiling import in_place, inlined


@in_place
def eliminate(
    inverse: np.ndarray, gram: np.ndarray, diagonals: np.ndarray, updates: np.ndarray
) -> None:
    """Some steps of backward elimination, whose updates of U⁻¹ = −S and of M are deferred.

    Only their two `diagonals` change. A dropped candidate gets infinity in the second. `updates`
    receives each step's row of U⁻¹, its s and its p.
    """
    pivots = diagonals[0]
    weights = diagonals[1]
    size = len(pivots)
    for step in range(updates.shape[1]):
        drop = -1
        least = np.inf
        for at in range(size):
            loss = weights[at] / max(pivots[at], 1e-300)
            if weights[at] < np.inf and (drop < 0 or loss < least):
                drop = at
                least = loss

        row = updates[0, step]
        s = updates[1, step]
        p = updates[2, step]
        for at in range(size):
            row[at] = inverse[drop, at]
        for at in range(size):
            p[at] = gram[drop, at]
        for earlier in range(step):
            earlier_s = updates[1, earlier]
            earlier_p = updates[2, earlier]
            row_entry = updates[0, earlier, drop]
            s_entry = earlier_s[drop]
            p_entry = earlier_p[drop]
            for at in range(size):
                row[at] -= row_entry * earlier_s[at]
            for at in range(size):
                p[at] -= s_entry * earlier_p[at] + p_entry * earlier_s[at]

        pivot = row[drop]
        half = p[drop] / 2
        for at in range(size):
            s[at] = row[at] / pivot
            p[at] -= half * s[at]
        for at in range(size):
            pivots[at] -= s[at] * row[at]
            weights[at] -= 2 * s[at] * p[at]
        pivots[drop] = 1
        weights[drop] = np.inf


@in_place
def sweep(swept: np.ndarray, gram: np.ndarray, index: int, scratch: np.ndarray) -> None:
    """Sweep a candidate in if it is out, and out if it is in. `scratch` has two rows."""
    s = scratch[0]
    p = scratch[1]
    pivot = swept[index, index]
    weight = gram[index, index]
    size = len(swept)
    for at in range(size):
        s[at] = swept[index, at] / pivot
        p[at] = gram[index, at] - weight / 2 * s[at]
    for row in range(size):
        s_entry = s[row]
        p_entry = p[row]
        for at in range(size):
            swept[row, at] -= s_entry * pivot * s[at]
        for at in range(size):
            gram[row, at] -= s_entry * p[at] + p_entry * s[at]
    for at in range(size):
        swept[index, at] = swept[at, index] = s[at] * np.sign(pivot)
        gram[index, at] = gram[at, index] = (p[at] - weight / 2 * s[at]) / abs(pivot)
    swept[index, index] = -1 / pivot
    gram[index, index] = weight / pivot**2


@inlined
def _gain(s_ii: float, s_ij: float, s_jj: float, m_ii: float, m_ij: float, m_jj: float) -> float:
    """trace(S⁻¹ M), on the 2×2 blocks of a kept candidate i and a dropped one j."""
    determinant = s_ii * s_jj - s_ij**2  # It is negative, since Sᵢᵢ < 0 < Sⱼⱼ.
    return (m_ii * s_jj + s_ii * m_jj - 2 * s_ij * m_ij) / min(determinant, -1e-300)


@in_place
def exchange_gains(
    swept: np.ndarray, gram: np.ndarray, kept: np.ndarray, dropped: np.ndarray, out: np.ndarray
) -> None:
    """What exchanging each kept candidate for each dropped one takes off the residual's trace."""
    for row, i in enumerate(kept):
        for column, j in enumerate(dropped):
            out[row, column] = _gain(
                swept[i, i], swept[i, j], swept[j, j], gram[i, i], gram[i, j], gram[j, j]
            )
