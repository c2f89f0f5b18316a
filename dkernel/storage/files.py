"""The files under a location, by key: what reading and writing need from a disk or a server."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from dkernel.errors import InputError, StoreError
from dkernel.storage.location import Location

#: A key, and the bytes from start up to stop. The key "" is the location itself.
Range = tuple[str, int, int]
#: Raises if the job has lost the right to write.
Guard = Callable[[], None]
#: A JSON object.
Document = dict[str, Any]
Buffer = bytes | np.ndarray
ALL = slice(None)


class Version(NamedTuple):
    """One state of a file.

    `tag` changes with the bytes and survives a faithful copy: an ETag, or a modification time.
    `inode` changes with a copy too, and cannot be set back: the inode's number and change time.
    """

    size: int | None
    tag: str
    inode: tuple[int, int] | None = None


class Reply(NamedTuple):
    """Bytes of a file, and the version that they came from. Both are None if it is absent."""

    data: bytes | None
    version: Version | None


#: Each file that a read touched, with the version that it had.
ReadLog = list[tuple[str, Version | None]]


@contextmanager
def reporting(action: str, location: Location | None) -> Iterator[None]:
    """Turn whatever a disk, a server or a codec raises into a StoreError free of credentials."""
    try:
        yield
    except (StoreError, InputError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".rstrip(".")
        if location is None:
            raise StoreError(f"Cannot {action} the zarr array ({cause}).") from error
        check = "permissions" if location.is_local else "the server and storage_options"
        remedy = f"Check the path and {check}, and that its files are whole."
        if action == "write":
            remedy = f"Check free space and {check}, then run again: finished chunks are kept."
        message = f"Cannot {action} {location} ({location.scrub(cause)}). {remedy}"
        # The original error may quote a URL or a key, so it stays out of the traceback.
        raise StoreError(message) from None


def unreachable(place: str) -> StoreError:
    """The error for an array that could be opened, but cannot be found by its reader."""
    return StoreError(
        f"This process cannot see {place}. Either it was moved or removed, or this is a worker "
        "that does not share the client's disk: keep the data on a shared disk or in an object "
        "store."
    )


def replaced(place: str) -> StoreError:
    """The error for an array that is no longer the one that was opened."""
    return StoreError(f"{place} was changed or replaced after it was opened. Open it again.")


def parse_document(data: bytes | None) -> Document | None:
    """The JSON object in a file; None if the file is absent, and empty if it holds none."""
    if data is None:
        return None
    try:
        document = json.loads(data)
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


class Source(ABC):
    """Files that can be read."""

    location: Location | None
    # The bytes to ask for at once, and the gap that costs less to read through than to skip.
    batch_bytes = 16 << 20
    gap_bytes = 1 << 20

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """A whole file, or None if there is none."""

    @abstractmethod
    def fetch(self, ranges: Iterable[Range]) -> Iterator[np.ndarray]:
        """The bytes of each range, valid until the next; fewer if the file is short or absent."""

    @abstractmethod
    async def request(self, key: str, part: slice = ALL) -> Reply:
        """Some bytes of a file, for zarr to decode. A negative start counts from the end."""

    @abstractmethod
    def versions(self, keys: Iterable[str]) -> dict[str, Version]:
        """The version of each of these files that exists. Any later write gives another."""

    def sizes_of(self, keys: Iterable[str]) -> dict[str, int]:
        """The size of each of these files that exists, even where files cannot be listed."""
        return {key: version.size or 0 for key, version in self.versions(keys).items()}

    def document(self, key: str) -> Document | None:
        """A JSON object; None if the file is absent, and empty if it is not one."""
        return parse_document(self.get(key))

    @property
    def backing(self) -> Source:
        """The files as they are kept, beneath whatever store the caller reads them through."""
        return self

    @property
    def place(self) -> str:
        """The files' name in messages."""
        return str(self.location or "the zarr array")


class Files(Source):
    """Files that can also be listed and changed.

    A change names its ``job`` and takes a ``guard``. It takes effect whole or not at all, and
    never replaces what a later job wrote, however long it was delayed.
    """

    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location

    @abstractmethod
    def fetch(self, ranges: Iterable[Range], log: ReadLog | None = None) -> Iterator[np.ndarray]:
        """As `Source.fetch`. Once exhausted, it has added the files' versions to `log`."""

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """The size of every file."""

    @abstractmethod
    def children(self) -> list[str]:
        """The names of the folders directly inside; none if they cannot be listed."""

    def is_empty(self) -> bool:
        """Whether the location is absent, or a folder with nothing in it."""
        return not self.sizes()

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write a file unless it exists, and say whether it was written."""

    @abstractmethod
    def put(self, key: str, pieces: Iterable[Buffer], job: str, guard: Guard) -> None:
        """Write a file from buffers, each valid until the next."""

    @abstractmethod
    def delete(self, keys: list[str], job: str, guard: Guard) -> None:
        """Remove files, which need not exist."""

    def admit(self, job: str) -> None:
        """Prepare for a job's changes. A server needs no preparation."""

    def dismiss(self, job: str) -> None:
        """Undo `admit`."""

    def fence(self, job: str, guard: Guard) -> bool:
        """Stop the changes that other jobs have under way, and say whether that is certain."""
        guard()
        return False
