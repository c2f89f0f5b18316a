"""How a column that is not one plain number becomes features."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from dkernel.tables.cells import tidy

#: A column of text is taken for categories if it has at most so many values.
MOST_LEVELS = 20
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")


@dataclass(frozen=True)
class Coding:
    """A boolean is 0 or 1, and a date is days since 1970 in UTC. A category has a feature for each
    of its `levels` (one-hot), and a list for each of its `length` items."""

    kind: Literal["boolean", "date", "category", "list"]
    levels: tuple[str, ...] = ()
    length: int = 1
    #: For dates in text: the formats, in strptime's notation, that fit the start of the file.
    formats: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.levels) if self.kind == "category" else self.length

    def names(self, column: str) -> list[str]:
        if self.kind == "category":
            return [f"{column}={level}" for level in self.levels]
        return [f"{column}[{at}]" for at in range(self.length)] if self.kind == "list" else [column]


#: A category whose levels have yet to be found.
CATEGORY = Coding("category")
#: By the column's position. A plain number has none.
Codings = Mapping[int, Coding]


def is_category(coding: Coding | None) -> bool:
    return coding is not None and coding.kind == "category"


def feature_names(header: list[str], positions: Iterable[int], codings: Codings) -> list[str]:
    if not codings:
        return [header[at] for at in positions]
    groups = (codings[at].names(header[at]) if at in codings else [header[at]] for at in positions)
    return [name for group in groups for name in group]


def codings_to_json(codings: Codings) -> dict[str, Any]:
    return {str(at): asdict(coding) for at, coding in codings.items()}


def codings_from_json(saved: Mapping[str, Any]) -> dict[int, Coding]:
    return {
        int(at): Coding(each["kind"], tuple(each["levels"]), each["length"], tuple(each["formats"]))
        for at, each in saved.items()
    }


class Levels:
    """The values that a column has shown so far, numbered in the order in which they came."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    @property
    def names(self) -> list[str]:
        return list(self._codes)

    def codes(self, values: Iterable[str | None]) -> np.ndarray:
        """As floats, with NaN for None."""
        return np.array([np.nan if value is None else self._code(value) for value in values], float)

    def _code(self, value: str) -> int:
        name = tidy(value)
        if whole := _WHOLE.fullmatch(name):  # pandas writes 3.0 for 3 in a column with gaps
            name = whole[1]
        return self._codes.setdefault(name, len(self._codes))
