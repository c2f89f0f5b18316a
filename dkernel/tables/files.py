"""The bytes of a user's file, on a disk or at a URL, gzipped or not."""

import gzip
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

from dkernel.errors import InputError
from dkernel.storage import Location
from dkernel.storage.files import reporting


def suffixes(location: Location) -> list[str]:
    return PurePosixPath(str(location).lower()).suffixes or [""]


def filesystem(location: Location) -> tuple[Any, str]:
    """The fsspec file system of a URL and the path in it, which is never taken for a pattern."""
    from fsspec.core import url_to_fs

    from dkernel.storage.remote import filesystem_options

    return url_to_fs(location.address, **filesystem_options(location))


def is_file(location: Location) -> bool:
    if location.is_local:
        return os.path.isfile(location.address)
    with reporting("read", location):
        system, path = filesystem(location)
        return system.isfile(path)


@contextmanager
def raw_bytes(location: Location) -> Iterator[IO[bytes]]:
    with reporting("read", location):
        if location.is_local:
            opener, path = open, location.address
        else:
            system, path = filesystem(location)
            opener = system.open
        with opener(path, "rb") as file:
            yield file


@contextmanager
def open_bytes(location: Location) -> Iterator[Any]:
    with raw_bytes(location) as file:
        yield gzip.GzipFile(fileobj=file) if suffixes(location)[-1] == ".gz" else file


@contextmanager
def open_text(location: Location, encoding: str | None) -> Iterator[IO[str]]:
    with open_bytes(location) as file:
        try:
            text = io.TextIOWrapper(file, encoding or "utf-8-sig")
        except LookupError:
            raise InputError(
                f"There is no encoding {encoding!r}. Give one such as cp1252."
            ) from None
        try:
            yield text
        except UnicodeError:
            raise InputError(
                f"{location} is not {encoding or 'UTF-8'} text. Save it as CSV in UTF-8, or name "
                "its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None
