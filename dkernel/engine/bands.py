"""Algebra on arrays that the client holds, shared among its own threads.

The pieces follow from the sizes alone, and so does the rounding. Only their grouping into tasks
follows the threads.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from dkernel.engine import limits
from dkernel.engine.executor import run, run_locally, shares_memory
from dkernel.engine.nodes import Call
from dkernel.engine.threads import thread_count

T = TypeVar("T")

#: Sides are multiples of this many rows, which BLAS's micro-kernels divide.
_GRAIN = 16
#: The side of a tile. Packing its operands then costs BLAS about a tenth of the product.
_TILE = 256
#: There is a task for each thread, and on a small machine a few more, to even out their work.
_FEWEST_TASKS = 4
#: A thread has up to so many tasks, if each is still some 10 ms of work.
_TASKS_EACH = 8


def _cut(count: int, pieces: int) -> list[slice]:
    size = _GRAIN * math.ceil(max(count, 1) / (_GRAIN * pieces))
    return [slice(*span) for span in limits.spans(0, count, size)]


def _affordable(work: float) -> int:
    """The pieces into which some work may be cut, at about half a millisecond each."""
    return 1 if work < limits.INLINE_WORK else int(4 * work / limits.INLINE_WORK)


def _call_each(pieces: Sequence[Callable[[], None]]) -> None:
    for piece in pieces:
        piece()


def in_threads(name: str, pieces: Sequence[Callable[[], None]], work: float) -> None:
    """Call each of some functions, which write into arrays, and cost `work` in all."""
    if len(pieces) < 2:
        return _call_each(pieces)
    with run_locally():
        threads = thread_count()
        each = min(max(int(work / (threads * 16 * limits.INLINE_WORK)), 1), _TASKS_EACH)
        tasks = min(len(pieces), max(_FEWEST_TASKS, each * threads)) if shares_memory() else 1
        groups = (tuple(pieces[first::tasks]) for first in range(tasks))
        run([Call(name, _call_each, group, work=work / tasks) for group in groups])


def on_threads(name: str, calls: Sequence[Callable[[], T]], work: float) -> list[T]:
    """The values of some calls, which cost `work` multiply-adds in all."""
    values: dict[int, T] = {}

    def make(at: int) -> None:
        values[at] = calls[at]()

    in_threads(name, [partial(make, at) for at in range(len(calls))], work)
    return [values[at] for at in range(len(calls))]


def in_bands(name: str, fill: Callable[[slice], None], count: int, work: float) -> None:
    """Call `fill`, which writes into arrays, on each band of `count` rows.

    They cost `work` multiply-adds in all. Bands grow in number and in height alike, since each
    packs the product's other operand anew.
    """
    bands = limits.power_of_two_below(min(_affordable(work), math.sqrt(count / 3)))
    in_threads(name, [partial(fill, band) for band in _cut(count, bands)], work)


def in_tiles(name: str, fill: Callable[[slice, slice], None], count: int, work: float) -> None:
    """`in_bands` for the rows and columns of each tile on or above a square's diagonal."""
    across = min(math.isqrt(_affordable(work)), max(round(count / _TILE), 3))
    sides = _cut(count, across)
    pieces = [
        partial(fill, rows, columns) for at, rows in enumerate(sides) for columns in sides[at:]
    ]
    in_threads(name, pieces, work)
