"""A text table's layout, judged from its start: the separator, the header and the decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dkernel.errors import InputError
from dkernel.tables.cells import NUMBER, NUMBERS, WORD, kinds_of, tidy
from dkernel.tables.messages import listed
from dkernel.tables.parser import Dialect, Excerpt, Record, records_of
from dkernel.tables.source import SEPARATORS, ReadOptions
from dkernel.tables.values import are_words, to_numbers

#: Words that mark a header even when all its other names are numbers.
_HEADER_WORDS = ("label", "class", "target", "id", "name")
_HEADER_REMEDY = "Say which with --header or --no-header."
_ENOUGH_VOTES = 100
SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    #: The columns' names, "" for one that has none; None without a header.
    names: list[str] | None
    #: The cells in a row, without the empty ones that a separator at the end of each line adds.
    width: int
    #: The first rows of the data.
    rows: list[Record]
    #: How many of the first columns name the rows.
    index: int = 0


def judge_layout(head: str, options: ReadOptions, place: str) -> Layout:
    """Only what cannot be data is passed over: a faulty first row is reported like any other."""
    dialect = Dialect(options.separator or _find_separator(head, place))
    records = records_of(Excerpt(head.encode(), place), dialect)
    numeric = [record for record in records if NUMBER in record.kinds]
    if not numeric or 2 * len(numeric) < _rows_of_words(records):
        return _layout_of_words(records, dialect, options, place)
    usual = usual_width(numeric)
    body = [record for record in numeric if len(record.cells) == usual]
    width = max(map(_filled, body))
    text = text_columns(body, width)
    first = next((record for record in body if not _stray_words(record, text)), body[0])

    def layout(names: list[str] | None, start: int, index: int = 0) -> Layout:
        rows = [record for record in records if record.line >= start]
        if names is None and dialect.separator == "," and not options.separator:
            _require_two_columns(rows, place)
        return Layout(dialect, names, len(names) if names else width, rows, index)

    if options.header is False:
        return layout(None, next((each for each in body if not _is_comment(each)), first).line)
    above = [record for record in records if record.line < first.line]
    candidates = [record for record in above if _may_be_header(record, width)]
    if above and _is_numbered_header(above[-1], width, dialect):
        return layout(list(map(tidy, above[-1].cells[:width])), above[-1].line + 1, index=1)

    def merit(record: Record) -> tuple[bool, bool, int]:
        fits = len(record.cells) >= width - 1 and _filled(record) <= usual
        return fits, not _recurs(record, records), len(set(record.of_kind(WORD)))

    header = max(reversed(candidates), key=merit, default=first)
    rows = [record for record in records if record.line > header.line]
    commented = _commented_names(above, width)
    if options.header and commented and not candidates:
        return layout(commented, first.line)
    if not (options.header or _is_header(header, text, rows, options, place)):
        return layout(commented, (candidates or [first])[0].line)
    names = [tidy(cell) for cell in header.cells[: max(width, _filled(header))]]
    numbered = len(rows) > 2 and _step([row.cells[0] for row in rows]) == 1
    index = _unnamed_start(names)
    if len(names) == width - 1 and (0 in text or numbered):
        names.insert(0, "")
        # R's row names differ from each other. Words that repeat are labels.
        index = 1 if len({row.cells[0] for row in rows}) == len(rows) else 0
    if not width <= len(names) <= usual:
        raise InputError(
            f"Line {header.line} of {place} names {len(names)} columns, but line {first.line} has "
            f"{width} values. Mend the header, pass over it with --no-header, or name the "
            "--separator. In a file separated by commas, a decimal comma has to be quoted."
        )
    return layout(names, header.line + 1, index)


def _rows_of_words(records: list[Record]) -> int:
    """The records that have the usual width but no number, besides a header and a few titles."""
    width = usual_width(records)
    wordy = [each for each in records if len(each.cells) == width and NUMBER not in each.kinds]
    return len([each for each in wordy if _may_be_header(each, max(width, 3))]) - 2


def _layout_of_words(
    records: list[Record], dialect: Dialect, options: ReadOptions, place: str
) -> Layout:
    """In a table of categories, the header is the line whose words do not come again."""
    width = usual_width(records)
    start = next((each.line for each in records if _may_be_header(each, width)), 0)
    start = next(
        (each.line for each in records if each.line >= start and len(each.cells) == width), 0
    )
    rows = [record for record in records if record.line >= start]
    if len(rows) < (1 if options.header is False else 2):
        raise InputError(
            f"{place} has no rows of numbers or categories. Give a table with a row for each "
            "point, and a column for each feature."
        )
    width = max(_filled(row) for row in rows if len(row.cells) == width)
    has_header = not _recurs(rows[0], rows) if options.header is None else options.header
    if not has_header:
        return Layout(dialect, None, width, rows)
    names = list(map(tidy, rows[0].cells[:width]))
    return Layout(dialect, names, width, rows[1:], _unnamed_start(names))


def _unnamed_start(names: list[str]) -> int:
    """pandas gives the levels of an index no names in the header, unless they have some."""
    return next((at for at, name in enumerate(names) if name), 0)


def _recurs(record: Record, records: list[Record]) -> bool:
    """Whether most of its words are also values in the same columns of other, later rows."""
    later = [
        each.cells
        for each in records
        if each.line > record.line
        and len(each.cells) == len(record.cells)
        and each.cells != record.cells
    ]
    words = [at for at, kind in enumerate(record.kinds[:100]) if kind == WORD]
    again = [at for at in words if any(cells[at] == record.cells[at] for cells in later)]
    return 2 * len(again) > len(words)


def _is_numbered_header(record: Record, width: int, dialect: Dialect) -> bool:
    """As in "#,height,weight", where the mark of a comment names a column of row numbers."""
    fits = dialect.separator != " " and _filled(record) == width > 1
    return fits and record.cells[0] == "#" and NUMBER not in record.kinds


def usual_width(records: Sequence[Record]) -> int:
    """The commonest number of cells; among equals, that of the later records."""
    widths = Counter(len(record.cells) for record in reversed(records))
    return widths.most_common(1)[0][0] if records else 0


def text_columns(records: Sequence[Record], width: int) -> dict[int, str]:
    """The columns with more words than numbers, and a word from each."""
    whole = [record for record in records if len(record.cells) >= width]
    kinds = "".join(record.kinds[:width] for record in whole)
    columns = enumerate(kinds[at::width] for at in range(width))
    return {
        at: whole[column.index(WORD)].cells[at]
        for at, column in columns
        if column.count(WORD) > column.count(NUMBER)
    }


def find_decimal(records: Iterable[Record], separator: str, place: str) -> str | None:
    """The decimal mark that most of the numbers show; None if they show none."""
    votes: Counter[str] = Counter()
    doubts = []
    for record in records:
        for cell in (cell for cell in record.cells if "." in cell or "," in cell):
            marks = [mark for mark, number in NUMBERS.items() if number.fullmatch(cell)]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and ("," in cell or separator == ";"):
                doubts.append((record.line, cell))
        if votes.total() >= _ENOUGH_VOTES:
            break
    if doubts and not votes:
        line, cell = doubts[0]
        by_point, by_comma = (to_numbers(pa.array([cell]), mark)[0] for mark in ".,")
        raise InputError(
            f"{cell!r} on line {line} of {place} may mean {by_point:g} or {by_comma:g}. "
            "Name the decimal mark, with --decimal . or --decimal ,"
        )
    return votes.most_common(1)[0][0] if votes else None


def _find_separator(head: str, place: str) -> str:
    """The separator that splits the last lines, and leaves the most of them as numbers."""
    lines = [line for line in head.split("\n") if line.strip()]
    whole = [line for line in lines if not line.startswith("#") and line.count('"') % 2 == 0]
    lines = (whole or lines)[-40:]
    sample = "\n".join(lines)

    def merit(separator: str) -> tuple[bool, bool, int]:
        if separator not in sample:
            return False, False, 0
        records = records_of(
            Excerpt(sample.encode(), place), Dialect(separator), check_quotes=False
        )
        records = [Record(each.line, each.cells[:100]) for each in records]
        records = [record for record in records if NUMBER in record.kinds]
        width = usual_width(records)
        rows = [record for record in records if len(record.cells) == width]
        digits = sum(len(cell) for row in rows for cell in row.of_kind(NUMBER))
        # A space may as well be padding or part of a label, so it has to explain every cell.
        return width > 1, separator != " " or not any(WORD in row.kinds for row in rows), digits

    merits = {separator: merit(separator) for separator in SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    if merits[best][0]:
        return best
    if NUMBER not in kinds_of(line.strip() for line in lines[-1:]):  # a table of words
        for separator in SEPARATORS[:-1]:
            if all(separator in line for line in lines[-2:]):
                return separator
    return "," if all("," in line for line in lines) else ";"


def _require_two_columns(rows: list[Record], place: str) -> None:
    """A lone column with decimal commas shows itself by 3,05 or -0,5."""
    lines = [",".join(row.cells) for row in rows]
    if all(re.fullmatch(r"-?(0|[1-9]\d*),\d+", line) for line in lines):
        for row, line in zip(rows, lines, strict=True):
            if re.search(r"^-0,|,0\d", line):
                raise InputError(
                    f"{line!r} on line {row.line} of {place} may be one number or two. Give "
                    "--separator ';' for one, or --separator , for two."
                )


def _filled(record: Record) -> int:
    """The number of cells up to the last that holds anything."""
    return next(at for at in range(len(record.cells), 0, -1) if record.cells[at - 1])


def _stray_words(record: Record, text: dict[int, str]) -> list[str]:
    """The record's words in columns of numbers."""
    kinds = enumerate(record.kinds)
    return [record.cells[at] for at, kind in kinds if kind == WORD and at not in text]


def _is_comment(record: Record) -> bool:
    """A row may start with the mark too: "#DIV/0!", or a label such as "#ff0000"."""
    first = record.cells[0]
    if not first.startswith("#") or SPREADSHEET_ERROR.fullmatch(first):
        return False
    return not first[1:2].strip() or NUMBER not in record.kinds


def _may_be_header(record: Record, width: int) -> bool:
    """A title is one word or phrase, and so can be a header only above one or two columns."""
    is_title = NUMBER not in record.kinds and record.cells.count("") == len(record.cells) - 1
    return not _is_comment(record) and (width < 3 or not is_title)


def _step(cells: Sequence[str]) -> float:
    """The step of whole numbers that rise evenly, and otherwise 0."""
    if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
        return 0
    steps = set(np.diff([float(cell) for cell in cells]))
    return max(steps.pop(), 0) if len(steps) == 1 else 0


def _is_header(
    record: Record, text: dict[int, str], rows: list[Record], options: ReadOptions, place: str
) -> bool:
    words = _stray_words(record, text)
    numbers = record.of_kind(NUMBER)
    if words and _recurs(record, rows):
        return False
    if len(words) > len(numbers):
        return True
    asked = [name for name in (options.label, options.id, *options.drop) if isinstance(name, str)]
    known = {name.casefold() for name in (*_HEADER_WORDS, *asked) if kinds_of([name]) == WORD}
    known -= {cell.casefold() for row in rows[:50] for cell in row.of_kind(WORD)}
    if any(cell.casefold() in known for cell in record.cells):
        return True
    if words:
        raise InputError(
            f"Line {record.line} of {place} has {listed(words, 1)} among its numbers, so it may be "
            f"a header or a faulty row. Mend it if it is a row. {_HEADER_REMEDY}"
        )
    # Names that are numbers: pandas' 0, 1, 2, or years, or wavelengths.
    below = [row.of_kind(NUMBER) for row in rows[:20]]
    if not below:
        return False
    by_pandas = numbers[:1] == ["0"] and _step(numbers) == 1
    fractions = not any(cell.lstrip("-").isdecimal() for cell in below[0])
    if by_pandas and (not record.cells[0] or (fractions and len(numbers) > 2)):
        return True
    doubtful = by_pandas and (fractions or _stands_apart(numbers, below))
    if len(numbers) > 2 and len(below) > 4:
        doubtful |= _step(numbers) > 0 and not any(map(_step, below))
        doubtful |= _is_axis(numbers, below)
    if doubtful:
        raise InputError(
            f"Line {record.line} of {place} counts up or down ({listed(numbers, 3)}) unlike the "
            f"rows below it, so it may be a header or a row. {_HEADER_REMEDY}"
        )
    return False


def _stands_apart(numbers: list[str], below: list[list[str]]) -> bool:
    """Whether whole numbers stand above a column of fractions, or far below all the rows."""
    columns = list(zip(*(row for row in below if len(row) == len(numbers)), strict=True))
    if not columns or len(columns[0]) < 3:
        return False
    if any(not any(cell.lstrip("-").isdecimal() for cell in column) for column in columns):
        return True
    least = [min(int(cell) if cell.isdecimal() else 0 for cell in column) for column in columns]
    return min(least) > len(numbers)


def _is_axis(numbers: list[str], below: list[list[str]]) -> bool:
    """Whether numbers rise or fall throughout, as no row does, and lie beyond the rows'."""
    rows = [row for row in below if len(row) == len(numbers)]
    cells = pa.array([cell.replace(",", ".") for row in (numbers, *rows) for cell in row])
    if len(rows) < 5 or are_words(cells, ".").any():
        return False
    values = to_numbers(cells, ".").reshape(-1, len(numbers))
    rising = np.all(values[:, 1:] > values[:, :-1], axis=1)
    falling = np.all(values[:, 1:] < values[:, :-1], axis=1)
    beyond = (values[0] < values[1:].min(axis=0)) | (values[0] > values[1:].max(axis=0))
    return bool(beyond.all()) and any(way[0] and not way[1:].any() for way in (rising, falling))


def _commented_names(above: list[Record], width: int) -> list[str] | None:
    """The header that ``numpy.savetxt`` writes, which is a comment."""
    if not above or not _is_comment(above[-1]):
        return None
    first, *others = above[-1].cells
    names = [name for cell in (first[1:], *others) if (name := tidy(cell))]
    are_names = width > 1 and kinds_of(names) == WORD * width
    return names if are_names else None
