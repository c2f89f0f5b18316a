"""A Chebyshev polynomial in a sparse matrix, times a panel of vectors that lie in SIMD lanes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dkernel.backend.cpu.code import Code, Variable
from dkernel.backend.cpu.panels import aligned
from dkernel.backend.cpu.program import run_routine

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The vectors in a panel. A row of it fills a cache line in float32.
PANEL = 16


def _emit(code: Code) -> None:
    """`steps` of T ← 2 (A − shift) T − T′ on two panels, which change roles after each."""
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
        panels = aligned((2, *self._shape), self._dtype)
        panels[0] = panel
        panels[1] = 0
        arguments = self._arguments | {"panels": panels}
        run_routine(_emit, self._dtype, PANEL, arguments, (len(panel), self._degree, 0))
        return panels[self._degree % 2]
