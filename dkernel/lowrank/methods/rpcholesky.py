"""Randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, arXiv 2207.06503)."""

import numpy as np

from dkernel.lowrank.entries import Entries
from dkernel.lowrank.pivoting import Pivots
from dkernel.lowrank.selection import Method, Selection, best_of_whole, unweighted


def select(entries: Entries, count: int, rng: np.random.Generator) -> Selection:
    pivots = Pivots(entries, rng, count)
    pivots.extend(count)
    return unweighted(pivots.sample)


METHOD = Method(select, best_of_whole)
