"""Rows moved to other places, in bounded memory: a permutation, and a counting sort on top of it.

Rows that do not fit in memory go in two steps, as in any external distribution sort: first to
their slab, in any order, and then to their place within it.
"""

import math
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dkernel.backend.arrays import counting_places, put_rows
from dkernel.engine import limits, rehearsal
from dkernel.engine.cluster import keep_on_cluster
from dkernel.engine.executor import (
    active_client,
    needs_cluster,
    run,
    run_locally,
    shares_memory,
    worker_count,
)
from dkernel.engine.limits import Span, spans
from dkernel.engine.nodes import Call, Inline, Node
from dkernel.engine.passes import stand_in
from dkernel.engine.persist import persist, persist_together
from dkernel.engine.readers import Reader, join
from dkernel.engine.results import costs, read_all, result_spans
from dkernel.engine.rows import ArrayRows, ComputedRows, Rows, StoredRows, bytes_per_row, like
from dkernel.engine.spool import Spool

#: Some rows' places, and then their block of each array.
Moved = Sequence[np.ndarray]
_PAGE = 4096
#: Rows in memory that are worth a task of their own in a sort.
_FEWEST_SORTED = 1 << 17
#: The bytes that one task touches first. Faults vary much in cost, so such tasks are many.
_TOUCHED = 1 << 23


def _by_slab(moved: Moved, size: int, slabs: int) -> list[Moved]:
    """The rows that go to each slab of `size` rows."""
    keys = moved[0] // size
    counts = np.bincount(keys, minlength=slabs)
    ends = np.cumsum(counts)
    arranged = _arranged([counting_places(keys, ends - counts), *moved], 0)
    return [
        [each[end - count : end] for each in arranged]
        for end, count in zip(ends, counts, strict=True)
    ]


def _arranged(moved: Moved, first: int) -> list[np.ndarray]:
    """All the rows of a slab that starts at row `first`, each in its place."""
    places = moved[0] - first
    outs = [np.empty(block.shape, block.dtype) for block in moved[1:]]
    for out, block in zip(outs, moved[1:], strict=True):
        put_rows(out, places, block)
    return outs


def _read_slab(readers: list[Reader], span: Span) -> list[np.ndarray]:
    return _arranged(read_all(readers, *span), span[0])


def _join_slab(pieces: list[Moved], first: int) -> list[np.ndarray]:
    return _arranged([join(each) for each in zip(*pieces, strict=True)], first)


def _piece(pieces: list[Moved], slab: int) -> Moved:
    """A copy, since a view would hold all the pieces."""
    return [each.copy() for each in pieces[slab]]


def _touch(rows: np.ndarray) -> None:
    rows[:: max(1, _PAGE // rows.strides[0])] = 0


def _in_memory(calls: Sequence[Call], likes: Sequence[np.ndarray], count: int) -> list[Rows]:
    outs = [np.empty((count, *each.shape[1:]), each.dtype) for each in likes]

    # Scattered rows reach every page at once, so the first task would take all the page faults.
    with run_locally():
        if shares_memory():
            pieces = [
                out[slice(*span)]
                for out in outs
                for span in spans(0, count, max(1, _TOUCHED // out.strides[0]))
            ]
            run([Call("allocate", _touch, piece, work=2 * piece.nbytes) for piece in pieces])

    def place(_: int, moved: Moved) -> None:
        for out, block in zip(outs, moved[1:], strict=True):
            put_rows(out, moved[0], block)

    run(calls, place)
    return [ArrayRows(out) for out in outs]


def _spooled(
    name: str, calls: Sequence[Call], likes: Sequence[np.ndarray], count: int, size: int
) -> list[Call]:
    spools = [Spool((count, *each.shape[1:]), each.dtype) for each in (like(np.int64), *likes)]
    ends = np.arange(0, count, size)  # of what each slab holds so far
    lock = threading.Lock()

    def append(_: int, moved: Moved) -> None:
        pieces = _by_slab(moved, size, len(ends))
        with lock:
            starts = ends.tolist()
            ends[:] += [len(piece[0]) for piece in pieces]
        for start, piece in zip(starts, pieces, strict=True):
            for spool, block in zip(spools, piece if len(piece[0]) else (), strict=False):
                spool[start : start + len(block)] = block

    run(calls, append)
    stored = [StoredRows(spool.finish()) for spool in spools]
    return [
        Call(
            name,
            _read_slab,
            [rows.window(*span, False) for rows in stored],
            span,
            **costs(stored, *span),
        )
        for span in spans(0, count, size)
    ]


def _on_cluster(name: str, calls: Sequence[Call], count: int, size: int) -> list[Call]:
    slabs = spans(0, count, size)
    cut = [
        Call(
            call.name,
            _by_slab,
            Inline(call.function, *call.arguments),
            size,
            len(slabs),
            work=call.work,
        )
        for call in calls
    ]
    joined = []
    for slab, (start, _) in enumerate(slabs):
        pieces: list[Node] = [Call(f"{name}-piece", _piece, each, slab) for each in cut]
        joined.append(Call(f"{name}-join", _join_slab, pieces, start))
    keep_on_cluster(active_client(), joined)
    return joined


def slab_rows(likes: Sequence[np.ndarray]) -> int:
    """How many of `permute`'s rows are best read at a time."""
    return limits.power_of_two_below(limits.TASK_BYTES / 2 / (bytes_per_row(*likes) + 8))


def permute(
    name: str, calls: Sequence[Call], likes: Sequence[np.ndarray], count: int, in_memory: bool
) -> list[Rows]:
    """Run tasks that each give `Moved` rows, which between them fill all `count` places.

    Unless the results are wanted `in_memory`, large ones are kept in a temporary file or by the
    workers.
    """
    row_bytes = bytes_per_row(*likes)
    if rehearsal.is_costly(count, sum(call.work for call in calls) / count, row_bytes):
        with rehearsal.instead_of(calls, count * row_bytes if in_memory else 0):
            blocks = run(calls[:1])[0][1:]
        return [stand_in(Rows((count, *each.shape[1:]), each.dtype), each) for each in blocks]
    if in_memory or (count * row_bytes <= limits.KEPT_BYTES and not needs_cluster(calls)):
        return _in_memory(calls, likes, count)
    size = slab_rows(likes)
    if needs_cluster(calls):
        slabs = _on_cluster(name, calls, count, size)
        cheap = True
    else:
        slabs = _spooled(name, calls, likes, count, size)
        cheap = False
    return [
        ComputedRows(each, count, size, slabs, member, cheap=cheap)
        for member, each in enumerate(likes)
    ]


class Sorted(NamedTuple):
    """Rows in order of their keys. Those of key i are rows `starts[i]` to `starts[i + 1]`."""

    rows: list[Rows]
    starts: np.ndarray


def _count(keys: Reader, span: Span, buckets: int) -> np.ndarray:
    return np.bincount(keys.read(*span), minlength=buckets)


def _placed(keys: Reader, readers: list[Reader], span: Span, firsts: np.ndarray) -> Moved:
    return [counting_places(keys.read(*span), firsts), *read_all(readers, *span)]


def sort_rows(
    name: str, inputs: Sequence[Rows], keys: Rows, buckets: int, in_memory: bool
) -> Sorted:
    """A stable sort by whole numbers below `buckets`. The results are cheap to read."""
    keys = persist(keys, name)
    cut = result_spans(inputs)
    if in_memory and not inputs[0].lazy:  # Any cut gives the same order.
        share = max(math.ceil(len(keys) / worker_count()), _FEWEST_SORTED)
        cut = spans(0, len(keys), min(cut[0][1], share))
    windows = [keys.window(*span) for span in cut]
    counts = np.array(
        run(
            [
                Call(name, _count, window, span, buckets, **costs([keys], *span))
                for window, span in zip(windows, cut, strict=True)
            ]
        )
    )
    starts = np.concatenate([[0], np.cumsum(counts.sum(axis=0))])
    firsts = starts[:-1] + np.cumsum(counts, axis=0) - counts  # for each task and bucket
    calls = []
    for window, span, own in zip(windows, cut, firsts, strict=True):
        readers = [rows.window(*span) for rows in inputs]
        calls.append(
            Call(name, _placed, window, readers, span, own, **costs([*inputs, *inputs], *span))
        )
    likes = [like(rows.dtype, *rows.shape[1:]) for rows in inputs]
    moved = permute(name, calls, likes, len(keys), in_memory)
    return Sorted(persist_together(moved, name), starts)
