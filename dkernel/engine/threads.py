"""The threads that tasks run on when there is no cluster."""

import os
import threading
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache

_state = threading.local()


def thread_count() -> int:
    """dask's `num_workers`, or else the cores that the affinity mask and the CPU quota allow."""
    import dask
    from dask.system import CPU_COUNT

    return dask.config.get("num_workers", None) or CPU_COUNT


def in_pool() -> bool:
    """Whether this is one of the pool's threads, where waiting for the pool could deadlock."""
    return hasattr(_state, "pooled")


@cache
def pool(threads: int) -> Executor:
    """dask's own pool would hang in a forked child, to which its threads do not come along."""
    return ThreadPoolExecutor(threads, "dkernel", setattr, (_state, "pooled", True))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
