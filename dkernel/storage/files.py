"""The files under a location, by key: what reading and writing need from a disk or a server."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dkernel.errors import InputError, StoreError
from dkernel.storage.location import Location

# A key, and the bytes from start up to stop. The key "" is the location itself.
Range = tuple[str, int, int]
# Raises if the job has lost the right to write.
Guard = Callable[[], None]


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

    def document(self, key: str) -> dict[str, Any] | None:
        """A JSON object; None if the file is absent, and empty if it is not one."""
        if (data := self.get(key)) is None:
            return None
        try:
            document = json.loads(data)
        except ValueError:
            return {}
        return document if isinstance(document, dict) else {}


class Files(Source):
    """Files that can also be listed and changed.

    A change names its ``job`` and takes a ``guard``. It takes effect whole or not at all, and
    never replaces what a later job wrote, however long it was delayed.
    """

    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location

    @staticmethod
    def at(location: Location) -> Files:
        """The files on a disk or on a server, as the location says."""
        from dkernel.storage.local import LocalFiles
        from dkernel.storage.remote import RemoteFiles

        return LocalFiles(location) if location.is_local else RemoteFiles(location)

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """The size of every file."""

    @abstractmethod
    def is_empty(self) -> bool:
        """Whether the location is absent, or a folder with nothing in it."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write a file unless it exists, and say whether it was written."""

    @abstractmethod
    def put(self, key: str, pieces: Iterable[Any], job: str, guard: Guard) -> None:
        """Write a file from buffers, each valid until the next."""

    @abstractmethod
    def delete(self, keys: list[str], job: str, guard: Guard) -> None:
        """Remove files, which need not exist."""

    @abstractmethod
    def admit(self, job: str) -> None:
        """Prepare for a job's changes."""

    @abstractmethod
    def exclude_others(self, job: str, guard: Guard) -> bool:
        """Stop the changes that other jobs have under way, and say whether that is certain."""

    @abstractmethod
    def dismiss(self, job: str) -> None:
        """Undo `admit`."""
