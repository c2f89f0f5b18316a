"""Columns with Arrow's types as features, labels and ids: those of Parquet, and of data frames."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.errors import InputError
from dkernel.storage import Location
from dkernel.tables.arrays import require_features
from dkernel.tables.cells import tidy
from dkernel.tables.codings import Coding
from dkernel.tables.input_file import InputFile
from dkernel.tables.messages import listed
from dkernel.tables.source import (
    Block,
    ColumnRoles,
    TableSource,
    as_text,
    joined_ids,
    small_integers,
)

LONG_TEXT = "Leave out the columns of long text."
_PANDAS_INDEX = "__index_level_0__"
#: Arrow transposes a column at a time, which is quick while the result fits the cache.
_CACHED_VALUES = 1 << 16
_TRANSPOSE_WORK = 4 * limits.READ_WORK
#: Most tables that are loaded are then one block, which need not be copied to be joined.
_KEPT_GROWTH = 8
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_LISTS = types.is_list, types.is_large_list, types.is_fixed_size_list
_TEXT = types.is_string, types.is_large_string, types.is_string_view, types.is_dictionary


def _is_numeric(kind: pa.DataType) -> bool:
    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_decimal, types.is_null
    return any(test(kind) for test in tests)


def _is_list(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _LISTS) and _is_numeric(kind.value_type)


def _floats(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Numbers as they are. Dates, times and durations are counted in days."""
    if types.is_date(column.type):
        column = column.cast(pa.timestamp("s"), safe=False)
    if not types.is_temporal(column.type):
        return column.cast(kind, safe=False)
    ticks = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    return pc.divide(ticks.cast(kind, safe=False), float(_PER_DAY[column.type.unit]))


def side_by_side(columns: list[pa.Array]) -> np.ndarray:
    """Columns of one type of float as a matrix in C order, with NaN for null."""
    batch = pa.RecordBatch.from_arrays(columns, [""] * len(columns))
    out = np.empty(batch.shape, f"f{columns[0].type.byte_width}")
    size = max(_CACHED_VALUES // len(columns), 256)

    def fill(band: slice) -> None:
        for start, stop in limits.spans(band.start, band.stop, size):
            out[start:stop] = batch[start:stop].to_tensor(null_to_nan=True).to_numpy()

    in_bands("transpose", fill, len(batch), _TRANSPOSE_WORK * out.size)
    return out


def _numbers(column: pa.Array) -> np.ndarray:
    """Labels in one type for all blocks, whether or not they hold a null."""
    if types.is_decimal(column.type) or types.is_null(column.type):
        column = column.cast(pa.float64())
    if column.null_count:
        column = column.fill_null(pa.scalar(0).cast(column.type))
    return column.to_numpy(zero_copy_only=False)


class ArrowSource(TableSource):
    named = True

    def __init__(self, origin: InputFile | Location | str, schema: pa.Schema) -> None:
        super().__init__(origin, list(map(tidy, schema.names)))
        if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise InputError(f"{origin} has two columns named {listed(repeated)}. Rename one.")
        self.schema = schema
        self._types = schema.types
        self._fields = schema.names
        for at, kind in enumerate(self._types):
            if types.is_null(kind):
                self.blank.add(at)
            elif types.is_boolean(kind):
                self.codings[at] = Coding("boolean")
            elif types.is_date(kind) or types.is_timestamp(kind):
                self.codings[at] = Coding("date")
            elif _is_list(kind):
                self.codings[at] = Coding("list", length=self._length(at))
            elif any(test(kind) for test in _TEXT) or types.is_binary(kind):
                self.text[at] = str(kind)
            elif not (_is_numeric(kind) or types.is_time(kind) or types.is_duration(kind)):
                self.unusable[at] = str(kind)
        index = (schema.pandas_metadata or {}).get("index_columns") or [_PANDAS_INDEX]
        self.index = tuple(self._fields.index(name) for name in index if name in self._fields)

    @abstractmethod
    def batches(self, columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
        """One pass over those columns, at most `size` rows at a time."""

    def _length(self, at: int) -> int:
        """That of the first list that has any items."""
        length = getattr(self._types[at], "list_size", 0)
        for batch in () if length else self.batches([self._fields[at]], 16):
            lengths = pc.list_value_length(batch[0]).to_pylist()
            if length := next(filter(None, lengths), 0):
                break
        require_features(length, self.place)
        return length or 1

    def _item_types(self, roles: ColumnRoles) -> list[pa.DataType]:
        """Those of the features' values. One-hot features are booleans."""
        kinds = {self._types[at] for at in set(roles.features) - set(roles.categories)}
        kinds = {kind.value_type if _is_list(kind) else kind for kind in kinds}
        return [*kinds, *([pa.bool_()] if roles.categories else [])]

    def stored_dtype(self, roles: ColumnRoles) -> np.dtype | None:
        kinds = self._item_types(roles)
        if not all(types.is_integer(kind) or types.is_boolean(kind) for kind in kinds):
            return None
        return small_integers([np.dtype(kind.to_pandas_dtype()) for kind in kinds])

    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        names = self._fields
        read = [at for at in (*roles.features, roles.label, *roles.ids) if at is not None]
        columns = [names[at] for at in dict.fromkeys(read)]
        kinds = set(self._item_types(roles)) - {pa.bool_(), pa.null()}
        single = kinds and kinds <= {pa.float32(), pa.float16()}
        start = 0
        size = limits.block_rows(roles.edges()[-1]) * (_KEPT_GROWTH if self.kept else 1)
        for batch in self.batches(columns, size):
            block = Block(
                self._matrix(batch, roles, pa.float32() if single else pa.float64(), start)
            )
            if roles.label is not None:
                labels = batch[names[roles.label]]
                block.y = _numbers(labels) if _is_numeric(labels.type) else self._text(labels)
                block.unlabelled = labels.is_null(nan_is_null=True).to_numpy(False)
            if roles.ids:
                block.ids = joined_ids([self._text(batch[names[at]]) for at in roles.ids])
            start += len(batch)
            yield block

    def _matrix(
        self, batch: pa.RecordBatch, roles: ColumnRoles, kind: pa.DataType, start: int
    ) -> np.ndarray:
        """The features in C order, with NaN for null."""
        parts: list[np.ndarray] = []
        waiting: list[pa.Array] = []

        def gather() -> None:
            if waiting:
                parts.append(side_by_side(waiting))
                waiting.clear()

        for at in roles.features:
            column = batch[self._fields[at]]
            coding = roles.codings.get(at)
            if coding and coding.kind == "list":
                gather()
                parts.append(self._lists(column, at, coding.length, kind, start))
            elif coding and coding.kind == "category":
                distinct, codes = self._dictionary(column)
                codes = self.levels[at].codes([each or None for each in distinct])[codes]
                waiting.append(pa.array(codes).cast(kind))
            else:
                waiting.append(column if column.type == kind else _floats(column, kind))
        gather()
        return parts[0] if len(parts) == 1 else np.hstack(parts or [np.empty((len(batch), 0))])

    def _lists(
        self, column: pa.Array, at: int, length: int, kind: pa.DataType, start: int
    ) -> np.ndarray:
        """A list that is null or empty is missing."""
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        for row in np.flatnonzero((lengths != length) & (lengths > 0))[:1]:
            raise InputError(
                f"The lists in column {listed([self.names[at]])} of {self.place} differ in length: "
                f"row {start + row} (counted from 0) has {lengths[row]} items, and the first has "
                f"{length}. Give equally long lists, or leave the column out with --drop."
            )
        values = _floats(column.flatten(), kind).to_numpy(zero_copy_only=False).reshape(-1, length)
        if len(values) == len(column):
            return values
        rows = np.full((len(column), length), np.nan, values.dtype)
        rows[lengths > 0] = values
        return rows

    def _dictionary(self, column: pa.Array) -> tuple[list[str], np.ndarray]:
        """A column of any type as distinct strings, of which the last is "" for null, and codes."""
        if types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        if types.is_string_view(column.type) or types.is_null(column.type):
            column = column.cast(pa.large_string())
        encoded = column if types.is_dictionary(column.type) else column.dictionary_encode()
        try:
            distinct = encoded.dictionary.cast(pa.large_string())
        except pa.ArrowInvalid:  # bytes that are not text, such as a hash
            distinct = pa.array([each.hex() for each in encoded.dictionary.to_pylist()])
        size = pc.sum(pc.binary_length(distinct).take(encoded.indices)).as_py() or 0
        limits.require_memory(size, f"Reading {self.place}", LONG_TEXT)
        codes = encoded.indices.cast(pa.int64()).fill_null(len(distinct)).to_numpy()
        return [*distinct.fill_null("").to_pylist(), ""], codes

    def _text(self, column: pa.Array) -> np.ndarray:
        distinct, codes = self._dictionary(column)
        return as_text(distinct)[codes]


class FrameSource(ArrowSource):
    """A data frame in memory: pandas', Arrow's, or any that gives itself to Arrow."""

    def __init__(self, frame: Any, name: str, words: Collection[str] = ()) -> None:
        """In the columns of `words`, text stays text even if it spells numbers."""
        self._table = (
            _from_pandas(frame, name, words) if hasattr(frame, "iloc") else pa.table(frame)
        )
        super().__init__(name, self._table.schema)
        self.n_rows = len(self._table)

    def batches(self, columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
        return iter(self._table.select(columns).to_batches(size))


def _spells_numbers(column: Any) -> bool:
    with suppress(TypeError, ValueError):
        return column.astype(np.float64) is not None
    return False


def _from_pandas(frame: Any, name: str, words: Collection[str]) -> pa.Table:
    """Without the index. A column of objects may still hold numbers, even as text."""
    import pandas as pd

    columns = []
    for label, column in frame.items():
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        elif isinstance(column.dtype, pd.SparseDtype):
            column = column.sparse.to_dense()
        elif isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.rename_categories(str)
        elif column.dtype.kind == "O" and label not in words and _spells_numbers(column):
            column = column.astype(np.float64)
        try:
            columns.append(pa.array(column, from_pandas=True))
        except (pa.ArrowException, TypeError) as error:
            raise InputError(
                f"Column {label!r} of {name} is not numbers, and mixes kinds of value ({error}). "
                "Give it one type, or drop it."
            ) from None
    return pa.table(columns, names=list(map(str, frame.columns)))
