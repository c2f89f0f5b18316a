"""Reading an h5py dataset in blocks, from any process that can reach its file."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dkernel.storage.arrays import Positions, StoredArray, indexer
from dkernel.storage.files import Files, ReadLog, reporting
from dkernel.storage.filesystems import files_at
from dkernel.storage.location import Location
from dkernel.storage.snapshot import Snapshot

if TYPE_CHECKING:
    import h5py


def is_hdf5(obj: object) -> bool:
    """Whether `obj` is an h5py dataset of numbers that lies wholly in one file on a disk."""
    if not isinstance(obj, getattr(sys.modules.get("h5py"), "Dataset", ())):
        return False
    dataset: h5py.Dataset = obj
    in_one_file = dataset.name and not (dataset.is_virtual or dataset.external)
    on_disk = dataset.file.driver in ("sec2", "stdio", "windows")
    return bool(in_one_file and on_disk and dataset.dtype.kind in "fiub")


class Hdf5Array(StoredArray):
    """Each read opens the file anew, so the caller's handle may be closed and need not travel."""

    _files: Files

    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(files_at(Location.of(dataset.file.filename)))
        if dataset.file.mode != "r":
            dataset.file.flush()
        self._name = dataset.name
        self._snapshot = Snapshot(self._files, [""])
        self.shape = dataset.shape
        self.dtype = dataset.dtype.newbyteorder("=")
        self.chunks = self.inner_chunks = dataset.chunks or (1, *self.shape[1:])

    def _select(self, rows: Positions, columns: Positions) -> np.ndarray:
        where = (indexer(rows), indexer(columns))[: self.ndim]
        block = self._snapshot.read(self._files, partial(self._read, where))
        return block.reshape(len(rows), len(columns))

    def _read(self, where: tuple[slice | np.ndarray, ...], log: ReadLog) -> np.ndarray:
        import h5py

        assert self.location is not None
        try:
            # Through a Python file, which neither takes HDF5's lock nor waits for the caller's.
            with (
                reporting("read", self.location),
                open(self.location.address, "rb") as file,
                h5py.File(file) as root,
            ):
                return root[self._name][where]
        finally:
            log.append(("", self._files.versions([""]).get("")))
