"""Results into zarr stores. A task writes whole chunks, and chunks already there are not redone."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.engine import limits, rehearsal
from dkernel.engine.executor import run
from dkernel.engine.fingerprints import fingerprint
from dkernel.engine.grids import SIDE, Grid, grid_of
from dkernel.engine.inputs import as_rows, is_dask, together
from dkernel.engine.nodes import Call
from dkernel.engine.passes import take
from dkernel.engine.readers import Reader
from dkernel.engine.results import costs, result_cut, rows_behind
from dkernel.engine.rows import Rows
from dkernel.engine.workers import ClusterError
from dkernel.errors import InputError, StoreError

#: A matrix is stored in strips of this many rows, which are its columns too if it is symmetric.
_STRIP = 16

#: The multiply-adds that storing a value costs.
_WRITE_WORK = 20

Result = Rows | Grid
#: Of each chunk of rows: its number, its span, and the positions of the arrays that lack it.
Chunks = tuple[tuple[int, limits.Span, tuple[int, ...]], ...]


@dataclass(frozen=True)
class Target:
    """Where to write."""

    path: Any
    overwrite: bool = False
    storage_options: Mapping[str, Any] | None = None


def _write_rows(sinks: Sequence[storage.Sink], readers: list[Reader], chunks: Chunks) -> None:
    for index, (start, stop), members in chunks:
        for member in members:
            block = readers[member].read(start, stop)
            sinks[member].write((index, *[0] * (block.ndim - 1)), block)


def _verify(function: Callable, groups: list[dict[str, int]]) -> list[Any]:
    """Always enough work for a cluster, so that no store is read through the client."""
    return run([Call("verify", function, sizes, work=limits.CLUSTER_WORK) for sizes in groups])


def _spec(result: Result, peers: list[Rows]) -> storage.ArraySpec:
    if isinstance(result, Grid):
        result.require_plannable()
        height, width = (min(SIDE, -(-side // _STRIP) * _STRIP) for side in result.shape)
        return storage.ArraySpec(result.shape, result.dtype, (height, width), _STRIP)
    height = min(result_cut(peers).part, len(result)) if len(result) else 1
    dtype = str if result.dtype.kind in "OUST" else result.dtype
    return storage.ArraySpec(
        result.shape, dtype, (height, *(max(1, side) for side in result.shape[1:]))
    )


def write(
    target: Target,
    kind: str,
    results: Result | dict[str, Result],
    attrs: Any = None,
    resumable: bool = True,
    task: str | None = None,
) -> storage.Location:
    """Write one array, or a group of them. Rows of equal length share their tasks.

    `attrs` is saved with the store, and is part of its fingerprint. If it is a function, it is
    called only once the arrays are written, and is not. `task` names the work, if not `kind`.
    """
    task = f"write-{task or kind}"
    members: dict[Any, Result] = results if isinstance(results, dict) else {None: results}
    groups = _by_length(members)
    specs = {
        name: _spec(each, list(groups.get(each.shape[0], {}).values()))
        for name, each in members.items()
    }
    if rehearsal.rehearsing():
        _rehearse(task, members, specs)
    writer = storage.open_writer(
        target.path,
        kind,
        specs if isinstance(results, dict) else specs[None],
        fingerprint(members, None if callable(attrs) else attrs) if resumable else None,
        overwrite=target.overwrite,
        inputs=frozenset().union(*(each.origins for each in members.values())),
        storage_options=target.storage_options,
        map_tasks=_verify,
    )
    if not writer.complete:
        try:
            run(_calls(task, members, writer.missing, writer.sink))
        except InputError as error:
            # Corrected input has another fingerprint, so this claim would only keep it out.
            if not isinstance(error, ClusterError):
                with suppress(StoreError):
                    writer.abort(tasks_ended=False)
            raise
        writer.commit(attrs() if callable(attrs) else attrs)
    return writer.location


def _row_calls(
    task: str, group: dict[Any, Rows], missing: Callable[[Any], set], sink: Callable
) -> Iterator[Call]:
    """A chunk is a part, so that a write can resume on any number of workers."""
    results = list(group.values())
    cut = result_cut(results)
    sinks = tuple(map(sink, group))
    lacking = [{index[0] for index in missing(name)} for name in group]
    storing = _WRITE_WORK * sum(rows.width for rows in results)
    for span in limits.spans(0, len(results[0]), cut.task):
        chunks = []
        for part in limits.spans(*span, cut.part):
            index = part[0] // cut.part
            if members := tuple(at for at, each in enumerate(lacking) if index in each):
                chunks.append((index, part, members))
        if chunks:
            start, stop = chunks[0][1][0], chunks[-1][1][1]
            readers = [rows.window(start, stop) for rows in results]
            cost = costs(results, start, stop)
            cost["work"] += storing * (stop - start)
            yield Call(task, _write_rows, sinks, readers, tuple(chunks), **cost)


def _calls(
    task: str, members: dict[Any, Result], missing: Callable[[Any], set], sink: Callable
) -> list[Call]:
    """For the `missing` chunks of each member, which go to its `sink`."""
    calls: list[Call] = []
    for group in _by_length(members).values():
        calls += _row_calls(task, group, missing, sink)
    for name, grid in members.items():
        if isinstance(grid, Grid):
            down = grid.spans(0)
            across = grid.spans(1)
            for i, j in sorted(missing(name)):
                arguments = sink(name), (i, j)
                call = grid.call(
                    task, _write_cell, down[i], across[j], *arguments, work=_WRITE_WORK
                )
                calls.append(call)
    return calls


def _write_cell(sink: storage.Sink, index: tuple[int, int], cell: np.ndarray) -> None:
    sink.write(index, cell)


def _by_length(members: dict[Any, Result]) -> dict[int, dict[Any, Rows]]:
    groups: dict[int, dict[Any, Rows]] = {}
    for name, rows in members.items():
        if isinstance(rows, Rows):
            groups.setdefault(len(rows), {})[name] = rows
    return groups


def _rehearse(task: str, members: dict[Any, Result], specs: dict[Any, storage.ArraySpec]) -> None:
    def every_chunk(name: object) -> set:
        sides = zip(specs[name].shape, specs[name].chunks, strict=True)
        return set(np.ndindex(*(math.ceil(side / chunk) for side, chunk in sides)))

    size = sum(stored_bytes(each) for each in members.values())
    rehearsal.end_before(_calls(task, members, every_chunk, lambda name: None), size)


def stored_bytes(result: Result) -> float:
    """Without compression. Text is judged by a sample."""
    if isinstance(result, Grid) or result.dtype.kind not in "OUST":
        return math.prod(result.shape) * result.dtype.itemsize
    texts = take(result, np.arange(min(len(result), 256))).ravel()
    return math.prod(result.shape) * np.mean([4 + len(str(text).encode()) for text in texts])


def _as_results(arrays: Mapping[str, Any]) -> dict[str, Result]:
    lazy = {name: array for name, array in arrays.items() if is_dask(array)}
    made = {name: rows for name in lazy if (rows := rows_behind(lazy[name])) is not None}
    paired = dict(zip(lazy, together(**lazy | made), strict=True))
    return {
        name: made[name] if name in made else _as_result(paired.get(name, array), name)
        for name, array in arrays.items()
    }


def _as_result(array: Any, name: str) -> Result:
    rows = as_rows(array, name)
    if rows.sparse or len(rows.shape) > 2:
        raise InputError(f"Cannot write {name}: give a dense array with one or two axes.")
    wide = rows.lazy and len(rows.shape) == 2 and rows.shape[1] > SIDE
    return grid_of(rows, None, square_cells=True) if wide else rows


def to_zarr(result: Any, path: Any, overwrite: bool = False, storage_options: Any = None) -> None:
    """Write a result to a zarr store that is whole or unreadable, and resumes if interrupted.

    Parameters
    ----------
    result : array-like or dict of array-like
        An array, lazy or not, or a dict of arrays. Those from one computation, such as distances
        and indices, are computed once. A dask array that dkernel did not return, or that has been
        changed since, starts over instead of resuming.
    path : str or path-like
        A path or a URL.
    overwrite : bool, default=False
        Replace a store that dkernel wrote, once the new one is complete.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Raises
    ------
    StoreError
        If the path holds an input of the result, another program's files, or a store that is not
        to be overwritten; or if the write fails.
    InputError
        If an array is sparse, or has more than two axes.

    Examples
    --------
    >>> import tempfile
    >>> import dask.array as da
    >>> import numpy as np
    >>> import dkernel as dk
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     dk.to_zarr({"counts": np.arange(3)}, folder)
    ...     da.from_zarr(folder, component="counts").compute().tolist()
    [0, 1, 2]
    """
    arrays = result if isinstance(result, Mapping) else {"the result": result}
    members = _as_results({str(name): array for name, array in arrays.items()})
    resumable = all(rows_behind(each) is not None or not is_dask(each) for each in arrays.values())
    results = members if isinstance(result, Mapping) else members["the result"]
    made = [each.name for each in arrays.values() if rows_behind(each) is not None]
    task = made[0].rpartition("-")[0] if made else None
    write(Target(path, overwrite, storage_options), "result", results, None, resumable, task)
