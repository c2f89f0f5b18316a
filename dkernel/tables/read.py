"""A user's file as points and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.inputs import as_points, as_rows, is_sparse
from dkernel.engine.readers import join
from dkernel.engine.rows import Positions, Rows
from dkernel.errors import InputError
from dkernel.parameters import one_of
from dkernel.tables.arrays import ArraySource
from dkernel.tables.columns import choose_roles, match_roles
from dkernel.tables.formats import open_source
from dkernel.tables.scaling import METHODS, measure_scaling
from dkernel.tables.scan import Scan, whole_pass
from dkernel.tables.source import ColumnRoles, ReadOptions, TableSource
from dkernel.tables.table import Table

FIELDS = ("X", "y", "ids", "rows")
_LARGE = "Convert it with `dkernel convert`, and pass the store's path, which is read in blocks."


def outline(source: TableSource, roles: ColumnRoles) -> Table:
    """A table with its names, and no values yet."""
    own_label = source.own_label if roles.own_labels else None
    return Table(
        columns=[source.names[at] for at in roles.features],
        label=own_label if roles.label is None else source.names[roles.label],
        id=source.own_id if roles.id is None else source.names[roles.id],
        place=source.place,
        header=source.names,
        named=source.named,
        positions=list(roles.features),
        origins=source.origins,
    )


def _load(table: Table, scan: Scan) -> Table:
    blocks, size = [], 0
    for block in scan:
        blocks.append(block)
        size += (block.X.data if is_sparse(block.X) else block.X).nbytes
        limits.require_memory(size, f"Reading {table.place}", _LARGE)  # to join the blocks
    values = {
        name: join([getattr(block, name) for block in blocks])
        for name in FIELDS
        if getattr(blocks[0], name) is not None
    }
    if scan.unlabelled:
        values |= {"y": None, "label": None}
    return table.holding(values, dropped=scan.dropped)


def open_table(
    path: Any,
    options: ReadOptions,
    scale: str | None = None,
    like: Table | None = None,
    lazy: bool = True,
) -> Table:
    """A table whose values are `Rows`. If `lazy`, those in a store stay there."""
    one_of("scale", scale, (*METHODS, None))
    source = open_source(path, options, like.columns if like else None)
    roles = match_roles(source, options, like) if like else choose_roles(source, options)
    table = outline(source, roles)
    stored = source if isinstance(source, ArraySource) and source.X.lazy else None
    if lazy and stored and (stored.complete or options.missing == "error"):
        table = table.holding(stored.chosen(roles))
    else:
        limits.require_memory(
            2 * stored.X.nbytes if stored else 0, f"Reading {table.place}", _LARGE
        )
        queries = like is not None
        table = whole_pass(lambda: _load(table, Scan(source, roles, options.missing, queries)))
    if like and is_sparse(table.X) != (sparse := getattr(like.X, "sparse", is_sparse(like.X))):
        from scipy.sparse import csr_array

        table.X = csr_array(table.X) if sparse else table.X.toarray()
    table.X = as_points(table.X, table.place)
    table.y, table.ids, table.rows = (
        None if each is None else as_rows(each, table.place)
        for each in (table.y, table.ids, table.rows)
    )
    table.rows = table.rows or Positions(len(table.X))
    table.scaling = like.scaling if like else measure_scaling(table.X, scale) if scale else None
    if table.scaling:
        table.X = table.scaling.apply(table.X)
    return table


def read_table(
    path: Any,
    label: str | int | bool | None = None,
    drop: Sequence[str | int] | str | int = (),
    missing: str = "error",
    like: Table | None = None,
    *,
    id: str | int | None = None,
    scale: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    storage_options: Any = None,
) -> Table:
    """Read a table of points, and perhaps their labels, into memory.

    Parameters
    ----------
    path
        The path or URL of CSV, TSV or space-separated text, ARFF or LIBSVM (each gzipped too),
        Parquet, ``.npy``, ``.npz`` or zarr; or a sample set, such as ``"sample:digits"``.
    label
        A column's name or its position (from 0; negative from the end), or False for no label.
        By default, the column named label, class, target or y, or else the only one of text.
    drop
        Columns to leave out.
    missing
        "error", or "drop" to leave out each row that has a missing value.
    like
        A training table, whose features are looked for and whose scaling is applied. Other columns
        are passed over, and `y` is None unless every row has a label.
    id
        A column that identifies the rows, and is no feature.
    scale
        "standard" for mean 0 and variance 1, or "minmax" for the range from 0 to 1.
    header, separator, decimal
        Whether a text file names its columns, what stands between them, and its decimal mark. They
        are found from the start of the file; an error asks for one that is ambiguous.
    encoding
        Of a text file, if not UTF-8.
    storage_options
        Passed to fsspec for a URL.

    Examples
    --------
    >>> table = read_table("sample:digits")
    >>> table.X.shape, table.y[:3].tolist(), table.columns[0]
    ((1797, 64), [0, 1, 2], 'pixel_0_0')
    """
    if like is not None and not isinstance(like, Table):
        raise InputError(f"like must be a table from read_table, not a {type(like).__name__}.")
    if like is not None and scale not in (None, like.scaling and like.scaling.method):
        raise InputError("A table read with `like` is scaled as that one was. Leave `scale` out.")
    columns = [drop] if isinstance(drop, str | int) else list(drop)
    options = ReadOptions(
        label, columns, missing, id, header, separator, decimal, encoding, storage_options
    )
    table = open_table(path, options, scale, like, lazy=False)
    return table.holding({name: _array(getattr(table, name)) for name in FIELDS})


def _array(rows: Rows | None) -> np.ndarray | None:
    return None if rows is None else rows.array
