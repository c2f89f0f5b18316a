"""Independent draws by the square of the diagonal: Drineas and Mahoney's own probabilities."""

import numpy as np

from dkernel.engine.rows import like, view_rows
from dkernel.lowrank.drawing import Lottery
from dkernel.lowrank.entries import Entries
from dkernel.lowrank.selection import Method, Selection, as_if_drawn


def select(entries: Entries, count: int, rng: np.random.Generator) -> Selection:
    lottery = Lottery(view_rows(np.square, entries.by_diagonal.weights, like=like(np.float64)))
    indices, weights = lottery.draw(count, rng)
    return as_if_drawn(entries, indices, weights / lottery.total)


METHOD = Method(select)
