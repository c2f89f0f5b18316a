"""Algebra on arrays that the client holds, shared among its own threads."""

from collections.abc import Callable

from dkernel.engine import limits
from dkernel.engine.executor import run, run_locally, shares_memory
from dkernel.engine.nodes import Call

#: BLAS runs near its peak on bands of a multiple of so many rows.
_GRAIN = 96


def in_bands(name: str, fill: Callable[[slice], None], count: int, work: float) -> None:
    """Call `fill` on each band of `count` rows, which cost `work` multiply-adds in all.

    It writes into arrays. The bands follow from the sizes alone, and so does the rounding.
    """
    size = _GRAIN * -(-count // (_GRAIN * limits.task_count(work)))
    bands = [slice(*span) for span in limits.spans(0, count, size)]
    with run_locally():
        if len(bands) > 1 and shares_memory():
            run([Call(name, fill, band, work=work / len(bands)) for band in bands])
        else:
            for band in bands:
                fill(band)
