"""What every file format offers: named columns, and blocks of the ones that were chosen."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dkernel.parameters import one_of
from dkernel.storage import Location
from dkernel.tables.input_file import InputFile

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Points: TypeAlias = "np.ndarray | csr_array"
LabelType: TypeAlias = type[int] | type[float] | type[str]
#: A space stands for any run of spaces and tabs.
SEPARATORS = (",", ";", "\t", "|", " ")
#: The arrays of a table, as a `Block`, a `Table` and a store all name them.
ARRAY_NAMES = ("X", "y", "ids", "rows")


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
    storage_options: Mapping[str, object] | None = None

    def __post_init__(self) -> None:
        one_of("missing", self.missing, ("error", "drop"))
        one_of("separator", self.separator, (*SEPARATORS, None))
        one_of("decimal", self.decimal, (".", ",", None))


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

    X: Points
    y: np.ndarray | None = None
    ids: np.ndarray | None = None
    #: Each row's place among the rows of the original file, from 0.
    rows: np.ndarray | None = None
    unlabelled: np.ndarray | None = None
    #: Each row's line in a text file, from 1.
    lines: np.ndarray | None = None

    def __len__(self) -> int:
        return self.X.shape[0]

    def take(self, rows: np.ndarray) -> Block:
        """Those rows of every array, so that all stay paired."""
        return Block(**{name: each[rows] for name, each in vars(self).items() if each is not None})

    def arrays(self) -> dict[str, Points]:
        """Those of `ARRAY_NAMES` that it has."""
        return {name: each for name in ARRAY_NAMES if (each := getattr(self, name)) is not None}


class TableSource(ABC):
    """An open table, of which no more than the start need have been read."""

    #: Whether the names come from the file. A column without a name has its position for one.
    named: bool = False
    #: The position of a column of row numbers or row names, as pandas and R write one.
    index: int | None = None
    #: The first cells of the first rows, if they have been seen.
    first_cells: Sequence[str] = ()
    #: What to call the labels and ids, if the file keeps them apart from its columns.
    own_label: str | None = None
    own_id: str | None = None
    #: The number of rows, if it is known before they are read.
    n_rows: int | None = None
    #: The type of labels that are read from text. It widens when a block has one that needs it to.
    label_type: LabelType = int

    def __init__(self, origin: InputFile | Location | str, names: list[str]) -> None:
        #: The table's name in messages.
        self.place = str(origin)
        #: The file, if `blocks` has yet to read one.
        self.file = origin if isinstance(origin, InputFile) else None
        location = self.file.location if self.file else origin
        #: The places that it is read from, which no write may touch.
        self.origins = frozenset([location] if isinstance(location, Location) else [])
        self.names = names
        #: The positions of the columns that hold something other than numbers, with an example.
        self.text: dict[int, str] = {}

    @abstractmethod
    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        """One pass over the rows."""


def position_names(count: int) -> list[str]:
    return list(map(str, range(count)))


def as_text(values: ArrayLike) -> np.ndarray:
    return np.array(values, object)


def plain(values: np.ndarray) -> np.ndarray:
    """Numbers as they are, and any kind of text as Python's strings."""
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    return as_text(values) if values.dtype.kind in "UT" else values
