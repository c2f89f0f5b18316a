"""Delimited text into cells, by Arrow's CSV parser, with the line that each record stands on."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dkernel.engine import limits
from dkernel.errors import InputError
from dkernel.tables.cells import MISSING, NUMBER, kinds_of
from dkernel.tables.source import position_names

MAX_COLUMNS = 1_000_000


@dataclass(frozen=True)
class Dialect:
    """The parser's options. A space as `separator` stands for any run of spaces and tabs."""

    separator: str
    quote: str = '"'
    escape: str | None = None
    comment: str = "#"
    #: A second kind of quote, which comes with comments that may follow a row.
    other_quote: str | None = None
    #: The cells that stand for a missing label or category.
    missing: frozenset[str] = MISSING


@dataclass
class Record:
    """The cells of one line, without their padding; or of several, if a quoted cell spans them."""

    line: int
    cells: list[str]

    @cached_property
    def kinds(self) -> str:
        return kinds_of(self.cells)

    def of_kind(self, kind: str) -> list[str]:
        return [cell for cell, own in zip(self.cells, self.kinds, strict=True) if own == kind]


@dataclass
class Batch:
    """Records of one width, by column."""

    lines: np.ndarray
    columns: list[pa.StringArray]

    def take(self, rows: np.ndarray) -> "Batch":
        indices = pa.array(rows)
        return Batch(self.lines[rows], [column.take(indices) for column in self.columns])

    def without(self, unwanted: np.ndarray) -> "Batch":
        return self.take(np.flatnonzero(~unwanted)) if unwanted.any() else self

    def are_blank(self, start: int = 0) -> np.ndarray:
        """Which records hold nothing from the column `start` on."""
        blank = np.ones(len(self.lines), bool)
        for column in self.columns[start:]:
            blank &= pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() == 0
            if not blank.any():
                break
        return blank

    def records(self) -> list[Record]:
        cells = [cell.strip() for cell in pa.concat_arrays(self.columns).to_pylist()]
        count = len(self.lines)
        return [Record(line, cells[at::count]) for at, line in enumerate(self.lines.tolist())]


@dataclass
class Excerpt:
    """Whole records of the file at `place`, in UTF-8 with line feeds, from its `line` on."""

    data: bytes
    place: str
    line: int = 1

    @cached_property
    def line_ends(self) -> int:
        return int(np.count_nonzero(_are_line_ends(self.data)))


def memory_to_parse(data: bytes, width: int) -> int:
    """Two bytes may be a cell, with an offset and a float. Arrow sets 512 aside for each column."""
    return 8 * len(data) + 8 * 512 * width


def records_of(excerpt: Excerpt, dialect: Dialect, check_quotes: bool = True) -> list[Record]:
    """All the records of a short text in their order, whatever their widths."""
    batches = parse(excerpt, dialect, 1, check_quotes)
    records = [record for batch in batches for record in batch.records()]
    return sorted(records, key=lambda record: record.line)


def parse(excerpt: Excerpt, dialect: Dialect, width: int, check_quotes: bool = True) -> list[Batch]:
    """A batch for each width that occurs, without blank records. Most should have `width`."""
    if not excerpt.data or excerpt.data.isspace():
        return []
    data = _without_padding(_with_one_quote(excerpt.data, dialect), dialect)
    batches = _split_by_width(data, dialect, width, excerpt.place)
    # The parser passes over empty lines, so a record's span counts only the others.
    spans = np.ones(sum(len(batch.lines) for batch in batches), np.int64)
    if data.endswith(b"\n") and len(spans) == excerpt.line_ends:
        filled = np.arange(len(spans))
    else:
        ends = np.flatnonzero(_are_line_ends(data))
        filled = np.flatnonzero(np.diff(ends, prepend=-1, append=len(data)) > 1)
    if len(spans) != len(filled):
        for batch in batches:
            for column in batch.columns:
                spans[batch.lines] += pc.count_substring_regex(column, "\n+").to_numpy()
    starts = np.cumsum(spans) - spans
    for batch in batches:
        several = np.flatnonzero(spans[batch.lines] > 1)
        batch.lines = excerpt.line + filled[starts[batch.lines]]
        if check_quotes and len(several):
            _require_closed_quotes(batch.take(several), dialect, excerpt.place)
    batches = [batch.without(batch.are_blank()) for batch in batches]
    return [batch for batch in batches if len(batch.lines)]


def parse_plain(
    excerpt: Excerpt, dialect: Dialect, types: list[pa.DataType], decimal: str, gaps: bool
) -> Batch | None:
    """The quick way, in which Arrow converts the numbers too. None unless every line is a record
    of those `types`. Looking for `gaps`, which become null, takes an eighth longer."""
    data = _without_padding(_with_one_quote(excerpt.data, dialect), dialect)
    names = position_names(len(types))
    convert = csv.ConvertOptions(
        column_types=dict(zip(names, types, strict=True)),
        null_values=sorted(MISSING) if gaps else [],
        decimal_point=decimal,
        check_utf8=False,
    )
    try:
        columns = _columns(data, dialect, names, convert)
    except pa.ArrowInvalid:
        return None
    count = excerpt.line_ends if data.endswith(b"\n") else excerpt.line_ends + 1
    return Batch(excerpt.line + np.arange(count), columns) if len(columns[0]) == count else None


def _are_line_ends(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8) == ord("\n")


def _split_by_width(data: bytes, dialect: Dialect, width: int, place: str) -> list[Batch]:
    """Arrow reads one width at a time. For `lines`, these batches have their records' ranks."""
    columns, others = _read(data, dialect, width, place)
    by_width = defaultdict(list)
    for row in others:
        by_width[row.actual_columns].append(row)
    ranks = np.arange(len(columns[0]) + len(others))
    batches = [Batch(np.delete(ranks, [row.number - 1 for row in others]), columns)]
    for other_width, rows in by_width.items():
        text = "\n".join(row.text for row in rows)
        columns, _ = _read(text.encode(), dialect, other_width, place)
        batches.append(Batch(np.array([row.number - 1 for row in rows]), columns))
    return batches


def _read(
    data: bytes, dialect: Dialect, width: int, place: str
) -> tuple[list[pa.StringArray], list[csv.InvalidRow]]:
    """The columns of the records that have `width` cells, and the other records."""
    remedy = "Save the points as .npy."
    if width > MAX_COLUMNS:
        raise InputError(f"{place} has more than {MAX_COLUMNS:,} columns. {remedy}")
    limits.require_memory(memory_to_parse(data, width), f"Parsing {place}", remedy)
    others = []

    def set_aside(row: csv.InvalidRow) -> str:
        others.append(row)
        return "skip"

    names = position_names(width)
    convert = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False)
    return _columns(data, dialect, names, convert, set_aside), others


def _columns(
    data: bytes,
    dialect: Dialect,
    names: list[str],
    convert: csv.ConvertOptions,
    set_aside: Callable[[csv.InvalidRow], str] | None = None,
) -> list[pa.Array]:
    has_quotes = dialect.quote.encode() in data
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            # With threads of its own, Arrow does not number the records that it sets aside.
            csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=dialect.quote if has_quotes else False,
                escape_char=dialect.escape or False,
                newlines_in_values=True,
                invalid_row_handler=set_aside,
            ),
            convert,
        )
    except pa.ArrowMemoryError:
        raise InputError(
            f"There is not enough memory to parse text of {len(names):,} columns. Save the points "
            "as .npy."
        ) from None
    return [_whole(column) for column in table.columns]


def _require_closed_quotes(batch: Batch, dialect: Dialect, place: str) -> None:
    """A cell of several lines is a fault if one of them looks like a row of the table."""
    for record in batch.records():
        for line in (line for cell in record.cells for line in cell.split("\n")[1:]):
            cells = [cell.strip() for cell in line.split(dialect.separator)]
            if len(cells) >= len(record.cells) and NUMBER in kinds_of(cells):
                raise InputError(
                    f"Line {record.line} of {place} has a quote that is never closed. Mend it."
                )


def _whole(column: pa.ChunkedArray) -> pa.StringArray:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _with_one_quote(data: bytes, dialect: Dialect) -> bytes:
    """Arrow knows one kind of quote, and no comments."""
    if not dialect.other_quote:
        return data
    marks = dialect.quote, dialect.other_quote, dialect.comment, dialect.separator
    quote, other, comment, separator = (mark.encode() for mark in marks)
    if other not in data and comment not in data:
        return data
    quoted = b"|".join(rb"%b(?:\\.|[^%b\\\n])*+%b" % (each, each, each) for each in (quote, other))

    def respell(match: re.Match[bytes]) -> bytes:
        if not (cell := match[2]):
            return b""
        if cell.startswith(quote):
            return match[0]
        inside = re.sub(rb"(\\.)|%b" % quote, lambda part: part[1] or 2 * quote, cell[1:-1])
        return match[1] + quote + inside + quote

    # A mark of a comment that touches a word, as in 50%, is part of that word.
    remark = rb"(?:^|[ \t]|(?<=[%b%b]))%b.*" % (quote, other, comment)
    return re.sub(rb"(?m)((?:^|%b)[ \t]*+)(%b)|%b" % (separator, quoted, remark), respell, data)


def _has_padding(data: bytes) -> bool:
    """Whether there is a tab, or a space that does not stand alone between two cells."""
    codes = np.frombuffer(b"\n%b\n" % data, np.uint8)
    spaces = codes == ord(" ")
    gaps = codes <= ord(" ")
    return b"\t" in data or bool((spaces[1:-1] & (gaps[:-2] | gaps[2:])).any())


def _without_padding(data: bytes, dialect: Dialect) -> bytes:
    """Arrow takes every space for a separator, and a quote after a space for a plain character."""
    quote = dialect.quote.encode()
    escaped = rb"\\.|" if dialect.escape else b""
    # Each quoted cell is matched whole, so that nothing inside it changes.
    quoted = rb"%b(?:%b[^%b]|%b)*+%b" % (quote, escaped, quote, 2 * quote, quote)
    if dialect.separator == " ":
        if not _has_padding(data):
            return data
        cells = re.compile(quoted + rb"\S*|\S+").findall if quote in data else bytes.split
        return b"\n".join([b" ".join(cells(line)) for line in data.split(b"\n")])
    if quote in data and b" " + quote in data:
        separator = re.escape(dialect.separator.encode())
        return re.sub(rb"(?m)(^|%b) *+(%b)" % (separator, quoted), rb"\1\2", data)
    return data
