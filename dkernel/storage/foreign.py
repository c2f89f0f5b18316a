"""Reading through zarr itself: arrays that other programs wrote, and stores the caller opened."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dkernel.errors import StoreError
from dkernel.storage.arrays import Positions, StoredArray, indexer
from dkernel.storage.files import Range, Source, reporting
from dkernel.storage.location import Location
from dkernel.storage.native import replaced, unreachable
from dkernel.storage.remote import bytes_of, filesystem_options, in_groups, prepare


def is_zarr(obj: Any) -> bool:
    """Whether `obj` is a zarr array. None can exist before zarr is imported.

    Examples
    --------
    >>> is_zarr([1, 2])
    False
    """
    return isinstance(obj, getattr(sys.modules.get("zarr"), "Array", ()))


def open_node(location: Location, member: str | None = None, metadata: Any = None) -> Any:
    """The zarr array or group at a location, read-only; None if there is none.

    `metadata` is its zarr.json, if that has been read.
    """
    import zarr

    with reporting("read", location):
        store: Any
        if location.is_local:
            store = zarr.storage.LocalStore(location.address, read_only=True)
        else:
            options = filesystem_options(location) or None
            store = zarr.storage.FsspecStore.from_url(location.address, options, read_only=True)
            prepare(store.fs, location)
        if metadata and metadata.get("node_type") == "array":
            return zarr.Array.from_dict(zarr.storage.StorePath(store), metadata)
        try:
            return zarr.open(store, mode="r", path=member)
        except (FileNotFoundError, NotADirectoryError):
            return None


def location_of(array: Any) -> Location | None:
    """Where an open zarr array is kept, if it is kept anywhere."""
    from zarr import storage

    store = array.store
    while isinstance(store, storage.WrapperStore):
        store = store._store
    if isinstance(store, storage.LocalStore):
        return Location.of(store.root / array.path)
    if isinstance(store, storage.ZipStore):
        return Location.of(store.path)
    if isinstance(store, storage.FsspecStore):
        filesystem = getattr(store.fs, "sync_fs", store.fs)
        options = {k: v for k, v in filesystem.storage_options.items() if k != "asynchronous"}
        return Location.of(filesystem.unstrip_protocol(f"{store.path}/{array.path}"), options)
    return None


def is_plain_folder(array: Any) -> bool:
    """Whether an open zarr array's store does nothing but read files from a folder."""
    from zarr.storage import LocalStore

    return type(array.store) is LocalStore


class ZarrSource(Source):
    """The files of an open zarr array, read through its own store object."""

    def __init__(self, array: Any) -> None:
        self.location = location_of(array)
        self._path = array.store_path

    def get(self, key: str) -> bytes | None:
        from zarr.core.sync import sync

        with reporting("read", self.location):
            data = sync((self._path / key).get())
        return None if data is None else data.to_bytes()

    def fetch(self, ranges: Iterable[Range]) -> Iterator[np.ndarray]:
        import asyncio

        from zarr.abc.store import RangeByteRequest
        from zarr.core.sync import sync

        async def get(key: str, start: int, stop: int) -> Any:
            data = await (self._path / key).get(byte_range=RangeByteRequest(start, stop))
            return b"" if data is None else data.as_numpy_array()

        async def get_all(group: list[Range]) -> list[Any]:
            return await asyncio.gather(*(get(*part) for part in group), return_exceptions=True)

        with reporting("read", self.location):
            for group in in_groups(ranges):
                yield from map(bytes_of, sync(get_all(group)), group)


class _Memory:
    """An array's values, from the first read on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: np.ndarray | None = None

    def of(self, array: Any) -> np.ndarray:
        with self._lock:
            if self._values is None:
                self._values = array[...]
        return self._values


class ForeignArray(StoredArray):
    """A zarr array in any layout. As zarr defines, an absent chunk holds the fill value.

    With `reopen`, a pickle holds only the location and `member`; otherwise it holds the array.
    """

    def __init__(
        self, array: Any, location: Location | None, member: str | None, reopen: bool
    ) -> None:
        super().__init__(location)
        self._array, self._member, self._reopen = array, member, reopen
        self._stored, self._seen = array.dtype, True
        self._memory: _Memory | None = None
        self.shape = tuple(array.shape)
        self.dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        self.chunks, self.inner_chunks = tuple(array.shards or array.chunks), tuple(array.chunks)

    @property
    def attrs(self) -> dict[str, Any]:
        return dict(self._opened().attrs)

    def __getstate__(self) -> dict[str, Any]:
        array = None if self._reopen else self._array
        return {**self.__dict__, "_array": array, "_seen": False, "_memory": None}

    def remember(self) -> None:
        self._memory = self._memory or _Memory()

    def _reconnect(self, location: Location) -> None:
        self._array, self._reopen = None, True

    def _opened(self) -> Any:
        array = self._array
        if array is None and self.location is not None:
            if not is_zarr(array := open_node(self.location, self._member)):
                raise unreachable(self.place)
            if (array.shape, array.dtype) != (self.shape, self._stored):
                raise replaced(self.place)
            self._array = array
        elif not self._seen:
            # Were the store out of reach, zarr would give fill values without complaint.
            marker = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
            if ZarrSource(array).get(marker) is None:
                raise unreachable(self.place)
        self._seen = True
        return array

    def _select(self, rows: Positions, columns: Positions) -> np.ndarray:
        array, where = self._opened(), (indexer(rows), indexer(columns))[: self.ndim]
        with reporting("read", self.location):
            block = self._memory.of(array)[where].copy() if self._memory else array.oindex[where]
        return block.reshape(len(rows), len(columns))

    def can_decode(self, index: tuple[int, ...]) -> bool:
        """Whether zarr reads a chunk without an error."""
        pairs = zip(index, self.chunks, strict=True)
        try:
            with reporting("read", self.location):
                self._opened()[tuple(slice(at * size, (at + 1) * size) for at, size in pairs)]
        except StoreError:
            return False
        return True
