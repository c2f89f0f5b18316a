"""NBKM: distinct columns, uniformly (Williams and Seeger, 2001)."""

import numpy as np

from dkernel.lowrank.entries import Entries
from dkernel.lowrank.selection import Method, Selection, as_if_drawn


def select(entries: Entries, count: int, rng: np.random.Generator) -> Selection:
    indices = rng.choice(entries.n, count, replace=False)
    return as_if_drawn(entries, indices, np.full(count, 1 / entries.n))


METHOD = Method(select, exhaustive=True)
