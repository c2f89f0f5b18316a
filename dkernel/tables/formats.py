"""Which reader a path calls for."""

import os
from typing import Any

from dkernel.errors import InputError
from dkernel.parameters import one_of
from dkernel.storage import Location
from dkernel.tables import arrays, samples
from dkernel.tables.arff import open_arff
from dkernel.tables.delimited import first_lines, open_delimited
from dkernel.tables.dialect import SEPARATORS
from dkernel.tables.input_file import DECOMPRESSORS, InputFile, is_file, suffixes
from dkernel.tables.libsvm import is_libsvm, open_libsvm
from dkernel.tables.source import ReadOptions, TableSource

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".zst", ".7z", ".tar", ".tgz")


def is_sample(path: Any) -> bool:
    return isinstance(path, str) and path.startswith(samples.PREFIX)


def is_store(location: Location) -> bool:
    """Whether a place is to be opened as a zarr store or a ``.npy`` file."""
    if location.is_local and not os.path.exists(location.address):
        raise InputError(f"There is no file or store at {location}. Check the path.")
    return suffixes(location)[-1] in (".zarr", ".npy") or not is_file(location)


def open_source(path: Any, options: ReadOptions, columns: list[str] | None = None) -> TableSource:
    """`columns` are the features that will be asked for, if another table has settled them."""
    one_of("missing", options.missing, ("error", "drop"))
    one_of("separator", options.separator, (*SEPARATORS, None))
    one_of("decimal", options.decimal, (".", ",", None))
    if is_sample(path):
        return samples.open_sample(path)
    location = Location.of(path, options.storage_options)
    if is_store(location):
        if location.is_local and not (is_file(location) or os.path.isdir(location.address)):
            raise InputError(f"{location} is a pipe or a device. Save the table to a file first.")
        return arrays.open_stored(location)
    suffix = [each for each in ("", *suffixes(location)) if each not in DECOMPRESSORS][-1]
    if suffix in _SPREADSHEETS:
        raise InputError(f"{location} is a spreadsheet. Save its table as CSV in UTF-8.")
    if suffix in _ARCHIVES:
        raise InputError(f"{location} is an archive. Unpack it, or compress it with gzip instead.")
    file = InputFile(location, options.encoding)
    if suffix == ".npz":
        return arrays.open_npz(file)
    if suffix in (".parquet", ".pq"):
        from dkernel.tables.parquet import ParquetSource

        return ParquetSource(file)
    if suffix == ".arff":
        return open_arff(file, options)
    with file.open_text() as text:
        lines = first_lines(file, text)
    if suffix in (".libsvm", ".svm", ".svmlight") or is_libsvm(lines):
        return open_libsvm(file, columns)
    return open_delimited(file, lines, options)
