"""Numbers and labels as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

MISSING = frozenset(["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"])
#: The types that a column of labels may have, narrowest first.
LABEL_TYPES = (int, float, str)

_GAPS = " \u00a0\u202f'\u2019"
_LEADING_ZERO = re.compile(r"0\d")


def _style(decimal: str, thousands: str) -> tuple[re.Pattern, dict]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GAPS}]\d{{3}})+"
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    pattern = re.compile(rf"[+-]?(?:(?:{digits})(?:e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
    return pattern, str.maketrans(decimal, ".", thousands + _GAPS)


# While the decimal mark is unknown, a comma is part of no number.
_STYLES = {".": _style(".", ","), ",": _style(",", "."), None: _style(".", "")}


def number(cell: str, decimal: str | None) -> float | None:
    """A cell's value: NaN if it is missing, and None if it is text."""
    if decimal != "," and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    cell = cell.strip().replace("\u2212", "-")
    if cell in MISSING:
        return math.nan
    pattern, plain = _STYLES[decimal]
    return float(cell.translate(plain)) if pattern.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    value = number(cell, ".")
    value = number(cell, ",") if value is None else value
    return value is not None and not math.isnan(value)


def is_word(cell: str) -> bool:
    return number(cell, ".") is None and number(cell, ",") is None


def tidy(text: str) -> str:
    """One spelling for text that looks the same: unpadded, with plain spaces and whole accents."""
    return unicodedata.normalize("NFC", text.replace("\0", "").replace("\u00a0", " ").strip())


def label_type(cells: Iterable[str], decimal: str | None) -> type:
    """The narrowest type that keeps tidy labels apart. "007" and very long numbers are codes."""
    kind: type = int
    for cell in cells:
        if cell not in MISSING:
            value = number(cell, decimal)
            if value is None or not math.isfinite(value) or _LEADING_ZERO.match(cell):
                return str
            if abs(value) >= 2**53 and cell.lstrip("+-").isdigit():
                return str
            if abs(value) >= 2**53 or not value.is_integer():
                kind = float
    return kind
