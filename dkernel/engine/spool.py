"""Rows that are costly to compute, kept in a private temporary folder."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.engine.limits import readable_size
from dkernel.errors import StoreError

_REMEDY = "Set TMPDIR to a larger disk, or write the input to zarr and pass its path."


class Spool:
    """A ``.npy`` file that any thread may write rows into. It is deleted when nothing reads it."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        import dask

        self._folder = tempfile.mkdtemp(
            prefix="dkernel-", dir=dask.config.get("temporary-directory")
        )
        self._remove = weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._path, self._dtype = Path(self._folder, "rows.npy"), dtype
        self._row_bytes = int(np.prod(shape[1:])) * dtype.itemsize
        size, free = shape[0] * self._row_bytes, shutil.disk_usage(self._folder).free
        if size > free:
            raise StoreError(
                f"Keeping the computed rows takes {readable_size(size)}, and {readable_size(free)} "
                f"is free at {Path(self._folder).parent}. {_REMEDY}"
            )
        self._offset = np.lib.format.open_memmap(self._path, "w+", dtype, shape).offset

    def write(self, start: int, block: np.ndarray) -> None:
        try:
            with self._path.open("r+b") as file:
                file.seek(self._offset + start * self._row_bytes)
                file.write(np.ascontiguousarray(block, self._dtype).data)
        except OSError as error:  # Others may have filled the disk since it was measured.
            place = Path(self._folder).parent
            raise StoreError(
                f"Cannot keep the computed rows at {place} ({error}). {_REMEDY}"
            ) from None

    def finish(self) -> Any:
        """The file as a stored array, which from now on decides how long the file lives."""
        stored = storage.open_array(self._path)
        self._remove.detach()
        weakref.finalize(stored, shutil.rmtree, self._folder, ignore_errors=True)
        return stored
