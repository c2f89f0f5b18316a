"""The bytes and the text of a user's file: on a disk or at a URL, compressed or not."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import PurePosixPath
from typing import IO, cast

import xxhash

from dkernel.errors import InputError
from dkernel.storage import Location, filesystem, reporting

#: The most characters in a line. It bounds the memory that a small compressed file can ask for.
MAX_LINE = 32_000_000
HEAD_SIZE = 1 << 16
#: The characters within which a quote must close. If it does not, it may just be an inch mark.
_MAX_QUOTED = 1 << 17
DECOMPRESSORS: dict[str, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
#: What fsspec's file systems call the facts that change when a file is written.
_VERSION_KEYS = ("size", "ETag", "etag", "generation", "mtime", "LastModified", "created")


def suffixes(location: Location) -> list[str]:
    return PurePosixPath(str(location).lower()).suffixes or [""]


def is_file(location: Location) -> bool:
    if location.is_local:
        return os.path.isfile(location.address)
    with reporting("read", location):
        system, path = filesystem(location)
        return system.isfile(path)


class InputFile:
    """One version of a file. It may be read many times, and is refused once it has changed."""

    def __init__(self, location: Location, encoding: str | None = None) -> None:
        self.location = location
        self._encoding = encoding
        self._version = self._current_version()

    def __str__(self) -> str:
        return str(self.location)

    def _current_version(self) -> tuple[object, ...]:
        with reporting("read", self.location):
            if self.location.is_local:
                status = os.stat(self.location.address)
                # A copy can keep the size and the modification time, but not the change time.
                return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            system, path = filesystem(self.location)
            system.invalidate_cache(path)
            return tuple(map(system.info(path).get, _VERSION_KEYS))

    def require_unchanged(self) -> None:
        if self._current_version() != self._version:
            raise InputError(
                f"{self} changed while it was being read. Run again once nothing writes to it."
            )

    @contextmanager
    def _open_raw(self) -> Iterator[IO[bytes]]:
        self.require_unchanged()
        try:
            with reporting("read", self.location):
                if self.location.is_local:
                    opener = open
                    path = self.location.address
                else:
                    system, path = filesystem(self.location)
                    opener = system.open
                with opener(path, "rb") as file:
                    yield file
        except Exception:  # A change explains any other fault.
            self.require_unchanged()
            raise
        self.require_unchanged()

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        """The contents, decompressed."""
        decompress = DECOMPRESSORS.get(suffixes(self.location)[-1])
        with self._open_raw() as file:
            yield cast(IO[bytes], decompress(file)) if decompress else file

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """The text, in which every line end is a line feed."""
        with self.open_bytes() as file:
            try:
                text = io.TextIOWrapper(file, self._encoding or "utf-8-sig")
            except LookupError:
                raise InputError(
                    f"There is no encoding {self._encoding!r}. Give one such as cp1252."
                ) from None
            try:
                yield text
            except UnicodeError:
                raise InputError(
                    f"{self} is not {self._encoding or 'UTF-8'} text. Save it as CSV in UTF-8, or "
                    "name its encoding, as in --encoding cp1252 or --encoding utf-16."
                ) from None

    def read_line(self, text: IO[str]) -> str:
        """The rest of the current line of `open_text`."""
        line = text.readline(MAX_LINE + 1)
        if len(line) > MAX_LINE:
            raise InputError(
                f"{self} has a line of more than {MAX_LINE:,} characters. Give a table with a line "
                "for each point, or save the points as .npy."
            )
        return line

    def read_lines(self, text: IO[str], size: int) -> str:
        """The next `size` characters of `open_text`, and the rest of their last line."""
        return text.read(size) + self.read_line(text)

    def read_records(self, text: IO[str], size: int, quote: str = '"') -> str:
        """`read_lines`, and those further lines that close a quoted cell."""
        lines = [self.read_lines(text, size)]
        if quote in lines[0] and lines[0].count(quote) % 2:
            room = _MAX_QUOTED
            while room > 0 and (line := self.read_line(text)):
                lines.append(line)
                room -= len(line)
                if line.count(quote) % 2:
                    break
        return "".join(lines)

    def read_head(self, text: IO[str]) -> str:
        """What a layout is judged from. It has a few rows, even if they are long."""
        head = self.read_records(text, HEAD_SIZE)
        for count in range(8):
            if count < 2 or len(head) < MAX_LINE // 8:
                head += self.read_records(text, 0)
        return head

    def digest(self) -> str:
        """A hash of the bytes."""
        state = xxhash.xxh3_128()
        with self._open_raw() as file:
            while data := file.read(1 << 20):
                state.update(data)
        return state.hexdigest()


class _Copy:
    """A temporary file, which is deleted when nothing needs it."""

    def __init__(self, stream: IO[bytes]) -> None:
        descriptor, self.path = tempfile.mkstemp(prefix="dkernel-")
        weakref.finalize(self, os.unlink, self.path)
        with open(descriptor, "wb") as file:
            shutil.copyfileobj(stream, file, 1 << 20)


class StandardInput(InputFile):
    """It can be read only once, so it is kept in a temporary file."""

    def __init__(self, encoding: str | None = None) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("- stands for standard input, but no table was piped to it. Pipe one.")
        self._copy = _kept(sys.stdin.buffer)
        super().__init__(Location(self._copy.path), encoding)

    def __str__(self) -> str:
        return "standard input"


_kept = lru_cache(maxsize=1)(_Copy)


class DerivedText(InputFile):
    """Text in memory that stands for the contents of a file in another format."""

    def __init__(self, file: InputFile, text: str, name: str) -> None:
        super().__init__(file.location)
        self._data = text.encode()
        self._name = name

    def __str__(self) -> str:
        return self._name

    @contextmanager
    def _open_raw(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self._data)
