"""Rows and values that are computed once, and kept for further passes."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.executor import active_client, needs_cluster, run
from dkernel.engine.hashing import hash_rows
from dkernel.engine.nodes import Call, Constant, Node
from dkernel.engine.readers import Reader
from dkernel.engine.results import block_call, collect, read_all, result_spans
from dkernel.engine.rows import ArrayRows, ComputedRows, Rows, StoredRows, like
from dkernel.errors import InputError


def persist(rows: Rows, name: str = "keep-input") -> Rows:
    """The same rows, computed once and cheap to read from then on.

    They stay with the workers on a cluster. Otherwise they go to memory if they are few, and to a
    temporary folder if not.
    """
    return persist_together([rows], name)[0]


def persist_together(inputs: Sequence[Rows], name: str = "keep-input") -> list[Rows]:
    """`persist` for inputs of one length. A task computes a block of each, so they pair up."""
    client = active_client()
    place = client.id if client else None
    sources = [rows.original if rows.original and rows.place != place else rows for rows in inputs]
    known = {
        rows: rows if rows.cheap else vars(rows).get("_kept", {}).get(place) for rows in sources
    }
    if costly := [rows for rows in known if known[rows] is None]:
        calls = [block_call(name, rows, 0, len(rows)) for rows in costly]
        there = client and (any(rows.lazy for rows in costly) or needs_cluster(calls))
        made = _keep_there(client, name, costly) if there else _keep_here(name, costly)
        for rows, kept in zip(costly, made, strict=True):
            kept.inherit([rows])
            kept.checked, kept.digest = rows.checked, rows.digest
            if rows.digest and rows.digest != [hash_rows("check", kept)]:
                raise InputError(
                    "The dask input had to be computed again, and has changed since it was given. "
                    "Give it again, by a new fit or a new matrix."
                )
            if kept.array is None:
                # A copy has no cache, and so no cycle that would delay freeing what is kept.
                kept.original, kept.place = copy.copy(rows), place
            vars(rows)["_kept"] = {place: kept}
            known[rows] = kept
    return [known[rows] for rows in sources]


def pin(inputs: Sequence[Rows]) -> list[Rows]:
    """`persist_together`, so that a later computation of dask inputs is refused if it differs.

    There is one after pickling, or once the cluster that held them has gone.
    """
    kept = persist_together(inputs)
    for rows in kept:
        if rows.volatile and not rows.digest:
            rows.digest[:] = [hash_rows("check", rows)]
    return kept


def _read_own(readers: list[Reader], start: int, stop: int) -> list[Any]:
    """A view would hold all of a larger chunk, which dask would neither count nor spill."""
    blocks = read_all(readers, start, stop)
    return [block if getattr(block, "base", None) is None else block.copy() for block in blocks]


def _kept_calls(name: str, inputs: Sequence[Rows]) -> tuple[int, list[Node]]:
    """The rows in a block, and a task for each that gives it for all the inputs."""
    width, work = sum(rows.width for rows in inputs), sum(rows.work for rows in inputs)
    size = min(limits.block_rows(width), result_spans(inputs)[0][1])
    return size, [
        Call(name, _read_own, [rows.window(a, b) for rows in inputs], a, b, work=work * (b - a))
        for a, b in limits.spans(0, len(inputs[0]), size)
    ]


def _keep_there(client: Any, name: str, inputs: Sequence[Rows]) -> list[Rows]:
    from dkernel.engine.cluster import keep_on_cluster

    size, calls = _kept_calls(name, inputs)
    keep_on_cluster(client, calls)
    results: list[Rows] = []
    for member, rows in enumerate(inputs):
        kept = ComputedRows(like(rows.dtype, *rows.shape[1:]), len(rows), size, calls, member)
        # A change of scheduler must not change the size of later tasks, so `unit` is not passed on.
        kept.cheap, kept.unit = True, None
        results.append(kept)
    return results


def _keep_here(name: str, inputs: Sequence[Rows]) -> list[Rows]:
    large = [rows.nbytes > limits.KEPT_BYTES and rows.dtype.kind in "fiub" for rows in inputs]
    if not any(large):
        return [ArrayRows(array) for array in collect(name, *inputs)]
    from dkernel.engine.spool import Spool

    homes: list[Any] = [
        (Spool if spooled else np.empty)(rows.shape, rows.dtype)
        for rows, spooled in zip(inputs, large, strict=True)
    ]
    size, calls = _kept_calls(name, inputs)

    def place(at: int, blocks: list[np.ndarray]) -> None:
        for home, block in zip(homes, blocks, strict=True):
            home[at * size : at * size + len(block)] = block

    run(calls, place)
    return [
        StoredRows(home.finish()) if isinstance(home, Spool) else ArrayRows(home) for home in homes
    ]


def keep_values(calls: list[Node]) -> list[Node]:
    """Nodes with the same values as the calls, which are made only once."""
    if needs_cluster(calls):
        from dkernel.engine.cluster import keep_on_cluster

        keep_on_cluster(active_client(), calls)
        return calls
    return [Constant(value) for value in run(calls)]
