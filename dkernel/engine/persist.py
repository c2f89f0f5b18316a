"""Rows and values that are computed once, and kept for further passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dkernel.engine import limits
from dkernel.engine.cluster import keep_on_cluster
from dkernel.engine.executor import active_client, needs_cluster, run
from dkernel.engine.hashing import hash_rows
from dkernel.engine.nodes import Call, Constant, Node
from dkernel.engine.readers import Array, Reader
from dkernel.engine.results import block_call, collect, costs, read_all, rehearsed, result_cut
from dkernel.engine.rows import ArrayRows, ComputedRows, Rows, StoredRows, like, provenance
from dkernel.engine.spool import Spool
from dkernel.errors import InputError

if TYPE_CHECKING:
    from distributed import Client


def persist(rows: Rows, name: str = "keep-input") -> Rows:
    """The same rows, computed once and cheap to read from then on.

    They stay with the workers on a cluster. Otherwise they go to memory if they are few, and to a
    temporary file if not.
    """
    if rows.cheap and rows.original is None:
        return rows
    return persist_together([rows], name)[0]


def persist_together(inputs: Sequence[Rows], name: str = "keep-input") -> list[Rows]:
    """`persist` for inputs of one length. A task computes a block of each, so they pair up."""
    client = active_client()
    place = client.id if client else None
    sources = [rows.original if rows.original and rows.place != place else rows for rows in inputs]
    known = {rows: rows if rows.cheap else rows.cache.peek("persisted", place) for rows in sources}
    if costly := [rows for rows in known if known[rows] is None]:
        for rows, kept in zip(costly, _computed(name, costly, client), strict=True):
            # A copy has no cache, and so no cycle that would delay freeing what is kept.
            original = rows.replace() if kept.array is None else None
            fields = {"checked": rows.checked, "digest": rows.digest} | provenance(rows)
            kept = kept.replace(original=original, place=place, **fields)
            _require_unchanged(kept)
            known[rows] = rows.cache.put("persisted", kept, place)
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


def persist_values(calls: Sequence[Node]) -> list[Node]:
    """Nodes with the same values as the calls, which are made only once."""
    if needs_cluster(calls):
        keep_on_cluster(active_client(), calls)
        return list(calls)
    return [Constant(value) for value in run(calls)]


def _require_unchanged(rows: Rows) -> None:
    if rows.digest and rows.digest != [hash_rows("check", rows)]:
        raise InputError(
            "The dask input had to be computed again, and has changed since it was given. Give it "
            "again, by a new fit or a new matrix."
        )


def _computed(name: str, inputs: Sequence[Rows], client: Client | None) -> Sequence[Rows]:
    large = [rows.nbytes > limits.KEPT_BYTES and rows.dtype.kind in "fiub" for rows in inputs]
    in_memory = sum(rows.nbytes for rows in inputs if rows.nbytes <= limits.KEPT_BYTES)
    if stand_ins := rehearsed(name, inputs, in_memory):
        return stand_ins
    if client:
        free = [
            rows
            for rows in inputs
            if not rows.lazy or (limits.is_slight(rows.nbytes) and not rows.volatile)
        ]
        whole = [block_call(name, rows, 0, len(rows)) for rows in free]
        if len(whole) < len(inputs) or needs_cluster(whole):
            return _on_cluster(name, inputs, client)
    if any(large):
        return _spooled(name, inputs, large)
    return [ArrayRows(array) for array in collect(name, *inputs)]


def _read_own(readers: list[Reader], start: int, stop: int) -> list[Array]:
    """A view would hold all of a larger chunk, which dask would neither count nor spill."""
    blocks = read_all(readers, start, stop)
    return [block if getattr(block, "base", None) is None else block.copy() for block in blocks]


def _block_calls(name: str, inputs: Sequence[Rows]) -> tuple[int, list[Call]]:
    """The rows in a block, and a task for each that gives it for all the inputs."""
    size = min(limits.block_rows(sum(rows.width for rows in inputs)), result_cut(inputs).task)
    calls = []
    for span in limits.spans(0, len(inputs[0]), size):
        readers = [rows.window(*span) for rows in inputs]
        calls.append(Call(name, _read_own, readers, *span, **costs(inputs, *span)))
    return size, calls


def _on_cluster(name: str, inputs: Sequence[Rows], client: Client) -> list[Rows]:
    size, calls = _block_calls(name, inputs)
    keep_on_cluster(client, calls)
    # A change of scheduler must not change how later passes are cut, so there is no `unit`.
    fields = {"cheap": True, "unit": 0, "part": 0}
    return [
        ComputedRows(like(rows.dtype, *rows.shape[1:]), len(rows), size, calls, member, **fields)
        for member, rows in enumerate(inputs)
    ]


def _spooled(name: str, inputs: Sequence[Rows], large: Sequence[bool]) -> list[Rows]:
    homes = [
        Spool(rows.shape, rows.dtype) if spooled else np.empty(rows.shape, rows.dtype)
        for rows, spooled in zip(inputs, large, strict=True)
    ]
    size, calls = _block_calls(name, inputs)

    def place(at: int, blocks: list[np.ndarray]) -> None:
        for home, block in zip(homes, blocks, strict=True):
            home[at * size : at * size + len(block)] = block

    run(calls, place)
    return [
        StoredRows(home.finish()) if isinstance(home, Spool) else ArrayRows(home) for home in homes
    ]
