"""How work is cut: into parts by the data's shape alone, and parts into tasks by the workers.

Each part has a partial result of its own, and those are merged pairwise, in one binary tree. A
task takes a subtree: an aligned run of 2ᵏ parts. So the number of workers changes no bit of a sum.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dkernel.engine import limits
from dkernel.engine.executor import worker_count
from dkernel.engine.rows import Rows

#: Tasks for each thread beyond the first. The last to end leave about half a task of it idle.
_TASKS_EACH = 12
#: Parts for each task of the fewest. It gives a minute's work some 500 parts, for 64 threads.
_PARTS_EACH = 8


def part_count(work: float) -> int:
    """As many as may be wanted on a large machine, if each is still about 10 ms of work."""
    fewest = limits.task_count(work)
    affordable = limits.power_of_two_below(work / (8 * limits.INLINE_WORK))
    return max(fewest, min(affordable, _PARTS_EACH * fewest, limits.MOST_TASKS))


def task_count(work: float) -> int:
    """Enough to keep the present workers busy."""
    fewest = limits.task_count(work)
    most = part_count(work)
    if fewest == most:
        return fewest
    return min(most, max(fewest, _TASKS_EACH * (worker_count() - 1)))


def run_length(parts: float, tasks: float, most: float = math.inf) -> int:
    """The parts in each of about so many tasks."""
    return limits.power_of_two_below(min(math.ceil(parts / tasks), most))


class Cut(NamedTuple):
    """The rows in a part, and in a task."""

    part: int
    task: int


def cut_pass(inputs: Sequence[Rows], work: float = 0, made: float = 0, fewest: int = 0) -> Cut:
    """For a pass that spends `work` on a row and holds `made` bytes of it.

    As far as memory allows, a part has at least the `fewest` rows.
    """
    count = len(inputs[0])
    piece = min(rows.piece for rows in inputs)
    if unit := max(rows.unit for rows in inputs):  # It follows the tasks that make its input.
        most = max(piece, int(limits.TASK_BYTES / max(made, 1)))
        part = min(max(rows.part for rows in inputs), most)
        return Cut(part, part * limits.power_of_two_below(min(unit, most) / part))
    total = count * (work + sum(rows.work for rows in inputs))
    most_pieces = limits.TASK_BYTES // (piece * max(made, sum(rows.held for rows in inputs), 1))
    pieces = math.ceil(max(count / part_count(total), fewest) / piece)
    pieces = max(1, min(pieces, int(most_pieces)))
    part = pieces * piece
    return Cut(part, part * run_length(count / part, task_count(total), most_pieces / pieces))
