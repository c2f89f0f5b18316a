"""IKBLA: the columns of highest probability, weighted as if they had been drawn (Gao)."""

import numpy as np

from dkernel.lowrank.drawing import largest
from dkernel.lowrank.entries import Entries
from dkernel.lowrank.selection import Method, Selection, as_if_drawn


def select(entries: Entries, count: int, rng: np.random.Generator) -> Selection:
    return as_if_drawn(entries, *largest(entries.probabilities(), count))


METHOD = Method(select, exhaustive=True, random=False, scans=True)
