"""CSV and its relatives, a block at a time.

Python's csv module defines what a file means. Arrow's reader, many times faster, takes each block
that has nothing but a clean row on every line, and gives the same values for it.
"""

import io
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np

from dkernel.errors import InputError
from dkernel.tables.cells import LABEL_TYPES, MISSING, label_type, number, tidy
from dkernel.tables.dialect import Dialect, Record, find_decimal, find_separator, usual_width
from dkernel.tables.heading import Heading, find_heading, text_columns
from dkernel.tables.input_file import InputFile
from dkernel.tables.messages import counted, listed
from dkernel.tables.source import (
    Block,
    ColumnRoles,
    ReadOptions,
    StartOver,
    TableSource,
    as_text,
    positions,
)

#: The characters from which a file's layout is judged, and those in a block.
HEAD_SIZE, BLOCK_SIZE = 1 << 16, 1 << 22
#: A smaller block is parsed in less time than Arrow takes to load.
ARROW_SIZE = 1 << 19
_QUOTED_LINES, _MOST_THREADS = 1000, 4
_TOTALS = ("total", "totals", "grand total", "sum")

#: Features; for the label and the id, their distinct cells and each row's among them; and lines.
Parsed = tuple[np.ndarray, list[Any], np.ndarray]


def first_lines(file: InputFile, text: IO[str]) -> list[str]:
    lines = io.StringIO(file.read_lines(text, HEAD_SIZE)).readlines()
    for _ in range(8):
        if sum(map(len, lines[2:])) < BLOCK_SIZE and (line := file.read_line(text)):
            lines.append(line)
    if any(sum(map(line.count, ",;\t|")) >= 1_000_000 for line in lines):
        raise InputError(f"{file} has more than 1,000,000 columns. Save the points as .npy.")
    return lines


def open_delimited(file: InputFile, lines: list[str], options: ReadOptions) -> TableSource:
    place, dialect = str(file), Dialect(options.separator or find_separator(lines))
    heading = find_heading(list(dialect.records(lines, place)), dialect, options, place)
    return DelimitedSource(file, options, dialect, heading)


class DelimitedSource(TableSource):
    def __init__(
        self, file: InputFile, options: ReadOptions, dialect: Dialect, heading: Heading
    ) -> None:
        self.place, self.origins = str(file), frozenset([file.location])
        if not heading.rows:
            raise InputError(f"{self.place} has no rows below its header. Give at least one.")
        self.file: InputFile = file
        self._dialect = dialect
        given, self.named = heading.names or [""] * heading.width, heading.names is not None
        self.names = [name or str(at) for at, name in enumerate(given)]
        self.index = 0 if self.named and not given[0] else None
        rows = [record.cells for record in heading.rows]
        self.text = text_columns(rows, heading.width)
        self._decimal = options.decimal or find_decimal(heading.rows, dialect.separator, self.place)
        self._start, self._cells = heading.rows[0].line, max(heading.width, usual_width(rows))
        self._label_type: type = int
        self._has_gaps = False
        self._first_cells = {row[0] for row in rows[:-1]}

    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        quote, line, last = self._dialect.quote, self._start, ""
        extras = [at for at in (roles.label, roles.id) if at is not None]
        quickly = partial(self._parse_quickly, roles.features, extras)
        with self.file.open_text() as file:
            for _ in range(self._start - 1):
                file.readline()
            for text, parsed in _ahead(quickly, _texts(self.file, file, quote)):
                X, columns, lines = parsed or self._parse(text, line, roles.features, extras)
                lines = lines + line if parsed else lines
                line += len(lines) if parsed else text.count("\n")
                if len(lines):
                    block, last = Block(X, lines=lines), text[-4096:].rstrip().rpartition("\n")[2]
                    if roles.label is not None:
                        block.y, block.unlabelled = self._labels(*columns[0])
                    if roles.id is not None:
                        cells, order = columns[-1]
                        block.ids = as_text([cell.strip() for cell in cells])[order]
                    yield block
        name = last.partition(self._dialect.separator)[0].strip(f"{quote} ")
        if name.casefold().rstrip(":") in _TOTALS and name not in self._first_cells:
            raise InputError(
                f"The last row of {self.place} starts with {name!r}, so it seems to hold totals "
                "rather than a point. Remove that row, or rename it."
            )

    def _parse(self, text: str, first: int, features: Sequence[int], extras: list[int]) -> Parsed:
        values, kept, lines, decimal = [], [], [], self._decimal
        for record in self._dialect.records(io.StringIO(text), self.place, first):
            if len(cells := record.cells) != len(self.names) and not self._is_row(record):
                continue
            row = [number(cells[at], decimal) for at in features]
            if None in row:
                raise self._not_a_number(record, features[row.index(None)])
            values += row
            kept.append([cells[at] for at in extras])
            lines.append(record.line)
        X = np.array(values, np.float64).reshape(len(lines), len(features))
        return X, list(map(_coded, zip(*kept, strict=True))), np.array(lines)

    def _is_row(self, record: Record) -> bool:
        """For a record of another width: whether it is a row with empty cells after it."""
        width, cells = len(self.names), record.cells
        if cells[0].startswith(self._dialect.comment):
            return False
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"Line {record.line} of {self.place} has {counted(len(cells), 'value')} "
                f"({listed(cells, 3)}), but the table has {counted(width, 'column')}. Mend or "
                "remove that line, and quote any value that holds the separator."
            )
        return True

    def _not_a_number(self, record: Record, at: int) -> InputError:
        cell, other = record.cells[at], "." if self._decimal == "," else ","
        remedy = "Mend it, or leave the column out with --drop."
        if number(cell, other) is not None:
            remedy = f"Use one decimal mark throughout, and name it with --decimal {other}"
        return InputError(
            f"{listed([cell])} on line {record.line} of {self.place}, in column "
            f"{listed([self.names[at]])}, is not a number. {remedy}"
        )

    def _parse_quickly(
        self, features: Sequence[int], extras: list[int], text: str
    ) -> Parsed | None:
        """Lines are counted from 0."""
        dialect, quoted = self._dialect, self._dialect.quote in text
        if len(text) < ARROW_SIZE or (quoted and f" {dialect.quote}" in text):
            return None
        if dialect.separator == " " and ("\t" in text or "  " in text):
            return None
        from dkernel.tables.parquet import features_of

        data, several_lines = text.encode(), quoted or bool(dialect.escape)
        table = self._read_with_arrow(data, features, extras, quoted, gaps := self._has_gaps)
        if table is None and not gaps:
            self._has_gaps = True
            table = self._read_with_arrow(data, features, extras, quoted, True)
        if table is None:
            return None
        X = features_of(table.select(range(len(features))), np.float64)
        if several_lines and len(X) != _count_lines(data):
            return None
        if np.isnan(X[np.isnan(X[:, 0])]).all(axis=1).any():
            return None  # a blank line, or a row of bare separators
        coded = [table[str(at)].combine_chunks() for at in extras]
        columns = [(each.dictionary.to_pylist(), np.from_dlpack(each.indices)) for each in coded]
        return X, columns, np.arange(len(X))

    def _read_with_arrow(
        self, data: bytes, features: Sequence[int], extras: list[int], quoted: bool, gaps: bool
    ) -> Any:
        """Looking for quotes and for missing values would take a tenth of the time."""
        import pyarrow as pa
        from pyarrow import csv

        dialect, names = self._dialect, positions(self._cells)
        types = {names[at]: pa.float64() for at in features}
        types |= {names[at]: pa.dictionary(pa.int32(), pa.string()) for at in extras}
        types |= dict.fromkeys(names[len(self.names) :], pa.null())
        try:
            return csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
                csv.ParseOptions(
                    delimiter=dialect.separator,
                    quote_char=quoted and dialect.quote,
                    escape_char=dialect.escape or False,
                    newlines_in_values=quoted,
                    ignore_empty_lines=False,
                ),
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=sorted(MISSING) if gaps else [],
                    decimal_point=self._decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _labels(self, cells: list[str], order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distinct = list(map(tidy, cells))
        needed = label_type(distinct, self._decimal)
        if LABEL_TYPES.index(needed) > LABEL_TYPES.index(self._label_type):
            self._label_type = needed
            raise StartOver
        if self._label_type is str:
            values = as_text(distinct)
        else:
            numbers = np.array([number(cell, self._decimal) for cell in distinct])
            values = np.nan_to_num(numbers).astype(self._label_type)
        return values[order], np.array([cell in MISSING for cell in distinct])[order]


def _count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10)) + (data[-1] != 10)


def _coded(cells: Sequence[str]) -> tuple[list[str], np.ndarray]:
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return list(codes), np.array([codes[cell] for cell in cells])


def _texts(source: InputFile, file: IO[str], quote: str) -> Iterator[str]:
    """Blocks of whole lines, which do not end inside a quoted cell."""
    while text := source.read_lines(file, BLOCK_SIZE):
        lines = [text]
        if quote in text and text.count(quote) % 2:
            for line in islice(iter(lambda: source.read_line(file), ""), _QUOTED_LINES):
                lines.append(line)
                if line.count(quote) % 2:
                    break
        yield "".join(lines)


def _ahead(function: Callable, texts: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """Each text with its result, in order. Threads work on the next few meanwhile."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        started = ((text, pool.submit(function, text)) for text in texts)
        waiting = deque(islice(started, 3 * threads))
        while waiting:
            text, result = waiting.popleft()
            waiting.extend(islice(started, 1))
            yield text, result.result()
