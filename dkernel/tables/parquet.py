"""Parquet files, a block at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from dkernel.engine import limits
from dkernel.errors import InputError
from dkernel.tables.cells import tidy
from dkernel.tables.input_file import InputFile
from dkernel.tables.source import Block, ColumnRoles, TableSource, as_text

_PANDAS_INDEX = "__index_level_0__"
_LONG_TEXT = "Leave out the columns of long text."


def _is_numeric(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _matrix(batch: pa.RecordBatch, kind: pa.DataType) -> np.ndarray:
    """Columns of numbers as a matrix in C order, with NaN for null."""
    schema = pa.schema([(name, kind) for name in batch.schema.names])
    if batch.schema != schema:
        batch = batch.cast(schema, safe=False)
    return batch.to_tensor(null_to_nan=True).to_numpy()


class ParquetSource(TableSource):
    file: InputFile
    named = True

    def __init__(self, file: InputFile) -> None:
        with file.open_bytes() as stream:
            reader = parquet.ParquetFile(stream)
        schema = reader.schema_arrow
        if len(set(schema.names)) < len(schema):
            raise InputError(f"{file} has two columns of one name. Rename one of them.")
        super().__init__(file, list(map(tidy, schema.names)))
        self.n_rows = reader.metadata.num_rows
        self.text = {at: str(kind) for at, kind in enumerate(schema.types) if not _is_numeric(kind)}
        index = (schema.pandas_metadata or {}).get("index_columns") or [_PANDAS_INDEX]
        self.index = schema.names.index(index[0]) if index[0] in schema.names else None
        self._schema = schema
        self._metadata = reader.metadata

    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        names = self._schema.names
        types = self._schema.types
        features = [names[at] for at in roles.features]
        others = [at for at in (roles.label, roles.id) if at is not None]
        for at in others:
            if pa.types.is_nested(types[at]):
                raise InputError(
                    f"Column {names[at]!r} of {self.place} holds {types[at]}, not labels."
                )
        text = [names[at] for at in others if at in self.text]
        self._require_room_for(text)
        single = all(types[at] in (pa.float32(), pa.float16()) for at in roles.features)
        columns = list(dict.fromkeys([*features, *(names[at] for at in others)]))
        with self.file.open_bytes() as stream:
            reader = parquet.ParquetFile(
                stream,
                metadata=self._metadata,
                read_dictionary=text,  # A long text that many rows share is then held once.
                buffer_size=1 << 16,
                pre_buffer=False,
            )
            for batch in reader.iter_batches(limits.block_rows(len(features)), columns=columns):
                block = Block(
                    _matrix(batch.select(features), pa.float32() if single else pa.float64())
                )
                if roles.label is not None:
                    labels = batch[names[roles.label]]
                    block.y = self._text(labels) if roles.label in self.text else _numbers(labels)
                    block.unlabelled = labels.is_null(nan_is_null=True).to_numpy(False)
                if roles.id is not None:
                    block.ids = self._text(batch[names[roles.id]])
                yield block

    def _require_room_for(self, text: list[str]) -> None:
        """A small file may hold a very long cell, which is decompressed whole."""
        schema = self._metadata.schema
        leaves = [at for at in range(len(schema)) if schema.column(at).path in text]
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        sizes = [group.column(at).total_uncompressed_size for group in groups for at in leaves]
        limits.require_memory(4 * max(sizes, default=0), f"Reading {self.place}", _LONG_TEXT)

    def _text(self, column: pa.Array) -> np.ndarray:
        """A column of any type as Python's strings, with "" for null."""
        encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        distinct = encoded.dictionary.cast(pa.string())
        size = pc.sum(pc.binary_length(distinct).take(encoded.indices)).as_py() or 0
        limits.require_memory(size, f"Reading {self.place}", _LONG_TEXT)
        codes = encoded.indices.cast(pa.int64()).fill_null(len(distinct)).to_numpy()
        return as_text([*distinct.to_pylist(), ""])[codes]


def _numbers(column: pa.Array) -> np.ndarray:
    """Labels in one type for all blocks, whether or not they hold a null."""
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    return column.fill_null(pa.scalar(0).cast(column.type)).to_numpy(zero_copy_only=False)
