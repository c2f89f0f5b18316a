"""The one interface through which every stored array is read."""

from __future__ import annotations

import copy
import math
import uuid
from abc import ABC, abstractmethod

import numpy as np

from dkernel.errors import InputError
from dkernel.storage.files import ALL, Document, Source
from dkernel.storage.filesystems import files_at
from dkernel.storage.location import Location, StorageOptions

# Positions along an axis: not empty, increasing, and without repeats.
Positions = range | np.ndarray


class StoredArray(ABC):
    """An array in a zarr store or a ``.npy`` file; `open_array` makes one.

    Its pickle holds no data, and any thread may read from it. Every read gives a new array in
    C order and the machine's byte order, with the values that the store had when it was opened,
    or raises `StoreError`.

    Attributes
    ----------
    shape : tuple of int
        As for a NumPy array.
    dtype : numpy.dtype
        The type of the values that are read, after any unpacking.
    chunks : tuple of int
        The block that reads should be aligned to.
    inner_chunks : tuple of int
        The smallest block that can be read alone.
    location : Location or None
        Where the array is, or None for a zarr array that has no place.
    kind, fingerprint : str or None
        What dkernel recorded on writing it, or None.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]
    inner_chunks: tuple[int, ...]
    kind: str | None = None
    fingerprint: str | None = None

    def __init__(self, files: Source) -> None:
        self._files = files
        self.location = files.location
        # Tasks are named by their arguments, and a path alone would name old results too.
        self._opening = uuid.uuid4().hex

    @property
    def attrs(self) -> Document:
        """The attributes saved with the array."""
        return {}

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the values in memory."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def cheap_rows(self) -> bool:
        """Whether fetching a row touches no more bytes than fetching a column."""
        if self.ndim != 2:
            return True
        height, width = map(min, self.inner_chunks, self.shape)
        return height * self.shape[1] <= width * self.shape[0]

    @property
    def is_shared(self) -> bool:
        """Whether it has a place that another process could read it from."""
        return self.location is not None and not self.location.address.startswith("memory://")

    def with_credentials(self, options: StorageOptions | None) -> StoredArray:
        """The same array, opened by these storage options and none of its own secrets."""
        if self.location is None or self.location.is_local:
            return self
        twin = copy.copy(self)
        twin.location = Location.of(self.location.without_credentials(), options)
        twin._files = files_at(twin.location)
        return twin

    def cache(self) -> None:  # noqa: B027
        """If each read has a cost of its own, let the first in this process keep all the values."""

    def read(self, rows: slice = ALL, columns: slice = ALL) -> np.ndarray:
        """A block of the array."""
        return self._get(rows, columns)

    def take(self, rows: np.ndarray, columns: slice = ALL) -> np.ndarray:
        """Rows in any order, with repeats, reading only the inner chunks that hold them."""
        return self._get(rows, columns)

    def take_columns(self, columns: np.ndarray, rows: slice = ALL) -> np.ndarray:
        """Columns in any order, with repeats, reading only the inner chunks that hold them."""
        return self._get(rows, columns)

    @abstractmethod
    def _select(self, rows: Positions, columns: Positions) -> np.ndarray:
        """Those rows and columns, of which at least one is a range. A vector has one column."""

    def _get(self, rows: slice | np.ndarray, columns: slice | np.ndarray) -> np.ndarray:
        if self.ndim not in (1, 2):
            raise InputError(f"{self.place} has {self.ndim} axes. Give an array with one or two.")
        down, row_order = self._positions(rows, self.shape[0], "row")
        across, column_order = self._positions(columns, (*self.shape, 1)[1], "column")
        if not len(down) or not len(across):
            block = np.empty((len(down), len(across)), self.dtype)
        elif isinstance(down, range) or isinstance(across, range):
            block = self._select(down, across)
        else:
            block = self._select(down, span(across))[:, across - across[0]]
        for axis, order in enumerate((row_order, column_order)):
            if order is not None:
                block = block.take(order, axis)
        return np.ascontiguousarray(block if self.ndim == 2 else block.reshape(-1), self.dtype)

    def _positions(
        self, wanted: slice | np.ndarray, length: int, axis: str
    ) -> tuple[Positions, np.ndarray | None]:
        """The positions to read, and how to reorder them if they were not asked for in order."""
        if isinstance(wanted, slice):
            steps = range(length)[wanted]
            if steps.step == 1:
                return steps, None
            wanted = np.arange(steps.start, steps.stop, steps.step)
        wanted = np.asarray(wanted)
        if wanted.ndim != 1 or (wanted.size and wanted.dtype.kind not in "iu"):
            raise InputError(f"Give the {axis}s of {self.place} as a list of integers.")
        if (outside := wanted[(wanted < -length) | (wanted >= length)]).size:
            raise InputError(f"{self.place} has {length} {axis}s, so no {axis} {outside[0]}.")
        wanted = wanted.astype(np.int64) % max(length, 1)
        if (wanted[1:] > wanted[:-1]).all():
            return wanted, None
        return np.unique(wanted, return_inverse=True)

    @property
    def place(self) -> str:
        """The array's name in messages."""
        return self._files.place

    def __repr__(self) -> str:
        return f"StoredArray({self.place!r}, shape={self.shape}, dtype={self.dtype})"


def span(positions: Positions) -> range:
    """The shortest range that holds the positions."""
    return range(int(positions[0]), int(positions[-1]) + 1)


def indexer(positions: Positions, origin: int = 0) -> slice | np.ndarray:
    """What picks the positions from an array that starts at `origin`; a slice copies nothing."""
    if isinstance(positions, range):
        return slice(positions.start - origin, positions.stop - origin)
    return positions - origin


def split_by_cell(positions: Positions, size: int) -> list[tuple[int, slice]]:
    """Each cell of a grid of `size` that holds positions, and the slice of them that it holds."""
    if isinstance(positions, range):
        start = positions.start
        stop = positions.stop
        return [
            (cell, slice(max(cell * size, start) - start, min((cell + 1) * size, stop) - start))
            for cell in range(start // size, (stop - 1) // size + 1)
        ]
    cells = positions // size
    return [(int(cells[run.start]), run) for run in runs(np.diff(cells) > 0)]


def runs(breaks: np.ndarray) -> list[slice]:
    """The slices of a sequence that is broken after each item where `breaks` is true."""
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(breaks) + 1]
    return list(map(slice, edges, edges[1:]))
