"""Results into zarr stores. A task writes whole chunks, and chunks already there are not redone."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dkernel import storage
from dkernel.engine import limits
from dkernel.engine.executor import run
from dkernel.engine.fingerprints import fingerprint
from dkernel.engine.grids import SIDE, Grid, grid_of
from dkernel.engine.inputs import as_rows, is_dask, together
from dkernel.engine.nodes import Call, Node
from dkernel.engine.readers import Reader
from dkernel.engine.results import result_spans, rows_behind
from dkernel.engine.rows import Rows
from dkernel.engine.workers import ClusterError
from dkernel.errors import InputError, StoreError

#: A matrix is stored in strips of this many rows, which are its columns too if it is symmetric.
_STRIP = 16

Result = Rows | Grid


@dataclass(frozen=True)
class Target:
    """Where to write."""

    path: Any
    overwrite: bool = False
    storage_options: Mapping[str, Any] | None = None


def _write_rows(sinks: tuple, index: int, readers: list[Reader], start: int, stop: int) -> None:
    for sink, reader in zip(sinks, readers, strict=True):
        block = reader.read(start, stop)
        sink.write((index, *[0] * (block.ndim - 1)), block)


def _verify(function: Callable, groups: list[dict[str, int]]) -> list[Any]:
    """Always enough work for a cluster, so that no store is read through the client."""
    return run([Call("verify", function, sizes, work=limits.CLUSTER_WORK) for sizes in groups])


def _spec(result: Result, peers: list[Rows]) -> storage.ArraySpec:
    if isinstance(result, Grid):
        result.require_plannable()
        height, width = (min(SIDE, -(-side // _STRIP) * _STRIP) for side in result.shape)
        return storage.ArraySpec(result.shape, result.dtype, (height, width), _STRIP)
    height = result_spans(peers)[0][1] if len(result) else 1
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
    groups: dict[int, dict[Any, Rows]] = {}
    for name, rows in members.items():
        if isinstance(rows, Rows):
            groups.setdefault(len(rows), {})[name] = rows
    specs = {
        name: _spec(each, list(groups.get(each.shape[0], {}).values()))
        for name, each in members.items()
    }
    writer = storage.begin(
        target.path,
        kind,
        specs if isinstance(results, dict) else specs[None],
        fingerprint(members, None if callable(attrs) else attrs) if resumable else None,
        overwrite=target.overwrite,
        inputs=frozenset().union(*(each.origins for each in members.values())),
        storage_options=target.storage_options,
        spread=_verify,
    )
    if not writer.complete:
        calls = [
            call for group in groups.values() for call in _row_calls(task, writer, group, specs)
        ]
        for name, grid in members.items():
            if isinstance(grid, Grid):
                sink, down, across = writer.sink(name), grid.spans(0), grid.spans(1)
                for i, j in sorted(writer.missing(name)):
                    calls.append(grid.call(task, sink.write, down[i], across[j], (i, j), work=20))
        try:
            run(calls)
        except InputError as error:
            # Corrected input has another fingerprint, so this claim would only keep it out.
            if not isinstance(error, ClusterError):
                with suppress(StoreError):
                    writer.abort(settled=False)
            raise
        writer.commit(attrs() if callable(attrs) else attrs)
    return writer.location


def _row_calls(
    task: str, writer: storage.Writer, group: dict[Any, Rows], specs: dict
) -> list[Node]:
    missing = {name: {index[0] for index in writer.missing(name)} for name in group}
    calls: list[Node] = []
    for index in sorted(set().union(*missing.values())):
        names = [name for name in group if index in missing[name]]
        height = specs[names[0]].chunks[0]
        start, stop = index * height, min((index + 1) * height, len(group[names[0]]))
        sinks = tuple(map(writer.sink, names))
        readers = [group[name].window(start, stop) for name in names]
        work = (stop - start) * sum(group[name].work + 20 * group[name].width for name in names)
        calls.append(Call(task, _write_rows, sinks, index, readers, start, stop, work=work))
    return calls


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
    result
        An array, lazy or not, or a dict of arrays. Those from one computation, such as distances
        and indices, are computed once. A dask array that dkernel did not return, or that has been
        changed since, starts over instead of resuming.
    path
        A path or a URL.
    overwrite
        Replace a store that dkernel wrote, once the new one is complete.
    storage_options
        Passed to fsspec for a URL.

    Examples
    --------
    >>> import dask.array as da, dkernel as dk, tempfile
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
