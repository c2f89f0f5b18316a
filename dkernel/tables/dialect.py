"""How the lines of a text table split into cells, and how its numbers are written."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dkernel.errors import InputError
from dkernel.tables.cells import is_number, is_word, number

#: A space stands for any run of spaces and tabs.
SEPARATORS = (",", ";", "\t", "|", " ")
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")


class Record(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    escape: str | None = None
    comment: str = "#"

    def records(self, lines: Iterable[str], place: str, first: int = 1) -> Iterator[Record]:
        """The records that hold anything. The first of the lines has the number `first`."""
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
        )
        line = first
        try:
            for cells in reader:
                if first + reader.line_num > line + 1 and self._swallows_rows(cells):
                    raise csv.Error
                if any(map(str.strip, cells)):
                    yield Record(line, cells)
                line = first + reader.line_num
        except csv.Error:
            raise InputError(
                f"Line {line} of {place} has a quote that is never closed, or a cell of more than "
                f"{csv.field_size_limit():,} characters. Mend that line."
            ) from None

    def _swallows_rows(self, cells: list[str]) -> bool:
        inner = (line.split(self.separator) for cell in cells for line in cell.split("\n")[1:])
        return any(len(row) >= len(cells) and any(map(is_number, row)) for row in inner)

    def is_comment(self, cells: list[str]) -> bool:
        """A row may start with the mark too: "#DIV/0!", or a label such as "#ff0000"."""
        first = cells[0]
        if not first.startswith(self.comment) or _SPREADSHEET_ERROR.fullmatch(first):
            return False
        return not first[1:2].strip() or not any(map(is_number, cells[1:]))


def usual_width(rows: Sequence[list[str]]) -> int:
    """The commonest number of cells; among equals, that of the later rows."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 0


def find_separator(lines: list[str]) -> str:
    """The separator that splits the lines, and leaves the most of them as numbers."""
    lines = [line for line in lines if not line.startswith("#")][-40:] or lines[-40:]

    def merit(separator: str) -> tuple:
        try:
            rows = [record.cells for record in Dialect(separator).records(lines, "")]
        except InputError:  # reported later, with its line
            rows = [line.strip().split(separator) for line in lines]
        rows = [row for row in rows if any(map(is_number, row[:100]))]
        width = usual_width(rows)
        cells = [cell.strip() for row in rows if len(row) == width for cell in row[:100]]
        digits = sum(len(cell) for cell in cells if is_number(cell))
        # A space may as well be padding or part of a label, so it has to explain every cell.
        return width > 1, separator != " " or not any(map(is_word, cells)), digits

    merits = {separator: merit(separator) for separator in SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    if merits[best][0]:
        return best
    return "," if all(len(line.split(",")) > 1 for line in lines if line.strip()) else ";"


def find_decimal(records: Sequence[Record], separator: str, place: str) -> str | None:
    """The decimal mark that most of the numbers show; None if they show none."""
    votes: Counter[str] = Counter()
    doubts = []
    for line, cells in records:
        for cell in cells:
            if "." in cell or "," in cell:
                by_point, by_comma = number(cell, "."), number(cell, ",")
                if (by_point is None) != (by_comma is None):
                    votes["," if by_point is None else "."] += 1
                elif by_point is not None and ("," in cell or separator == ";"):
                    doubts.append((line, cell, by_point, by_comma))
    if doubts and not votes:
        line, cell, by_point, by_comma = doubts[0]
        raise InputError(
            f"{cell.strip()!r} on line {line} of {place} may mean {by_point:g} or {by_comma:g}. "
            "Name the decimal mark, with --decimal . or --decimal ,"
        )
    return votes.most_common(1)[0][0] if votes else None
