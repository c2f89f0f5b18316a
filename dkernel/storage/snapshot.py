"""Holding a reader to the state that another program's files had when they were opened.

A snapshot is the version of each file. Every read compares the versions that it met, which come
with the bytes at next to no cost. A pickle holds only a digest: another process looks at the files
once, compares the digest, and keeps their versions for its later tasks.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import xxhash

from dkernel.errors import StoreError
from dkernel.storage.files import Range, ReadLog, Source, Version, replaced, unreachable

T = TypeVar("T")
Versions = dict[str, Version]

# On a disk, so few bytes are hashed in about a millisecond, and then any copy of them is accepted.
_HASHED_BYTES = 4 << 20
_HASHED_FILES = 256
# Of more, some samples tell apart files that an archive gave the same size and time.
_SAMPLES = 16
_SAMPLE_BYTES = 4096
_PATIENCE_SECONDS = 20
_REMEMBERED = 64
_KNOWN: dict[tuple[str, bytes], Versions] = {}
# By process, because a forked child inherits a lock as it is, but not the thread that holds it.
_LOCKS: dict[tuple[int, str], threading.Lock] = {}


class Snapshot:
    """The state of some files now.

    `keys` is small when pickled, and can be iterated again and again. Its first file must exist.
    """

    def __init__(self, files: Source, keys: Iterable[str]) -> None:
        self._keys = keys
        self._anchor = next(iter(keys))
        versions = self._look(files)
        self._digest = _digest(files, versions)
        self._versions: Versions | None = None
        self._adopt(files, versions)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_versions": None}

    def read(self, files: Source, action: Callable[[ReadLog], T]) -> T:
        """The result of a read that logs the files that it meets, if they are still the same."""
        expected = self._expected(files)
        log: ReadLog = []
        try:
            result = action(log)
        except StoreError:
            if any(version != expected.get(key) for key, version in log):
                self.verify(files)  # The change is the cause.
            raise
        if any(version is None for _, version in log):
            # An absent chunk holds the fill value, unless the whole store is absent.
            log.append((self._anchor, files.versions([self._anchor]).get(self._anchor)))
        if all(version == expected.get(key) for key, version in log):
            return result
        # A copy has other versions and the same digest. Read again between two looks at it.
        self.verify(files)
        result = action([])
        self.verify(files)
        return result

    def verify(self, files: Source) -> Versions:
        """Look at all the files, and raise unless they hold what they did."""
        versions = self._look(files)
        if _digest(files, versions) != self._digest:
            raise replaced(files.place)
        self._adopt(files, versions)
        return versions

    def _look(self, files: Source) -> Versions:
        versions = files.versions(self._keys)
        if self._anchor not in versions:
            raise unreachable(files.place)
        return versions

    def _expected(self, files: Source) -> Versions:
        if self._versions is None:
            with in_turn(__name__):
                self._versions = _KNOWN.get((files.place, self._digest)) or self.verify(files)
        return self._versions

    def _adopt(self, files: Source, versions: Versions) -> None:
        self._versions = _KNOWN[files.place, self._digest] = versions
        for oldest in list(_KNOWN)[:-_REMEMBERED]:
            _KNOWN.pop(oldest, None)


@contextmanager
def in_turn(name: str) -> Iterator[None]:
    """Let one thread do what others then need not. They do not queue up behind a dead server."""
    lock = _LOCKS.setdefault((os.getpid(), name), threading.Lock())
    acquired = lock.acquire(timeout=_PATIENCE_SECONDS)
    try:
        yield
    finally:
        if acquired:
            lock.release()


def _digest(files: Source, versions: Versions) -> bytes:
    """A hash of all that a faithful copy of the files would keep."""
    sizes = {key: version.size or 0 for key, version in versions.items()}
    state = xxhash.xxh3_128(repr(sizes).encode())
    on_disk = all(version.inode for version in versions.values())
    ranges: list[Range] = []
    if on_disk and len(sizes) <= _HASHED_FILES and sum(sizes.values()) <= _HASHED_BYTES:
        ranges = [(key, 0, size) for key, size in sizes.items()]
    else:
        state.update(repr([version.tag for version in versions.values()]).encode())
        if on_disk:
            ranges = _samples(sizes)
    for data in files.backing.fetch(ranges):
        state.update(data.data)
    return state.digest()


def _samples(sizes: dict[str, int]) -> list[Range]:
    keys = list(sizes)
    ranges = []
    for number in range(_SAMPLES):
        key = keys[number * len(keys) // _SAMPLES]
        start = number * sizes[key] // _SAMPLES
        ranges.append((key, start, min(start + _SAMPLE_BYTES, sizes[key])))
    return ranges
