"""A file's points and labels, and how they were chosen."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from dkernel.engine.rows import Rows
from dkernel.storage import Location
from dkernel.tables.codings import feature_names
from dkernel.tables.source import ColumnRoles, TableSource
from dkernel.tables.template import Template

#: Users get arrays. Commands get rows, which may still be in a store.
Values = TypeVar("Values", np.ndarray, Rows)


@dataclass(repr=False, eq=False, kw_only=True)
class Table(Template, Generic[Values]):
    """The points and labels of a file, as `read_table` returns them.

    Attributes
    ----------
    X : ndarray or scipy.sparse.csr_array of shape (n_rows, n_features)
        The points, all finite: float32 if the file holds that or float16, and otherwise float64.
        They are sparse only if the file is both wide and sparse.
    y : ndarray of shape (n_rows,) or None
        Each row's label: numbers, or Python strings.
    ids : ndarray of shape (n_rows,) or None
        Each row's id. Those from text and Parquet are Python strings.
    rows : ndarray of int of shape (n_rows,)
        Each row's place among the rows of the file, from 0, counting those that were left out.
    columns : list of str
        The names of the features. A column without a name has its position for one. A category
        gives names such as ``colour=red``, and a list such as ``vector[0]``.
    label, id : str or None
        The names of the columns that `y` and `ids` come from.
    dropped : int
        The number of rows that were left out because a value was missing.
    imputed : int
        The number of missing values that were filled in.
    passed_over : dict of str to str
        The columns that were not used although nobody left them out, each with the reason.
    scaling : Scaling or None
        The `method`, and the `offset` and `spread` with which X = (values − offset) / spread.
    place : str
        The file's path, or its URL without credentials.
    header : list of str
        The names of all the file's columns.
    named : bool
        Whether those names come from the file.
    positions : list of int
        Where the columns that the features come from stand in `header`.
    codings : dict of int to Coding
        By position, for those that are not plain numbers: their `kind` ("boolean", "date",
        "category" or "list"), and a category's `levels`.
    origins : frozenset
        The places that were read, which dkernel never overwrites with a result.

    See Also
    --------
    read_table : Makes a table.

    Examples
    --------
    >>> import dkernel as dk
    >>> table = dk.read_table("sample:iris")
    >>> table
    <Table 150 × 4, label 'target', from sample:iris>
    >>> table.columns[0], table.y[0], table.rows[:3].tolist()
    ('sepal length (cm)', 'setosa', [0, 1, 2])
    """

    X: Values
    rows: Values
    y: Values | None
    ids: Values | None
    dropped: int = 0
    imputed: int = 0
    passed_over: dict[str, str] = field(default_factory=dict)
    origins: frozenset[Location]

    def __repr__(self) -> str:
        label = "no label" if self.label is None else f"label {self.label!r}"
        return f"<Table {self.X.shape[0]:,} × {self.X.shape[1]:,}, {label}, from {self.place}>"


def table_of(
    source: TableSource,
    roles: ColumnRoles,
    arrays: dict[str, Rows],
    dropped: int = 0,
    imputed: int = 0,
) -> Table[Rows]:
    """The table with the `arrays` that were read from those columns of a source."""
    label = source.own_label if roles.label is None else source.names[roles.label]
    passed_over = {source.names[at]: "it is empty" for at in roles.empty}
    if "y" not in arrays and (roles.own_labels or roles.label is not None):
        passed_over[str(label)] = "it is the label, and some rows have none"
    return Table(
        X=arrays["X"],
        rows=arrays["rows"],
        y=arrays.get("y"),
        ids=arrays.get("ids"),
        columns=feature_names(source.names, roles.features, roles.codings),
        label=label if "y" in arrays else None,
        id=", ".join(source.names[at] for at in roles.ids) or source.own_id,
        dropped=dropped,
        imputed=imputed,
        passed_over=passed_over,
        place=source.place,
        header=source.names,
        named=source.named,
        positions=list(roles.features),
        codings=dict(roles.codings),
        origins=source.origins,
    )
