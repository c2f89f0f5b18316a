"""Parquet files, and folders of them, a block at a time."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from dkernel.engine import limits
from dkernel.engine.executor import run_ahead
from dkernel.engine.nodes import Call
from dkernel.errors import InputError
from dkernel.storage import Location
from dkernel.tables.arrow import LONG_TEXT, ArrowSource
from dkernel.tables.input_file import InputFile
from dkernel.tables.messages import listed

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
#: Whoever asks for fewer rows at a time wants only a look at the first.
_FEWEST_AHEAD = 32


class _Part(NamedTuple):
    file: InputFile
    metadata: parquet.FileMetaData
    schema: pa.Schema
    #: The values that the folders above it give to all its rows, as in year=2024.
    keys: dict[str, str | None]


def _part(file: InputFile, path: str = "") -> _Part:
    with file.open_bytes() as stream:
        reader = parquet.ParquetFile(stream)
    pairs = [map(unquote, folder.split("=", 1)) for folder in path.split("/")[:-1] if "=" in folder]
    keys = {name: None if value == _HIVE_NULL else value for name, value in pairs}
    return _Part(file, reader.metadata, reader.schema_arrow, keys)


class _Run(NamedTuple):
    """Consecutive row groups of a file."""

    part: _Part
    groups: list[int]
    #: At the least, once they are decoded.
    nbytes: int


def _runs(part: _Part) -> list[_Run]:
    runs = [_Run(part, [], 0)]
    for at in range(part.metadata.num_row_groups):
        group = part.metadata.row_group(at)
        # Repeated values are stored in far less room than they take in memory.
        values = sum(group.column(column).num_values for column in range(group.num_columns))
        size = max(group.total_byte_size, 4 * values)
        if runs[-1].groups and runs[-1].nbytes + size > limits.TASK_BYTES // 2:
            runs.append(_Run(part, [], 0))
        runs[-1] = _Run(part, [*runs[-1].groups, at], runs[-1].nbytes + size)
    return runs


def _all_of(read: Callable[[], Iterator[pa.RecordBatch]]) -> list[pa.RecordBatch]:
    return list(read())


def _without_dictionaries(schema: pa.Schema) -> pa.Schema:
    """One file may have categories where another has their plain values."""
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in schema.types]
    return pa.schema(zip(schema.names, kinds, strict=True), schema.metadata)


def _common_schema(parts: list[_Part], place: str) -> pa.Schema:
    """The files' columns in types that hold them all, and then the folders' keys."""
    first = parts[0]
    for part in parts:
        if odd := {*part.schema.names, *part.keys} ^ {*first.schema.names, *first.keys}:
            raise InputError(
                f"{part.file} and {first.file} do not have the same columns: see "
                f"{listed(sorted(odd))}. Keep one table in a folder."
            )
    schema = first.schema
    if any(part.schema != schema for part in parts):
        try:
            schemas = [_without_dictionaries(part.schema) for part in parts]
            schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(
                f"The files in {place} differ in a column's type ({error}). Give them one type."
            ) from None
    for name in [name for name in first.keys if name not in schema.names]:
        values = [value for part in parts if (value := part.keys.get(name)) is not None]
        whole = all(re.fullmatch("-?(0|[1-9][0-9]{0,17})", value) for value in values)
        schema = schema.append(pa.field(name, pa.int64() if whole else pa.string()))
    return schema


class ParquetSource(ArrowSource):
    def __init__(self, origin: InputFile | Location, paths: list[str] | None = None) -> None:
        """One file, or the files at `paths` in a folder."""
        if isinstance(origin, InputFile):
            self._parts = [_part(origin)]
        else:
            self._parts = [_part(InputFile(origin.child(path)), path) for path in paths or ()]
        super().__init__(origin, _common_schema(self._parts, str(origin)))
        self.files = [part.file for part in self._parts]
        self.n_rows = sum(part.metadata.num_rows for part in self._parts)

    def batches(self, columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
        """Arrow decodes a column on one thread, so threads take runs of row groups, if small."""
        runs = [run for part in self._parts for run in _runs(part)]
        if size < _FEWEST_AHEAD or max(run.nbytes for run in runs) > limits.TASK_BYTES:
            return chain.from_iterable(self._read(run, columns, size) for run in runs)
        calls = (
            Call("read", _all_of, partial(self._read, run, columns, size), nbytes=run.nbytes)
            for run in runs
        )
        return chain.from_iterable(run_ahead(calls))

    def _read(self, run: _Run, columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
        part = run.part
        own = set(part.schema.names)
        stored = [name for name in columns if name in own]
        text = [name for name in stored if self.schema.get_field_index(name) in self.text]
        self._require_room_for(run, text)
        with part.file.open_bytes() as stream:
            reader = parquet.ParquetFile(
                stream,
                metadata=part.metadata,
                read_dictionary=text,  # A long text that many rows share is then held once.
                buffer_size=1 << 16,
                pre_buffer=False,
            )
            for batch in reader.iter_batches(size, run.groups, stored):
                part.file.require_unchanged()
                alike = part.schema == self.schema
                yield batch if alike else self._in_common_types(batch, part, columns)

    def _in_common_types(
        self, batch: pa.RecordBatch, part: _Part, columns: list[str]
    ) -> pa.RecordBatch:
        arrays = []
        for name in columns:
            kind = self.schema.field(name).type
            if batch.schema.get_field_index(name) < 0:
                array = pa.repeat(pa.scalar(part.keys[name], pa.string()).cast(kind), len(batch))
            else:
                array = batch[name]
            is_text = self.schema.get_field_index(name) in self.text
            arrays.append(array if is_text else array.cast(kind, safe=False))
        return pa.RecordBatch.from_arrays(arrays, columns)

    def _require_room_for(self, run: _Run, text: list[str]) -> None:
        """A small file may hold a very long cell, which is decompressed whole."""
        schema = run.part.metadata.schema
        leaves = [at for at in range(len(schema)) if schema.column(at).path in text] if text else []
        groups = map(run.part.metadata.row_group, run.groups)
        sizes = [group.column(at).total_uncompressed_size for group in groups for at in leaves]
        limits.require_memory(4 * max(sizes, default=0), f"Reading {self.place}", LONG_TEXT)
