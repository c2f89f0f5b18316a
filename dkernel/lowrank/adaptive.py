"""The default selection: random pivots and a surplus of more, cut back to the most useful.

Usefulness is the residual's trace, as an importance sample of the rows estimates it.
"""

import numpy as np

from dkernel.lowrank.elimination import eliminate, exchange
from dkernel.lowrank.pool import Pool, by_bound, by_importance
from dkernel.lowrank.products import column_products, submatrix, upper_inverse
from dkernel.lowrank.rpcholesky import Pivots
from dkernel.lowrank.selection import Selection, unweighted
from dkernel.matrices.matrix import Matrix

#: Candidates for each column that is kept, from the most accurate to the cheapest.
_SURPLUSES = 4, 3.5, 3, 2.5, 2, 1.75, 1.5, 1.35, 1.2
#: The most values in the pool's factor.
_POOL_VALUES = 1 << 25
#: A pool that is less efficient than this was drawn by too stale a diagonal.
_EFFICIENT = 0.35


def _budget(n: int, count: int, features: int, surplus: float) -> float:
    """The operations to spend: a share of what the factor costs, but no less than a twentieth of
    a second, or than a full decomposition of a core of moderate size."""
    # Beyond 2.5, the error falls by about 4% for three times the cost.
    share = 0.15 if surplus <= 2.5 else 0.05
    return max(share * n * count * (count + 2 * features), np.clip(40.0 * count**3, 4e9, 1e11))


def _plan(n: int, count: int, features: int) -> tuple[int, int]:
    """The most candidates, and rows in the pool, that the budget allows."""
    for surplus in _SURPLUSES:
        most = min(n, int(surplus * count) + 8)
        size = min(n, max(1000, int(count * (8 * surplus - 6))))
        cost = most * (size * (3 * most + 2 * features) + 4 * most**2)
        if cost <= _budget(n, count, features, surplus) and size * most <= _POOL_VALUES:
            return most, size
    return count, 0


def _pool(pivots: Pivots, size: int, most: int) -> Pool:
    """Drawn by the last bounds if that is efficient, and otherwise after a pass."""
    n = pivots.matrix.shape[0]
    pool = Pool(pivots, by_bound(pivots), size, most)
    if size >= n or pool.efficiency >= _EFFICIENT:
        return pool
    root = upper_inverse(pivots.upper)
    totals = pool.gram(root).diagonal()
    del pool
    # Beside the pass, a larger pool may cost little.
    size = max(size, min(2 * size, n * len(pivots) ** 2 // (3 * most**2), _POOL_VALUES // most))
    return Pool(pivots, by_importance(pivots, root, totals), size, most)


def select(matrix: Matrix, count: int, rng: np.random.Generator) -> Selection:
    most, size = _plan(matrix.shape[0], count, matrix.point_width)
    pivots = Pivots(matrix, rng, most)
    pivots.extend(count)
    if len(pivots) < count or most == count or pivots.spent:
        return pivots.selection()

    pool = _pool(pivots, size, most)
    pool.extend(most)
    if len(pivots) == count:
        return unweighted(pivots.chosen)
    root = upper_inverse(pivots.upper)
    gram = pool.gram(root)
    del pool

    inverse = column_products(root.T, "lower")
    if most < 2 * count:  # Exchanges gain little among so few.
        return unweighted(pivots.chosen[eliminate(inverse, gram, count)])
    kept = eliminate(inverse, submatrix(gram, np.arange(len(gram))), count)
    core = column_products(pivots.upper, "upper")
    return unweighted(pivots.chosen[exchange(core, gram, kept, matrix.rounding)])
