"""Rows as the user gets them: NumPy arrays, or lazy dask arrays."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from dkernel.backend.arrays import put_rows
from dkernel.engine import limits, rehearsal
from dkernel.engine.executor import placed, run, shares_memory
from dkernel.engine.limits import Span
from dkernel.engine.nodes import Call
from dkernel.engine.partition import Cut, cut_pass
from dkernel.engine.passes import stand_in
from dkernel.engine.readers import Array, Reader
from dkernel.engine.rows import Rows


def _read(reader: Reader, start: int, stop: int) -> Array:
    return reader.read(start, stop)


def read_all(readers: list[Reader], start: int, stop: int) -> list[Array]:
    return [reader.read(start, stop) for reader in readers]


def _fill_all(
    readers: list[Reader],
    start: int,
    stop: int,
    outs: Sequence[np.ndarray],
    places: slice | np.ndarray,
) -> None:
    for reader, out in zip(readers, outs, strict=True):
        if isinstance(places, slice):
            reader.fill(start, stop, out[places])
        else:
            put_rows(out, places, reader.read(start, stop))


def costs(results: Sequence[Rows], start: int, stop: int) -> dict[str, float]:
    """Of a task that holds those rows of the results, as `Call` takes them."""
    return {
        "work": (stop - start) * sum(rows.work for rows in results),
        "nbytes": (stop - start) * sum(rows.held + rows.row_bytes for rows in results),
    }


def block_call(name: str, rows: Rows, start: int, stop: int) -> Call:
    """A task that gives a block of rows."""
    return Call(name, _read, rows.window(start, stop), start, stop, **costs([rows], start, stop))


def result_cut(results: Sequence[Rows]) -> Cut:
    return cut_pass(results, made=sum(rows.row_bytes for rows in results))


def result_spans(results: Sequence[Rows]) -> list[Span]:
    """The rows of each task that computes some results."""
    return limits.spans(0, len(results[0]), result_cut(results).task)


def rehearsed(name: str, results: Sequence[Rows], kept_bytes: float = 0) -> list[Rows] | None:
    """Stand-ins for the results, if this is a rehearsal and they are costly."""
    work = sum(rows.work for rows in results)
    held = sum(rows.held for rows in results)
    if not rehearsal.is_costly(len(results[0]), work, held):
        return None
    calls = [block_call(name, rows, *span) for span in result_spans(results) for rows in results]
    with rehearsal.instead_of(calls, kept_bytes):
        return [stand_in(rows) for rows in results]


def require_room(name: str, count: int, row_bytes: int) -> None:
    limits.require_memory(
        count * row_bytes,
        f"The {name.replace('-', ' ')} of {count:,} rows",
        "dkernel.to_zarr writes a lazy result without holding it, and the result is lazy if the "
        "points are a zarr, .npy or dask array.",
    )


def collect(name: str, *wanted: Rows, places: np.ndarray | None = None) -> list[np.ndarray]:
    """Results for the same rows as NumPy arrays, from one computation.

    With `places`, each row goes to the place given for it.
    """
    if places is None and all(isinstance(rows.array, np.ndarray) for rows in wanted):
        return [rows.array for rows in wanted]
    require_room(name, len(wanted[0]), sum(rows.row_bytes for rows in wanted))
    results = rehearsed(name, wanted) or wanted
    outs = tuple(np.empty(rows.shape, rows.dtype) for rows in results)
    spans = result_spans(results)
    targets = [slice(*span) if places is None else places[slice(*span)] for span in spans]
    windows = [[rows.window(*span) for rows in results] for span in spans]

    def place(at: int, blocks: list[np.ndarray]) -> None:
        for out, block in zip(outs, blocks, strict=True):
            out[targets[at]] = block

    with placed(list(chain.from_iterable(windows)), costs(results, 0, len(results[0]))["work"]):
        in_place = shares_memory()
        calls = []
        for span, readers, target in zip(spans, windows, targets, strict=True):
            if in_place:
                call = Call(name, _fill_all, readers, *span, outs, target, **costs(results, *span))
            else:
                call = Call(name, read_all, readers, *span, **costs(results, *span))
            calls.append(call)
        run(calls, None if in_place else place)
    return list(outs)


def rows_behind(array: object) -> Rows | None:
    """The rows that `lazy.to_dask` made an array from, unless it has been changed since."""
    return getattr(array, "dkernel_rows", {}).get(getattr(array, "name", None))
