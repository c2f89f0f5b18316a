"""What a cell of text may hold, as people and spreadsheets write it."""

import re
import unicodedata
from collections.abc import Iterable

MISSING = frozenset(["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"])
BOOLEANS = {"true": 1.0, "false": 0.0}
#: The kinds of cell. Each is a letter, so that those of a record make a string.
NUMBER = "n"
WORD = "w"
ABSENT = "-"

_SPACERS = " \u00a0\u202f'\u2019"
#: What may group thousands, by decimal mark. While that is unknown, a comma is part of no number.
THOUSANDS_MARKS = {".": "," + _SPACERS, ",": "." + _SPACERS, None: _SPACERS}
MINUS = "\u2212"
NAN_PATTERN = "(?i:[+-]?nan)"


def number_pattern(decimal: str | None) -> str:
    """The grammar of a number, in the syntax that Python's re and Arrow's RE2 share."""
    sign = f"[-+{MINUS}]?"
    point = f"[{decimal or '.'}]"
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{THOUSANDS_MARKS[decimal]}][0-9]{{3}})+"
    mantissa = f"(?:{whole})(?:{point}[0-9]*)?|{point}[0-9]+"
    return f"{sign}(?:(?:{mantissa})(?:[eE]{sign}[0-9]+)?|(?i:inf|infinity))"


NUMBERS = {decimal: re.compile(number_pattern(decimal)) for decimal in ".,"}
# The first form is the commonest, and is matched in half the time of the whole grammar.
_ANY_NUMBER = re.compile(
    f"-?[0-9]++[.,]?[0-9]*+|{number_pattern('.')}|{number_pattern(',')}"
).fullmatch
_ABSENT = re.compile("|".join([NAN_PATTERN, *map(re.escape, MISSING)])).fullmatch


def kinds_of(cells: Iterable[str]) -> str:
    """Of cells without padding. A number may have either decimal mark."""
    return "".join(
        [NUMBER if _ANY_NUMBER(cell) else ABSENT if _ABSENT(cell) else WORD for cell in cells]
    )


def tidy(text: str) -> str:
    """One spelling for text that looks the same: unpadded, with plain spaces and whole accents."""
    return unicodedata.normalize("NFC", text.replace("\0", "").replace("\u00a0", " ").strip())
