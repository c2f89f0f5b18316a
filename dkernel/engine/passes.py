"""Single passes over rows that bring something small back."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.executor import run
from dkernel.engine.nodes import Call, Constant, Node, merged
from dkernel.engine.readers import Reader, join
from dkernel.engine.rows import Positions, Rows, is_trifle, task_spans
from dkernel.errors import InputError
from dkernel.linalg.blas import one_blas_thread


def add(first: Any, second: Any) -> Any:
    """The sum of two partial results, which may be tuples."""
    if isinstance(first, tuple):
        return tuple(map(add, first, second))
    return first + second


def _pieces(readers: Sequence[Reader], start: int, stop: int, size: int) -> Iterator[list[Any]]:
    """Matching blocks, each of which may be overwritten by the next."""
    for low, high in limits.spans(start, stop, size):
        yield [reader.borrow(low, high) for reader in readers]


def _fold(function: Callable, *window: Any) -> Any:
    return function(_pieces(*window))


def fold_rows(
    name: str,
    function: Callable,
    *inputs: Rows,
    merge: Callable = add,
    work: float = 0,
    scratch: int = 0,
) -> Any:
    """Reduce rows with a function that takes an iterator of matching blocks, one from each input.

    Each task calls it once, so it can build up a large result in place. It must keep no view of a
    block. `work` and `scratch` are the multiply-adds and the temporary values spent on a row.
    """
    piece = min(limits.piece_rows(scratch, len(inputs[0])), *(rows.piece for rows in inputs))
    shared, cost = Constant(function), work + sum(rows.work for rows in inputs)
    if is_trifle(inputs, cost):
        with one_blas_thread():
            spans = limits.spans(0, len(inputs[0]), piece)
            return function([rows.array[slice(*span)] for rows in inputs] for span in spans)
    parts: list[Node] = []
    for start, stop in task_spans(inputs, work):
        readers = [rows.window(start, stop) for rows in inputs]
        parts.append(
            Call(name, _fold, shared, readers, start, stop, piece, work=cost * (stop - start))
        )
    return run([merged(name, merge, parts)])[0]


def _reduce_each(function: Callable, merge: Callable, blocks: Iterator[list[Any]]) -> Any:
    return reduce(merge, (function(*each) for each in blocks))


def reduce_rows(
    name: str, function: Callable, *inputs: Rows, merge: Callable = add, **costs: Any
) -> Any:
    """Apply a function to matching blocks of the inputs, and merge its results in order."""
    return fold_rows(name, partial(_reduce_each, function, merge), *inputs, merge=merge, **costs)


def _nothing(*blocks: Any) -> int:
    return 0


def check(rows: Rows) -> None:
    """Read stored rows once, so that a bad value is reported now rather than by a later call."""
    if rows.lazy and not rows.digest:
        reduce_rows("check", _nothing, rows)


def _take(reader: Reader, rows: np.ndarray) -> Any:
    return reader.take(rows)


def take(rows: Rows, indices: np.ndarray) -> Any:
    """Some rows, in any order. Only the chunks that hold them are read, and by the workers."""
    if rows.array is not None:
        return rows.array[indices] if rows.sparse else rows.array.take(indices, axis=0)
    if isinstance(rows, Positions):
        return indices.astype(np.int64)
    if not len(indices):
        return np.empty((0, *rows.shape[1:]), rows.dtype)
    wanted, order = np.unique(indices, return_inverse=True)
    size = task_spans([rows])[0][1]
    calls = []
    for group in np.split(wanted, np.flatnonzero(np.diff(wanted // size)) + 1):
        start, stop = int(group[0]), int(group[-1]) + 1
        window = rows.window(start, stop, shared=False)
        calls.append(Call("gather-rows", _take, window, group, work=rows.work * (stop - start)))
    return join(run(calls))[order]


def sample(rows: Rows, count: int, seed: int = 0) -> Any:
    """At most `count` rows, the same ones whatever holds them."""
    return take(rows, sample_positions(len(rows), count, seed))


def sample_positions(length: int, count: int, seed: int = 0) -> np.ndarray:
    if length <= count:
        return np.arange(length)
    return np.sort(np.random.default_rng(seed).choice(length, count, replace=False))


def _total_weight(weights: np.ndarray, positions: np.ndarray) -> float:
    if weights.min() < 0:
        row = positions[np.argmax(weights < 0)]
        raise InputError(f"sample_weight is negative at row {row}. Weights must be zero or more.")
    return weights.sum()


def total_weight(weights: Rows) -> float:
    """The sum of sample weights, of which none may be negative."""
    return reduce_rows("total-weight", _total_weight, weights, Positions(len(weights)))
