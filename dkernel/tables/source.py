"""What every file format offers: named columns, and blocks of the ones that were chosen."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dkernel.parameters import one_of
from dkernel.storage import Location
from dkernel.tables.codings import Coding, Codings, Levels, is_category
from dkernel.tables.input_file import InputFile

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Points: TypeAlias = "np.ndarray | csr_array"
LabelType: TypeAlias = type[int] | type[float] | type[str]
#: What a caller does with a label, which guides the guess at one. To "carry" it is to write it down
#: for later, and to "show" it is to set it beside a result that does not depend on it.
Purpose: TypeAlias = Literal["classify", "regress", "carry", "show"]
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
    features: Sequence[str | int] = ()
    categories: Sequence[str | int] = ()
    sheet: str | int | None = None
    purpose: Purpose = "classify"

    def __post_init__(self) -> None:
        one_of("missing", self.missing, ("error", "drop", "impute"))
        one_of("separator", self.separator, (*SEPARATORS, None))
        one_of("decimal", self.decimal, (".", ",", None))


@dataclass(frozen=True)
class ColumnRoles:
    """The positions of the columns that are read."""

    features: Sequence[int]
    label: int | None = None
    #: More than one for an index of several levels.
    ids: tuple[int, ...] = ()
    #: Whether labels that the file keeps apart from its columns are read.
    own_labels: bool = False
    #: Whether a row without a label is incomplete.
    needs_labels: bool = True
    codings: Codings = field(default_factory=dict)
    #: The categories that nobody asked for, and that may turn out to be free text.
    guessed: tuple[int, ...] = ()
    #: The columns that were passed over, since they hold nothing.
    empty: tuple[int, ...] = ()
    #: What stands in for a missing value of each feature, if anything does.
    fills: np.ndarray | None = None

    @cached_property
    def categories(self) -> list[int]:
        """In the order of the features."""
        found = {at for at, coding in self.codings.items() if is_category(coding)}
        return [at for at in self.features if at in found] if found else []

    @property
    def width(self) -> int:
        """The number of features, once they are encoded."""
        return len(self.features) + sum(coding.width - 1 for coding in self.codings.values())

    def edges(self) -> np.ndarray:
        """Where each feature starts in a source's blocks, and where the last ends."""
        if not self.codings:
            return np.arange(len(self.features) + 1)
        codings = map(self.codings.get, self.features)
        return np.cumsum([0, *(coding.length if coding else 1 for coding in codings)])

    def without(self, empty: Sequence[int]) -> ColumnRoles:
        gone = set(empty)
        return replace(
            self,
            features=[at for at in self.features if at not in gone],
            codings={at: coding for at, coding in self.codings.items() if at not in gone},
            guessed=tuple(at for at in self.guessed if at not in gone),
            empty=(*self.empty, *empty),
        )


@dataclass
class Block:
    """Consecutive rows. A missing feature is NaN, and a missing label is marked in `unlabelled`.

    As a source gives them, a category is one column of X, with codes from the source's `levels`.
    """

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

    def take(self, rows: np.ndarray | slice) -> Block:
        """Those rows of every array, so that all stay paired."""
        return Block(**{name: each[rows] for name, each in vars(self).items() if each is not None})

    def arrays(self) -> dict[str, Points]:
        """Those of `ARRAY_NAMES` that it has."""
        return {name: each for name in ARRAY_NAMES if (each := getattr(self, name)) is not None}


class TableSource(ABC):
    """An open table, of which no more than the start need have been read."""

    #: Whether the names come from the file. A column without a name has its position for one.
    named: bool = False
    #: The positions of the row numbers or row names, as pandas and R write them.
    index: tuple[int, ...] = ()
    #: The position of the column that the format's convention makes the label.
    usual_label: int | None = None
    #: The first cells of the first rows, if they have been seen.
    first_cells: Sequence[str] = ()
    #: What to call the labels and ids, if the file keeps them apart from its columns.
    own_label: str | None = None
    own_id: str | None = None
    #: Whether `convert` wrote it, and so chose its features and left no value missing.
    converted: bool = False
    #: The number of rows, if it is known before they are read.
    n_rows: int | None = None
    #: Whether the reader will keep all the blocks, so that small ones would save no memory.
    kept: bool = False
    #: The type of labels that are read from text. It widens when a block has one that needs it to.
    label_type: LabelType = int

    def __init__(self, origin: InputFile | Location | str, names: list[str]) -> None:
        #: The table's name in messages.
        self.place = str(origin)
        #: The files, if `blocks` has yet to read any.
        self.files = [origin] if isinstance(origin, InputFile) else []
        location = self.files[0].location if self.files else origin
        #: The places that it is read from, which no write may touch.
        self.origins = frozenset([location] if isinstance(location, Location) else [])
        self.names = names
        #: The positions of the columns of text or nominal values, with an example or a type.
        self.text: dict[int, str] = {}
        #: Those that can be neither a feature nor a label, with their type.
        self.unusable: dict[int, str] = {}
        #: Those that hold nothing as far as they have been seen, and so may be of any kind.
        self.blank: set[int] = set()
        #: How the columns that are not plain numbers become features, where the file tells.
        self.codings: dict[int, Coding] = {}
        self.levels: defaultdict[int, Levels] = defaultdict(Levels)

    def stored_dtype(self, roles: ColumnRoles) -> np.dtype | None:
        """A type of small integers that holds all these features, if the file has them in one."""
        return None

    @abstractmethod
    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        """One pass over the rows."""


def small_integers(dtypes: Sequence[np.dtype]) -> np.dtype | None:
    """The common type, if it is one of booleans or of integers that take less room than floats."""
    common = np.result_type(*set(dtypes))
    return common if common.kind in "biu" and common.itemsize < 8 else None


def position_names(count: int) -> list[str]:
    return list(map(str, range(count)))


def as_text(values: ArrayLike) -> np.ndarray:
    return np.array(values, object)


def joined_ids(levels: Sequence[np.ndarray]) -> np.ndarray:
    """One id for each row, from the levels of an index."""
    if len(levels) == 1:
        return levels[0]
    return as_text(list(map(", ".join, zip(*levels, strict=True))))


def plain(values: np.ndarray) -> np.ndarray:
    """Numbers as they are, and any kind of text as Python's strings."""
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    return as_text(values) if values.dtype.kind in "UT" else values
