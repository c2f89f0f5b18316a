"""Rows and grids as the dask arrays that the user gets."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from dkernel.engine.executor import active_client
from dkernel.engine.graphs import Graph
from dkernel.engine.grids import Grid
from dkernel.engine.limits import Span
from dkernel.engine.nodes import Call
from dkernel.engine.origins import Origins
from dkernel.engine.results import block_call, collect, result_spans, rows_behind
from dkernel.engine.rows import Rows


class LazyResult(da.Array):
    """A dask array that, computed alone and unchanged, is run as an eager result is.

    Its blocks are then put in place as they are made, and it is refused if it cannot fit.
    """

    def compute(self, **options: Any) -> Any:
        if options or (source := rows_behind(self)) is None:
            return super().compute(**options)
        name = self.name.rpartition("-")[0]
        if isinstance(source, Grid):
            return source.collect(name)
        (values,) = collect(name, source)
        return values.copy() if values is source.array else values


def _reading(origins: Origins, function: Callable, *arguments: Any) -> np.ndarray:
    return function(*arguments)


def _traced(call: Call, origins: Origins) -> Call:
    """The task holds the stores behind it, where a write finds them however the array changes."""
    return Call(call.name, _reading, origins, call.function, *call.arguments, work=call.work)


def _array(graph: Graph, name: str, source: Rows | Grid, *spans: list[Span]) -> LazyResult:
    """`spans` cut its leading axes into chunks."""
    cut = (tuple(stop - start for start, stop in axis) for axis in spans)
    chunks = (*cut, *zip(source.shape[len(spans) :]))
    meta = np.empty((0,) * len(chunks), source.dtype)
    array = LazyResult(graph.layered(name), name, chunks, meta=meta)
    array.dkernel_rows = {name: source}  # any change to the array changes its name
    return array


def to_dask(name: str, *results: Rows) -> list[Any]:
    """Results for the same rows as dask arrays, which share their work if computed together."""
    graph, spans = Graph(active_client(), lasting=True), result_spans(results)
    named = {f"{name}-{'abcdefgh'[at]}{graph.token}": rows for at, rows in enumerate(results)}
    for array_name, rows in named.items():
        for index, span in enumerate(spans):
            key = (array_name, index, *[0] * (len(rows.shape) - 1))
            call = block_call(name, rows, *span)
            graph.key(_traced(call, rows.origins), key)
    return [_array(graph, array_name, rows, spans) for array_name, rows in named.items()]


def grid_to_dask(name: str, grid: Grid) -> Any:
    graph = Graph(active_client(), lasting=True)
    array_name = f"{name}-a{graph.token}"
    for place, call in grid.cells(name).items():
        graph.key(_traced(call, grid.origins), (array_name, *place))
    return _array(graph, array_name, grid, grid.spans(0), grid.spans(1))
