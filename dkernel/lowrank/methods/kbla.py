"""KBLA: independent draws by squared column norm (Drineas and Mahoney, 2005, as Gao has it)."""

import numpy as np

from dkernel.engine.persist import persist
from dkernel.lowrank.drawing import Lottery
from dkernel.lowrank.entries import Entries
from dkernel.lowrank.selection import Method, Selection, as_if_drawn


def select(entries: Entries, count: int, rng: np.random.Generator) -> Selection:
    lottery = Lottery(persist(entries.probabilities(), "column-probabilities"))
    return as_if_drawn(entries, *lottery.draw(count, rng))


METHOD = Method(select, scans=True)
