"""Results as CSV or Parquet files, which appear whole or not at all."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from dkernel.engine import rehearsal
from dkernel.errors import StoreError
from dkernel.storage import Location, filesystem, reporting
from dkernel.tables.source import as_text

#: Vectors of equal length, by name.
Columns = dict[str, np.ndarray]
#: What a spreadsheet would run. A plain number with a sign is no formula.
_FORMULA = re.compile(r"(?![+-]\d+(?:\.\d+)?\Z)(?:\s*[=+\-@]|[\t\r])")


def already_exists(location: Location) -> StoreError:
    return StoreError(
        f"{location} already exists. Choose another path, or replace it with --overwrite."
    )


@contextmanager
def new_file(location: Location, overwrite: bool) -> Iterator[IO[bytes]]:
    """A draft that takes the place of the file if the block ends well, and otherwise vanishes."""
    rehearsal.end_before()
    folder = os.path.dirname(location.address) if location.is_local else tempfile.gettempdir()
    draft = os.path.join(folder, f".dkernel-draft-{uuid.uuid4().hex}")
    try:
        # Others may look into the temporary folder. Beside the file, the usual rights apply.
        rights = 0o666 if location.is_local else 0o600
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, rights)) as file:
            yield file
        with reporting("write", location):
            _publish(draft, location, overwrite)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _publish(draft: str, location: Location, overwrite: bool) -> None:
    try:
        if not location.is_local:
            system, path = filesystem(location)
            system.put_file(draft, path, mode="overwrite" if overwrite else "create")
            return
        with suppress(FileNotFoundError):  # A private file stays private.
            os.chmod(draft, os.stat(location.address).st_mode)
        if not overwrite:  # It may have appeared while the work went on.
            open(location.address, "xb").close()
        os.replace(draft, location.address)
    except FileExistsError:
        raise already_exists(location) from None


def _escape_formulas(values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return values
    return as_text([f"'{cell}" if _FORMULA.match(cell) else cell for cell in values])


def write_columns(file: IO[bytes], suffix: str, blocks: Iterable[Columns]) -> None:
    """Write blocks of the same columns as ".parquet", ".csv" or ".tsv"."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    writer = None
    try:
        for block in blocks:
            if suffix != ".parquet":
                block = {name: _escape_formulas(values) for name, values in block.items()}
            table = pa.table(block)
            if writer is None and suffix == ".parquet":
                writer = parquet.ParquetWriter(file, table.schema)
            elif writer is None:
                separator = "\t" if suffix == ".tsv" else ","
                file.write(f"{separator.join(block)}\n".encode())
                options = csv.WriteOptions(include_header=False, delimiter=separator)
                writer = csv.CSVWriter(file, table.schema, write_options=options)
            writer.write_table(table)
    finally:
        if writer is not None:
            writer.close()
