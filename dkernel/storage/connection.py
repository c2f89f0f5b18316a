"""fsspec's file systems, set up to retry a server's passing faults and to give up on a dead one.

The retries are hooks in the HTTP clients, botocore and aiohttp, so they cover every request. The
libraries' own policies do not serve: aiohttp has none, s3fs skips a throttled HEAD, and botocore
counts attempts, not time, from a quota that 64 requests at once soon spend.
"""

from __future__ import annotations

import random
import time
from typing import TYPE_CHECKING, Any

from dkernel.storage.location import Location

if TYPE_CHECKING:
    from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
    from botocore.awsrequest import AWSResponse
    from fsspec import AbstractFileSystem

REQUESTS_AT_ONCE = 64
#: How long one request is retried. s3fs tries twice, and a failing job makes one more request.
RETRY_SECONDS = 15.0
_FIRST_DELAY = 0.1
_LONGEST_DELAY = 2.0
_SILENT_SECONDS = 8
_S3FS_ATTEMPTS = 2
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_S3_CONFIG = {
    "retries": {"total_max_attempts": 1, "mode": "standard"},
    "connect_timeout": _SILENT_SECONDS,
    "read_timeout": _SILENT_SECONDS,
    "max_pool_connections": REQUESTS_AT_ONCE,
}
# Not the module's own generator, whose sequence is the user's.
_JITTER = random.SystemRandom()
# A forked child must not finalize its parent's sessions: they share an epoll instance, so closing
# them there would deafen the parent. These references outlive fsspec's cache, which a fork clears.
_IN_USE: dict[int, AbstractFileSystem] = {}


def filesystem(location: Location) -> tuple[AbstractFileSystem, str]:
    """The fsspec file system of a URL and the path in it, which is never taken for a pattern."""
    from fsspec.core import url_to_fs

    system, path = url_to_fs(location.address, **_options(location))
    if system.async_impl and id(system) not in _IN_USE:
        if location.is_s3 and "retries" not in location.options.get("config_kwargs", {}):
            system.connect().meta.events.register("needs-retry.s3", _retry_s3, unique_id=__name__)
        if location.is_s3:
            system.retries = _S3FS_ATTEMPTS
        _IN_USE[id(system)] = system
    system.invalidate_cache()  # Other processes change these files.
    return system, path


def _options(location: Location) -> dict[str, Any]:
    """The user's options, over defaults under which a stopped server is reported promptly."""
    options = dict(location.options)
    if location.is_s3:
        options["config_kwargs"] = _S3_CONFIG | options.get("config_kwargs", {})
    elif location.is_http:
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=3 * _SILENT_SECONDS)
        defaults = {"timeout": timeout, "middlewares": (_retry_http,)}
        options["client_kwargs"] = defaults | options.get("client_kwargs", {})
    return options


def backoff(attempts: int, started: float) -> float | None:
    """Seconds until the next attempt, by exponential backoff with jitter; None to give up."""
    if time.monotonic() - started >= RETRY_SECONDS:
        return None
    return min(_FIRST_DELAY * 2 ** (attempts - 1), _LONGEST_DELAY) * _JITTER.uniform(0.5, 1)


def _retry_s3(
    attempts: int,
    request_dict: dict[str, Any],
    response: tuple[AWSResponse, object] | None,
    caught_exception: Exception | None,
    **_: object,
) -> float | None:
    """A handler of botocore's "needs-retry" event."""
    from botocore import exceptions

    if response is not None:
        passing = response[0].status_code in _PASSING_STATUSES
    else:
        lost = isinstance(caught_exception, exceptions.ConnectionError | exceptions.HTTPClientError)
        passing = lost and not isinstance(caught_exception, exceptions.SSLError)
    if not passing:
        return None
    sent = time.monotonic()
    if isinstance(caught_exception, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
        sent -= _SILENT_SECONDS
    return backoff(attempts, request_dict["context"].setdefault(__name__, sent))


async def _retry_http(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
    """An aiohttp middleware."""
    import asyncio

    from aiohttp import ClientConnectionError, ClientSSLError

    started = time.monotonic()
    attempts = 0
    while True:
        attempts += 1
        try:
            response = await send(request)
        except ClientConnectionError as error:
            delay = backoff(attempts, started)
            if delay is None or isinstance(error, ClientSSLError):
                raise
        else:
            if response.status not in _PASSING_STATUSES:
                return response
            if (delay := backoff(attempts, started)) is None:
                return response
            response.release()
        await asyncio.sleep(delay)
