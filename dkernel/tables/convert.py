"""A table file into a zarr store, a block at a time."""

import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.engine import limits, rehearsal
from dkernel.engine.fingerprints import fingerprint
from dkernel.engine.nodes import Call
from dkernel.engine.progress import bar
from dkernel.engine.rows import ArrayRows, Rows, StoredRows
from dkernel.engine.spool import require_disk
from dkernel.engine.write import Target
from dkernel.errors import InputError
from dkernel.tables.arrays import ArraySource
from dkernel.tables.codings import codings_to_json
from dkernel.tables.scan import Scan
from dkernel.tables.source import Block, ColumnRoles, ReadOptions, TableSource
from dkernel.tables.survey import surveyed
from dkernel.tables.table import Table, table_of

#: The most rows in a chunk, which bounds the memory of their labels and ids.
_CHUNK_ROWS = 1 << 17
_NO_ROOM = "Write it to a store with `dkernel convert`, and give the store's path."
Chunk = dict[str, np.ndarray]


def chunk_rows(features: int) -> int:
    return min(limits.block_rows(features), _CHUNK_ROWS)


def convert_table(
    source: TableSource, roles: ColumnRoles, options: ReadOptions, target: Target
) -> Table[Rows]:
    """Write the arrays X and rows, and y and ids if there are any."""
    _require_dense(source)
    contents: object
    if isinstance(source, ArraySource):
        contents = source.select(roles), source.codings
    else:
        # In a folder, a file's path may give it the values of a partition.
        paths = [str(file).removeprefix(source.place) for file in source.files]
        contents = paths, [file.digest() for file in source.files]
    roles = surveyed(source, roles, options.missing == "impute")
    recipe = fingerprint(contents, roles, replace(options, storage_options=None))
    return _stored(Scan(source, roles, options.missing), target, recipe)


def spill_table(source: TableSource, roles: ColumnRoles, missing: str) -> Table[Rows]:
    """A table too large to hold, in a temporary store that lasts as long as any of its arrays."""
    assert source.n_rows
    size = source.n_rows * (4 * roles.width + 8)  # at the least: float32, and the row's number
    parent = require_disk(size, f"Keeping the rows of {source.place}", _NO_ROOM)
    folder = TemporaryDirectory(prefix="dkernel-", dir=parent, ignore_cleanup_errors=True)
    return _stored(Scan(source, roles, missing), Target(f"{folder.name}/table.zarr"), None, folder)


class _TemporaryRows(StoredRows):
    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle outlives the temporary store, so it holds the values."""
        limits.require_memory(self.nbytes, "Pickling the table's rows", _NO_ROOM)
        return partial(ArrayRows, lazy=True, checked=self.checked), (self.stored.read(),)


def _keep(folder: TemporaryDirectory) -> None:
    """Its argument lives until it is called."""


def _stored(
    scan: Scan, target: Target, recipe: str | None, folder: TemporaryDirectory | None = None
) -> Table[Rows]:
    store = storage.open_store(_write(scan, target, recipe))
    arrays: dict[str, Rows] = {}
    for name, array in store.arrays.items():
        if folder:
            weakref.finalize(array, _keep, folder)
            arrays[name] = _TemporaryRows(array).replace(origins=scan.source.origins)
        else:
            arrays[name] = StoredRows(array)
    if scan.unlabelled:
        del arrays["y"]
    counts = store.attrs["dropped"], store.attrs.get("imputed", 0)
    return table_of(scan.source, scan.roles, arrays, *counts)


def survey_table(source: TableSource, roles: ColumnRoles, options: ReadOptions) -> Table[Rows]:
    """Check the whole file. The table has the shapes and types that `convert_table` would write."""
    _require_dense(source)
    scan = Scan(source, surveyed(source, roles, options.missing == "impute"), options.missing)
    (last,) = deque(scan, maxlen=1)
    if scan.widened:
        return survey_table(source, roles, options)
    return _outline(scan, _arrays(scan, last))


def _arrays(scan: Scan, block: Block) -> Chunk:
    """As they are stored. Small integers keep their type, unless means may be filled in."""
    if not isinstance(block.X, np.ndarray):
        raise _too_sparse(scan.source)
    small = scan.source.stored_dtype(scan.roles) if scan.roles.fills is None else None
    return block.arrays() | ({} if small is None else {"X": block.X.astype(small)})


def _too_sparse(source: TableSource) -> InputError:
    return InputError(f"{source.place} is wide and sparse, and a store is dense. Use it as it is.")


def _require_dense(source: TableSource) -> None:
    if isinstance(source, ArraySource) and source.X.sparse:
        raise _too_sparse(source)


def _outline(scan: Scan, chunk: Chunk) -> Table[Rows]:
    """A finished scan's table, without values."""
    count = scan.seen - scan.dropped
    arrays = {name: Rows((count, *each.shape[1:]), each.dtype) for name, each in chunk.items()}
    return table_of(scan.source, scan.roles, arrays, scan.dropped, scan.imputed)


def _chunks(scan: Scan, size: int) -> Iterator[Chunk]:
    """Chunks of `size` rows and then the rest, each of which is overwritten by the next."""
    chunk: Chunk = {}
    filled = 0
    for block in scan:
        arrays = _arrays(scan, block)
        chunk = chunk or {
            name: np.empty((size, *each.shape[1:]), each.dtype) for name, each in arrays.items()
        }
        start = 0
        while count := min(size - filled, len(block) - start):
            for name, values in arrays.items():
                chunk[name][filled : filled + count] = values[start : start + count]
            start += count
            filled = (filled + count) % size
            if not filled:
                yield chunk
    if filled:
        yield {name: values[:filled] for name, values in chunk.items()}


def _write(scan: Scan, target: Target, recipe: str | None) -> storage.Location:
    chunks = _chunks(scan, chunk_rows(scan.roles.width))
    first = next(chunks)
    if scan.widened:
        return _write(scan, target, recipe)
    specs = {
        name: storage.ArraySpec((None, *values.shape[1:]), values.dtype, values.shape)
        for name, values in first.items()
    }
    writer = storage.open_writer(
        target.path,
        "table",
        specs,
        recipe,
        overwrite=target.overwrite,
        inputs=scan.source.origins,
        storage_options=target.storage_options,
    )
    if writer.complete:
        return writer.location
    finished = {name: writer.finished(name) for name in first}
    try:
        with bar("convert", None) as tick:
            for at, chunk in enumerate(chain([first], chunks)):
                for name, values in chunk.items():
                    if (index := (at, 0)[: values.ndim]) not in finished[name]:
                        writer.sink(name).write(index, values)
                if tick:
                    tick()
    except InputError:  # The same file would fail again, so nothing can resume.
        writer.abort()
        raise
    if scan.widened:
        writer.abort()
        return _write(scan, target, recipe)
    table = _outline(scan, first)
    attrs = {key: getattr(table, key) for key in ("columns", "label", "id", "named", "dropped")}
    if table.imputed:
        attrs["imputed"] = table.imputed
    if table.codings:
        attrs["sources"] = table.sources
        codings = {table.positions.index(at): coding for at, coding in table.codings.items()}
        attrs["codings"] = codings_to_json(codings)
    writer.commit(attrs, rows=len(table.X))
    return writer.location


def rehearse_conversion(table: Table) -> None:
    """End a dry run with the one task that would write the surveyed table, a chunk at a time."""
    arrays = [rows for rows in (table.X, table.y, table.ids, table.rows) if rows is not None]
    chunk = min(len(table.X), chunk_rows(table.X.width)) * table.X.row_bytes
    task = Call("write-table", convert_table, work=table.X.work * len(table.X), nbytes=2 * chunk)
    rehearsal.end_before([task], sum(rows.nbytes for rows in arrays))
