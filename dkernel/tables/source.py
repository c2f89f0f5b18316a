"""What every file format offers: named columns, and blocks of the ones that were chosen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkernel.errors import InputError
from dkernel.tables.input_file import InputFile


@dataclass(frozen=True)
class ReadOptions:
    """How the user wants a file read. `dkernel.read_table` describes each field."""

    label: str | int | bool | None = None
    drop: Sequence[str | int] = ()
    missing: str = "error"
    id: str | int | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    storage_options: Any = None


@dataclass(frozen=True)
class ColumnRoles:
    """The positions of the columns that are read."""

    features: Sequence[int]
    label: int | None = None
    id: int | None = None
    #: Whether labels that the file keeps apart from its columns are read.
    own_labels: bool = False


@dataclass
class Block:
    """Consecutive rows. A missing feature is NaN, and a missing label is marked in `unlabelled`."""

    X: Any
    y: Any = None
    ids: Any = None
    unlabelled: Any = None
    #: Each row's line in a text file, from 1.
    lines: Any = None
    #: Each row's place among the rows of the original file, from 0.
    rows: Any = None


class StartOver(InputError):
    """A label did not fit the type of the earlier ones. The source has now chosen a wider type."""


class TableSource:
    """An open file, of which no more than the start need have been read."""

    #: The file's name in messages.
    place: str
    #: The file, if `blocks` has yet to read it.
    file: InputFile | None = None
    #: The places that it is read from, which no write may touch.
    origins: frozenset = frozenset()
    #: A column without a name has its position for one.
    names: list[str]
    #: Whether the names come from the file.
    named: bool = False
    #: The positions of the columns that hold something other than numbers, with an example.
    text: dict[int, str]
    #: The position of a column of row numbers or row names, as pandas and R write one.
    index: int | None = None
    #: What to call the labels and ids, if the file keeps them apart from its columns.
    own_label: str | None = None
    own_id: str | None = None

    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        raise NotImplementedError


def positions(count: int) -> list[str]:
    return list(map(str, range(count)))


def as_text(values: Any) -> np.ndarray:
    return np.array(values, object)


def plain(values: np.ndarray) -> np.ndarray:
    """Numbers as they are, and any kind of text as Python's strings."""
    values = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
    return as_text(values) if values.dtype.kind in "UT" else values
