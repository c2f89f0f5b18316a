"""How numba compiles and caches dkernel's scalar code.

All that dkernel uses of numba beyond its public interface is here, and named by a test:
`global_compiler_lock`, the option `_nrt`, and a dispatcher's `compile` and `_cache`.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import locket
import numba
import numpy as np
import platformdirs
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numpy.typing import DTypeLike

# Serial, because dask supplies the parallelism; no fastmath, because it drops NaN checks.
# Nothing calls these from C, and a wrapper for that would add a quarter to the time to compile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_PART = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True, **_OPTIONS}


def hold_across_forks(lock: Any) -> None:
    """Make a fork wait for a lock. A child that inherited it held would wait for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )


hold_across_forks(global_compiler_lock)


@cache
def cache_folder() -> Path | None:
    """A folder named after the shared scalar code, since numba sees changes in one file only."""
    files = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    sources = b"".join(text for text in files if b"inlined" in text)
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("dkernel")
    folder = Path(root, hashlib.sha256(sources).hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def compiled(function: Callable, **options: Any) -> Any:
    """Compile at the first call from Python, and keep the code on disk if there is a place.

    Such functions do not call each other. What they share is `inlined`, and lives in their own
    file or in the back end.
    """
    folder = cache_folder()
    if folder is None:
        return numba.njit(**_OPTIONS, **options)(function)
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS, **options)(function)
    finally:
        numba.config.CACHE_DIR = previous
    compile_unlocked = dispatcher.compile

    def compile_locked(signature: Any) -> Any:
        # The file is locked inside numba's lock, so that no fork inherits it either.
        with global_compiler_lock, ExitStack() as held:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(locket.lock_file(str(folder / f"{function.__name__}.lock")))
            except OSError:
                # Without a lock, two processes can file different code under one name.
                dispatcher._cache.disable()
            return compile_unlocked(signature)

    dispatcher.compile = compile_locked
    return dispatcher


#: `compiled` for a function that allocates nothing, and so is spared counting references to rows.
in_place = partial(compiled, _nrt=False)
#: A part of `compiled` functions. It allocates nothing, so it need not count references.
inlined = numba.njit(**_PART)
#: The same, free to add in any order, so that its sums run on vectors.
inlined_sum = numba.njit(fastmath={"reassoc", "contract"}, **_PART)


@intrinsic
def trailing_zeros(_: object, bits: numba.types.Integer) -> tuple:
    """The place of the lowest bit that is set."""

    def emit(context: object, builder: ir.IRBuilder, signature: object, args: list) -> ir.Value:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return bits(bits), emit


@intrinsic
def popcount(_: object, bits: numba.types.Integer) -> tuple:
    """The number of bits that are set."""

    def emit(context: object, builder: ir.IRBuilder, signature: object, args: list) -> ir.Value:
        return builder.ctpop(args[0])

    return bits(bits), emit


@intrinsic
def exchange(_: object, flags: numba.types.Array, at: object, value: object) -> tuple:
    """Atomically, set an item of an int32 array, and give what it was."""

    def emit(context: Any, builder: ir.IRBuilder, signature: object, args: list) -> ir.Value:
        data = context.make_array(flags)(context, builder, args[0]).data
        return builder.atomic_rmw("xchg", builder.gep(data, [args[1]]), args[2], "acq_rel")

    return numba.int32(flags, numba.int64, numba.int32), emit


@intrinsic
def prefetch(_: object, array: numba.types.Array, at: object) -> tuple:
    """Start to bring an item into the cache. `at` counts through the whole C-order array."""

    def emit(context: Any, builder: ir.IRBuilder, signature: object, args: list) -> ir.Value:
        item = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        word = ir.IntType(32)
        address = builder.bitcast(item, ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", (), kind)
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, and soon; data
        return context.get_dummy_value()

    return numba.void(array, numba.int64), emit


def frozen(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """A read-only C-order view, so that numba compiles one version whatever the user passed."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
