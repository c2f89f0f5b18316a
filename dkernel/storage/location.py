"""Where a store is: a place that means the same on every worker, and is safe to print."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dkernel.errors import InputError

# A secret key may hold slashes, so after "user:" everything up to the last "@" is private.
# In Azure's URLs, a name alone before the "@" is the container.
_AZURE = "".join(f"(?<!{scheme}://)" for scheme in ("abfs", "abfss", "az", "wasb", "wasbs"))
_LOGIN = re.compile(rf"(?<=://)(?:[^/@\s]*:\S*|{_AZURE}[^/\s]*)@")
_QUERY = re.compile(r"(://[^?\s]*)\?\S*")
_S3 = ("s3://", "s3a://")
_PUBLIC_OPTIONS = ("endpoint_url", "region_name", "profile")
#: fsspec's keyword arguments, which differ from one file system to the next.
StorageOptions = Mapping[str, Any]


@dataclass(frozen=True, repr=False)
class Location:
    """An absolute path or a URL, with the options that open it.

    ``str`` and ``repr`` leave credentials out. A pickle keeps them, because workers need them.

    Examples
    --------
    >>> from dkernel.storage import Location
    >>> str(Location.of("https://ann:secret@example.org/W.zarr?token=secret"))
    'https://example.org/W.zarr'
    """

    address: str
    options: StorageOptions = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, path: Place, storage_options: StorageOptions | None = None) -> Location:
        """The location of a path, a URL or another location."""
        options = dict(storage_options or {})
        if isinstance(path, Location):
            return cls(path.address, {**path.options, **options})
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Expected a path or a URL, not a {type(path).__name__}.")
        address = re.sub(r"^(file|local)://", "", os.fsdecode(path))
        if not address:
            raise InputError("The path is empty. Give a path or a URL.")
        if "://" not in address:
            return cls(os.path.realpath(os.path.expanduser(address)))
        if address.startswith(_S3):
            if login := _LOGIN.search(address):
                key, _, secret = login[0][:-1].partition(":")
                options = {"key": unquote(key), "secret": unquote(secret), **options}
            address = "s3://" + _LOGIN.sub("", address).partition("://")[2]
        base, mark, query = address.partition("?")
        return cls(base.rstrip("/") + mark + query, options)

    @property
    def is_local(self) -> bool:
        """Whether this is a path on a disk, rather than a URL."""
        return "://" not in self.address

    @property
    def is_s3(self) -> bool:
        """Whether this is in an S3 bucket."""
        return self.address.startswith(_S3)

    @property
    def is_http(self) -> bool:
        """Whether this is on a web server."""
        return self.address.startswith(("http://", "https://"))

    def child(self, key: str) -> Location:
        """The place of a file or a folder inside this one."""
        if self.is_local:
            return Location.of(Path(self.address, key))
        # In a chain such as "zip://X.zarr::s3://bucket/all.zip", the first URL has the path.
        links = re.split(r"::(?=[a-z/])", self.address)
        first = next(at for at, link in enumerate(links) if "://" in link)
        links[first] = join(links[first], key)
        return Location("::".join(links), self.options)

    def overlaps(self, other: Location) -> bool:
        """Whether one of the two places is the other, or lies inside it."""
        if self.is_local and other.is_local:
            return _lies_in(self.address, other.address) or _lies_in(other.address, self.address)
        first, second = (posixpath.normpath(_public(p.address)).rstrip("/") for p in (self, other))
        return f"{first}/".startswith(f"{second}/") or f"{second}/".startswith(f"{first}/")

    def without_credentials(self) -> Location:
        """The same place, for a pickle that will be kept."""
        return Location(str(self), _public_options(self.options))

    def scrub(self, text: str) -> str:
        """Another library's message about this place, with the credentials removed."""
        secrets = [*_secrets(self.options), self.address.partition("?")[2]]
        if login := _LOGIN.search(self.address):
            secrets += login[0][:-1].split(":", 1)
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return _public(text)

    def __str__(self) -> str:
        return _public(self.address)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"


Place = str | os.PathLike[str] | Location


def join(url: str, key: str) -> str:
    """The URL of a key, which goes before the query."""
    base, mark, query = url.partition("?")
    return f"{base}/{key}{mark}{query}" if key else url


def _lies_in(path: str, folder: str) -> bool:
    # By identity too: a disk may ignore case, or be mounted twice.
    exists = os.path.exists(folder)
    return any(
        place == Path(folder) or (exists and os.path.exists(place) and place.samefile(folder))
        for place in (Path(path), *Path(path).parents)
    )


def _public(text: str) -> str:
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def _public_options(options: StorageOptions) -> dict[str, Any]:
    """What says where the server is, or only switches something on."""
    kept: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, Mapping) and (inner := _public_options(value)):
            kept[name] = inner
        elif isinstance(value, bool):
            kept[name] = value
        elif name in _PUBLIC_OPTIONS and isinstance(value, str):
            kept[name] = _public(value)
    return kept


def _secrets(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            if name not in _PUBLIC_OPTIONS:
                yield from _secrets(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(item)
