"""Formulas compiled to machine code, and bound to the arrays that they work on."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir

from dkernel.backend.compiling import hold_across_forks
from dkernel.backend.cpu import machine
from dkernel.backend.cpu.code import Code, Slots
from dkernel.backend.cpu.code_cache import machine_code
from dkernel.backend.cpu.tile import Formula, Tile
from dkernel.backend.cpu.vector import Value

#: Emits the body of a function, and returns its result.
Emitter = Callable[[Tile], Value | int]

_ENTRY = "entry"
_SCALARS = "integer", "number"
_ROUTINE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.c_int64] * 3)
_COMPILE_LOCK = threading.Lock()
hold_across_forks(_COMPILE_LOCK)


def emit_update(tile: Tile) -> Value | int:
    return tile.formula.reduction.update(tile)


def _trace_tile(formula: Formula, emit: Emitter, module: ir.Module, slots: Slots) -> None:
    tile = Tile(module, _ENTRY, slots, formula)
    tile.finish(emit(tile))


def _trace_routine(
    emit: Callable[[Code], None], dtype: np.dtype, lanes: int, module: ir.Module, slots: Slots
) -> None:
    code = Code(module, _ENTRY, slots, dtype, lanes)
    emit(code)
    code.finish()


@cache
def _compile(trace: Callable[..., None], *arguments: Hashable) -> tuple[int, Slots, Any]:
    kinds, code = machine_code(partial(trace, *arguments))
    slots = {name: kind if kind in _SCALARS else np.dtype(kind) for name, kind in kinds.items()}
    engine = machine.load(code)
    return engine.get_function_address(_ENTRY), slots, engine


def bind(formula: Formula, arguments: dict[str, Any], emit: Emitter = emit_update) -> np.ndarray:
    """A function's address followed by its frame, which is what `walk.call` takes.

    The frame holds bare addresses: keep `arguments` alive while it is in use.
    """
    with _COMPILE_LOCK:
        address, slots, _ = _compile(_trace_tile, formula, emit)
    return np.array([address, *_frame(slots, arguments)], np.int64)


def _frame(slots: Slots, arguments: dict[str, Any]) -> list[int]:
    """Each argument as 64 bits, in the order of the slots."""
    frame = []
    for name, kind in slots.items():
        value = arguments[name]
        if isinstance(kind, np.dtype):
            assert value.dtype == kind and value.flags.c_contiguous, name
            value = value.ctypes.data
        elif kind == "number":
            (value,) = struct.unpack("q", struct.pack("d", value))
        frame.append(value)
    return frame


def run_routine(
    emit: Callable[[Code], None],
    dtype: np.dtype,
    lanes: int,
    arguments: dict[str, Any],
    parameters: tuple[int, int, int],
) -> None:
    """Call code that is no tile of a walk, without the GIL."""
    with _COMPILE_LOCK:
        address, slots, _ = _compile(_trace_routine, emit, dtype, lanes)
    frame = np.array(_frame(slots, arguments), np.int64)
    _ROUTINE(address)(frame.ctypes.data, *parameters)
