"""One pass over a table, which numbers its rows, encodes them and deals with missing values."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from dkernel.engine import limits
from dkernel.errors import InputError
from dkernel.tables.messages import counted, listed
from dkernel.tables.source import Block, ColumnRoles, Points, TableSource
from dkernel.tables.survey import column_of


def _not_finite(X: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of the entries that are NaN or infinite, in order."""
    if isinstance(X, np.ndarray):
        finite = np.isfinite(X)
        rows, columns = np.nonzero(finite[:0] if finite.all() else ~finite)
        return rows, columns, X[rows, columns]
    at = np.flatnonzero(~np.isfinite(X.data))
    return np.searchsorted(X.indptr, at, "right") - 1, X.indices[at], X.data[at]


def _filled(X: Points, fills: np.ndarray) -> Points:
    if isinstance(X, np.ndarray):
        return np.where(np.isnan(X), fills.astype(X.dtype), X)
    X = X.copy()
    X.data = np.where(np.isnan(X.data), fills[X.indices].astype(X.dtype), X.data)
    return X


class Scan:
    """Iterates over blocks of features without a missing value, each with its `rows`.

    Attributes
    ----------
    seen, dropped : int
        The rows that the last pass read, and those of them that were left out for a missing value.
    imputed : int
        The values that it filled in.
    unlabelled : bool
        Whether a label was missing where `roles.needs_labels` allows that, as it does for queries.
    widened : bool
        Whether a late label of a text file needed a wider type than the earlier ones had. The
        blocks stop there. The source then knows the type of all, so a second pass gives them all.
    """

    def __init__(self, source: TableSource, roles: ColumnRoles, missing: str) -> None:
        self.source = source
        self.roles = roles
        self._lenient = missing != "error"
        self._edges = roles.edges()
        self._reset()

    def _reset(self) -> None:
        self.seen = 0
        self.dropped = 0
        self.imputed = 0
        self.unlabelled = False
        self.widened = False
        self._missing_cells = 0
        self._first_missing = ""
        self._unknown: Counter[int] = Counter()

    def __iter__(self) -> Iterator[Block]:
        return self.over(self.source.blocks(self.roles))

    def over(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The pass, over blocks that the source may have given already."""
        self._reset()
        label_type = None
        for block in blocks:
            if block.rows is None:
                block.rows = np.arange(self.seen, self.seen + len(block))
            self.seen += len(block)
            block = self._complete_rows(block)
            if len(block) and (self._lenient or not self.dropped):
                label_type = label_type or self.source.label_type
                self.widened = label_type is not self.source.label_type
                if not self.widened:
                    yield from self._encoded(block)
        self._require_rows()
        self._warn_of_unknown_levels()

    def _complete_rows(self, block: Block) -> Block:
        rows, columns, values = _not_finite(block.X)
        for at in np.flatnonzero(np.isinf(values))[:1]:
            place = self._place(block, rows[at], columns[at])
            raise InputError(
                f"{self.source.place} has an infinite value {place}. Mend or empty it."
            )
        gaps = rows
        if self.roles.fills is not None:
            rows = columns = rows[:0]
        if block.unlabelled is not None and block.unlabelled.any():
            if self.roles.needs_labels:
                rows = np.concatenate([rows, np.flatnonzero(block.unlabelled)])
            else:
                self.unlabelled = True
        self.imputed += int(np.isin(gaps, rows, invert=True).sum())
        if not len(rows):
            return block
        if not self._missing_cells:
            at = np.argmin(rows)
            column = columns[at] if at < len(columns) else None
            self._first_missing = self._place(block, rows[at], column)
        complete = np.delete(np.arange(len(block)), rows)
        self._missing_cells += len(rows)
        self.dropped += len(block) - len(complete)
        return block.take(complete)

    def _encoded(self, whole: Block) -> Iterator[Block]:
        """One-hot features make a block wider, so it is cut to the usual size first."""
        size = limits.block_rows(self.roles.width) if self.roles.categories else len(whole)
        for start, stop in limits.spans(0, len(whole), size):
            block = whole.take(slice(start, stop)) if size < len(whole) else whole
            if self.roles.categories:
                block.X = self._with_categories(block.X)
            if self.roles.fills is not None:
                block.X = _filled(block.X, self.roles.fills)
            yield block

    def _with_categories(self, X: Points) -> Points:
        parts = []
        start = 0
        for at in self.roles.categories:
            column = self._edges[self.roles.features.index(at)]
            parts += [X[:, start:column], self._one_hot(at, column_of(X, column))]
            start = column + 1
        parts.append(X[:, start:])
        if isinstance(X, np.ndarray):
            return np.hstack(parts)
        from scipy.sparse import csr_array, hstack

        return hstack(list(map(csr_array, parts)), format="csr")

    def _one_hot(self, at: int, codes: np.ndarray) -> np.ndarray:
        """All zeros for a value that is none of the levels, and NaN for a missing one."""
        places = {level: place for place, level in enumerate(self.roles.codings[at].levels)}
        known = np.array([places.get(name, -1) for name in self.source.levels[at].names], int)
        missing = np.isnan(codes)
        rows = np.flatnonzero(~missing)
        columns = known[codes[rows].astype(int)]
        features = np.zeros((len(codes), len(places)), codes.dtype)
        features[rows[columns >= 0], columns[columns >= 0]] = 1
        features[missing] = np.nan
        self._unknown[at] += int((columns < 0).sum())
        return features

    def _warn_of_unknown_levels(self) -> None:
        for at, count in (+self._unknown).items():
            known = set(self.roles.codings[at].levels)
            new = [name for name in self.source.levels[at].names if name not in known]
            warnings.warn(
                f"In {counted(count, 'row')} of {self.source.place}, "
                f"{listed([self.source.names[at]])} has a value that the training table lacks: "
                f"{listed(new, 3)}. It is taken as equally far from all the known ones.",
                stacklevel=2,
            )

    def _require_rows(self) -> None:
        if not self.seen:
            raise InputError(f"{self.source.place} has no rows. Give at least one.")
        if self.dropped == self.seen:
            remedy = (
                "No row is complete. Fill them in with --missing impute, or leave the column out "
                "with --drop."
            )
        elif self.dropped and not self._lenient:
            remedy = (
                "Leave those rows out with --missing drop, fill them in with --missing impute, or "
                "leave the column out with --drop."
            )
        else:
            return
        raise InputError(
            f"{self.source.place} has {counted(self._missing_cells, 'missing value')} in "
            f"{counted(self.dropped, 'row')}, the first {self._first_missing}. {remedy}"
        )

    def _place(self, block: Block, row: int, column: int | None) -> str:
        """`column` counts those of the block's X. None stands for the labels."""
        at = self.roles.label
        if column is not None:
            at = self.roles.features[int(np.searchsorted(self._edges, column, "right")) - 1]
        name = listed([str(self.source.own_label) if at is None else self.source.names[at]])
        if block.lines is not None:
            return f"on line {block.lines[row]}, in column {name}"
        assert block.rows is not None
        return f"in row {block.rows[row]} (counted from 0), column {name}"
