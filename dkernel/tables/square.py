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
from dkernel.tables.formats import Path, is_sample, is_store, open_source
from dkernel.tables.input_file import suffixes
from dkernel.tables.messages import listed
from dkernel.tables.read import open_table, table_from
from dkernel.tables.source import ReadOptions, TableSource
from dkernel.tables.table import Table


def _matrix_store(path: Path, options: ReadOptions) -> ArraySource | None:
    """What `similarity` wrote."""
    if is_sample(path):
        return None
    location = storage.Location.of(path, options.storage_options)
    found = storage.find(storage.files_at(location)) if is_store(location) else None
    if isinstance(found, storage.StoredArray) and found.kind == "matrix":
        return ArraySource(location, found)
    return None


def _names_its_rows(source: TableSource) -> bool:
    """Whether the first column repeats the header, as far as it has been seen."""
    seen = source.first_cells[: len(source.names) - 1]
    return source.named and len(seen) > 1 and set(seen) <= set(source.names[1:])


def shows_a_matrix(path: Path, options: ReadOptions) -> bool:
    """Whether a file can only be a matrix: dkernel wrote it as one, or it is labelled like one."""
    if _matrix_store(path, options):
        return True
    if is_sample(path) or not {".csv", ".tsv", ".txt"} & set(suffixes(storage.Location.of(path))):
        return False  # Other kinds of file are read whole as they are opened.
    source = open_source(path, options)
    seen = source.first_cells[: len(source.names) - 1]
    # Numbers could repeat the names of numbered columns by chance.
    return _names_its_rows(source) and 0 in source.text and len(set(seen)) == len(seen)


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


def open_square(path: Path, options: ReadOptions, labelled: bool = False) -> Table[Rows]:
    """A table whose X is the matrix, and whose ids are its names if it has any.

    A lone column of text after the first is the label. Names are no guide to that, since a row
    may well be named "class". `labelled` says whether the caller needs one.
    """
    if options.missing != "error":
        raise InputError("A matrix cannot lose a row and keep its column. Fill in missing values.")
    source = _matrix_store(path, options) or open_source(path, options)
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
    """With the labels of a table of points: by name if both have names, and otherwise in order."""
    points = open_table(path, options)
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
