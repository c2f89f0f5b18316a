"""The product of a block's squared entries with some vectors, as fast as memory gives the block."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dkernel.backend.cpu import machine
from dkernel.backend.cpu.code import Code, Variable
from dkernel.backend.cpu.panels import aligned
from dkernel.backend.cpu.program import run_routine
from dkernel.backend.cpu.vector import Value

#: The vectors that lie in the lanes at once.
_PANEL = 16
_MOST_ROWS = 8


def _emit(code: Code) -> None:
    """A tile of rows keeps its sums in half of the registers, and goes along the columns."""
    count, width, stride = code.parameters
    entries = code.array("entries")
    panel = code.array("panel")
    out = code.array("out")
    host = machine.host()
    room = host.registers * host.vector_bytes // 2
    height = min(max(room // (_PANEL * code.dtype.itemsize), 1), _MOST_ROWS)
    least = Variable(code.zeros())
    for top in code.loop(0, count, height):
        # The last row stands in for those past the end.
        rows = [(top + each < count).choose(top + each, count - 1) for each in range(height)]
        starts = [row * stride for row in rows]
        sums = [Variable(code.zeros()) for _ in rows]
        for column in code.loop(0, width):
            vectors = panel.load(column * _PANEL)
            values = [entries.broadcast(start + column) for start in starts]
            for total, value in zip(sums, values, strict=True):
                total.value += value * value * vectors
            least.value = np.minimum(_least(values), least.value)
        for row, total in zip(rows, sums, strict=True):
            out.store(row * _PANEL, total.value)
    code.array("least").store(0, least.value)


def _least(values: list[Value]) -> Value:
    """As a tree, so that no long chain of comparisons holds the loop up."""
    half = len(values) // 2
    return np.minimum(_least(values[:half]), _least(values[half:])) if half else values[0]


def squared_product(entries: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, float]:
    """(entries ∘ entries) @ vectors in the entries' type, and the least entry if it is negative."""
    count, width = entries.shape
    assert len(vectors) == width and entries.size
    if entries.strides[1] != entries.itemsize or entries.strides[0] < 0:
        entries = np.ascontiguousarray(entries)
    stride = entries.strides[0] // entries.itemsize
    flat = as_strided(entries, ((count - 1) * stride + width,), (entries.itemsize,))
    least = np.zeros(_PANEL, entries.dtype)
    products = []
    for first in range(0, vectors.shape[1], _PANEL):
        some = vectors[:, first : first + _PANEL]
        panel = aligned((width, _PANEL), entries.dtype)
        panel[:, some.shape[1] :] = 0
        panel[:, : some.shape[1]] = some
        out = np.empty((count, _PANEL), entries.dtype)
        arguments = {"entries": flat, "panel": panel, "out": out, "least": least}
        run_routine(_emit, entries.dtype, _PANEL, arguments, (count, width, stride))
        products.append(out[:, : some.shape[1]])
    return np.hstack(products), float(least[0])
