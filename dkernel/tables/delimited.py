"""CSV and its relatives, cut into blocks of whole records that the engine's tasks parse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkernel.engine import limits
from dkernel.engine.executor import MOST_AHEAD, run_ahead
from dkernel.engine.nodes import Call
from dkernel.errors import InputError
from dkernel.tables.cells import ABSENT, BOOLEANS, NUMBERS, tidy
from dkernel.tables.codings import Coding
from dkernel.tables.dates import date_formats, to_days
from dkernel.tables.input_file import InputFile
from dkernel.tables.layout import SPREADSHEET_ERROR, Layout, find_decimal, text_columns, usual_width
from dkernel.tables.messages import counted, listed
from dkernel.tables.parser import (
    Batch,
    Dialect,
    Excerpt,
    Record,
    memory_to_parse,
    parse,
    parse_plain,
)
from dkernel.tables.source import Block, ColumnRoles, ReadOptions, TableSource, as_text, joined_ids
from dkernel.tables.values import are_words, distinct_cells, matches, to_labels, to_numbers

#: The characters in a block.
BLOCK_SIZE = 1 << 21
#: Arrow has a cost for each column of a block, so blocks grow by their size for so many columns.
_WIDE_COLUMNS, _MOST_GROWTH = 1024, 8
#: Parsing a byte takes as long as so many multiply-adds, the engine's unit of work.
_WORK_PER_BYTE = 40
_TOO_LARGE = "Convert a long table with `dkernel convert`, and save a wide one as .npy."
_TOTALS = ("total", "totals", "grand total", "sum")
_MEND = "Mend it, leave the column out with --drop, or name the column in --categories."
_TRUTHS = BOOLEANS | {"1": 1.0, "0": 0.0}


class _Parsed(NamedTuple):
    X: np.ndarray
    lines: np.ndarray
    labels: pa.DictionaryArray | None
    ids: list[pa.StringArray]
    #: By position. Their columns of X are yet to be filled.
    categories: dict[int, pa.DictionaryArray]
    #: The first cell of the last row.
    last: str


@dataclass(frozen=True)
class _RowParser:
    """Turns any excerpt of one table into its rows."""

    dialect: Dialect
    names: list[str]
    #: The cells that most records have, with any empty ones after the last column.
    usual_width: int
    first_is_text: bool
    #: Whether the first rows have missing values.
    gaps: bool

    def task(self, excerpt: Excerpt, roles: ColumnRoles, decimal: str | None) -> _Parsed | None:
        plain = [at for at in roles.features if at not in roles.codings]
        batch, numbers = self._quickly(excerpt, roles, plain, decimal) or (self.rows(excerpt), None)
        if batch is None:
            return None
        if numbers is None:
            numbers = self._numbers(batch, plain, decimal, excerpt.place)
        X = self._features(batch, roles, numbers, excerpt.place)
        labels = None if roles.label is None else batch.columns[roles.label].dictionary_encode()
        ids = [pc.utf8_trim_whitespace(batch.columns[at]) for at in roles.ids]
        categories = {at: batch.columns[at].dictionary_encode() for at in roles.categories}
        last = str(batch.columns[0][-1]).strip()
        return _Parsed(X, batch.lines, labels, ids, categories, last)

    def _quickly(
        self, excerpt: Excerpt, roles: ColumnRoles, plain: list[int], decimal: str | None
    ) -> tuple[Batch, np.ndarray] | None:
        """The rows and their `plain` features, unless anything in the excerpt needs judging."""
        may_have_comments = not self.first_is_text and self.dialect.comment.encode() in excerpt.data
        floats = set(plain)
        if not plain or may_have_comments or floats.intersection([roles.label, *roles.ids]):
            return None
        types = [pa.float64() if at in floats else pa.string() for at in range(self.usual_width)]
        batch = parse_plain(excerpt, self.dialect, types, decimal or ".", self.gaps)
        if batch is None or not self._fit(batch).all():
            return None
        columns = pa.RecordBatch.from_arrays([batch.columns[at] for at in plain], [""] * len(plain))
        numbers = columns.to_tensor(null_to_nan=True).to_numpy()
        # Arrow reads "nan(1)" as NaN, and a row of nulls may be a blank line.
        missing = np.isnan(numbers)
        if count := np.count_nonzero(missing):
            nulls = sum(column.null_count for column in columns.columns)
            if count != nulls or missing.all(axis=1).any():
                return None
        return batch, numbers

    def rows(self, excerpt: Excerpt) -> Batch | None:
        """In the order of their lines and in the table's width."""
        batches = parse(excerpt, self.dialect, self.usual_width)
        if self.dialect.comment.encode() in excerpt.data:
            batches = [batch.without(self._are_comments(batch)) for batch in batches]
        batches = [batch for batch in batches if len(batch.lines)]
        self._require_width(batches, excerpt.place)
        width = len(self.names)
        if len(batches) < 2:
            return Batch(batches[0].lines, batches[0].columns[:width]) if batches else None
        lines = np.concatenate([batch.lines for batch in batches])
        columns = [pa.concat_arrays([each.columns[at] for each in batches]) for at in range(width)]
        return Batch(lines, columns).take(np.argsort(lines))

    def _fit(self, batch: Batch) -> np.ndarray:
        """Which records have a cell for each column, and only empty ones after those."""
        return batch.are_blank(len(self.names)) & (len(batch.columns) >= len(self.names))

    def _are_comments(self, batch: Batch) -> np.ndarray:
        """What can be a row is one, such as "#ff0000,1,2", and so is a spreadsheet's error."""
        first = batch.columns[0]
        mark = self.dialect.comment
        may_be_row = self._fit(batch) | matches(first, SPREADSHEET_ERROR.pattern)
        comments = matches(first, rf"(?s)\s*{mark}.*") & ~may_be_row
        if not self.first_is_text:
            comments |= matches(first, mark if self.dialect.separator == " " else f"{mark} .*")
        return comments

    def _require_width(self, batches: list[Batch], place: str) -> None:
        others = [batch for batch in batches if len(batch.columns) != len(self.names)]
        faults = [batch.take(np.flatnonzero(~self._fit(batch))[:1]) for batch in others]
        if records := [record for batch in faults for record in batch.records()]:
            record = min(records, key=lambda each: each.line)
            raise InputError(
                f"Line {record.line} of {place} has {counted(len(record.cells), 'value')} "
                f"({listed(record.cells, 3)}), but the table has "
                f"{counted(len(self.names), 'column')}. Mend or remove that line, and quote any "
                "value that holds the separator."
            )

    def _features(
        self, batch: Batch, roles: ColumnRoles, numbers: np.ndarray, place: str
    ) -> np.ndarray:
        if not roles.codings:
            return np.ascontiguousarray(numbers)
        X = np.empty((len(batch.lines), len(roles.features)))
        X[:, [at not in roles.codings for at in roles.features]] = numbers
        for at, coding in roles.codings.items():
            if coding.kind != "category":
                X[:, roles.features.index(at)] = self._words(batch, at, coding, place)
        return X

    def _words(self, batch: Batch, at: int, coding: Coding, place: str) -> np.ndarray:
        """Booleans or dates. Each distinct cell is converted once."""
        cells = batch.columns[at].dictionary_encode()
        distinct = distinct_cells(cells, self.dialect.missing)
        if coding.kind == "date":
            values = to_days([cell or "" for cell in distinct], coding.formats[0])
        else:
            values = np.array([_TRUTHS.get(str(cell).lower(), np.nan) for cell in distinct])
        codes = cells.indices.to_numpy()
        faults = np.isnan(values) & np.array([cell is not None for cell in distinct])
        if faults.any():
            expected = "a date like those above it" if coding.kind == "date" else "true or false"
            self._refuse(batch, int(np.argmax(faults[codes])), at, place, expected)
        return values[codes]

    def _refuse(
        self, batch: Batch, row: int, at: int, place: str, expected: str, remedy: str = _MEND
    ) -> NoReturn:
        raise InputError(
            f"{listed([batch.columns[at][row].as_py().strip()])} on line {batch.lines[row]} of "
            f"{place}, in column {listed([self.names[at]])}, is not {expected}. {remedy}"
        )

    def _numbers(
        self, batch: Batch, features: Sequence[int], decimal: str | None, place: str
    ) -> np.ndarray:
        if not features:
            return np.empty((len(batch.lines), 0))
        cells = pa.concat_arrays([batch.columns[at] for at in features])
        try:
            return to_numbers(cells, decimal).reshape(len(features), -1).T
        except pa.ArrowInvalid:  # Its message does not say where.
            words = are_words(cells, decimal).reshape(len(features), -1)
        row, feature = np.argwhere(words.T)[0]
        cell = batch.columns[features[feature]][row].as_py().strip()
        remedy = _MEND
        if marks := [mark for mark, number in NUMBERS.items() if number.fullmatch(cell)]:
            choices = " or ".join(f"--decimal {mark}" for mark in marks)
            remedy = f"Use one decimal mark throughout, and name it with {choices}"
        self._refuse(batch, row, features[feature], place, "a number", remedy)


def _coding_of(cells: list[str]) -> Coding | None:
    """For the first cells of a column of words, if they are booleans or dates."""
    if all(cell.lower() in BOOLEANS for cell in cells):
        return Coding("boolean")
    formats = date_formats(cells)
    return Coding("date", formats=formats) if formats else None


class DelimitedSource(TableSource):
    def __init__(self, file: InputFile, layout: Layout, options: ReadOptions) -> None:
        if not layout.rows:
            raise InputError(f"{file} has no rows below its header. Give at least one.")
        given = layout.names or [""] * layout.width
        super().__init__(file, [name or str(at) for at, name in enumerate(given)])
        self.named = layout.names is not None
        self.file = file
        self.index = tuple(range(layout.index))
        self.text = text_columns(layout.rows, layout.width)
        self.first_cells = [tidy(row.cells[0]) for row in layout.rows[:-1] or layout.rows]
        self._layout = layout
        self._afforded = 0
        separator = layout.dialect.separator
        self._decimal = options.decimal or find_decimal(layout.rows, separator, self.place)
        width = max(layout.width, usual_width(layout.rows))
        gaps = any(ABSENT in row.kinds for row in layout.rows)
        self._parser = _RowParser(layout.dialect, self.names, width, 0 in self.text, gaps)
        self._judge_columns([row for row in layout.rows if len(row.cells) >= layout.width])

    def _judge_columns(self, rows: list[Record]) -> None:
        marks = self._layout.dialect.missing
        for at in list(self.text):
            if coding := _coding_of([row.cells[at] for row in rows if row.cells[at] not in marks]):
                self.codings[at] = coding
                del self.text[at]
        if rows:
            gaps = [at for at in range(len(self.names)) if rows[0].cells[at] in marks]
            self.blank = {at for at in gaps if all(row.cells[at] in marks for row in rows)}

    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        last = ""
        marks = self._layout.dialect.missing
        for parsed in self._parsed(roles):
            block = Block(parsed.X, lines=parsed.lines)
            if parsed.labels is not None:
                block.y, block.unlabelled, self.label_type = to_labels(
                    parsed.labels, self._decimal, self.label_type, marks
                )
            if parsed.ids:
                block.ids = joined_ids([as_text(level.to_pylist()) for level in parsed.ids])
            for at, cells in parsed.categories.items():
                codes = self.levels[at].codes(distinct_cells(cells, marks))
                block.X[:, roles.features.index(at)] = codes[cells.indices.to_numpy()]
            last = parsed.last
            self.file.require_unchanged()  # A resumed conversion would keep these rows.
            yield block
        usual = any(row.cells[0] == last for row in self._layout.rows[:-1])
        if last.casefold().rstrip(":") in _TOTALS and not usual:
            raise InputError(
                f"The last row of {self.place} starts with {last!r}, so it seems to hold totals "
                "rather than a point. Remove that row, or rename it."
            )

    def _parsed(self, roles: ColumnRoles) -> Iterator[_Parsed]:
        growth = min(1 + len(self.names) // _WIDE_COLUMNS, _MOST_GROWTH)
        calls = (self._call(excerpt, roles) for excerpt in self._excerpts(growth * BLOCK_SIZE))
        return filter(None, run_ahead(calls))  # Text is parsed sooner than it could be sent away.

    def _excerpts(self, size: int) -> Iterator[Excerpt]:
        line = self._layout.rows[0].line
        with self.file.open_text() as stream:
            for _ in range(line - 1):
                stream.readline()
            while text := self.file.read_records(stream, size, self._layout.dialect.quote):
                excerpt = Excerpt(text.encode(), self.place, line)
                line += excerpt.line_ends
                yield excerpt

    def _call(self, excerpt: Excerpt, roles: ColumnRoles) -> Call:
        if self._decimal is None and self._layout.dialect.separator == ";":
            self._decimal = self._late_decimal(excerpt, roles)
        size = memory_to_parse(excerpt.data, len(self.names))
        if size > self._afforded:  # Asking the system for every block would take a tenth longer.
            self._afforded = size + size // 8
            what = f"Parsing more of {self.place}"
            limits.require_memory(MOST_AHEAD * self._afforded, what, _TOO_LARGE)
        arguments = excerpt, roles, self._decimal
        work = _WORK_PER_BYTE * len(excerpt.data)
        return Call("parse", self._parser.task, *arguments, work=work, nbytes=size)

    def _late_decimal(self, excerpt: Excerpt, roles: ColumnRoles) -> str | None:
        """Between semicolons 1.234 may be a thousand, even far below the start."""
        has_marks = b"." in excerpt.data or b"," in excerpt.data
        if not has_marks or (batch := self._parser.rows(excerpt)) is None:
            return None
        read = [at for at in (*roles.features, roles.label) if at is not None]
        columns = [batch.columns[at] for at in read]
        marked = matches(pa.concat_arrays(columns), ".*[.,][0-9].*").reshape(len(columns), -1)
        rows = Batch(batch.lines, columns).take(np.flatnonzero(marked.any(axis=0))[:1000])
        return find_decimal(rows.records(), ";", self.place)
