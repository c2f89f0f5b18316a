"""A table file into a zarr store, a block at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from dkernel import storage
from dkernel.engine import limits, rehearsal
from dkernel.engine.fingerprints import fingerprint
from dkernel.engine.inputs import as_rows
from dkernel.engine.nodes import Call
from dkernel.engine.progress import bar
from dkernel.engine.rows import Rows
from dkernel.engine.write import Target
from dkernel.errors import InputError
from dkernel.tables.arrays import ArraySource
from dkernel.tables.scan import Scan
from dkernel.tables.source import Block, ColumnRoles, ReadOptions, TableSource
from dkernel.tables.table import Table, table_of

#: The most rows in a chunk, which bounds the memory of their labels and ids.
_CHUNK_ROWS = 1 << 17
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
        contents = source.select(roles)
    else:
        assert source.file
        contents = source.file.digest()
    recipe = fingerprint(contents, roles, replace(options, storage_options=None))
    store = storage.open_store(_write(Scan(source, roles, options.missing), target, recipe))
    arrays = {name: as_rows(array, name) for name, array in store.arrays.items()}
    return table_of(source, roles, arrays, store.attrs["dropped"])


def survey_table(source: TableSource, roles: ColumnRoles, options: ReadOptions) -> Table[Rows]:
    """Check the whole file. The table has the shapes and types that `convert_table` would write."""
    _require_dense(source)
    scan = Scan(source, roles, options.missing)
    (last,) = deque(scan, maxlen=1)
    if scan.widened:
        return survey_table(source, roles, options)
    return _outline(scan, last.arrays())


def _require_dense(source: TableSource) -> None:
    if isinstance(source, ArraySource) and source.X.sparse:
        raise InputError(
            f"{source.place} is wide and sparse, and a store is dense. Use it as it is."
        )


def _outline(scan: Scan, chunk: Chunk) -> Table[Rows]:
    """A finished scan's table, without values."""
    count = scan.seen - scan.dropped
    arrays = {name: Rows((count, *each.shape[1:]), each.dtype) for name, each in chunk.items()}
    return table_of(scan.source, scan.roles, arrays, scan.dropped)


def _chunks(blocks: Iterable[Block], size: int) -> Iterator[Chunk]:
    """Chunks of `size` rows and then the rest, each of which is overwritten by the next."""
    chunk: Chunk = {}
    filled = 0
    for block in blocks:
        arrays = block.arrays()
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
    chunks = _chunks(scan, chunk_rows(len(scan.roles.features)))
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
                if scan.source.file:  # A resumed job would keep a chunk of another version.
                    scan.source.file.require_unchanged()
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
    writer.commit(attrs, rows=len(table.X))
    return writer.location


def rehearse_conversion(table: Table) -> None:
    """End a dry run with the one task that would write the surveyed table, a chunk at a time."""
    arrays = [rows for rows in (table.X, table.y, table.ids, table.rows) if rows is not None]
    chunk = min(len(table.X), chunk_rows(table.X.width)) * table.X.row_bytes
    task = Call("write-table", convert_table, work=table.X.work * len(table.X), nbytes=2 * chunk)
    rehearsal.end_before([task], sum(rows.nbytes for rows in arrays))
