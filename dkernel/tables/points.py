"""Tables as the library's points: data frames with more than numbers, and the paths of files.

Anything else passes through unchanged, for the engine to take.
"""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from dkernel.engine.inputs import as_points, is_dask
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.storage import Location, kind_at
from dkernel.tables.columns import choose_roles
from dkernel.tables.folders import parquet_files
from dkernel.tables.formats import TABLES, format_of, is_sample, open_source
from dkernel.tables.messages import listed
from dkernel.tables.read import read_columns, table_from
from dkernel.tables.source import ReadOptions, TableSource
from dkernel.tables.table import Table
from dkernel.tables.template import Template

Options = Mapping[str, object] | None
_PATHS = str, os.PathLike, Location
_FRAME_REMEDY = (
    "Drop or fill in such values or columns first. A column of the type category may have any "
    "number of values."
)
_FILE_REMEDY = (
    "dk.read_table and `dkernel convert` have options for that, such as features, drop, "
    "categories and missing."
)


class Given(NamedTuple):
    X: Any
    y: Any = None
    #: How X was made, if it was made from a table.
    template: Template | None = None


def _as_frame(data: Any) -> Any:
    """A lone column, such as one of embeddings, is a table too."""
    is_column = hasattr(data, "to_frame") and not (hasattr(data, "columns") or is_dask(data))
    if is_column and getattr(data.dtype, "kind", "O") not in "fiubc":
        return data.to_frame()
    if type(data).__module__ == "pyarrow.lib" and hasattr(data, "type"):
        import pyarrow as pa

        return pa.table({"X": data})
    return data


def _is_frame(data: Any) -> bool:
    return not is_dask(data) and hasattr(data, "columns") and hasattr(data, "__arrow_c_stream__")


def _has_only_numbers(frame: Any) -> bool:
    """pandas' plain frames need no encoding, and follow scikit-learn's rules for names."""
    return hasattr(frame, "iloc") and all(dtype.kind in "fiubc" for dtype in set(frame.dtypes))


def _is_table_path(data: Any, options: Options) -> bool:
    if not isinstance(data, _PATHS):
        return False
    if is_sample(data):
        return True
    location = Location.of(data, options)
    return format_of(location) in TABLES or bool(parquet_files(location))


def is_table(data: Any, storage_options: Options) -> bool:
    """Whether it has to be read as one, even if no training table asks for that."""
    data = _as_frame(data)
    return _is_table_path(data, storage_options) or (
        _is_frame(data) and not _has_only_numbers(data)
    )


@contextmanager
def _with_remedy(remedy: str) -> Iterator[None]:
    """The readers' messages end by naming options of the commands, which this caller lacks."""
    try:
        yield
    except InputError as error:
        sentences = re.split(r"(?<=\.) (?=[A-Z])", str(error))
        kept = [each for each in sentences if " --" not in each]
        if len(kept) in (0, len(sentences)):
            raise
        raise InputError(" ".join([*kept, remedy])) from None


def _open(X: Any, name: str, storage_options: Options, like: Template | None) -> TableSource:
    if isinstance(X, _PATHS):
        return open_source(
            X, ReadOptions(storage_options=storage_options), like.columns if like else ()
        )
    from dkernel.tables.arrow import FrameSource

    words = [like.header[at] for at in like.codings] if like else []
    return FrameSource(X, name, words)


def _read(X: Any, y: Any, name: str, storage_options: Options, like: Template | None) -> Given:
    """For a file, y may name one of its columns."""
    is_path = isinstance(X, _PATHS)
    with _with_remedy(_FILE_REMEDY if is_path else _FRAME_REMEDY):
        source = _open(X, name, storage_options, like)
        named = is_path and isinstance(y, str) and y in (*source.names, source.own_label)
        declared = (
            [] if is_path else [at for at, kind in source.text.items() if "dictionary" in kind]
        )
        options = ReadOptions(
            label=y if named else None if is_path else False, categories=declared, purpose="show"
        )
        table: Table[Rows] = table_from(source, options, like=like)
    for column, reason in () if like else table.passed_over.items():
        warnings.warn(f"{listed([column])} of {table.place} is not used: {reason}.", stacklevel=2)
    if named and table.y is None:
        raise InputError(f"Some rows of {table.place} have no {y!r}. Leave them out first.")
    points = table.X.replace(lazy=is_path, origins=table.origins)
    return Given(points, table.y if named or y is None else y, table.template())


def _stored_template(path: Any, storage_options: Options) -> Template | None:
    """That of a store from `dkernel convert`, if its features are not just its columns."""
    if not isinstance(path, _PATHS) or kind_at(Location.of(path, storage_options)) != "table":
        return None
    options = ReadOptions(storage_options=storage_options, label=False)
    source = open_source(path, options)
    if not source.codings:
        return None
    return read_columns(source, choose_roles(source, options), "error", True, True).template()


def training_points(
    X: Any, y: Any = None, storage_options: Options = None, name: str = "X"
) -> Given:
    """The points, with a file's own labels if y is None or names their column."""
    if isinstance(X, Rows | np.ndarray):
        return Given(X, y)
    if is_table(X, storage_options):
        return _read(_as_frame(X), y, name, storage_options, None)
    return Given(X, y, _stored_template(X, storage_options))


def query_points(
    X: Any, like: Template | None, y: Any = None, storage_options: Options = None, name: str = "X"
) -> Given:
    """Points with the features of `like`: a table's by name, and an array's as they stand."""
    if isinstance(X, Rows) or (isinstance(X, np.ndarray) and like is None):
        return Given(X, y)
    if like is None:
        if not is_table(X, storage_options):
            return Given(X, y)
        given = training_points(X, y, storage_options, name)
        codings = given.template.codings.values() if given.template else ()
        if any(coding.kind == "category" for coding in codings):
            raise InputError(
                f"{name} has categories, but the points that it is compared with came as numbers. "
                "Give both as tables, or encode both yourself."
            )
        return given
    X = _as_frame(X)
    stored = isinstance(X, _PATHS) and not is_sample(X) and kind_at(Location.of(X, storage_options))
    if _is_frame(X) or _is_table_path(X, storage_options) or stored == "table":
        return _read(X, y, name, storage_options, like)
    if like.scaling and (points := as_points(X, name, storage_options)).shape[1] == len(
        like.columns
    ):
        return Given(like.scaling.apply(points).replace(lazy=points.lazy), y)
    return Given(X, y)
