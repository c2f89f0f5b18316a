"""A Chebyshev polynomial in a sparse matrix, times a panel of vectors that lie in SIMD lanes."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from llvmlite import ir

from dkernel.backend.cpu import machine
from dkernel.backend.cpu.code import Code, Slots, Variable
from dkernel.backend.cpu.program import COMPILE_LOCK, frame_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The vectors in a panel. A row of it fills a cache line in float32.
PANEL = 16
_LINE = 64
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.c_int64] * 3)


@cache
def _compile(dtype: np.dtype) -> tuple[int, Slots, object]:
    """`steps` of T ← 2 (A − shift) T − T′ on two panels, which change roles after each."""
    module = ir.Module()
    slots: Slots = {}
    code = Code(module, "steps", slots, dtype, PANEL)
    count, steps, _ = code.parameters
    starts = code.array("starts", np.int64)
    columns = code.array("columns", np.int32)
    entries = code.array("entries")
    panels = code.array("panels")
    source = Variable(code.index(0))
    factor = Variable(code.zeros() + 1)  # T₁ = (A − shift) T₀
    for _ in code.loop(0, steps):
        target = count * PANEL - source.value
        for row in code.loop(0, count):
            total = Variable(0 - code.number("shift") * panels.load(source.value + row * PANEL))
            for at in code.loop(starts.item(row), starts.item(row + 1)):
                other = panels.load(source.value + columns.item(at).astype(np.int64) * PANEL)
                total.value += entries.broadcast(at) * other
            place = target + row * PANEL
            panels.store(place, factor.value * total.value - panels.load(place))
        source.value = target
        factor.value = code.zeros() + 2
    code.finish()
    engine = machine.assemble(module)
    return engine.get_function_address("steps"), slots, engine


class Chebyshev:
    """The polynomial of some degree that stays within ±1 from `low` to `high`, of a matrix."""

    def __init__(
        self, matrix: csr_array, low: float, high: float, degree: int, dtype: np.dtype
    ) -> None:
        assert matrix.shape[0] == matrix.shape[1] < 2**31
        half = (high - low) / 2
        self._degree = degree
        self._shape = matrix.shape[0], PANEL
        self._dtype = dtype
        self._arguments = {
            "starts": np.ascontiguousarray(matrix.indptr, np.int64),
            "columns": np.ascontiguousarray(matrix.indices, np.int32),
            "entries": (matrix.data / half).astype(dtype),
            "shift": (low + half) / half,
        }

    def __call__(self, panel: np.ndarray) -> np.ndarray:
        assert panel.shape == self._shape
        memory = np.zeros(2 * panel.size + _LINE, self._dtype)
        aligned = memory[-memory.ctypes.data % _LINE // memory.itemsize :]
        panels = aligned[: 2 * panel.size].reshape(2, *self._shape)
        panels[0] = panel
        with COMPILE_LOCK:
            address, slots, _ = _compile(self._dtype)
        frame = np.array(frame_of(slots, self._arguments | {"panels": panels}), np.int64)
        _SIGNATURE(address)(frame.ctypes.data, len(panel), self._degree, 0)
        return panels[self._degree % 2]
