"""A user's file as points and labels."""

from collections.abc import Mapping, Sequence

import numpy as np

from dkernel.engine import limits
from dkernel.engine.inputs import as_points, as_rows, is_sparse
from dkernel.engine.readers import join
from dkernel.engine.rows import Positions, Rows
from dkernel.errors import InputError
from dkernel.parameters import one_of
from dkernel.tables.arrays import ArraySource
from dkernel.tables.columns import choose_roles, match_roles
from dkernel.tables.formats import Path, open_source
from dkernel.tables.scaling import METHODS, measure_scaling
from dkernel.tables.scan import Scan
from dkernel.tables.source import ARRAY_NAMES, Points, ReadOptions, TableSource
from dkernel.tables.table import Table, table_of

_LARGE = "Convert it with `dkernel convert`, and pass the store's path, which is read in blocks."


def _load(scan: Scan) -> dict[str, Points]:
    """The whole arrays. Joining their blocks takes as much memory again."""
    what = f"Reading {scan.source.place}"
    if scan.source.n_rows:
        row_bytes = 4 * len(scan.roles.features) + 8  # at the least: float32, and the row's number
        limits.require_memory(2 * scan.source.n_rows * row_bytes, what, _LARGE)
    blocks = []
    size = 0
    for block in scan:
        blocks.append(block.arrays())
        size += sum((each.data if is_sparse(each) else each).nbytes for each in blocks[-1].values())
        limits.require_memory(size, what, _LARGE)
    if scan.widened:
        blocks.clear()
        return _load(scan)
    names = [name for name in blocks[0] if name != "y" or not scan.unlabelled]
    return {name: join([block[name] for block in blocks]) for name in names}


def _in_format_of(like: Table, X: Points) -> Points:
    """Queries are sparse if and only if the training points are."""
    sparse = like.X.sparse if isinstance(like.X, Rows) else is_sparse(like.X)
    if sparse == is_sparse(X):
        return X
    from scipy.sparse import csr_array

    return csr_array(X) if sparse else csr_array(X).toarray()


def open_table(
    path: Path,
    options: ReadOptions,
    scale: str | None = None,
    like: Table | None = None,
    lazy: bool = True,
) -> Table[Rows]:
    """`read_table` for commands. If `lazy`, the values in a store stay there."""
    one_of("scale", scale, (*METHODS, None))
    source = open_source(path, options, like.columns if like else ())
    return table_from(source, options, scale, like, lazy)


def table_from(
    source: TableSource,
    options: ReadOptions,
    scale: str | None = None,
    like: Table | None = None,
    lazy: bool = True,
) -> Table[Rows]:
    roles = match_roles(source, options, like) if like else choose_roles(source, options)
    if like and like.y is not None and like.y.dtype.kind in "OUT":
        source.label_type = str  # so that "+1" and "1.50" are spelled as they are in training
    scan = Scan(source, roles, options.missing, labels_optional=like is not None)
    if lazy and isinstance(source, ArraySource) and source.can_stay_stored(options.missing):
        arrays = {"rows": Positions(len(source.X)), **source.select(roles)}
    else:
        values = _load(scan)
        if like:
            values["X"] = _in_format_of(like, values["X"])
        arrays = {name: as_rows(each, source.place) for name, each in values.items()}
    table = table_of(source, roles, arrays, scan.dropped)
    table.X = as_points(table.X, table.place)
    if like:
        table.scaling = like.scaling
    elif scale:
        table.scaling = measure_scaling(table.X, scale)
    if table.scaling:
        table.X = table.scaling.apply(table.X)
    return table


def read_table(
    path: Path,
    label: str | int | bool | None = None,
    drop: Sequence[str | int] | str | int = (),
    missing: str = "error",
    like: Table[np.ndarray] | None = None,
    *,
    id: str | int | None = None,
    scale: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    storage_options: Mapping[str, object] | None = None,
) -> Table[np.ndarray]:
    """Read a table of points, and perhaps their labels, into memory.

    A column is given by its name, in any case, or by its position: from 0, or from -1 for the
    last. Every column that is not the label, the id or dropped is a feature, and must hold numbers.

    Parameters
    ----------
    path : str or path-like
        The path or URL of CSV, TSV or space-separated text, ARFF or LIBSVM (each also as ``.gz``,
        ``.bz2`` or ``.xz``), Parquet, ``.npy``, ``.npz`` or zarr; or a sample set, such as
        ``"sample:digits"``.
    label : str, int or False, default=None
        The column of labels, or False for none. By default it is the column named label, class or
        target; else the one named y; else the only column of text.
    drop : str, int or sequence of them, default=()
        Columns to leave out.
    missing : {"error", "drop"}, default="error"
        Whether a missing feature or label is an error, or leaves its row out.
    like : Table, default=None
        A training table, whose features are looked for and whose scaling is applied. Other columns
        are passed over, and `y` is None unless every row has a label.
    id : str or int, default=None
        A column that identifies the rows. By default, the index that pandas or R wrote, if any.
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
    columns = [drop] if isinstance(drop, str | int) else list(drop)
    options = ReadOptions(
        label, columns, missing, id, header, separator, decimal, encoding, storage_options
    )
    fields = vars(open_table(path, options, scale, like, lazy=False))
    arrays = {name: fields[name].array for name in ARRAY_NAMES if fields[name] is not None}
    return Table(**fields | arrays)
