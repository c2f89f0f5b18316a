"""Rows as the user gets them, a NumPy array or a lazy dask array, or kept for further passes."""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.nodes import Call, Constant, Node
from dkernel.engine.readers import Reader
from dkernel.engine.rows import ArrayRows, ComputedRows, Rows, StoredRows, like, task_spans
from dkernel.engine.running import active_client, needs_cluster, placed, run, shares_memory


def _read(reader: Reader, start: int, stop: int) -> Any:
    return reader.read(start, stop)


def _read_own(reader: Reader, start: int, stop: int) -> Any:
    """A view would hold all of a larger chunk, which dask would neither count nor spill."""
    block = reader.read(start, stop)
    return block if getattr(block, "base", None) is None else block.copy()


def block_call(name: str, rows: Rows, start: int, stop: int) -> Node:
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
    if rows.cheap and rows.original is None:
        return rows
    client = active_client()
    place = client.id if client else None
    if rows.original is not None:
        return rows if rows.place == place else keep(rows.original, name)
    cache = vars(rows).setdefault("_kept", {})
    if place not in cache:
        there = client and (rows.lazy or needs_cluster([block_call(name, rows, 0, len(rows))]))
        kept = _keep_there(client, name, rows) if there else _keep_here(name, rows)
        kept.inherit([rows])
        kept.checked = rows.checked
        if kept.array is None:
            # A copy has no cache, and so no cycle that would delay freeing what is kept.
            kept.original, kept.place = copy.copy(rows), place
        cache.clear()
        cache[place] = kept
    return cache[place]


def _keep_there(client: Any, name: str, rows: Rows) -> Rows:
    from dkernel.engine.cluster import keep_on_cluster

    # A change of scheduler must not change the size of later tasks, so `unit` is not passed on.
    size = min(limits.block_rows(rows.width), result_spans([rows])[0][1])
    calls: list[Node] = [
        Call(name, _read_own, rows.window(a, b), a, b, work=rows.work * (b - a))
        for a, b in limits.spans(0, len(rows), size)
    ]
    keep_on_cluster(client, calls)
    kept = ComputedRows(like(rows.dtype, *rows.shape[1:]), len(rows), size, calls)
    kept.cheap, kept.unit = True, None
    return kept


def _keep_here(name: str, rows: Rows) -> Rows:
    if rows.nbytes <= limits.KEPT_BYTES or rows.dtype.kind not in "fiub":
        return ArrayRows(collect(name, rows)[0])
    from dkernel.engine.spool import Spool

    spool, spans = Spool(rows.shape, rows.dtype), result_spans([rows])
    run(
        [block_call(name, rows, *span) for span in spans],
        lambda at, block: spool.write(spans[at][0], block),
    )
    return StoredRows(spool.finish())


def keep_values(calls: list[Node]) -> list[Node]:
    """Nodes with the same values as the calls, which are made only once."""
    if needs_cluster(calls):
        from dkernel.engine.cluster import keep_on_cluster

        keep_on_cluster(active_client(), calls)
        return calls
    return [Constant(value) for value in run(calls)]
