"""Which reader a path calls for. Readers are imported on demand, since Arrow is slow to load."""

import os
import re
from collections.abc import Mapping, Sequence

from dkernel.errors import InputError
from dkernel.storage import Location, StoredArray, files_at, find, is_sparse_group
from dkernel.tables import arrays, libsvm, samples
from dkernel.tables.folders import PARQUET, parquet_files
from dkernel.tables.input_file import (
    DECOMPRESSORS,
    HEAD_SIZE,
    InputFile,
    StandardInput,
    is_file,
    suffixes,
)
from dkernel.tables.source import ReadOptions, TableSource

Path = str | os.PathLike[str] | Location
STANDARD_INPUT = "-"
_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_ARCHIVES = ".zip", ".zst", ".7z", ".tar", ".tgz"
_LIBSVM = ".libsvm", ".svm", ".svmlight"
#: The suffixes that show a file to be a table. The commands take any other file for text.
TABLES = ".csv", ".tsv", ".txt", ".arff", *PARQUET, *_WORKBOOKS, *_LIBSVM


def is_sample(path: object) -> bool:
    return isinstance(path, str) and path.startswith(samples.PREFIX)


def has_place(path: object) -> bool:
    """Whether it is a path or a URL, rather than a sample set or standard input."""
    return not is_sample(path) and not (isinstance(path, str) and path == STANDARD_INPUT)


def is_store(location: Location) -> bool:
    """Whether a place is to be opened as a zarr store or a ``.npy`` file, unless it has Parquet."""
    if location.is_local and not os.path.exists(location.address):
        raise InputError(f"There is no file or store at {location}. Check the path.")
    return suffixes(location)[-1] in (".zarr", ".npy") or not is_file(location)


def find_stored(
    path: Path, storage_options: Mapping[str, object] | None
) -> StoredArray | dict[str, StoredArray] | None:
    """What a zarr store or a ``.npy`` file holds. None for anything else."""
    if not has_place(path) or not is_store(location := Location.of(path, storage_options)):
        return None
    _require_no_pipe(location)
    if parquet_files(location) or is_sparse_group(location):
        return None
    return find(files_at(location))


def format_of(location: Location) -> str:
    """The last suffix that is not a compression's."""
    return [each for each in ("", *suffixes(location)) if each not in DECOMPRESSORS][-1]


def open_source(path: Path, options: ReadOptions, features: Sequence[str] = ()) -> TableSource:
    """`features` are the names that will be asked for, if a training table has decided them."""
    if is_sample(path):
        return samples.open_sample(str(path))
    if not has_place(path):
        file = StandardInput(options.encoding)
        return _open_file(file, _format_within(file), options, features)
    location = Location.of(path, options.storage_options)
    suffix = format_of(location)
    if options.sheet is not None and suffix not in _WORKBOOKS:
        raise InputError(f"--sheet is for a workbook, and {location} is not one. Leave it out.")
    if not is_store(location):
        return _open_file(InputFile(location, options.encoding), suffix, options, features)
    _require_no_pipe(location)
    if paths := parquet_files(location):
        from dkernel.tables.parquet import ParquetSource

        return ParquetSource(location, paths)
    return arrays.open_stored(location)


def _require_no_pipe(location: Location) -> None:
    if location.is_local and not (is_file(location) or os.path.isdir(location.address)):
        raise InputError(
            f"{location} is a pipe or a device. Pipe the table to standard input, and give - as "
            "its path."
        )


def _format_within(file: InputFile) -> str:
    """Standard input has no suffix, but these formats say what they are."""
    with file.open_bytes() as stream:
        start = stream.read(HEAD_SIZE)
    if start.startswith(b"PAR1"):
        return ".parquet"
    return ".arff" if re.search(rb"(?im)^\s*@(relation|attribute)\s", start) else ""


def _open_file(
    file: InputFile, suffix: str, options: ReadOptions, features: Sequence[str]
) -> TableSource:
    if suffix == ".numbers":
        raise InputError(f"{file} is a spreadsheet of Apple's. Export it as Excel or CSV.")
    if suffix in _ARCHIVES:
        raise InputError(f"{file} is an archive. Unpack it, or compress it with gzip instead.")
    if suffix == ".npz":
        return arrays.open_npz(file)
    if suffix in _WORKBOOKS:
        from dkernel.tables.excel import open_workbook

        return open_workbook(file, options)
    if suffix in PARQUET:
        from dkernel.tables.parquet import ParquetSource

        return ParquetSource(file)
    if suffix == ".arff":
        from dkernel.tables.arff import open_arff

        return open_arff(file, options)
    with file.open_text() as stream:
        head = file.read_head(stream)
    if suffix in _LIBSVM or libsvm.is_libsvm(head):
        return libsvm.open_libsvm(file, features)
    from dkernel.tables.delimited import DelimitedSource
    from dkernel.tables.layout import judge_layout

    return DelimitedSource(file, judge_layout(head, options, str(file)), options)
