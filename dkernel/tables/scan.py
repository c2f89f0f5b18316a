"""One pass over a table, which numbers its rows and deals with missing values."""

from collections.abc import Iterator

import numpy as np

from dkernel.errors import InputError
from dkernel.tables.messages import counted, listed
from dkernel.tables.source import Block, ColumnRoles, Points, TableSource


def _not_finite(X: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of the entries that are NaN or infinite, in order."""
    if isinstance(X, np.ndarray):
        finite = np.isfinite(X)
        rows, columns = np.nonzero(finite[:0] if finite.all() else ~finite)
        return rows, columns, X[rows, columns]
    at = np.flatnonzero(~np.isfinite(X.data))
    return np.searchsorted(X.indptr, at, "right") - 1, X.indices[at], X.data[at]


class Scan:
    """Iterates over blocks without a missing value, each with its `rows`.

    Attributes
    ----------
    seen, dropped : int
        The rows that the last pass read, and those of them that had a missing value.
    unlabelled : bool
        Whether a label was missing where `labels_optional` allows that, as it does for queries.
    widened : bool
        Whether a late label of a text file needed a wider type than the earlier ones had. The
        blocks stop there. The source then knows the type of all, so a second pass gives them all.
    """

    def __init__(
        self, source: TableSource, roles: ColumnRoles, missing: str, labels_optional: bool = False
    ) -> None:
        self.source = source
        self.roles = roles
        self._drop = missing == "drop"
        self._labels_optional = labels_optional
        self._reset()

    def _reset(self) -> None:
        self.seen = 0
        self.dropped = 0
        self.unlabelled = False
        self.widened = False
        self._missing_cells = 0
        self._first_missing = ""

    def __iter__(self) -> Iterator[Block]:
        self._reset()
        label_type = None
        for block in self.source.blocks(self.roles):
            if block.rows is None:
                block.rows = np.arange(self.seen, self.seen + len(block))
            self.seen += len(block)
            block = self._complete_rows(block)
            if len(block) and (self._drop or not self.dropped):
                label_type = label_type or self.source.label_type
                self.widened = label_type is not self.source.label_type
                if not self.widened:
                    yield block
        self._require_rows()

    def _complete_rows(self, block: Block) -> Block:
        rows, features, values = _not_finite(block.X)
        for at in np.flatnonzero(np.isinf(values))[:1]:
            place = self._place(block, rows[at], self.roles.features[features[at]])
            raise InputError(
                f"{self.source.place} has an infinite value {place}. Mend or empty it."
            )
        if block.unlabelled is not None and block.unlabelled.any():
            if self._labels_optional:
                self.unlabelled = True
            else:
                rows = np.concatenate([rows, np.flatnonzero(block.unlabelled)])
        if not len(rows):
            return block
        if not self._missing_cells:
            at = np.argmin(rows)
            column = self.roles.features[features[at]] if at < len(features) else self.roles.label
            self._first_missing = self._place(block, rows[at], column)
        complete = np.delete(np.arange(len(block)), rows)
        self._missing_cells += len(rows)
        self.dropped += len(block) - len(complete)
        return block.take(complete)

    def _require_rows(self) -> None:
        if not self.seen:
            raise InputError(f"{self.source.place} has no rows. Give at least one.")
        if self.dropped == self.seen:
            remedy = "No row is complete. Fill them in, or leave the column out with --drop."
        elif self.dropped and not self._drop:
            remedy = "Leave those rows out with --missing drop, or the column with --drop."
        else:
            return
        raise InputError(
            f"{self.source.place} has {counted(self._missing_cells, 'missing value')} in "
            f"{counted(self.dropped, 'row')}, the first {self._first_missing}. {remedy}"
        )

    def _place(self, block: Block, row: int, column: int | None) -> str:
        """A `column` of None stands for the labels that the file keeps apart."""
        name = listed([str(self.source.own_label) if column is None else self.source.names[column]])
        if block.lines is not None:
            return f"on line {block.lines[row]}, in column {name}"
        assert block.rows is not None
        return f"in row {block.rows[row]} (counted from 0), column {name}"
