"""A user's file as points and labels."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dkernel.engine import limits
from dkernel.engine.executor import active_client
from dkernel.engine.inputs import as_points, is_sparse
from dkernel.engine.moments import measure_moments
from dkernel.engine.readers import join
from dkernel.engine.rows import ArrayRows, Positions, Rows
from dkernel.errors import InputError
from dkernel.parameters import one_of
from dkernel.tables.arrays import ArraySource
from dkernel.tables.codings import is_category
from dkernel.tables.columns import choose_roles, match_roles
from dkernel.tables.formats import Path, open_source
from dkernel.tables.messages import counted, listed
from dkernel.tables.scaling import METHODS, measure_scaling
from dkernel.tables.scan import Scan
from dkernel.tables.source import ARRAY_NAMES, Block, ColumnRoles, Points, ReadOptions, TableSource
from dkernel.tables.survey import Survey, commonest, surveyed
from dkernel.tables.table import Table, table_of
from dkernel.tables.template import Template

Columns = Sequence[str | int] | str | int
_LARGE = "Convert it with `dkernel convert`, and pass the store's path, which is read in blocks."


def _whole(source: TableSource, roles: ColumnRoles, survey: Survey | None) -> list[Block]:
    """All the source's blocks. Joining them takes as much memory again."""
    blocks = []
    size = checked = 0
    label_types = set()
    read = source.blocks(roles)
    for block in survey.watch(read) if survey else read:
        blocks.append(block)
        label_types.add(source.label_type)
        arrays = block.arrays().values()
        size += sum((each.data if is_sparse(each) else each).nbytes for each in arrays)
        if size > checked:
            checked = size + size // 8
            limits.require_memory(checked, f"Reading {source.place}", _LARGE)
    if len(label_types) > 1:  # A late label needed a wider type, which the source now knows.
        blocks.clear()
        return _whole(source, roles, None)
    return blocks


def _least_bytes(count: int, roles: ColumnRoles) -> int:
    """With float32 features, and each row's number."""
    return count * (4 * max(roles.width, len(roles.features)) + 8)


def _as_own(values: Points) -> Rows:
    """What is still a view of Arrow's memory cannot be written to, and may be the user's."""
    return ArrayRows(values if is_sparse(values) else np.require(values, requirements=["C", "W"]))


def _load(source: TableSource, roles: ColumnRoles, missing: str, settled: bool) -> Table[Rows]:
    """The table in memory. Unless the roles are `settled`, the same pass surveys the columns."""
    what = f"Reading {source.place}"
    limits.require_memory(2 * _least_bytes(source.n_rows or 0, roles), what, _LARGE)
    survey = None if settled else Survey(source, roles, missing == "impute")
    source.kept = True
    raw = _whole(source, roles, survey)
    if survey:
        roles = survey.roles()
        if roles.empty:
            raw.clear()
            return _load(source, roles, missing, settled=True)
    if roles.categories and raw and not is_sparse(raw[0].X):
        limits.require_memory(4 * _least_bytes(sum(map(len, raw)), roles), what, _LARGE)
    scan = Scan(source, roles, missing)
    blocks = [block.arrays() for block in scan.over(raw)]
    names = [name for name in blocks[0] if name != "y" or not scan.unlabelled]
    arrays = {name: join([block[name] for block in blocks]) for name in names}
    rows = {name: _as_own(each) for name, each in arrays.items()}
    rows["X"] = rows["X"].replace(checked=not rows["X"].sparse)
    return table_of(source, roles, rows, scan.dropped, scan.imputed)


def _must_stream(source: TableSource, roles: ColumnRoles) -> bool:
    """Whether it is known to be large, and whoever does the work can read a temporary store."""
    large = _least_bytes(source.n_rows or 0, roles) > limits.KEPT_BYTES
    on_disk = source.X.lazy if isinstance(source, ArraySource) else bool(source.files)
    client = active_client()
    return large and on_disk and (client is None or _is_here(client.scheduler.address))


def _is_here(address: str) -> bool:
    return address.startswith("inproc://") or "://127.0.0.1:" in address


def _fills(like: Template) -> np.ndarray:
    """Each feature's mean in the training table, or for a category the commonest level."""
    assert isinstance(like, Table)
    points = as_points(like.X)
    if points.sparse:
        means = np.asarray(points.array.mean(axis=0), float)
    else:
        means = measure_moments(points, scatter="diagonal").mean
    if like.scaling:
        means = means * like.scaling.spread + like.scaling.offset
    if not like.codings:
        return means
    codings = list(map(like.codings.get, like.positions))
    edges = np.cumsum([coding.width if coding else 1 for coding in codings])
    parts = zip(codings, np.split(means, edges[:-1]), strict=True)
    return np.concatenate([commonest(part) if is_category(each) else part for each, part in parts])


def _in_format_of(like: Table, X: Rows) -> Rows:
    """Queries are sparse if and only if the training points are."""
    sparse = like.X.sparse if isinstance(like.X, Rows) else is_sparse(like.X)
    if sparse == X.sparse:
        return X
    from scipy.sparse import csr_array

    return ArrayRows(csr_array(X.array) if sparse else X.array.toarray())


def open_table(
    path: Path,
    options: ReadOptions,
    scale: str | None = None,
    like: Template | None = None,
    lazy: bool = True,
) -> Table[Rows]:
    """`read_table` for commands. If `lazy`, a store is not loaded, nor is a large Parquet table."""
    one_of("scale", scale, (*METHODS, None))
    source = open_source(path, options, like.columns if like else ())
    return table_from(source, options, scale, like, lazy)


def read_columns(
    source: TableSource, roles: ColumnRoles, missing: str, settled: bool, lazy: bool
) -> Table[Rows]:
    if lazy and isinstance(source, ArraySource) and source.can_stay_stored(roles, missing):
        return table_of(source, roles, {"rows": Positions(len(source.X)), **source.select(roles)})
    if lazy and _must_stream(source, roles):
        from dkernel.tables.convert import spill_table

        roles = roles if settled else surveyed(source, roles, missing == "impute")
        return spill_table(source, roles, missing)
    return _load(source, roles, missing, settled)


def table_from(
    source: TableSource,
    options: ReadOptions,
    scale: str | None = None,
    like: Template | None = None,
    lazy: bool = True,
) -> Table[Rows]:
    roles = match_roles(source, options, like) if like else choose_roles(source, options)
    if like and options.missing == "impute":
        roles = replace(roles, fills=_fills(like))
    if isinstance(like, Table) and like.y is not None and like.y.dtype.kind in "OUT":
        source.label_type = str  # so that "+1" and "1.50" are spelled as they are in training
    table = read_columns(source, roles, options.missing, like is not None, lazy)
    if isinstance(like, Table) and table.X.array is not None:
        table.X = _in_format_of(like, table.X)
    table.X = as_points(table.X, table.place)
    if like:
        table.scaling = like.scaling
    elif scale:
        table.scaling = measure_scaling(table.X, scale)
    if table.scaling:
        table.X = table.scaling.apply(table.X)
    return table


def _several(columns: Columns | None) -> list[str | int]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | int) else list(columns)


def read_table(
    path: Path,
    label: str | int | bool | None = None,
    drop: Columns = (),
    missing: str = "error",
    like: Table[np.ndarray] | None = None,
    *,
    id: str | int | None = None,
    features: Columns | None = None,
    categories: Columns | None = None,
    sheet: str | int | None = None,
    scale: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    storage_options: Mapping[str, object] | None = None,
) -> Table[np.ndarray]:
    """Read a table of points, and perhaps their labels, into memory.

    A column is given by its name, in any case, or by its position: from 0, or from -1 for the
    last. Every column that is not the label, the id or dropped is a feature. Booleans become 0
    and 1, dates become days since 1970, a list of numbers gives a feature for each item, and text
    of up to 20 values gives one for each value (one-hot). An empty column is passed over.

    Parameters
    ----------
    path : str or path-like
        The path or URL of CSV, TSV or space-separated text, ARFF or LIBSVM (each also as ``.gz``,
        ``.bz2`` or ``.xz``), a workbook, Parquet or a folder of it, ``.npy``, ``.npz`` or zarr; a
        sample set, such as ``"sample:digits"``; or ``"-"`` for standard input.
    label : str, int or False, default=None
        The column of labels, or False for none. By default it is the column named label, class or
        target; else a y of up to 20 whole values; else the only column of text; else any y.
    drop : str, int or sequence of them, default=()
        Columns to leave out.
    missing : {"error", "drop", "impute"}, default="error"
        Whether a missing feature is an error, leaves its row out, or is filled in: with its mean or
        its commonest category, in the training table. A missing label is never filled in.
    like : Table, default=None
        A training table, whose features are looked for, and encoded and scaled as there. Other
        columns are passed over, and `y` is None unless every row has a label.
    id : str or int, default=None
        A column that identifies the rows. By default, the index that pandas or R wrote, if any.
    features : str, int or sequence of them, default=None
        The columns to use, in this order. By default, all the others.
    categories : str, int or sequence of them, default=None
        Columns to encode one-hot whatever they hold, such as numeric codes or over 20 values.
    sheet : str or int, default=None
        The sheet of a workbook, by name or position. By default, the first that holds anything.
    scale : {"standard", "minmax"}, default=None
        Give each feature mean 0 and variance 1, or the range from 0 to 1.
    header : bool, default=None
        Whether a text file names its columns. By default this is judged from the start of the file,
        as are `separator` and `decimal`.
    separator : {",", ";", "\\t", "|", " "}, default=None
        What stands between the columns of a text file. A space means any run of spaces and tabs.
    decimal : {".", ","}, default=None
        The decimal mark of a text file.
    encoding : str, default=None
        The encoding of a text file, by any of Python's names, if it is not UTF-8.
    storage_options : dict, default=None
        Passed to fsspec for a URL.

    Returns
    -------
    Table
        The points `X`, the labels `y` and the `ids` (each None if there are none), the `rows` of
        the file that they come from, and the names of the features in `columns`.

    Raises
    ------
    InputError
        If the file is absent, faulty, ambiguous or too large for memory, or changes while it is
        read; or if a column cannot be found or used. The message names the line and the remedy.
    StoreError
        If the file cannot be reached, or is cut short or damaged.

    See Also
    --------
    dkernel.tables.table.Table : All the attributes of the result.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import dkernel as dk
    >>> dk.read_table("sample:digits").X.shape
    (1797, 64)

    Queries are matched to a training table by name, and scaled as it was:

    >>> with tempfile.TemporaryDirectory() as folder:
    ...     old, new = pathlib.Path(folder, "old.csv"), pathlib.Path(folder, "new.csv")
    ...     _ = old.write_text("height;mass;kind\\n1,5;10;oak\\n2,5;30;yew\\n")
    ...     _ = new.write_text("mass,height\\n15,2\\n")
    ...     training = dk.read_table(old, scale="minmax")
    ...     queries = dk.read_table(new, like=training)
    >>> training.y.tolist(), queries.columns, queries.X.tolist()
    (['oak', 'yew'], ['height', 'mass'], [[0.5, 0.25]])
    """
    if like is not None and not isinstance(like, Table):
        raise InputError(f"like must be a table from read_table, not a {type(like).__name__}.")
    if like is not None and scale not in (None, like.scaling and like.scaling.method):
        raise InputError("A table read with `like` is scaled as that one was. Leave `scale` out.")
    if like is not None and (features is not None or categories is not None):
        raise InputError("A table read with `like` has that one's features. Leave the others out.")
    text = header, separator, decimal, encoding
    chosen = _several(features), _several(categories), sheet
    options = ReadOptions(label, _several(drop), missing, id, *text, storage_options, *chosen)
    table = open_table(path, options, scale, like, lazy=False)
    if like is None and table.passed_over:
        names = listed(list(table.passed_over))
        warnings.warn(f"Empty columns of {table.place} were passed over: {names}.", stacklevel=2)
    if missing == "impute" and table.dropped:
        rows = counted(table.dropped, "row")
        warnings.warn(f"{table.place} has {rows} without a label, left out.", stacklevel=2)
    fields = vars(table)
    arrays = {name: fields[name].array for name in ARRAY_NAMES if fields[name] is not None}
    return Table(**fields | arrays)
