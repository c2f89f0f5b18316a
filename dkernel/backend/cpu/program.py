"""Formulas compiled to machine code, and bound to the arrays that they work on."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from dkernel.backend.compiling import hold_across_forks
from dkernel.backend.cpu import machine
from dkernel.backend.cpu.code import Code, Slots
from dkernel.backend.cpu.tile import Formula, Tile
from dkernel.backend.cpu.vector import Value

#: Emits the body of a function, and returns its result.
Emitter = Callable[[Tile], Value | int]

_ROUTINE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.c_int64] * 3)
_COMPILE_LOCK = threading.Lock()
hold_across_forks(_COMPILE_LOCK)


def emit_update(tile: Tile) -> Value | int:
    return tile.formula.reduction.update(tile)


@cache
def _compile(formula: Formula, emit: Emitter) -> tuple[int, Slots, Any]:
    module = ir.Module()
    slots: Slots = {}
    tile = Tile(module, "tile", slots, formula)
    tile.finish(emit(tile))
    engine = machine.assemble(module)
    return engine.get_function_address("tile"), slots, engine


def bind(formula: Formula, arguments: dict[str, Any], emit: Emitter = emit_update) -> np.ndarray:
    """A function's address followed by its frame, which is what `walk.call` takes.

    The frame holds bare addresses: keep `arguments` alive while it is in use.
    """
    with _COMPILE_LOCK:
        address, slots, _ = _compile(formula, emit)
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


@cache
def _compile_routine(
    emit: Callable[[Code], None], dtype: np.dtype, lanes: int
) -> tuple[int, Slots, Any]:
    module = ir.Module()
    slots: Slots = {}
    code = Code(module, "routine", slots, dtype, lanes)
    emit(code)
    code.finish()
    engine = machine.assemble(module)
    return engine.get_function_address("routine"), slots, engine


def run_routine(
    emit: Callable[[Code], None],
    dtype: np.dtype,
    lanes: int,
    arguments: dict[str, Any],
    parameters: tuple[int, int, int],
) -> None:
    """Call code that is no tile of a walk, without the GIL."""
    with _COMPILE_LOCK:
        address, slots, _ = _compile_routine(emit, dtype, lanes)
    frame = np.array(_frame(slots, arguments), np.int64)
    _ROUTINE(address)(frame.ctypes.data, *parameters)
