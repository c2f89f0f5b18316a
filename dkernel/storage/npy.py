"""Reading ``.npy`` files by byte range, so that none is ever mapped or loaded whole."""

from __future__ import annotations

import io
from functools import partial

import numpy as np
from numpy.lib import format as npy_format

from dkernel.errors import InputError, StoreError
from dkernel.storage.arrays import Positions, StoredArray, indexer, runs, span
from dkernel.storage.files import Files, ReadLog, replaced
from dkernel.storage.local import LocalFiles
from dkernel.storage.snapshot import Snapshot

# NumPy refuses a header of more than 10,000 bytes.
_HEADER_BYTES = 10_016


class NpyArray(StoredArray):
    """The array in a ``.npy`` file."""

    _files: Files

    def __init__(self, files: Files, start: bytes) -> None:
        super().__init__(files)
        file = io.BytesIO(start)
        try:
            if npy_format.read_magic(file) == (1, 0):
                header = npy_format.read_array_header_1_0(file)
            else:
                header = npy_format.read_array_header_2_0(file)
        except ValueError as error:
            raise StoreError(
                f"{self.place} is neither a zarr store nor a whole .npy file. "
                "Save the array with numpy.save, or convert a table with `dkernel convert`."
            ) from error
        self.shape, fortran, self._stored = header
        if self._stored.hasobject:
            raise InputError(
                f"{self.place} holds pickled objects, which could run code when loaded. "
                "Save an array of numbers or of fixed-width strings instead."
            )
        self._offset = file.tell()
        self._transposed = fortran and self.ndim == 2
        self.dtype = self._stored.newbyteorder("=")
        line = (1, *self.shape[1:])[: self.ndim]
        self.chunks = self.inner_chunks = (self.shape[0], 1) if self._transposed else line
        if isinstance(files, LocalFiles):
            files.flush_mappings("")
        self._snapshot = Snapshot(files, [""])
        end = self._offset + self.nbytes
        ranges = [("", 0, self._offset), ("", end - 1, end)]
        header_now, last_byte = (data.tobytes() for data in files.fetch(ranges))
        if header_now != start[: self._offset]:
            raise replaced(self.place)
        if not last_byte:
            raise self._cut_short()

    @staticmethod
    def start_of(files: Files) -> bytes:
        """Enough of a file to hold a header; nothing if the location is not a file."""
        return next(files.fetch([("", 0, _HEADER_BYTES)])).tobytes()

    def _select(self, rows: Positions, columns: Positions) -> np.ndarray:
        return self._snapshot.read(self._files, partial(self._gather, rows, columns))

    def _gather(self, rows: Positions, columns: Positions, log: ReadLog) -> np.ndarray:
        out = np.empty((len(rows), len(columns)), self.dtype)
        target, lines, items = (out.T, columns, rows) if self._transposed else (out, rows, columns)
        for part in self._parts(items, self.dtype.itemsize, self.dtype.itemsize):
            self._fill(target[:, part], lines, items[part], log)
        return out

    def _fill(self, out: np.ndarray, lines: Positions, items: Positions, log: ReadLog) -> None:
        """Read `items` from each of some lines of the file: rows, or columns in Fortran order."""
        item = self.dtype.itemsize
        pitch = item * (self.shape[0] if self._transposed else (*self.shape, 1)[1])
        wanted = span(items)
        parts = self._parts(lines, pitch, len(wanted) * item)
        spans = [span(lines[part]) for part in parts]
        first = self._offset + wanted.start * item
        last = self._offset + wanted.stop * item
        ranges = [("", first + each[0] * pitch, last + each[-1] * pitch) for each in spans]
        fetched = self._files.fetch(ranges, log)
        across = indexer(items, wanted.start)
        for part, held, (_, start, stop), data in zip(parts, spans, ranges, fetched, strict=True):
            if len(data) != stop - start:
                self._snapshot.verify(self._files)
                raise self._cut_short()
            block = np.ndarray((len(held), len(wanted)), self._stored, data, strides=(pitch, item))
            out[part] = block[indexer(lines[part], held.start), across]

    def _parts(self, lines: Positions, pitch: int, wanted: int) -> list[slice]:
        """Runs of lines or items to fetch in one piece: of bounded size, and without wide gaps."""
        gap = self._files.gap_bytes
        batch = max(1, self._files.batch_bytes // pitch)
        if isinstance(lines, range):
            step = 1 if pitch - wanted > gap else batch
            return [slice(at, at + step) for at in range(0, len(lines), step)]
        return runs((np.diff(lines) * pitch - wanted > gap) | (np.diff(lines // batch) > 0))

    def _cut_short(self) -> StoreError:
        return StoreError(
            f"{self.place} is cut short: it ends before its {self.shape} values do. "
            "Copy or save it again."
        )
