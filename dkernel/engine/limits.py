"""The sizes that work is cut to. All follow from the data's shape, never from the machine's."""

import math

from dkernel.engine.resources import free_memory
from dkernel.errors import InputError

#: Values in a block of rows: tens of MB.
BLOCK_VALUES = 1 << 22
#: Values in the piece of a block that one NumPy call works on.
PIECE_VALUES = 1 << 21
#: What one task may hold of its input, and of its result.
TASK_BYTES = 1 << 26
#: Up to this size, what is read many times is kept in memory.
KEPT_BYTES = 1 << 27
#: Work is counted in multiply-adds, of which a core does some 10¹⁰ a second. Less than this runs
#: inline. Less than the second figure is done sooner than points could be sent to a cluster.
INLINE_WORK, CLUSTER_WORK = 4e7, 4e9
#: The work of reading, checking or copying one value.
READ_WORK = 10
#: The most tasks that a job is cut into for the sake of parallelism.
MOST_TASKS = 4096
#: The most that memory may force on a sweep, before its tasks grow to this many times the usual.
MOST_PARTS, LARGEST_TASK = 1 << 15, 4

Span = tuple[int, int]


def is_slight(size: float) -> bool:
    """Whether so many bytes reach the client sooner than a few tasks could go to a cluster."""
    return size <= KEPT_BYTES // 64


def power_of_two_below(number: float) -> int:
    return 1 << max(0, int(number).bit_length() - 1)


def block_rows(width: int) -> int:
    return power_of_two_below(BLOCK_VALUES / max(width, 4))


def piece_rows(width: int, rows: int) -> int:
    """Small enough for the cache, and for a short input to be shared among threads."""
    return power_of_two_below(min(PIECE_VALUES / max(width, 32), max(rows / 4, 256)))


def cached_rows(width: int) -> int:
    """Few enough for a chain of products to stay in the cache, and enough for BLAS's speed."""
    return power_of_two_below(max(PIECE_VALUES / 8 / max(width, 1), 1024))


def task_count(work: float) -> int:
    """The fewest tasks for a job. They grow in number and in size alike, so overhead shrinks."""
    if work < INLINE_WORK:
        return 1
    return min(MOST_TASKS, 2 * power_of_two_below(math.sqrt(work / (4 * INLINE_WORK))))


def spans(start: int, stop: int, size: int) -> list[Span]:
    """The rows from `start` to `stop`, cut at the multiples of `size`."""
    cuts = [start, *range((start // size + 1) * size, stop, size), stop]
    return list(zip(cuts, cuts[1:], strict=False)) if start < stop else []


def readable_size(size: float) -> str:
    from rich.filesize import decimal

    return decimal(int(size))


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse, before any work, what cannot fit."""
    if size > KEPT_BYTES and size > (free := free_memory()):
        raise InputError(
            f"{what} would take {readable_size(size)} of memory, and {readable_size(free)} is "
            f"free. {remedy}"
        )
