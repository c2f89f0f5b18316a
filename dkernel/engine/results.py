"""Rows as the user gets them, a NumPy array or a lazy dask array."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.executor import placed, run, shares_memory
from dkernel.engine.nodes import Call, Node
from dkernel.engine.readers import Reader
from dkernel.engine.rows import ComputedRows, Rows, task_spans


def _read(reader: Reader, start: int, stop: int) -> Any:
    return reader.read(start, stop)


def block_call(name: str, rows: Rows, start: int, stop: int) -> Call:
    """A task that gives a block of rows."""
    return Call(name, _read, rows.window(start, stop), start, stop, work=rows.work * (stop - start))


def read_all(readers: list[Reader], start: int, stop: int) -> list[Any]:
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
            task = (_fill_all, *window, tuple(outs), target) if in_place else (read_all, *window)
            calls.append(Call(name, *task, work=work * (stop - start)))
        run(calls, None if in_place else place)
    return outs


def rows_behind(array: Any) -> Rows | None:
    """The rows that `lazy.to_dask` made an array from, unless it has been changed since."""
    return getattr(array, "dkernel_rows", {}).get(getattr(array, "name", None))


def to_output(name: str, *results: Rows, lazy: bool | None = None) -> list[Any]:
    """Dask arrays if the results come from stored or dask input, and otherwise NumPy arrays."""
    if not (results[0].lazy if lazy is None else lazy):
        return collect(name, *results)
    from dkernel.engine.lazy import to_dask

    return to_dask(name, *results)
