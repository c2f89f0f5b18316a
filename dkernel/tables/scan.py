"""One pass over a source, which numbers its rows and deals with missing values."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from dkernel.errors import InputError
from dkernel.tables.messages import counted, listed
from dkernel.tables.source import Block, ColumnRoles, StartOver, TableSource

T = TypeVar("T")


def _cells_not_finite(X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of the entries that are NaN or infinite, in order."""
    if isinstance(X, np.ndarray):
        finite = np.isfinite(X)
        rows, columns = np.nonzero(finite[:0] if finite.all() else ~finite)
        return rows, columns, X[rows, columns]
    at = np.flatnonzero(~np.isfinite(X.data))
    return np.searchsorted(X.indptr, at, "right") - 1, X.indices[at], X.data[at]


def whole_pass(attempt: Callable[[], T]) -> T:
    """Repeat a pass over a source until its labels have one type throughout: at most twice."""
    while True:
        with suppress(StartOver):
            return attempt()


class Scan:
    """Iterates over blocks without a missing value, each with its `rows`.

    Queries need no labels: with `labels_optional`, a missing one only sets `unlabelled`.
    """

    def __init__(
        self, source: TableSource, roles: ColumnRoles, missing: str, labels_optional: bool = False
    ) -> None:
        self._sheet, self._roles = source, roles
        self._drop, self._labels_optional = missing == "drop", labels_optional
        self.seen = self.dropped = 0
        self.unlabelled = False

    def __iter__(self) -> Iterator[Block]:
        source, cells, first = self._sheet, 0, ""
        for block in source.blocks(self._roles):
            count = block.X.shape[0]
            if block.rows is None:
                block.rows = np.arange(self.seen, self.seen + count)
            self.seen += count
            rows, columns, values = _cells_not_finite(block.X)
            if (infinite := np.flatnonzero(np.isinf(values))).size:
                place = self._place(block, rows[infinite[0]], columns[infinite[0]])
                raise InputError(f"{source.place} has an infinite value {place}. Mend or empty it.")
            unlabelled = np.flatnonzero([] if block.unlabelled is None else block.unlabelled)
            self.unlabelled |= self._labels_optional and bool(unlabelled.size)
            holes = np.concatenate([rows, unlabelled[: 0 if self._labels_optional else None]])
            if holes.size:
                at = int(np.argmin(holes))
                first = first or self._place(
                    block, holes[at], columns[at] if at < len(rows) else None
                )
                whole = np.delete(np.arange(count), holes)
                cells, self.dropped = cells + holes.size, self.dropped + count - len(whole)
                block = Block(
                    *(None if each is None else each[whole] for each in vars(block).values())
                )
            if len(block.rows) and (self._drop or not cells):
                yield block
        if cells and (not self._drop or self.dropped == self.seen):
            remedy = "Leave those rows out with --missing drop, or the column with --drop."
            if self.dropped == self.seen:
                remedy = "No row is complete. Fill them in, or leave the column out with --drop."
            raise InputError(
                f"{source.place} has {counted(cells, 'missing value')} in "
                f"{counted(self.dropped, 'row')}, the first {first}. {remedy}"
            )
        if not self.seen:
            raise InputError(f"{source.place} has no rows. Give at least one.")

    def _place(self, block: Block, row: Any, feature: Any) -> str:
        at = self._roles.label if feature is None else self._roles.features[feature]
        name = listed([str(self._sheet.own_label) if at is None else self._sheet.names[at]])
        if block.lines is None:
            return f"in row {block.rows[row]} (counted from 0), column {name}"
        return f"on line {block.lines[row]}, in column {name}"
