"""Files on S3 and on web servers, whose replies name their version, which fsspec would drop."""

from __future__ import annotations

import asyncio
import re
import time
from abc import abstractmethod
from collections.abc import Mapping
from concurrent.futures import wait
from typing import TYPE_CHECKING, Any

from aiohttp import ClientPayloadError, ServerTimeoutError

from dkernel.errors import StoreError
from dkernel.storage.connection import backoff
from dkernel.storage.files import ALL, Guard, Reply, Version
from dkernel.storage.remote import RemoteFiles, coroutine_of

if TYPE_CHECKING:
    from aiohttp import ClientResponse

#: Seconds of an upload, after which the server is asked whether it is still there.
_UPLOAD_PATIENCE = 10
_DELETIONS_AT_ONCE = 1000
_ROW_OF_CHUNKS = re.compile(r"(.*/c/[0-9]+/)[0-9]+")
_PARTIAL = 206
_NOT_FOUND = (404, 410)
_NO_HEAD = (403, 405, 501)  # A URL that is signed for GET gives 403.
_PAST_END = 416


class _CutOff(OSError):
    """A reply that stopped in the middle of its body, when the clients' retries are over."""


class _Server(RemoteFiles):
    versioned_replies = True

    async def _read(self, key: str, part: slice) -> Reply:
        started = time.monotonic()
        attempts = 0
        while True:
            attempts += 1
            try:
                return await self._get(key, part)
            except _CutOff:
                if (delay := backoff(attempts, started)) is None:
                    raise
            await asyncio.sleep(delay)

    @abstractmethod
    async def _get(self, key: str, part: slice) -> Reply:
        """One GET request."""


class S3Files(_Server):
    """The objects under an S3 URL.

    S3 has no rename. A write notes the key's ETag, passes its guard, and is then conditional on
    that ETag, so it cannot replace what a later job has written meanwhile.
    """

    async def _get(self, key: str, part: slice) -> Reply:
        try:
            reply = await self._call_on("get_object", key, **_range_header(part))
        except FileNotFoundError:
            return Reply(None, None)
        except OSError as error:  # s3fs wraps botocore's error.
            cause = getattr(error.__cause__, "response", None) or {}
            if cause.get("ResponseMetadata", {}).get("HTTPStatusCode") != _PAST_END:
                raise
            return Reply(b"", None)
        try:
            data = await reply["Body"].read()
        except Exception as error:
            raise _CutOff(f"{type(error).__name__}: {error}") from error
        finally:
            reply["Body"].close()
        _require_range(part, "ContentRange" in reply, len(data))
        return Reply(data, Version(_whole_size(reply.get("ContentRange"), len(data)), _etag(reply)))

    async def _version(self, key: str) -> Version | None:
        try:
            reply = await self._call_on("head_object", key)
        except FileNotFoundError:
            return None
        return Version(reply["ContentLength"], _etag(reply))

    def _put(self, key: str, data: bytes, guard: Guard) -> None:
        while True:
            condition = self._unchanged(key)
            guard()
            if (error := self._upload(key, data, condition)) is None:
                return
            if not isinstance(error, OSError) or self._unchanged(key) == condition:
                raise error

    def _unchanged(self, key: str) -> dict[str, str]:
        """The condition of a write that the key is still as it is now."""
        version = self.submit(self._version(key)).result()
        return {"IfNoneMatch": "*"} if version is None else {"IfMatch": version.tag}

    def _upload(self, key: str, data: bytes, condition: dict[str, str]) -> BaseException | None:
        """The error, if any. No timeout covers sending, and a slow link must not count as one."""
        upload = self.submit(self._call_on("put_object", key, Body=data, **condition))
        try:
            while not wait([upload], _UPLOAD_PATIENCE).done:
                self._unchanged(key)
            return upload.exception()
        finally:
            upload.cancel()

    def _delete(self, keys: list[str]) -> None:
        system, root = self._open()
        bucket = system.split_path(root)[0]
        names = [system.split_path(self._open(key)[1])[1] for key in keys]
        # SeaweedFS keeps an emptied folder "c/0/", and would then refuse a vector's "c/0".
        # In S3, deleting a folder's name never deletes what lies in it.
        folders = {match[1] for name in names if (match := _ROW_OF_CHUNKS.fullmatch(name))}
        objects = [{"Key": name} for name in (*names, *folders)]
        for start in range(0, len(objects), _DELETIONS_AT_ONCE):
            batch = {"Objects": objects[start : start + _DELETIONS_AT_ONCE], "Quiet": True}
            reply = system.call_s3("delete_objects", Bucket=bucket, Delete=batch)
            for error in reply.get("Errors", ()):
                if error.get("Key") not in folders:
                    raise OSError(f"{error.get('Code')} on deleting {error.get('Key')}")

    async def _call_on(self, operation: str, key: str, **arguments: object) -> dict[str, Any]:
        system, path = self._open(key)
        bucket, name, version_id = system.split_path(path)
        if not name:  # A bucket is no object.
            raise FileNotFoundError(path)
        if version_id:
            arguments["VersionId"] = version_id
        # The blocking `call_s3` could neither read a reply's body nor be cancelled.
        return await coroutine_of(system, "call_s3")(
            operation, Bucket=bucket, Key=name, **arguments
        )


class HttpFiles(_Server):
    """The files under an HTTP URL, which need not have listings."""

    async def _get(self, key: str, part: slice) -> Reply:
        async with await self._send("GET", key, part) as response:
            if response.status in _NOT_FOUND:
                return Reply(None, None)
            if response.status == _PAST_END:
                return Reply(b"", None)
            response.raise_for_status()
            is_partial = response.status == _PARTIAL
            _require_range(part, is_partial, response.content_length or 0)
            try:
                data = await response.read()
            except (ClientPayloadError, ServerTimeoutError) as error:
                raise _CutOff(f"{type(error).__name__}: {error}") from error
            _require_range(part, is_partial, len(data))
            return Reply(data, _version_of(response))

    async def _version(self, key: str) -> Version | None:
        response = await self._send("HEAD", key, ALL)
        if response.status in _NO_HEAD or (response.ok and response.content_length is None):
            response.release()
            response = await self._send("GET", key, slice(0, 1))
        response.release()
        if response.status in _NOT_FOUND:
            return None
        response.raise_for_status()
        # Times are in whole seconds, and many ETags are made from them: until this second is over,
        # a write may leave both as they are (RFC 9110, section 8.8.2.2).
        if response.headers.get("Last-Modified", "") == response.headers.get("Date"):
            await asyncio.sleep(1.02)
        return _version_of(response)

    def children(self) -> list[str]:
        try:
            return super().children()
        except StoreError:  # Servers refuse a listing with all kinds of status.
            return []

    def _listing(self) -> None:
        """An index page, if there is one, has no versions and need not name every file."""

    async def _send(self, method: str, key: str, part: slice) -> ClientResponse:
        system, url = self._open(key)
        options = dict(system.kwargs)
        # Compression would change the size and the ETag.
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
        session = await system.set_session()
        return await session.request(
            method, system.encode_url(url), headers=headers | _range_header(part), **options
        )


def _range_header(part: slice) -> dict[str, str]:
    if part == ALL:
        return {}
    if part.start < 0:
        return {"Range": f"bytes={part.start}"}
    return {"Range": f"bytes={part.start}-{'' if part.stop is None else part.stop - 1}"}


def _require_range(part: slice, is_partial: bool, length: int) -> None:
    """Refuse a whole file in reply to a range, unless the range is all of it."""
    if not is_partial and range(length)[part] != range(length):
        raise OSError("the server does not serve byte ranges, so download the files first")


def _whole_size(content_range: str | None, length: int | None) -> int | None:
    if content_range is None:
        return length
    total = content_range.rpartition("/")[2]
    return int(total) if total.isdigit() else None


def _etag(reply: Mapping[str, Any]) -> str:
    return str(reply.get("ETag", ""))


def _version_of(response: ClientResponse) -> Version:
    headers = response.headers
    size = _whole_size(headers.get("Content-Range"), response.content_length)
    return Version(size, _etag(headers) or headers.get("Last-Modified", ""))
