"""BLAS beside dask: without the GIL, and on one thread, whatever the number of cores."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_holders = 0
_previous: list[int] = []


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own, which must be loaded by now
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def routine(name: str, itemsize: int, arity: int) -> Any:
    """A function such as "trmm", of pointers. SciPy's Python wrappers would hold the GIL."""
    from numba.extending import get_cython_function_address

    name = ("s" if itemsize == 4 else "d") + name
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(address)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first to enter sets it and the last lifts it."""
    global _holders
    with _lock:
        if not _holders:
            _previous[:] = [library.num_threads for library in _libraries()]
            for library in _libraries():
                library.set_num_threads(1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                for library, count in zip(_libraries(), _previous, strict=True):
                    library.set_num_threads(count)
