"""Rows as the user gets them, a NumPy array or a lazy dask array, or kept for further passes."""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.hashing import hash_rows
from dkernel.engine.nodes import Call, Constant, Node
from dkernel.engine.readers import Reader
from dkernel.engine.rows import ArrayRows, ComputedRows, Rows, StoredRows, like, task_spans
from dkernel.engine.running import active_client, needs_cluster, placed, run, shares_memory
from dkernel.errors import InputError


def _read(reader: Reader, start: int, stop: int) -> Any:
    return reader.read(start, stop)


def block_call(name: str, rows: Rows, start: int, stop: int) -> Call:
    """A task that gives a block of rows."""
    return Call(name, _read, rows.window(start, stop), start, stop, work=rows.work * (stop - start))


def _read_all(readers: list[Reader], start: int, stop: int) -> list[Any]:
    return [reader.read(start, stop) for reader in readers]


def _fill_all(readers: list[Reader], start: int, stop: int, outs: tuple, places: Any) -> None:
    for reader, out in zip(readers, outs, strict=True):
        if isinstance(places, slice):
            reader.fill(start, stop, out[places])
        else:
            out[places] = reader.read(start, stop)


def result_spans(results: Sequence[Rows]) -> list[limits.Span]:
    return task_spans(results, made=sum(rows.row_bytes for rows in results))


def require_room(name: str, count: int, row_bytes: int) -> None:
    limits.require_memory(
        count * row_bytes,
        f"The {name.replace('-', ' ')} of {count:,} rows",
        "dkernel.to_zarr writes a lazy result without holding it, and the result is lazy if the "
        "points are a zarr, .npy or dask array.",
    )


def _as_made(results: Sequence[Any], spans: list) -> tuple[list[Node], list[int]] | None:
    """If a task for each span makes all the results: those tasks, and the results' places."""
    if not all(isinstance(rows, ComputedRows) and rows.member is not None for rows in results):
        return None
    nodes = results[0].nodes
    shared = all(rows.nodes is nodes and rows.unit == spans[0][1] for rows in results)
    return (nodes, [rows.member for rows in results]) if shared else None


def collect(name: str, *results: Rows, places: np.ndarray | None = None) -> list[np.ndarray]:
    """Results for the same rows as NumPy arrays, from one computation.

    With `places`, each row goes to the place given for it.
    """
    if places is None and all(isinstance(rows.array, np.ndarray) for rows in results):
        return [rows.array for rows in results]
    require_room(name, len(results[0]), sum(rows.row_bytes for rows in results))
    outs = [np.empty(rows.shape, rows.dtype) for rows in results]
    spans, work = result_spans(results), sum(rows.work for rows in results)
    targets = [slice(*span) if places is None else places[slice(*span)] for span in spans]
    windows = [[rows.window(*span) for rows in results] for span in spans]

    def place(at: int, blocks: list[np.ndarray]) -> None:
        for out, block in zip(outs, blocks, strict=True):
            out[targets[at]] = block

    with placed(list(chain.from_iterable(windows)), work * len(results[0])):
        in_place = shares_memory()
        if not in_place and (made := _as_made(results, spans)):
            nodes, members = made
            run(nodes, lambda at, blocks: place(at, [blocks[member] for member in members]))
            return outs
        calls = []
        for (start, stop), readers, target in zip(spans, windows, targets, strict=True):
            window = readers, start, stop
            task = (_fill_all, *window, tuple(outs), target) if in_place else (_read_all, *window)
            calls.append(Call(name, *task, work=work * (stop - start)))
        run(calls, None if in_place else place)
    return outs


def rows_behind(array: Any) -> Rows | None:
    """The rows that `lazy.to_dask` made an array from, unless it has been changed since."""
    return getattr(array, "dkernel_rows", {}).get(getattr(array, "name", None))


def deliver(name: str, *results: Rows, lazy: bool | None = None) -> list[Any]:
    """Dask arrays if the results come from stored or dask input, and otherwise NumPy arrays."""
    if not (results[0].lazy if lazy is None else lazy):
        return collect(name, *results)
    from dkernel.engine.lazy import to_dask

    return to_dask(name, *results)


def keep(rows: Rows, name: str = "keep-input") -> Rows:
    """The same rows, computed once and cheap to read from then on.

    They stay with the workers on a cluster. Otherwise they go to memory if they are few, and to a
    temporary folder if not.
    """
    return keep_together([rows], name)[0]


def keep_together(inputs: Sequence[Rows], name: str = "keep-input") -> list[Rows]:
    """`keep` for inputs of one length. One task computes a block of each, so that they pair up."""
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
    """`keep_together`, so that a later computation of dask inputs is refused if it differs.

    There is one after pickling, or once the cluster that held them has gone.
    """
    kept = keep_together(inputs)
    for rows in kept:
        if rows.volatile and not rows.digest:
            rows.digest[:] = [hash_rows("check", rows)]
    return kept


def _read_own(readers: list[Reader], start: int, stop: int) -> list[Any]:
    """A view would hold all of a larger chunk, which dask would neither count nor spill."""
    blocks = _read_all(readers, start, stop)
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
