"""Files behind any fsspec URL. Reads are coroutines on fsspec's event loop, many at a time."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dkernel.storage.connection import REQUESTS_AT_ONCE, filesystem
from dkernel.storage.files import (
    ALL,
    Buffer,
    Files,
    Guard,
    Range,
    ReadLog,
    Reply,
    Version,
    replaced,
    reporting,
)
from dkernel.storage.location import Location, join

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

T = TypeVar("T")
_BYTES_AT_ONCE = 32 << 20
# Up to so many files cost less to ask for one by one than to list, with whatever lies beside them.
_FEW_FILES = 16
# What fsspec's file systems call a file's version, the most telling first.
_TAGS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "modify", "updated")


class RemoteFiles(Files):
    """The files under a URL. A write checks its guard just before it is sent."""

    #: Whether the reply to a read says which version it is from. If not, that is a second request.
    versioned_replies = False

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._connections: dict[int, tuple[AbstractFileSystem, str]] = {}

    def __reduce__(self) -> tuple[type[RemoteFiles], tuple[Location]]:
        return type(self), (self.location,)

    def get(self, key: str) -> bytes | None:
        with reporting("read", self.location):
            return self.submit(self._read(key, ALL)).result().data

    def fetch(self, ranges: Iterable[Range], log: ReadLog | None = None) -> Iterator[np.ndarray]:
        seen: dict[str, Version | None] = {}
        with reporting("read", self.location):
            for group in in_groups(ranges):
                replies = self._gather(self._read(key, slice(*span)) for key, *span in group)
                for (key, _, _), reply in zip(group, replies, strict=True):
                    # Each range is a request of its own, and a writer may come between two.
                    first = seen[key] = seen.get(key) or reply.version
                    if reply.version not in (None, first):
                        raise replaced(self.place)
                    yield np.frombuffer(reply.data or b"", np.uint8)
        if log is not None:
            found = seen if self.versioned_replies else self.versions(seen)
            log.extend((key, found.get(key)) for key in seen)

    async def request(self, key: str, part: slice = ALL) -> Reply:
        reply = await self._read(key, part)
        if self.versioned_replies or reply.data is None:
            return reply
        return Reply(reply.data, await self._version(key))

    def versions(self, keys: Iterable[str]) -> dict[str, Version]:
        keys = list(keys)
        with reporting("read", self.location):
            listed = self._listing() if len(keys) > _FEW_FILES else None
            if listed is not None:
                return {key: listed[key] for key in keys if key in listed}
            self._open()[0].invalidate_cache()
            found: list[Version | None] = []
            for start in range(0, len(keys), REQUESTS_AT_ONCE):
                found += self._gather(map(self._version, keys[start : start + REQUESTS_AT_ONCE]))
        return {key: each for key, each in zip(keys, found, strict=True) if each is not None}

    def sizes(self) -> dict[str, int]:
        with reporting("read", self.location):
            return {key: version.size or 0 for key, version in self._find().items()}

    def children(self) -> list[str]:
        with reporting("read", self.location), suppress(FileNotFoundError, PermissionError):
            system, root = self._open()
            system.invalidate_cache()
            folders = [each for each in system.ls(root, detail=True) if each["type"] != "file"]
            return [each["name"].rstrip("/").rpartition("/")[2] for each in folders]
        return []

    def create(self, key: str, data: bytes) -> bool:
        with reporting("write", self.location), suppress(FileExistsError):
            system, path = self._open(key)
            system.pipe_file(path, data, mode="create")
            return True
        return False

    def put(self, key: str, pieces: Iterable[Buffer], job: str, guard: Guard) -> None:
        data = b"".join(bytes(piece) for piece in pieces)
        with reporting("write", self.location):
            self._put(key, data, guard)

    def delete(self, keys: list[str], job: str, guard: Guard) -> None:
        guard()
        with reporting("write", self.location):
            self._delete(keys)

    async def _read(self, key: str, part: slice) -> Reply:
        try:
            data = await self._call_on_file("cat_file", key, start=part.start, end=part.stop)
        except (FileNotFoundError, IsADirectoryError):
            return Reply(None, None)
        return Reply(bytes(data), None)

    async def _version(self, key: str) -> Version | None:
        try:
            entry = await self._call_on_file("info", key)
        except FileNotFoundError:
            return None
        return self._version_in(entry) if entry["type"] == "file" else None

    def _version_in(self, entry: Mapping[str, Any]) -> Version:
        tag = next((entry[name] for name in _TAGS if entry.get(name)), "")
        if not tag and entry.get("created"):  # which stays when a file is overwritten in place
            tag = entry["created"]
            system = self._open()[0]
            with suppress(NotImplementedError, FileNotFoundError):
                tag = tag if system.async_impl else system.modified(entry["name"])
        return Version(entry["size"], str(tag.timestamp() if isinstance(tag, datetime) else tag))

    def _listing(self) -> dict[str, Version] | None:
        """The version of every file, or None if they cannot be listed."""
        try:
            return self._find() or None
        except (PermissionError, NotImplementedError):
            return None

    def _find(self) -> dict[str, Version]:
        system, root = self._open()
        system.invalidate_cache()
        # Some servers show a folder as an empty object, even once its files are gone.
        return {
            path[len(root) + 1 :]: self._version_in(entry)
            for path, entry in system.find(root, detail=True).items()
            if entry["type"] == "file" and (entry["size"] or not (path == root or path[-1] == "/"))
        }

    def _put(self, key: str, data: bytes, guard: Guard) -> None:
        system, path = self._open(key)
        guard()
        system.pipe_file(path, data)

    def _delete(self, keys: list[str]) -> None:
        # Not fsspec's `rm`, which takes "run[1]" for a pattern and would delete in "run1".
        for system, path in map(self._open, keys):
            with suppress(FileNotFoundError):
                system.rm_file(path)

    def _open(self, key: str = "") -> tuple[AbstractFileSystem, str]:
        """The file system, and a key's path in it. A forked child makes its own connections."""
        system, root = self._connections.get(os.getpid()) or filesystem(self.location)
        if system.async_impl:  # fsspec keeps the others thread by thread.
            self._connections[os.getpid()] = (system, root)
        return system, join(root, key)

    async def _call_on_file(self, method: str, key: str, **keywords: object) -> Any:
        """A method of the file system, in a thread unless it has a coroutine."""

        def call() -> object:
            system, path = self._open(key)
            return getattr(system, method)(path, **keywords)

        if os.getpid() not in self._connections:
            return await asyncio.to_thread(call)
        system, path = self._open(key)
        return await coroutine_of(system, method)(path, **keywords)

    def submit(self, coroutine: Coroutine[None, None, T]) -> Future[T]:
        """Start a coroutine on the file system's event loop, where `request` must be awaited."""
        from fsspec.asyn import get_loop

        try:
            system, _ = self._open()  # Connecting blocks, so it must not happen on the loop.
        except BaseException:
            coroutine.close()
            raise
        return asyncio.run_coroutine_threadsafe(coroutine, getattr(system, "loop", get_loop()))

    def _gather(self, coroutines: Iterable[Coroutine[None, None, T]]) -> list[T]:
        async def together() -> list[T]:
            return await asyncio.gather(*coroutines)

        return self.submit(together()).result()


def coroutine_of(system: AbstractFileSystem, method: str) -> Callable[..., Awaitable[Any]]:
    """The coroutine behind a blocking method, which fsspec names with a leading underscore."""
    return getattr(system, f"_{method}")


def in_groups(ranges: Iterable[Range]) -> Iterator[list[Range]]:
    """The ranges in groups to request together: enough to hide latency, in bounded memory."""
    group: list[Range] = []
    size = 0
    for key, start, stop in ranges:
        group.append((key, start, stop))
        size += stop - start
        if size >= _BYTES_AT_ONCE or len(group) == REQUESTS_AT_ONCE:
            yield group
            group = []
            size = 0
    if group:
        yield group
