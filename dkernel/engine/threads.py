"""The threads that tasks run on when there is no cluster."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

from dkernel.linalg.blas import one_blas_thread

_state = threading.local()
_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def thread_count() -> int:
    """dask's `num_workers`, or else the cores that the affinity mask and the CPU quota allow.

    It is fewer within `limit_threads`.
    """
    import dask
    from dask.system import CPU_COUNT

    count = dask.config.get("num_workers", None) or CPU_COUNT
    limit = _limit.get() or count
    return min(limit, count) if limit > 0 else max(count + 1 + limit, 1)


def thread_limit() -> int | None:
    return _limit.get()


@contextmanager
def limit_threads(limit: int | None) -> Iterator[None]:
    """Share the caller's work among at most so many threads, which other callers do not notice.

    As in joblib, −2 is all but one. None and −1 set no limit.
    """
    limited = limit not in (None, -1)
    token = _limit.set(limit if limited else _limit.get())
    try:
        with one_blas_thread() if limited else nullcontext():
            yield
    finally:
        _limit.reset(token)


def in_pool() -> bool:
    """Whether this is one of the pool's threads, where waiting for the pool could deadlock."""
    return hasattr(_state, "pooled")


@cache
def pool(threads: int) -> Executor:
    """dask's own pool would hang in a forked child, to which its threads do not come along."""
    return ThreadPoolExecutor(threads, "dkernel", setattr, (_state, "pooled", True))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
