"""BLAS beside dask: without the GIL, and on one thread, whatever the number of cores."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController


@cache
def _libraries(per_thread: bool) -> list[LibController]:
    import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own, which must be loaded by now

    def limits_each_thread(library: LibController) -> bool:
        return library.internal_api == "mkl" or library.info().get("threading_layer") == "openmp"

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if limits_each_thread(library) == per_thread]


def _set_threads(library: LibController, count: int) -> None:
    """threadpoolctl ignores all threads but the first to set OpenBLAS, until that one lets go."""
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


@cache
def _routine(name: str, arity: int, library: str = "blas") -> Any:
    from numba.extending import get_cython_function_address

    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(address)


def call_blas(name: str, *arguments: Any) -> None:
    """Run a routine such as "trmm" in place. SciPy's Python wrappers would hold the GIL.

    A matrix stands for its address and its step. It must have contiguous rows, which BLAS takes
    for columns: it sees each matrix transposed. The last argument is the result.
    """
    dtype = arguments[-1].dtype
    pointers = list[Any]()
    prefix, number = ("s", ctypes.c_float) if dtype == np.float32 else ("d", ctypes.c_double)
    for each in arguments:
        if isinstance(each, np.ndarray):
            assert each.dtype == dtype and (each.shape[1] == 1 or each.strides[1] == each.itemsize)
            pointers.append(each.ctypes.data)
            each = max(each.strides[0] // each.itemsize, each.shape[1])
        kind = number if isinstance(each, float) else ctypes.c_int
        pointers.append(each if isinstance(each, bytes) else ctypes.byref(kind(each)))
    _routine(prefix + name, len(pointers))(*pointers)


def subtract_product(target: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """target −= left @ right, on one thread and with no array in between."""
    assert target.shape == (len(left), right.shape[1]) and left.shape[1] == len(right)
    if target.size and len(right):
        sizes = *target.shape[::-1], len(right)
        call_blas("gemm", b"N", b"N", *sizes, -1.0, right, left, 1.0, target)


def call_lapack(name: str, matrix: np.ndarray) -> bool:
    """Run "potrf" or "potri" in place, on a float64 lower triangle. True if it succeeds."""
    assert matrix.dtype == np.float64 and matrix.flags.c_contiguous
    size = ctypes.byref(ctypes.c_int(len(matrix)))
    failed = ctypes.c_int()
    _routine("d" + name, 5, "lapack")(b"U", size, matrix.ctypes.data, size, ctypes.byref(failed))
    return not failed.value


class _Limit:
    """One BLAS thread, from when the first holder enters until the last leaves."""

    def __init__(self, per_thread: bool) -> None:
        self.per_thread = per_thread
        self.lock = threading.Lock()
        self.holders = 0
        self.previous: list[tuple[LibController, int]] = []

    def enter(self) -> None:
        with self.lock:
            if not self.holders:
                libraries = _libraries(self.per_thread)
                self.previous = [(library, library.num_threads) for library in libraries]
                for library in libraries:
                    _set_threads(library, 1)
            self.holders += 1

    def leave(self) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.restore()

    def restore(self) -> None:
        for library, count in self.previous:
            if library.num_threads == 1:  # If not, the caller has set another number meanwhile.
                _set_threads(library, count)
        self.previous = []


class _ThreadLimit(_Limit, threading.local):
    """For builds on MKL or OpenMP, in which each thread has a limit of its own."""


_limits = [_Limit(per_thread=False), _ThreadLimit(per_thread=True)]


def _after_fork() -> None:
    """The threads that held the limit did not come along, and will never lift it."""
    _limits[0].restore()
    _limits[0] = _Limit(per_thread=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """dask supplies the parallelism, and the rounding must not depend on the number of cores."""
    shared, own = _limits
    shared.enter()
    own.enter()
    try:
        yield
    finally:
        own.leave()
        shared.leave()
