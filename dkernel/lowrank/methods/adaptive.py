"""Surplus random pivots, thinned to the most useful."""

import numpy as np

from dkernel.lowrank import triangular
from dkernel.lowrank.entries import Entries
from dkernel.lowrank.pivoting import Pivots
from dkernel.lowrank.selection import Method, Selection, best_of_whole, unweighted
from dkernel.lowrank.thinning import thin


def select(entries: Entries, count: int, rng: np.random.Generator) -> Selection:
    pivots = Pivots(entries, rng)
    pivots.extend(count)
    pivots.extend(min(entries.n, count + min(2 * count, 400)), refresh=entries.n < 8 * count + 4000)
    if len(pivots) <= count:
        return unweighted(pivots.sample)
    size = min(20 * count, 4000)
    others = entries.sample(np.unique(pivots.first.draw(size, rng)[0]))
    root = triangular.inverse(pivots.upper)
    weights = pivots.factor(others) @ root.T
    gram = weights.T @ weights * (entries.n / len(others)) + np.eye(len(pivots))
    return unweighted(pivots.sample[thin(root @ root.T, gram, count)])


METHOD = Method(select, best_of_whole)
