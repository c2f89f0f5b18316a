"""Rows as the dask arrays that the user gets."""

from typing import Any

import dask.array as da
import numpy as np

from dkernel.engine.graphs import Graph
from dkernel.engine.results import block_call, collect, result_spans, rows_behind
from dkernel.engine.rows import Rows
from dkernel.engine.running import active_client


class LazyRows(da.Array):
    """A dask array that, computed alone and unchanged, is run as an eager result is.

    Its blocks are then made in place rather than joined, and it is refused if it cannot fit.
    """

    def compute(self, **options: Any) -> Any:
        if options or (rows := rows_behind(self)) is None:
            return super().compute(**options)
        (values,) = collect(self.name.rpartition("-")[0], rows)
        return values.copy() if values is rows.array else values


def to_dask(name: str, *results: Rows) -> list[Any]:
    """Results for the same rows as dask arrays, which share their work if computed together."""
    graph, spans = Graph(active_client(), lasting=True), result_spans(results)
    names = [f"{name}-{'abcdefgh'[at]}{graph.token}" for at in range(len(results))]
    for array_name, rows in zip(names, results, strict=True):
        for index, span in enumerate(spans):
            key = (array_name, index, *[0] * (len(rows.shape) - 1))
            graph.key(block_call(name, rows, *span), key)
    arrays = []
    for array_name, rows in zip(names, results, strict=True):
        chunks = (tuple(stop - start for start, stop in spans), *zip(rows.shape[1:]))
        meta = np.empty((0,) * len(rows.shape), rows.dtype)
        array = LazyRows(graph.layered(array_name), array_name, chunks, meta=meta)
        array.dkernel_rows = {array_name: rows}  # any change to the array changes its name
        arrays.append(array)
    return arrays
