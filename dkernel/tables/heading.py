"""What stands above the rows of a text table: titles, comments, and perhaps a header."""

from collections.abc import Sequence
from dataclasses import dataclass

from dkernel.errors import InputError
from dkernel.tables.cells import is_number, is_word, number, tidy
from dkernel.tables.dialect import Dialect, Record, usual_width
from dkernel.tables.messages import listed
from dkernel.tables.source import ReadOptions

#: Words that mark a header even when all its other names are numbers.
_HEADER_WORDS = ("label", "class", "target", "id", "name")
_REMEDY = "Say which with --header or --no-header."


@dataclass
class Heading:
    #: The columns' names, "" for one that has none; None without a header.
    names: list[str] | None
    #: The cells in a row, without the empty ones that a separator at the end of each line adds.
    width: int
    #: The first rows of the data.
    rows: list[Record]


def text_columns(rows: Sequence[list[str]], width: int) -> dict[int, str]:
    """The columns with more words than numbers, and a word from each."""
    found = {}
    for at, cells in enumerate(zip(*(row[:width] for row in rows if len(row) >= width))):  # noqa: B905
        words = [cell for cell in cells if is_word(cell)]
        if words and len(words) > sum(map(is_number, cells)):
            found[at] = words[0].strip()
    return found


def find_heading(
    records: list[Record], dialect: Dialect, options: ReadOptions, place: str
) -> Heading:
    """Only what cannot be data is passed over: a faulty first row is reported like any other."""
    numeric = [record for record in records if any(map(is_number, record.cells))]
    if not numeric:
        raise InputError(
            f"{place} has no rows of numbers. Give a table with a row for each point, and a column "
            "for each feature."
        )
    usual = usual_width([record.cells for record in numeric])
    body = [record for record in numeric if len(record.cells) == usual]
    width = max(_filled(record.cells) for record in body)
    text = text_columns([record.cells for record in body], width)

    def words(cells: list[str]) -> list[str]:
        return [cell for at, cell in enumerate(cells) if at not in text and is_word(cell)]

    first = next((record for record in body if not words(record.cells)), body[0])
    if options.header is False:
        first = next((record for record in body if not dialect.is_comment(record.cells)), first)
        return Heading(None, width, _from(records, first.line))
    above = [record for record in records if record.line < first.line]
    # A title is one word or phrase, and so can be a header only above one or two columns.
    candidates = [
        record
        for record in above
        if not dialect.is_comment(record.cells)
        and (width < 3 or record in numeric or sum(map(bool, map(str.strip, record.cells))) > 1)
    ]
    header = max(
        reversed(candidates),
        key=lambda each: (_fits(each.cells, width, usual), len(set(filter(is_word, each.cells)))),
        default=first,
    )
    rows = _from(records, header.line + 1)
    if not options.header and not _is_header(header, words(header.cells), rows, options, place):
        start = min(record.line for record in (header, *candidates))
        return Heading(_commented_names(above, dialect, width), width, _from(records, start))
    names = list(map(tidy, header.cells[: max(width, _filled(header.cells))]))
    if len(names) == width - 1 and (0 in text or _are_row_numbers(rows)):
        names.insert(0, "")
    if not width <= len(names) <= usual:
        raise InputError(
            f"Line {header.line} of {place} names {len(names)} columns, but line {first.line} has "
            f"{width} values. Mend the header, pass over it with --no-header, or name the "
            "--separator. In a file separated by commas, a decimal comma has to be quoted."
        )
    return Heading(names, len(names), rows)


def _filled(cells: list[str]) -> int:
    """The number of cells up to the last that holds anything."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _fits(cells: list[str], width: int, usual: int) -> bool:
    return len(cells) >= width - 1 and _filled(cells) <= usual


def _from(records: list[Record], line: int) -> list[Record]:
    return [record for record in records if record.line >= line]


def _step(cells: Sequence[str]) -> float:
    """The step of whole numbers that rise evenly, and otherwise 0."""
    if len(cells) < 2 or not all(cell.strip().isdecimal() for cell in cells):
        return 0
    steps = {float(high) - float(low) for low, high in zip(cells, cells[1:], strict=False)}
    return max(steps.pop(), 0) if len(steps) == 1 else 0


def _are_row_numbers(rows: list[Record]) -> bool:
    return len(rows) > 2 and _step([row.cells[0] for row in rows]) == 1


def _is_header(
    record: Record, words: list[str], rows: list[Record], options: ReadOptions, place: str
) -> bool:
    """`words` are the record's cells that are words where the rows have numbers."""
    numbers = list(filter(is_number, record.cells))
    asked = [name for name in (options.label, options.id, *options.drop) if isinstance(name, str)]
    known = {name.casefold() for name in (*_HEADER_WORDS, *filter(is_word, asked))}
    known -= {cell.strip().casefold() for row in rows[:50] for cell in row.cells}
    if len(words) > len(numbers) or any(cell.strip().casefold() in known for cell in record.cells):
        return True
    if words:
        raise InputError(
            f"Line {record.line} of {place} has {listed(words, 1)} among its numbers, so it may be "
            f"a header or a faulty row. Mend it if it is a row. {_REMEDY}"
        )
    # Names that are numbers: pandas' 0, 1, 2, or years, or wavelengths.
    below = [list(filter(is_number, row.cells)) for row in rows[:20]]
    if not _step(numbers) or not below:
        return False
    by_pandas = number(numbers[0], None) == 0 and _step(numbers) == 1
    fractions = not any(cell.strip().lstrip("-").isdecimal() for cell in below[0])
    if by_pandas and (not record.cells[0] or (fractions and len(numbers) > 2)):
        return True
    unique = len(numbers) > 2 and len(below) > 4 and not any(map(_step, below))
    if unique or (by_pandas and fractions):
        raise InputError(
            f"Line {record.line} of {place} counts up ({listed(numbers, 3)}) unlike the rows below "
            f"it, so it may be a header or a row. {_REMEDY}"
        )
    return False


def _commented_names(above: list[Record], dialect: Dialect, width: int) -> list[str] | None:
    """The header that ``numpy.savetxt`` writes, which is a comment."""
    if not above or not dialect.is_comment(cells := above[-1].cells):
        return None
    names = [name for cell in (cells[0][1:], *cells[1:]) if (name := tidy(cell))]
    return names if len(names) == width > 1 and all(map(is_word, names)) else None
