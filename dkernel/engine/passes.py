"""Single passes over rows that bring something small back."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from dkernel.engine import limits, rehearsal
from dkernel.engine.executor import run
from dkernel.engine.limits import Span, spans
from dkernel.engine.nodes import Call, Constant, merge_tree, merged
from dkernel.engine.partition import cut_pass
from dkernel.engine.readers import Array, Reader, join
from dkernel.engine.rows import Positions, Rows, like, provenance, view_rows
from dkernel.errors import InputError

T = TypeVar("T")


def add(first: Any, second: Any) -> Any:
    """The sum of two partial results, which may be tuples."""
    if isinstance(first, tuple):
        return tuple(map(add, first, second))
    return first + second


def _pieces(readers: Sequence[Reader], part: Span, size: int) -> Iterator[list[Array]]:
    """Matching blocks, each of which may be overwritten by the next."""
    for start, stop in spans(*part, size):
        yield [reader.borrow(start, stop) for reader in readers]


def _fold(
    function: Callable[..., T],
    merge: Callable[[T, T], T],
    readers: Sequence[Reader],
    parts: Sequence[Span],
    piece: int,
) -> T:
    return merge_tree(merge, (function(_pieces(readers, part, piece)) for part in parts))


def fold_rows(
    name: str,
    function: Callable[..., T],
    *inputs: Rows,
    merge: Callable[[T, T], T] = add,
    work: float = 0,
    scratch: int = 0,
    fewest: int = 0,
) -> T:
    """Reduce rows with a function that takes an iterator of matching blocks, one from each input.

    Parameters
    ----------
    function
        Called once for each part of the rows, so it can build up a large result in place. It must
        keep no view of a block.
    work, scratch
        The multiply-adds and the temporary values that it spends on a row.
    fewest
        The rows that make a part worth its result, if that is large.
    """
    count = len(inputs[0])
    piece = min(limits.piece_rows(scratch, count), *(rows.piece for rows in inputs))
    cut = cut_pass(inputs, work, fewest=fewest)
    work += sum(rows.work for rows in inputs)
    held = sum(rows.held for rows in inputs)
    size = 8 * min(piece, count) * (scratch + sum(rows.width for rows in inputs))
    shared = Constant(function)
    tasks = []
    for start, stop in spans(0, count, cut.task):
        readers = [rows.window(start, stop) for rows in inputs]
        arguments = shared, merge, readers, tuple(spans(start, stop, cut.part)), piece
        rows_in = stop - start
        tasks.append(
            Call(name, _fold, *arguments, work=work * rows_in, nbytes=size + held * rows_in)
        )
    total = merged(name, merge, tasks)
    if rehearsal.is_costly(count, work, held):
        with rehearsal.instead_of([total]):
            return function(iter([[sample(rows, rehearsal.REHEARSED_ROWS) for rows in inputs]]))
    return run([total])[0]


def _reduce_each(
    function: Callable[..., T], merge: Callable[[T, T], T], blocks: Iterator[list[Array]]
) -> T:
    return reduce(merge, (function(*each) for each in blocks))


def reduce_rows(
    name: str,
    function: Callable[..., Any],
    *inputs: Rows,
    merge: Callable[[Any, Any], Any] = add,
    work: float = 0,
    scratch: int = 0,
) -> Any:
    """Apply a function to matching blocks of the inputs, and merge its results in order."""
    each = partial(_reduce_each, function, merge)
    return fold_rows(name, each, *inputs, merge=merge, work=work, scratch=scratch)


def _nothing(block: Array) -> int:
    return 0


def check(rows: Rows) -> None:
    """Read stored rows once, so that a bad value is reported now rather than by a later call."""
    if rows.lazy and not rows.digest:
        reduce_rows("check", _nothing, rows)


def _take(reader: Reader, rows: np.ndarray) -> Array:
    return reader.take(rows)


def take(rows: Rows, indices: np.ndarray) -> Array:
    """Some rows, in any order. Only the chunks that hold them are read, and by the workers."""
    if rows.array is not None:
        return rows.array[indices] if rows.sparse else rows.array.take(indices, axis=0)
    if isinstance(rows, Positions):
        return indices.astype(np.int64)
    if not len(indices):
        return np.empty((0, *rows.shape[1:]), rows.dtype)
    wanted, order = np.unique(indices, return_inverse=True)
    calls = []
    for group in np.split(wanted, np.flatnonzero(np.diff(wanted // cut_pass([rows]).task)) + 1):
        start, stop = int(group[0]), int(group[-1]) + 1
        window = rows.window(start, stop, shared=False)
        calls.append(Call("gather-rows", _take, window, group, work=rows.work * (stop - start)))
    return join(run(calls))[order]


def sample(rows: Rows, count: int, seed: int = 0) -> Array:
    """At most `count` rows, the same ones whatever holds them."""
    return take(rows, sample_positions(len(rows), count, seed))


def sample_positions(length: int, count: int, seed: int = 0) -> np.ndarray:
    if length <= count:
        return np.arange(length)
    return np.sort(np.random.default_rng(seed).choice(length, count, replace=False))


def _repeat(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return values[positions % len(values)]


def stand_in(rows: Rows, values: np.ndarray | None = None) -> Rows:
    """For a rehearsal: rows like these, in which a few values or a sample of them repeat."""
    values = sample(rows, rehearsal.REHEARSED_ROWS) if values is None else values
    result = like(rows.dtype, *rows.shape[1:])
    repeated = view_rows(partial(_repeat, values), Positions(len(rows)), like=result)
    return repeated.replace(checked=rows.checked, **provenance(rows))


def _total_weight(weights: np.ndarray, positions: np.ndarray) -> float:
    if weights.min() < 0:
        row = positions[np.argmax(weights < 0)]
        raise InputError(f"sample_weight is negative at row {row}. Weights must be zero or more.")
    return weights.sum()


def total_weight(weights: Rows) -> float:
    """The sum of sample weights, of which none may be negative."""
    return reduce_rows("total-weight", _total_weight, weights, Positions(len(weights)))
