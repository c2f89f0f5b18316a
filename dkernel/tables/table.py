"""A file's points and labels, and how they were chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dkernel.tables.scaling import Scaling


@dataclass(repr=False, eq=False)
class Table:
    """What `read_table` gives.

    Attributes
    ----------
    X
        The points: a NumPy array, or a SciPy CSR array for a wide sparse file.
    y, ids
        Each row's label and id, or None.
    rows
        Each row's place among the rows of the file, from 0.
    columns
        The names of the features. A column without a name has its position for one.
    label, id
        The names of the columns that `y` and `ids` come from, or None.
    dropped
        The number of rows that were left out because a value was missing.
    scaling
        The `offset` and `spread` with which X = (values − offset) / spread, or None.
    """

    columns: list[str]
    label: str | None
    id: str | None
    place: str
    #: The names of all the file's columns, whether they come from the file, and the features'.
    header: list[str]
    named: bool
    positions: list[int]
    X: Any = None
    y: Any = None
    ids: Any = None
    rows: Any = None
    dropped: int = 0
    scaling: Scaling | None = None
    origins: frozenset = field(default_factory=frozenset)

    def holding(self, values: Mapping[str, Any], **others: Any) -> "Table":
        return replace(self, **values, **others)

    def __repr__(self) -> str:
        label = "no label" if self.label is None else f"label {self.label!r}"
        return f"<Table {self.X.shape[0]:,} × {self.X.shape[1]:,}, {label}, from {self.place}>"
