"""A file that holds a square matrix, perhaps with names in its first row and column."""

from collections import Counter
from dataclasses import replace

import numpy as np

from dkernel import storage
from dkernel.engine.inputs import as_rows
from dkernel.engine.passes import take
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows
from dkernel.errors import InputError
from dkernel.tables.arrays import ArraySource
from dkernel.tables.cells import tidy
from dkernel.tables.columns import choose_labels
from dkernel.tables.formats import Path, find_stored, open_source
from dkernel.tables.messages import listed
from dkernel.tables.read import read_columns, table_from
from dkernel.tables.source import ReadOptions, TableSource
from dkernel.tables.table import Table


def open_either(path: Path, options: ReadOptions) -> tuple[TableSource, bool]:
    """Points or a matrix, and whether it can only be a matrix: dkernel wrote it as one, or it is
    labelled like one."""
    found = find_stored(path, options.storage_options)
    if isinstance(found, storage.StoredArray) and found.kind == "matrix":
        return ArraySource(storage.Location.of(path, options.storage_options), found), True
    source = open_source(path, options)
    seen = source.first_cells[: len(source.names) - 1]
    # Numbers could repeat the names of numbered columns by chance.
    return source, _names_its_rows(source) and 0 in source.text and len(set(seen)) == len(seen)


def _names_its_rows(source: TableSource) -> bool:
    """Whether the first column repeats the header, as far as it has been seen."""
    seen = source.first_cells[: len(source.names) - 1]
    return source.named and len(seen) > 1 and set(seen) <= set(source.names[1:])


def _names(ids: Rows) -> list[str]:
    return [tidy(str(name)) for name in collect("names", ids)[0]]


def _in_the_rows_order(table: Table[Rows]) -> Table[Rows]:
    """If the columns have the rows' names, a name must meet itself on the diagonal."""
    if table.ids is None or not table.named:
        return table
    names = _names(table.ids)
    if names == table.columns or not set(names) & set(table.columns):
        return table
    places = {name: at for at, name in enumerate(table.columns)}
    if len(places) < len(names) or places.keys() != set(names):
        odd = sorted(places.keys() ^ set(names)) or [
            name for name in names if names.count(name) > 1
        ]
        raise InputError(
            f"The rows and the columns of {table.place} do not have the same names, each once: "
            f"see {listed(odd)}. Give both the same names."
        )
    order = [places[name] for name in names]
    values = take(table.X, np.arange(len(names)))[:, order]
    X = ArrayRows(np.ascontiguousarray(values), checked=True, origins=table.X.origins)
    return replace(table, X=X, columns=names, positions=[table.positions[at] for at in order])


def square_from(source: TableSource, options: ReadOptions, labelled: bool = False) -> Table[Rows]:
    """A table whose X is the matrix, and whose ids are its names if it has any.

    A lone column of text after the first is the label. Names are no guide to that, since a row
    may well be named "class". `labelled` says whether the caller needs one.
    """
    if options.missing != "error":
        raise InputError("A matrix cannot lose a row and keep its column. Fill in missing values.")
    if options.id is None and (_names_its_rows(source) or 0 in source.text):
        options = replace(options, id=0)
    if options.label is None and not source.own_label:
        words = [at for at in source.text if at]
        options = replace(options, label=words[0] if len(words) == 1 else False)
    table = table_from(source, options)
    rows, columns = table.X.shape
    if rows != columns:
        raise InputError(
            f"{table.place} has {rows:,} rows and {columns:,} columns of numbers, so it is not "
            "square. Give an n×n matrix, with any names in its first row and column."
            + (" Name its column of labels with --label." if labelled else "")
        )
    if isinstance(source, ArraySource) and source.X.lazy and source.X.shape == (rows, columns):
        table.X = as_rows(source.X, table.place)  # whose own chunks a sweep can follow
    if table.ids is None and table.y is not None and source.own_label and not labelled:
        table.ids, table.y = table.y, None  # `convert` takes a lone column of text for the label.
    return _in_the_rows_order(table)


def with_labels(table: Table[Rows], path: Path, options: ReadOptions) -> Table[Rows]:
    """With the labels of another table: by name if both have names, and otherwise in order."""
    source = open_source(path, options)
    if options.id is None and table.ids is not None and len(source.names) > 1:
        known = set(_names(table.ids))
        if source.first_cells and known.issuperset(source.first_cells):
            options = replace(options, id=0)
    roles = choose_labels(source, options, set())
    roles = replace(roles, ids=roles.ids or source.index)
    if roles.label is None and not roles.own_labels:
        others = [at for at in range(len(source.names)) if at not in roles.ids]
        roles = replace(roles, label=others[0] if len(others) == 1 else None)
    points = read_columns(source, roles, options.missing, settled=True, lazy=False)
    if points.y is None:
        raise InputError(f"{points.place} has no label column. Choose one with --label.")
    labels = points.y
    if table.ids is not None and points.ids is not None:
        names = _names(table.ids)
        given = _names(points.ids)
        counts = Counter(given)
        if odd := [name for name in names if counts[name] != 1]:
            raise InputError(
                f"{points.place} does not have one label each for {listed(odd)}. Its ids must be "
                f"the names of {table.place}."
            )
        places = {name: at for at, name in enumerate(given)}
        labels = ArrayRows(collect("labels", labels)[0][[places[name] for name in names]])
    elif len(labels) != len(table.X):
        raise InputError(
            f"{points.place} has {len(labels):,} labels, but {table.place} has {len(table.X):,} "
            "rows. Give one for each, in the same order."
        )
    return replace(table, y=labels, label=points.label)
