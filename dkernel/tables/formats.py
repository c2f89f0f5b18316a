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
from dkernel.tables.files import is_file, open_text, suffixes
from dkernel.tables.libsvm import is_libsvm, open_libsvm
from dkernel.tables.sheet import Request, Sheet

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")


def is_sample(path: Any) -> bool:
    return isinstance(path, str) and path.startswith(samples.PREFIX)


def is_store(location: Location) -> bool:
    """Whether a place is to be opened as a zarr store or a ``.npy`` file."""
    if location.is_local and not os.path.exists(location.address):
        raise InputError(f"There is no file or store at {location}. Check the path.")
    return suffixes(location)[-1] in (".zarr", ".npy") or not is_file(location)


def open_sheet(path: Any, request: Request, columns: list[str] | None = None) -> Sheet:
    """`columns` are the features that will be asked for, if another table has settled them."""
    one_of("missing", request.missing, ("error", "drop"))
    one_of("separator", request.separator, (*SEPARATORS, None))
    one_of("decimal", request.decimal, (".", ",", None))
    if is_sample(path):
        return samples.open_sample(path)
    location = Location.of(path, request.storage_options)
    if is_store(location):
        if location.is_local and not (is_file(location) or os.path.isdir(location.address)):
            raise InputError(f"{location} is a pipe or a device. Save the table to a file first.")
        return arrays.open_stored(location)
    suffix = [each for each in ("", *suffixes(location)) if each != ".gz"][-1]
    if suffix in _SPREADSHEETS:
        raise InputError(f"{location} is a spreadsheet. Save its table as CSV in UTF-8.")
    if suffix == ".npz":
        return arrays.open_npz(location)
    if suffix in (".parquet", ".pq"):
        from dkernel.tables.arrow import ParquetSheet

        return ParquetSheet(location)
    if suffix == ".arff":
        return open_arff(location, request)
    with open_text(location, request.encoding) as file:
        lines = first_lines(file)
    if suffix in (".libsvm", ".svm", ".svmlight") or is_libsvm(lines):
        return open_libsvm(location, request, columns)
    return open_delimited(location, lines, request)
