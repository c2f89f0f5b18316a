"""Parquet files, and Arrow's columns as NumPy blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from dkernel.engine import limits
from dkernel.engine.readers import join
from dkernel.errors import InputError
from dkernel.tables.cells import tidy
from dkernel.tables.input_file import InputFile
from dkernel.tables.source import Block, ColumnRoles, TableSource, as_text

_PANDAS_INDEX = "__index_level_0__"


def features_of(table: pa.Table, dtype: Any) -> np.ndarray:
    """Columns of numbers as a matrix in C order, with NaN for null."""
    schema = pa.schema([(name, pa.from_numpy_dtype(dtype)) for name in table.column_names])
    batches = (table if table.schema == schema else table.cast(schema, safe=False)).to_batches()
    return join([each.to_tensor(null_to_nan=True).to_numpy() for each in batches])


def _is_numeric(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


class ParquetSource(TableSource):
    named = True

    def __init__(self, file: InputFile) -> None:
        from pyarrow import parquet

        self.place = str(file)
        self.origins = frozenset([file.location])
        self.file: InputFile = file
        with file.open_bytes() as data:
            self._schema = schema = parquet.read_schema(data)
        if len(set(schema.names)) < len(schema):
            raise InputError(f"{self.place} has two columns of one name. Rename one of them.")
        self.names = list(map(tidy, schema.names))
        self.text = {at: str(kind) for at, kind in enumerate(schema.types) if not _is_numeric(kind)}
        index = (schema.pandas_metadata or {}).get("index_columns") or [_PANDAS_INDEX]
        self.index = schema.names.index(index[0]) if index[0] in schema.names else None

    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        from pyarrow import parquet

        names, types = self._schema.names, self._schema.types
        features = [names[at] for at in roles.features]
        extras = [names[at] for at in (roles.label, roles.id) if at is not None]
        single = all(types[at] in (pa.float32(), pa.float16()) for at in roles.features)
        with self.file.open_bytes() as file:
            reader = parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
            for batch in reader.iter_batches(
                limits.block_rows(len(features)), columns=[*dict.fromkeys(features + extras)]
            ):
                table = pa.table(batch)
                block = Block(features_of(table.select(features), "f4" if single else "f8"))
                if roles.label is not None:
                    labels = table[extras[0]]
                    block.y = self._values(labels, extras[0])
                    block.unlabelled = labels.is_null(nan_is_null=True).to_numpy()
                if roles.id is not None:
                    block.ids = self._values(table[extras[-1]].cast(pa.string()), extras[-1])
                yield block

    def _values(self, column: Any, name: str) -> np.ndarray:
        """A column in one type for all blocks, whether or not they hold a null."""
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_nested(column.type):
            raise InputError(f"Column {name!r} of {self.place} holds {column.type}, not labels.")
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        if _is_numeric(column.type):
            return column.fill_null(pa.scalar(0).cast(column.type)).to_numpy()
        return as_text(column.cast(pa.string()).fill_null("").to_numpy())
