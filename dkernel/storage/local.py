"""Files on a disk.

Every change is a rename into or out of the job's own folder. A later job takes that folder away,
so that the earlier job's renames fail, even one that had already passed its guard.
"""

from __future__ import annotations

import os
import shutil
import signal
import stat
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np

from dkernel.storage.files import (
    ALL,
    Buffer,
    Files,
    Guard,
    Range,
    ReadLog,
    Reply,
    Version,
    reporting,
)

_JOB_FOLDER = ".dkernel-job-"
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
# Nanoseconds within which two writes can get the same time: a tick of the system's clock at 100 Hz,
# or FAT's step on a disk that keeps whole seconds.
_TICK = 12_000_000
_COARSE_TICK = 2_000_000_000


def _version(status: os.stat_result) -> Version:
    return Version(status.st_size, str(status.st_mtime_ns), (status.st_ino, status.st_ctime_ns))


def _wait_for_tick(changed: int) -> None:
    """Wait until a write would get a later time than `changed`. git calls such files racy."""
    tick = _TICK if changed % 1_000_000_000 else _COARSE_TICK
    age = time.time_ns() - changed
    if abs(age) < tick:
        time.sleep((tick - age) / 1e9)


def _may_have_writers(descriptor: int) -> bool:
    """Linux grants a read lease only while no process has the file open or mapped for writing."""
    if sys.platform != "linux":
        return True
    import fcntl

    try:
        # Were a writer to come meanwhile, the default signal would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError:
        return True
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _holds_no_file(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return path.is_dir() and not path.is_symlink() and all(map(_holds_no_file, path.iterdir()))
    return True


class LocalFiles(Files):
    """The files in a folder."""

    # Small enough to be checked and copied while still in the CPU's cache, and large enough
    # for google_crc32c to release the GIL.
    batch_bytes = 1 << 20
    gap_bytes = 1 << 15

    def get(self, key: str) -> bytes | None:
        with reporting("read", self.location), suppress(*_ABSENT):
            return self._path(key).read_bytes()
        return None

    def fetch(self, ranges: Iterable[Range], log: ReadLog | None = None) -> Iterator[np.ndarray]:
        buffer = np.empty(0, np.uint8)
        with reporting("read", self.location):
            for key, parts in groupby(ranges, lambda part: part[0]):
                try:
                    file = self._path(key).open("rb", buffering=0)
                except _ABSENT:
                    if log is not None:
                        log.append((key, None))
                    yield from (buffer[:0] for _ in parts)
                    continue
                with file:
                    for _, start, stop in parts:
                        size = stop - start
                        filled = 0
                        if size > len(buffer):
                            buffer = np.empty(size, np.uint8)
                        file.seek(start)
                        while filled < size and (count := file.readinto(buffer[filled:size].data)):
                            filled += count
                        yield buffer[:filled]
                    if log is not None:  # Last, because a write sets the time before the bytes.
                        log.append((key, _version(os.fstat(file.fileno()))))

    async def request(self, key: str, part: slice = ALL) -> Reply:
        import asyncio

        return await asyncio.to_thread(self._read, key, part)

    def _read(self, key: str, part: slice) -> Reply:
        # Unbuffered, because each call to the system hands the GIL to another of zarr's threads.
        with suppress(*_ABSENT), open(f"{self.location.address}/{key}", "rb", buffering=0) as file:
            if (part.start or 0) < 0:
                file.seek(max(0, file.seek(0, os.SEEK_END) + part.start))
            elif part.start:
                file.seek(part.start)
            data = file.readall() if part.stop is None else file.read(part.stop - part.start)
            return Reply(data, _version(os.fstat(file.fileno())))
        return Reply(None, None)

    def versions(self, keys: Iterable[str]) -> dict[str, Version]:
        found = {}
        changed = 0
        with reporting("read", self.location):
            for key in keys:
                try:
                    status = os.stat(f"{self.location.address}/{key}".rstrip("/"))
                except _ABSENT:
                    continue
                if stat.S_ISREG(status.st_mode):
                    found[key] = _version(status)
                    changed = max(changed, status.st_ctime_ns)
        _wait_for_tick(changed)
        return found

    def flush_mappings(self, key: str) -> None:
        """Make the next write through any memory map of a file change the file's version.

        Only a write to a clean page sets the time, so the pages that are dirty are written back.
        """
        with suppress(OSError), self._path(key).open("rb") as file:
            if _may_have_writers(file.fileno()):
                os.fsync(file.fileno())

    def children(self) -> list[str]:
        with reporting("read", self.location):
            return [path.name for path in self._path("").iterdir() if path.is_dir()]

    def sizes(self) -> dict[str, int]:
        root = self._path("")
        sizes = {}
        with reporting("read", self.location):
            for folder, _, names in os.walk(root):
                prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
                for name in names:
                    with suppress(FileNotFoundError):
                        sizes[prefix + name] = os.stat(os.path.join(folder, name)).st_size
        return sizes

    def is_empty(self) -> bool:
        root = self._path("")
        with reporting("read", self.location):
            if not root.is_dir():
                return not root.exists()
            # A task that outlives its failed job can leave a chunk's folder, but never a file.
            entries = (path for path in root.iterdir() if not path.name.startswith(_JOB_FOLDER))
            return all(map(_holds_no_file, entries))

    def create(self, key: str, data: bytes) -> bool:
        with reporting("write", self.location):
            self._path("").mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), self._path(key).open("xb") as file:
                file.write(data)
                return True
        return False

    def put(self, key: str, pieces: Iterable[Buffer], job: str, guard: Guard) -> None:
        guard()
        draft = self._folder(job) / uuid.uuid4().hex
        target = self._path(key)
        with reporting("write", self.location):
            try:
                with draft.open("wb") as file:
                    file.writelines(pieces)  # type: ignore[arg-type]  # Arrays are buffers.
                target.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(target)
            except FileNotFoundError:
                guard()
                raise
            finally:
                draft.unlink(missing_ok=True)

    def delete(self, keys: list[str], job: str, guard: Guard) -> None:
        guard()
        discarded = self._folder(job) / uuid.uuid4().hex
        with reporting("write", self.location):
            for key in keys:
                with suppress(FileNotFoundError):
                    self._path(key).replace(discarded)
                    discarded.unlink()
            folders = {folder for key in keys for folder in Path(key).parents[:-1]}
            for folder in sorted(folders, reverse=True):
                with suppress(OSError):  # It is not empty.
                    self._path(str(folder)).rmdir()

    def admit(self, job: str) -> None:
        with reporting("write", self.location):
            self._folder(job).mkdir(exist_ok=True)

    def fence(self, job: str, guard: Guard) -> bool:
        with reporting("write", self.location):
            names = [name for name in os.listdir(self._path("")) if name.startswith(_JOB_FOLDER)]
        # Listed before the guard, so a job that comes later is not among them.
        guard()
        for other in {name.removeprefix(_JOB_FOLDER) for name in names} - {job}:
            self.dismiss(other)
        return True

    def dismiss(self, job: str) -> None:
        closed = self._folder(uuid.uuid4().hex)
        with reporting("write", self.location), suppress(FileNotFoundError):
            self._folder(job).rename(closed)
        shutil.rmtree(closed, ignore_errors=True)

    def _path(self, key: str) -> Path:
        return Path(self.location.address, key)

    def _folder(self, job: str) -> Path:
        return self._path(_JOB_FOLDER + job)
