"""Which reader a path calls for. Readers are imported on demand, since Arrow is slow to load."""

import os
from collections.abc import Sequence

from dkernel.errors import InputError
from dkernel.storage import Location
from dkernel.tables import arrays, libsvm, samples
from dkernel.tables.input_file import DECOMPRESSORS, InputFile, is_file, suffixes
from dkernel.tables.source import ReadOptions, TableSource

Path = str | os.PathLike[str] | Location
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".zst", ".7z", ".tar", ".tgz")


def is_sample(path: object) -> bool:
    return isinstance(path, str) and path.startswith(samples.PREFIX)


def is_store(location: Location) -> bool:
    """Whether a place is to be opened as a zarr store or a ``.npy`` file."""
    if location.is_local and not os.path.exists(location.address):
        raise InputError(f"There is no file or store at {location}. Check the path.")
    return suffixes(location)[-1] in (".zarr", ".npy") or not is_file(location)


def open_source(path: Path, options: ReadOptions, features: Sequence[str] = ()) -> TableSource:
    """`features` are the names that will be asked for, if a training table has decided them."""
    if is_sample(path):
        return samples.open_sample(str(path))
    location = Location.of(path, options.storage_options)
    if not is_store(location):
        return _open_file(InputFile(location, options.encoding), options, features)
    if location.is_local and not (is_file(location) or os.path.isdir(location.address)):
        raise InputError(f"{location} is a pipe or a device. Save the table to a file first.")
    return arrays.open_stored(location)


def _open_file(file: InputFile, options: ReadOptions, features: Sequence[str]) -> TableSource:
    suffix = [each for each in ("", *suffixes(file.location)) if each not in DECOMPRESSORS][-1]
    if suffix in _SPREADSHEETS:
        raise InputError(f"{file} is a spreadsheet. Save its table as CSV in UTF-8.")
    if suffix in _ARCHIVES:
        raise InputError(f"{file} is an archive. Unpack it, or compress it with gzip instead.")
    if suffix == ".npz":
        return arrays.open_npz(file)
    if suffix in (".parquet", ".pq"):
        from dkernel.tables.parquet import ParquetSource

        return ParquetSource(file)
    if suffix == ".arff":
        from dkernel.tables.arff import open_arff

        return open_arff(file, options)
    with file.open_text() as stream:
        head = file.read_head(stream)
    if suffix in (".libsvm", ".svm", ".svmlight") or libsvm.is_libsvm(head):
        return libsvm.open_libsvm(file, features)
    from dkernel.tables.delimited import DelimitedSource
    from dkernel.tables.layout import judge_layout

    return DelimitedSource(file, judge_layout(head, options, str(file)), options)
