"""Rows that are costly to compute, kept in a temporary file."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path

import numpy as np

from dkernel import storage
from dkernel.engine.limits import readable_size
from dkernel.errors import StoreError

_REMEDY = "Set TMPDIR to a larger disk, or write the input to zarr and pass its path."


def require_disk(size: float, what: str, remedy: str = _REMEDY) -> str:
    """The folder for temporary files, if it has room."""
    import dask

    folder = dask.config.get("temporary-directory") or tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise StoreError(
            f"{what} would take {readable_size(size)}, and {readable_size(free)} is free at "
            f"{folder}. {remedy}"
        )
    return folder


class Spool:
    """A ``.npy`` file that any thread may write rows into. It is deleted when nothing reads it.

    On Linux it has no name, so it goes with the process even if that is killed.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._dtype = dtype
        self._row_bytes = int(np.prod(shape[1:])) * dtype.itemsize
        self._folder = require_disk(shape[0] * self._row_bytes, "Keeping the computed rows")
        descriptors = Path(f"/proc/{os.getpid()}/fd")
        create = tempfile.TemporaryFile if descriptors.is_dir() else tempfile.NamedTemporaryFile
        file = create(prefix="dkernel-", dir=self._folder)
        self._file = file
        self._close = weakref.finalize(self, file.close)
        self._path = descriptors / str(file.fileno()) if descriptors.is_dir() else Path(file.name)
        self._offset = np.lib.format.open_memmap(self._path, "w+", dtype, shape).offset

    def __setitem__(self, rows: slice, block: np.ndarray) -> None:
        try:
            with self._path.open("r+b") as file:
                file.seek(self._offset + rows.start * self._row_bytes)
                file.write(np.ascontiguousarray(block, self._dtype).data)
        except OSError as error:  # Others may have filled the disk since it was measured.
            raise StoreError(
                f"Cannot keep the computed rows at {self._folder} ({error}). {_REMEDY}"
            ) from None

    def finish(self) -> storage.StoredArray:
        """The file as a stored array, which from now on decides how long the file lives."""
        stored = storage.open_array(storage.Location(str(self._path)))
        self._close.detach()
        weakref.finalize(stored, self._file.close)
        return stored
