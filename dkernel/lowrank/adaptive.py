"""Random pivots and a surplus of more, thinned to the most useful on a weighted sample of rows."""

import numpy as np

from dkernel.linalg import triangular
from dkernel.lowrank.elimination import exchange, thin
from dkernel.lowrank.entries import Entries
from dkernel.lowrank.pool import Pool, by_bound, by_stake
from dkernel.lowrank.products import column_products
from dkernel.lowrank.rpcholesky import Pivots
from dkernel.lowrank.selection import Selection, unweighted

#: Candidates for each column that is kept, from the most accurate to the cheapest.
_SURPLUSES = 4, 3.5, 3, 2.5, 2, 1.75, 1.5, 1.35, 1.2
#: The most values in the pool's factor.
_POOL_VALUES = 1 << 25
#: A pool that is less even than this was drawn by too stale a diagonal.
_EVEN = 0.35
#: With a smaller share of the trace left, better pivots would not be worth another pass.
_SPENT = 1e-9


def _budget(n: int, count: int, features: int, surplus: float) -> float:
    """The operations to spend: a share of what the factor costs, but no less than a tenth of a
    second, or than a full decomposition of a core of moderate size."""
    # Beyond 2.5, the error falls by about 4% for three times the cost.
    share = 0.3 if surplus <= 2.5 else 0.05
    return max(share * n * count * (count + 2 * features), np.clip(40.0 * count**3, 7e9, 1e11))


def _plan(n: int, count: int, features: int) -> tuple[int, int]:
    """The most candidates, and rows in the pool, that the budget allows."""
    for surplus in _SURPLUSES:
        most = min(n, int(surplus * count) + 8)
        size = min(n, max(1000, int(count * (8 * surplus - 6))))
        cost = most * (size * (3 * most + 2 * features) + 4 * most**2)
        if cost <= _budget(n, count, features, surplus) and size * most <= _POOL_VALUES:
            return most, size
    return count, 0


def working_bytes(n: int, count: int, features: int) -> int:
    """The pool's factor, and the matrices of the candidates."""
    most, size = _plan(n, count, features)
    return 8 * most * (size + 6 * most)


def select(entries: Entries, count: int, rng: np.random.Generator) -> Selection:
    most, size = _plan(entries.n, count, entries.width)
    pivots = Pivots(entries, rng, most)
    pivots.extend(count)
    spent = pivots.bounds.total < _SPENT * entries.by_diagonal.total
    if len(pivots) < count or most == count or spent:
        return unweighted(pivots.sample)
    pool = Pool(pivots, by_bound(pivots), size, most)
    if size < entries.n and pool.evenness < _EVEN:
        root = triangular.inverse(pivots.upper)
        loads = pool.gram(root).diagonal()
        del pool
        # Beside the pass that this takes, a larger pool may cost little.
        size = max(size, min(2 * size, entries.n * count**2 // (3 * most**2), _POOL_VALUES // most))
        pool = Pool(pivots, by_stake(pivots, root, loads), size, most)
    pool.extend(most)
    if len(pivots) == count:
        return unweighted(pivots.sample)
    root = triangular.inverse(pivots.upper)
    gram = pool.gram(root)
    del pool
    kept = thin(column_products(root.T, "lower"), gram, count)
    if most >= 2 * count:
        kept = exchange(column_products(pivots.upper, "upper"), gram, kept, entries.rounding)
    return unweighted(pivots.sample[kept])
