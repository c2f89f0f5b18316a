"""Adapters between zarr's stores and dkernel's files, in both directions.

Importing this module imports zarr. All that dkernel uses of zarr's private API is here.
"""

from __future__ import annotations

import asyncio
import copy
import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar

import numpy as np
import xxhash
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import (
    ByteRequest,
    OffsetByteRequest,
    RangeByteRequest,
    Store,
    SuffixByteRequest,
)
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore, ZipStore

from dkernel.errors import StoreError
from dkernel.storage.files import ALL, Files, Range, ReadLog, Reply, Source, Version, reporting
from dkernel.storage.filesystems import files_at
from dkernel.storage.location import Location
from dkernel.storage.remote import RemoteFiles, in_groups

# Where `SourceStore` logs what it reads. zarr's tasks inherit it from the one that `select` starts.
_READ_LOG: ContextVar[ReadLog] = ContextVar("read_log")


def location_of(array: zarr.Array) -> Location | None:
    """Where an open zarr array is kept, if it is kept anywhere."""
    store = array.store
    while isinstance(store, WrapperStore):
        store = store._store
    if isinstance(store, LocalStore):
        return Location.of(store.root / array.path)
    if isinstance(store, ZipStore):
        return Location.of(store.path)
    if isinstance(store, FsspecStore):
        system = getattr(store.fs, "sync_fs", store.fs)
        options = dict(system.storage_options)
        options.pop("asynchronous", None)
        return Location.of(system.unstrip_protocol(store.path), options).child(array.path)
    return None


def source_of(array: zarr.Array) -> Source:
    """The files of an open zarr array: read directly, unless its store does more than that."""
    location = location_of(array)
    files = None
    if location is not None:
        marker = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
        with suppress(StoreError):  # Not every file system can be made again from its URL.
            if files_at(location).versions([marker]):
                files = files_at(location)
    if files is not None and type(array.store) in (LocalStore, FsspecStore):
        return files
    return StoreSource(array.store_path, location, files)


def select(
    array: zarr.Array, files: Source, where: tuple[slice | np.ndarray, ...], log: ReadLog
) -> np.ndarray:
    """``array.oindex[where]`` of an array in a `SourceStore`, logging the files that it reads."""

    async def logged() -> np.ndarray:
        _READ_LOG.set(log)
        return np.asarray(await array.async_array.oindex.getitem(where))

    return files.submit(logged()).result() if isinstance(files, RemoteFiles) else sync(logged())


class StoreSource(Source):
    """Files that are read through a zarr store of the caller's.

    Their versions are those of the `files` beneath it or, without any, hashes of their bytes.
    """

    def __init__(self, path: StorePath, location: Location | None, files: Files | None) -> None:
        self.location = location
        self._files = files
        self._store_path = path
        self._process = os.getpid()

    @property
    def backing(self) -> Source:
        return self._files or self

    def get(self, key: str) -> bytes | None:
        with reporting("read", self.location):
            return sync(self._get(key))

    def fetch(self, ranges: Iterable[Range]) -> Iterator[np.ndarray]:
        async def together(group: list[Range]) -> list[bytes | None]:
            return await asyncio.gather(*(self._get(key, slice(*span)) for key, *span in group))

        with reporting("read", self.location):
            for group in in_groups(ranges):
                yield from (np.frombuffer(data or b"", np.uint8) for data in sync(together(group)))

    async def request(self, key: str, part: slice = ALL) -> Reply:
        if self._files is not None:
            data = await self._get(key, part)
            return Reply(data, (await asyncio.to_thread(self._files.versions, [key])).get(key))
        if (data := await self._get(key)) is None:
            return Reply(None, None)
        return Reply(data[part], Version(len(data), xxhash.xxh3_128_hexdigest(data)))

    def versions(self, keys: Iterable[str]) -> dict[str, Version]:
        async def hashes() -> dict[str, Version]:
            return {key: found for key in keys if (found := (await self.request(key)).version)}

        if self._files is not None:
            return self._files.versions(keys)
        with reporting("read", self.location):
            return sync(hashes())

    async def _get(self, key: str, part: slice = ALL) -> bytes | None:
        if self._process != os.getpid() and self.location is not None:
            # A copy has connections and open files of its own, which a forked child needs.
            self._store_path = copy.deepcopy(self._store_path)
            self._process = os.getpid()
        data = await (self._store_path / key).get(byte_range=_byte_request(part))
        return None if data is None else data.to_bytes()


class SourceStore(Store):
    """A read-only zarr store of some files, to be read by `select`."""

    supports_writes = False
    supports_deletes = False
    supports_listing = False

    def __init__(self, files: Source) -> None:
        super().__init__(read_only=True)
        self._files = files

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        data, version = await self._files.request(key, _slice(byte_range))
        _READ_LOG.get().append((key, version))
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return (await self._files.request(key)).data is not None

    async def set(self, key: str, value: Buffer) -> None:
        raise NotImplementedError

    async def delete(self, key: str) -> None:
        raise NotImplementedError

    def list(self) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError


def _slice(request: ByteRequest | None) -> slice:
    if request is None:
        return ALL
    if isinstance(request, RangeByteRequest):
        return slice(request.start, request.end)
    if isinstance(request, OffsetByteRequest):
        return slice(request.offset, None)
    return slice(-request.suffix, None)


def _byte_request(part: slice) -> ByteRequest | None:
    if part == ALL:
        return None
    if part.start < 0:
        return SuffixByteRequest(-part.start)
    if part.stop is None:
        return OffsetByteRequest(part.start)
    return RangeByteRequest(part.start, part.stop)
