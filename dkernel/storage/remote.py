"""Files behind an fsspec URL.

A server has no rename. On S3 a write notes the key's version, passes its guard, and is then
conditional on that version, so it cannot replace what a later job has written meanwhile.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from dkernel.storage.files import Files, Guard, Range, reporting
from dkernel.storage.location import Location

# botocore's attempts multiply with s3fs's, which it counts twice over for a read. So a request to
# a frozen server ends after 32 s, or 64 s for a read; and none waits for another's connection.
_REQUESTS_AT_ONCE, _S3FS_ATTEMPTS = 64, 2
_S3_CONFIG = {
    "retries": {"total_max_attempts": 2, "mode": "standard"},
    "read_timeout": 8,
    "max_pool_connections": _REQUESTS_AT_ONCE,
}
#: Seconds of an upload, after which the server is asked whether it is still there.
_UPLOAD_PATIENCE = 10
_SINGLE_REQUEST_BYTES = 2 << 30
_DELETIONS_AT_ONCE = 1000
_ROW_OF_CHUNKS = re.compile(r"(.*/c/[0-9]+/)[0-9]+")
_BYTES_AT_ONCE = 32 << 20
_PAST_END = 416  # HTTP's "range not satisfiable".


def filesystem_options(location: Location) -> dict[str, Any]:
    """The user's options, with defaults under which a stopped server is reported promptly."""
    options = dict(location.options)
    if location.is_s3:
        options["config_kwargs"] = {**_S3_CONFIG, **options.get("config_kwargs", {})}
    return options


def prepare(filesystem: Any, location: Location) -> None:
    """What no option sets, on a filesystem that fsspec may have handed out before."""
    if location.is_s3:
        filesystem.retries = _S3FS_ATTEMPTS
    filesystem.invalidate_cache()  # Other processes change these files.


def filesystem(location: Location) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    from fsspec.core import url_to_fs

    system, path = url_to_fs(location.address, **filesystem_options(location))
    prepare(system, location)
    return system, path


class RemoteFiles(Files):
    """The files under a URL."""

    def get(self, key: str) -> bytes | None:
        with reporting("read", self.location), suppress(FileNotFoundError, IsADirectoryError):
            filesystem, path = self._open(key)
            return bytes(filesystem.cat_file(path))
        return None

    def fetch(self, ranges: Iterable[Range]) -> Iterator[np.ndarray]:
        with reporting("read", self.location):
            filesystem, root = self._open("")
            for group in in_groups(ranges):
                keys, starts, stops = map(list, zip(*group, strict=True))
                paths = [_join(root, key) for key in keys]
                replies = filesystem.cat_ranges(paths, starts, stops, on_error="return")
                yield from map(bytes_of, replies, group)

    def sizes(self) -> dict[str, int]:
        with reporting("read", self.location):
            filesystem, root = self._open("")
            found = filesystem.find(root, detail=True)
        # Some servers show a folder as an empty object, even once its files are gone.
        return {
            path[len(root) + 1 :]: entry["size"]
            for path, entry in found.items()
            if entry["type"] == "file" and (entry["size"] or not (path == root or path[-1] == "/"))
        }

    def is_empty(self) -> bool:
        return not self.sizes()

    def create(self, key: str, data: bytes) -> bool:
        with reporting("write", self.location), suppress(FileExistsError):
            filesystem, path = self._open(key)
            filesystem.pipe_file(path, data, mode="create")
            return True
        return False

    def put(self, key: str, pieces: Iterable[Any], job: str, guard: Guard) -> None:
        data = b"".join(bytes(piece) for piece in pieces)
        with reporting("write", self.location):
            filesystem, path = self._open(key)
            if not self.location.is_s3:
                guard()
                filesystem.pipe_file(path, data)
                return
            while True:
                condition = self._unchanged(key)
                guard()
                if (error := self._upload(key, data, condition)) is None:
                    return
                if not isinstance(error, OSError) or self._unchanged(key) == condition:
                    raise error

    def _upload(self, key: str, data: bytes, condition: dict[str, str]) -> BaseException | None:
        """The error, if any. No timeout covers sending, and a slow link must not count as one."""
        from asyncio import run_coroutine_threadsafe
        from concurrent.futures import wait

        filesystem, path = self._open(key)
        sending = filesystem._pipe_file(path, data, chunksize=_SINGLE_REQUEST_BYTES, **condition)
        upload = run_coroutine_threadsafe(sending, filesystem.loop)
        try:
            while not wait([upload], _UPLOAD_PATIENCE).done:
                self._unchanged(key)
            return upload.exception()
        finally:
            upload.cancel()

    def delete(self, keys: list[str], job: str, guard: Guard) -> None:
        guard()
        with reporting("write", self.location):
            filesystem, root = self._open("")
            paths = [_join(root, key) for key in keys]
            # Not fsspec's `rm`, which takes "run[1]" for a pattern and would delete in "run1".
            if not self.location.is_s3:
                for path in paths:
                    with suppress(FileNotFoundError):
                        filesystem.rm_file(path)
                return
            bucket = filesystem.split_path(root)[0]
            names = [filesystem.split_path(path)[1] for path in paths]
            # SeaweedFS keeps an emptied folder "c/0/", and would then refuse a vector's "c/0".
            # In S3, deleting a folder's name never deletes what lies in it.
            folders = {match[1] for name in names if (match := _ROW_OF_CHUNKS.fullmatch(name))}
            objects = [{"Key": name} for name in (*names, *folders)]
            for start in range(0, len(objects), _DELETIONS_AT_ONCE):
                batch = {"Objects": objects[start : start + _DELETIONS_AT_ONCE], "Quiet": True}
                reply = filesystem.call_s3("delete_objects", Bucket=bucket, Delete=batch)
                if errors := [e for e in reply.get("Errors", ()) if e.get("Key") not in folders]:
                    raise OSError(f"{errors[0].get('Code')} on deleting {errors[0].get('Key')}")

    def admit(self, job: str) -> None:
        """A server needs no preparation."""

    def exclude_others(self, job: str, guard: Guard) -> bool:
        guard()
        return False

    def dismiss(self, job: str) -> None:
        """A job leaves nothing of its own on a server."""

    def _unchanged(self, key: str) -> dict[str, str]:
        """The condition of an S3 write that the key is still as it is now."""
        filesystem, path = self._open(key)
        bucket, name, _ = filesystem.split_path(path)
        try:
            return {"IfMatch": filesystem.call_s3("head_object", Bucket=bucket, Key=name)["ETag"]}
        except FileNotFoundError:
            return {"IfNoneMatch": "*"}

    def _open(self, key: str) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        filesystem, root = url_to_fs(self.location.address, **filesystem_options(self.location))
        prepare(filesystem, self.location)
        return filesystem, _join(root, key)


def bytes_of(reply: Any, part: Range) -> np.ndarray:
    """The bytes in the reply to a request; none if the file is absent, or ends before the range."""
    if isinstance(reply, Exception):
        response = getattr(reply.__cause__, "response", None)  # s3fs wraps botocore's error.
        status = getattr(reply, "status", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if status != _PAST_END and not isinstance(reply, FileNotFoundError):
            raise reply
        reply = b""
    if len(reply) > part[2] - part[1]:
        raise OSError("the server does not serve byte ranges, so download the files first")
    return np.frombuffer(reply, np.uint8)


def in_groups(ranges: Iterable[Range]) -> Iterator[list[Range]]:
    """The ranges in groups to request together: enough to hide latency, in bounded memory."""
    group: list[Range] = []
    size = 0
    for part in ranges:
        group.append(part)
        size += part[2] - part[1]
        if size >= _BYTES_AT_ONCE or len(group) == _REQUESTS_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _join(root: str, key: str) -> str:
    path, mark, query = root.partition("?")
    return f"{path}/{key}{mark}{query}" if key else root
