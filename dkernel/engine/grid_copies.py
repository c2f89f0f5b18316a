"""A temporary copy of a matrix whose cells are dear to read or compute."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dkernel.engine import limits
from dkernel.engine.cluster import keep_on_cluster
from dkernel.engine.executor import active_client, run
from dkernel.engine.grids import Grid
from dkernel.engine.inputs import checked_block, working_dtype
from dkernel.engine.limits import Span
from dkernel.engine.nodes import Call, Constant, Inline, Node
from dkernel.engine.resources import free_memory
from dkernel.engine.spool import Spool, require_disk
from dkernel.errors import StoreError
from dkernel.storage import StoredArray

if TYPE_CHECKING:
    from distributed import Client

#: A copy may take this share of the free disk, or of the workers' memory.
_SHARE = 1 / 2
#: Without a disk, it is held in memory up to this size, and this share of what is free.
_HELD_BYTES = 6 * limits.KEPT_BYTES
_HELD_SHARE = 1 / 8

Calls = dict[tuple[Span, Span], Call]
Nodes = dict[tuple[Span, Span], Node]


def _checked(name: str, rows: Span, columns: Span, cell: np.ndarray) -> np.ndarray:
    """Floats must be finite. Other numbers stay in their own type, which may be far smaller."""
    if cell.dtype.kind in "iub":
        return np.ascontiguousarray(cell)
    return checked_block(name, working_dtype(cell.dtype, name), cell, range(*rows), range(*columns))


def _in_memory(calls: Calls) -> Nodes:
    return dict(zip(calls, map(Constant, run(list(calls.values()))), strict=True))


def _mapped(file: StoredArray, back: int, shape: tuple[int, int]) -> np.ndarray:
    """The cell that starts so many values before the file's end.

    Each has a map of its own, so that its pages stop counting when the task lets go.
    """
    assert file.location is not None
    offset = os.path.getsize(file.location.address) - back * file.dtype.itemsize
    with open(file.location.address, "rb") as opened:
        return np.asarray(np.memmap(opened, file.dtype, "r", offset, shape))


def _on_disk(calls: Calls, dtype: np.dtype) -> Nodes:
    """One cell after another, in a file that goes with the last node that reads it."""
    shapes = [(rows[1] - rows[0], columns[1] - columns[0]) for rows, columns in calls]
    starts = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    require_disk(starts[-1] * dtype.itemsize / _SHARE, "A copy of the matrix")
    spool = Spool((starts[-1],), dtype)

    def place(at: int, cell: np.ndarray) -> None:
        spool[starts[at] : starts[at + 1]] = cell.reshape(-1)

    run(list(calls.values()), place)
    reader: Callable[..., Node] = partial(Inline, _mapped, spool.finish())
    backs = (starts[-1] - start for start in starts)
    return dict(zip(calls, map(reader, backs, shapes), strict=True))


def _locally(calls: Calls, dtype: np.dtype, size: int) -> Nodes | None:
    if size > limits.KEPT_BYTES:
        with suppress(StoreError, OSError):  # A fault of the source's own will show again.
            return _on_disk(calls, dtype)
    if size <= max(limits.KEPT_BYTES, min(_HELD_BYTES, _HELD_SHARE * free_memory())):
        return _in_memory(calls)
    return None


def _on_workers(calls: Calls, client: Client, size: int, needed: bool) -> Nodes | None:
    """Workers spill to their disks what is `needed` but does not fit."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    if not needed and size > _SHARE * sum(each["memory_limit"] or math.inf for each in workers):
        return None
    keep_on_cluster(client, list(calls.values()))
    return dict(calls)


def copy_grid(grid: Grid, name: str, needed: bool) -> Grid | None:
    """The same cells, read once and checked: on a cluster's workers, in memory or in a file.

    None if there is no room.
    """
    grid.require_plannable()
    dtype = grid.dtype if grid.dtype.kind in "iub" else working_dtype(grid.dtype, name)
    size = math.prod(grid.shape) * dtype.itemsize
    calls = {
        (rows, columns): grid.call("copy-matrix", _checked, rows, columns, name, rows, columns)
        for rows in grid.spans(0)
        for columns in grid.spans(1)
    }
    client = None if limits.is_slight(size) else active_client()
    nodes = _on_workers(calls, client, size, needed) if client else _locally(calls, dtype, size)
    if nodes is None:
        return None
    return grid.replace(dtype=dtype, cell=lambda rows, columns: nodes[rows, columns])
