"""Sums along the rows of a matrix that is computed a block at a time, using its symmetry."""

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkernel.backend.cpu.walk import LONGEST_RUN
from dkernel.engine import limits
from dkernel.engine.nodes import Call, Constant, Node, merged
from dkernel.engine.passes import add
from dkernel.engine.persist import persist
from dkernel.engine.readers import Reader
from dkernel.engine.rows import ComputedRows, Rows, bytes_per_row
from dkernel.engine.sweeps import PairJob, References, all_pairs

#: Symmetric work is shared only while a partial result, with a row for each row, is this small.
_PARTIAL_BYTES = 1 << 24


class Place(enum.Enum):
    """Where a block lies in the matrix, which says what its visit must give."""

    #: (sums for the block's rows, None).
    ALONE = enum.auto()
    #: (sums for its rows, sums for the rows of its mirror image).
    MIRRORED = enum.auto()
    #: It is its own mirror image: two arrays or an array and None, which add up to its sums.
    DIAGONAL = enum.auto()


#: Takes the inputs' blocks for the block's rows and for its columns, and the block's place.
Visit = Callable[[list[Any], list[Any], Place], tuple[np.ndarray, Any]]


@dataclass(frozen=True)
class _Sums(PairJob):
    visit: Visit

    def sweep(self, start: int, queries: list[Any], blocks: Iterable[Any]) -> Any:
        return (sum(self.visit(queries, block, Place.ALONE)[0] for block in blocks),)

    def merge(self, first: Any, second: Any) -> Any:
        return add(first, second)


def pair_sums(
    name: str,
    visit: Visit,
    left: Sequence[Rows],
    right: Sequence[Rows],
    like: np.ndarray,
    work: float,
) -> Rows:
    """For each row of `left`, the sum of its visits to `right`, at `work` multiply-adds a pair."""
    return all_pairs(name, _Sums(visit), left, References(right), [like], work * len(right[0]))[0]


def _band(
    visit: Visit,
    readers: list[Reader],
    start: int,
    stop: int,
    like: np.ndarray,
    count: int,
    block: int,
) -> np.ndarray:
    """What the matrix's rows `start` to `stop`, from the diagonal on, add to all rows' sums."""
    sums = np.zeros((count, *like.shape[1:]), like.dtype)

    def meet(strip: list[Any], low: int, others: list[Any], first: int, place: Place) -> None:
        for at, part in zip((low, first), visit(strip, others, place), strict=True):
            if part is not None:
                sums[at : at + len(part)] += part

    for low, high in limits.spans(start, stop, block):
        strip = [reader.read(low, high) for reader in readers]
        meet(strip, low, strip, low, Place.DIAGONAL)
        for first, last in limits.spans(high, count, block):
            others = [reader.read(first, last) for reader in readers]
            meet(strip, low, others, first, Place.MIRRORED)
    return sums


def symmetric_sums(
    name: str, visit: Visit, inputs: Sequence[Rows], like: np.ndarray, work: float
) -> Rows:
    """`pair_sums` of the inputs with themselves, visiting each pair once if memory allows."""
    inputs, count = [persist(rows) for rows in inputs], len(inputs[0])
    partial_bytes = count * bytes_per_row(like)
    if partial_bytes > _PARTIAL_BYTES or sum(rows.nbytes for rows in inputs) > limits.KEPT_BYTES:
        return pair_sums(name, visit, inputs, inputs, like, work)
    total = work * count * count / 2
    tasks = max(limits.task_count(total) // 2, min(limits.task_count(total), 8))
    starts = count * (1 - np.sqrt(1 - np.arange(tasks) / tasks))  # bands of equal area
    edges = sorted({*(int(round(start / LONGEST_RUN)) * LONGEST_RUN for start in starts)})
    edges = [edge for edge in edges if edge < count]
    block = LONGEST_RUN * max(1, limits.block_rows(sum(rows.width for rows in inputs)) // 512)
    shared = Constant(visit)
    parts: list[Node] = []
    for start, stop in zip(edges, [*edges[1:], count], strict=True):
        readers = [rows.window(start, count, shared=False) for rows in inputs]
        band = shared, readers, start, stop, like, count, block
        parts.append(Call(name, _band, *band, work=total / len(edges)))
    sums = ComputedRows(like, count, count, [merged(name, add, parts)])
    sums.inherit(inputs)
    sums.recipe = visit, tuple(inputs)
    return sums
