"""BLAS beside dask: without the GIL, and on one thread, whatever the number of cores."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

_lock = threading.Lock()
_holders = 0
_previous: list[int] = []


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own, which must be loaded by now
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _routine(name: str, arity: int) -> Any:
    from numba.extending import get_cython_function_address

    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(address)


def call_blas(name: str, *arguments: Any) -> None:
    """Run a routine such as "trmm" in place. SciPy's Python wrappers would hold the GIL.

    A matrix stands for its address and its step. It must have contiguous rows, which BLAS takes
    for columns: it sees each matrix transposed. The last argument is the result.
    """
    dtype, pointers = arguments[-1].dtype, list[Any]()
    prefix, number = ("s", ctypes.c_float) if dtype == np.float32 else ("d", ctypes.c_double)
    for each in arguments:
        if isinstance(each, np.ndarray):
            assert each.dtype == dtype and (each.shape[1] == 1 or each.strides[1] == each.itemsize)
            pointers.append(each.ctypes.data)
            each = max(each.strides[0] // each.itemsize, each.shape[1])
        kind = number if isinstance(each, float) else ctypes.c_int
        pointers.append(each if isinstance(each, bytes) else ctypes.byref(kind(each)))
    _routine(prefix + name, len(pointers))(*pointers)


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
