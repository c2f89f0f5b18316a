"""A table file into a zarr store, a block at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.engine import limits
from dkernel.engine.fingerprints import fingerprint
from dkernel.engine.progress import bar
from dkernel.engine.rows import Rows
from dkernel.engine.write import Target
from dkernel.errors import InputError
from dkernel.tables.arrays import ArraySource
from dkernel.tables.read import FIELDS, outline
from dkernel.tables.scan import Scan, whole_pass
from dkernel.tables.source import Block, ColumnRoles, ReadOptions, TableSource
from dkernel.tables.table import Table

#: The most rows in a chunk, which bounds the memory of their labels and ids.
_CHUNK_ROWS = 1 << 17
Chunk = dict[str, np.ndarray]


def chunk_rows(features: int) -> int:
    return min(limits.block_rows(features), _CHUNK_ROWS)


def require_dense(source: TableSource) -> None:
    if isinstance(source, ArraySource) and source.X.sparse:
        raise InputError(
            f"{source.place} is wide and sparse, and a store is dense. Use it as it is."
        )


def _chunks(blocks: Iterable[Block], names: list[str], size: int) -> Iterator[Chunk]:
    """Chunks of `size` rows and then the rest, each of which is overwritten by the next."""
    chunk: Chunk = {}
    count = 0
    for block in blocks:
        arrays = {name: getattr(block, name) for name in names}
        chunk = chunk or {
            name: np.empty((size, *each.shape[1:]), each.dtype) for name, each in arrays.items()
        }
        first = count
        for start, stop in limits.spans(first, first + len(block.rows), size):
            count = start % size + stop - start
            for name, values in arrays.items():
                chunk[name][start % size : count] = values[start - first : stop - first]
            if not (count := count % size):
                yield chunk
    if count:
        yield {name: values[:count] for name, values in chunk.items()}


def _contents(source: TableSource, roles: ColumnRoles) -> Any:
    """What decides the source's values."""
    if isinstance(source, ArraySource):
        return source.chosen(roles)
    assert source.file
    return source.file.digest()


def convert_table(
    source: TableSource, roles: ColumnRoles, options: ReadOptions, target: Target
) -> Table:
    """Write the arrays X and rows, and y and ids if there are any."""
    require_dense(source)
    recipe = fingerprint(_contents(source, roles), roles, replace(options, storage_options=None))
    return whole_pass(lambda: _write(source, roles, options.missing, target, recipe))


def survey_table(source: TableSource, roles: ColumnRoles, options: ReadOptions) -> Table:
    """Check the whole source. The table has the shapes and types that `convert` would write."""
    require_dense(source)

    def attempt() -> Table:
        scan = Scan(source, roles, options.missing)
        (last,) = deque(scan, maxlen=1)
        arrays = {
            name: Rows((scan.seen - scan.dropped, *values.shape[1:]), values.dtype)
            for name in FIELDS
            if (values := getattr(last, name)) is not None
        }
        return outline(source, roles).holding(arrays, dropped=scan.dropped)

    return whole_pass(attempt)


def _write(
    source: TableSource, roles: ColumnRoles, missing: str, target: Target, recipe: str | None
) -> Table:
    table, scan, size = (
        outline(source, roles),
        Scan(source, roles, missing),
        chunk_rows(len(roles.features)),
    )
    blocks = iter(scan)
    first = next(blocks)
    names = [name for name in FIELDS if getattr(first, name) is not None]
    chunks = _chunks(chain([first], blocks), names, size)
    start = next(chunks)
    specs = {
        name: storage.ArraySpec((None, *values.shape[1:]), values.dtype, values.shape)
        for name, values in start.items()
    }
    writer = storage.begin(
        target.path,
        "table",
        specs,
        recipe,
        overwrite=target.overwrite,
        inputs=source.origins,
        storage_options=target.storage_options,
    )
    if not writer.complete:
        finished = {name: writer.finished(name) for name in names}
        try:
            with bar("convert", None) as tick:
                for at, chunk in enumerate(chain([start], chunks)):
                    if source.file:  # A resumed job would keep a chunk of another version.
                        source.file.require_unchanged()
                    for name, values in chunk.items():
                        if (index := (at, 0)[: values.ndim]) not in finished[name]:
                            writer.sink(name).write(index, values)
                    if tick:
                        tick()
        except InputError:  # The same file would fail again, so nothing can resume.
            writer.abort()
            raise
        keys = "columns", "label", "id", "named"
        attrs = {key: getattr(table, key) for key in keys} | {"dropped": scan.dropped}
        writer.commit(attrs, rows=scan.seen - scan.dropped)
    store = storage.open_store(writer.location)
    return table.holding(store.arrays, dropped=store.attrs["dropped"])
