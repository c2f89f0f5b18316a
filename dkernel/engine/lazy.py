"""Rows and grids as the dask arrays that the user gets."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from dkernel.engine.cache import Cache
from dkernel.engine.deferred import for_dask
from dkernel.engine.executor import active_client
from dkernel.engine.graphs import Graph
from dkernel.engine.grids import Grid
from dkernel.engine.limits import Span
from dkernel.engine.nodes import Call
from dkernel.engine.origins import Origins
from dkernel.engine.results import block_call, collect, result_spans, rows_behind
from dkernel.engine.rows import Rows
from dkernel.engine.threads import limit_threads, thread_limit


class LazyResult(da.Array):
    """A dask array that, computed alone and unchanged, is run as an eager result is.

    Its blocks are then put in place as they are made, and it is refused if it cannot fit.
    """

    #: That of the call that made it.
    _thread_limit: int | None = None
    _graph: "_Tasks"

    def compute(self, **options: Any) -> np.ndarray:
        with limit_threads(self._thread_limit):
            return self._compute(**options)

    def _compute(self, **options: Any) -> np.ndarray:
        if options or (source := rows_behind(self)) is None:
            return super().compute(**options)
        name = self.name.rpartition("-")[0]
        if isinstance(source, Grid):
            return source.collect(name)
        (values,) = collect(name, source)
        return values.copy() if values is source.array else values

    def __dask_postcompute__(self) -> tuple:
        """dask asks this just before it computes, and while a plan can still run its passes."""
        if rows_behind(self) is not None:
            self._graph.build()
        return super().__dask_postcompute__()


def _reading(origins: Origins, function: Callable, *arguments: object) -> np.ndarray:
    return function(*arguments)


class _Tasks(Mapping):
    """A graph that is built only if dask asks for it. Its tasks hold the stores behind them, where
    a write finds them however the array has been changed."""

    def __init__(self, outputs: Callable[[], dict[tuple, Call]], origins: Origins) -> None:
        self._outputs = outputs
        self._origins = origins
        self._cache = Cache()

    def build(self) -> dict:
        return self._cache.get("tasks", self._plan)

    def _plan(self) -> dict:
        graph = Graph(active_client(), lasting=True)
        for key, call in self._outputs().items():
            reading = Call(call.name, _reading, self._origins, call.function, *call.arguments)
            graph.key(reading, key)
        return graph.flat()

    @cached_property
    def _tasks(self) -> dict:
        with for_dask():
            return self.build()

    def __getitem__(self, key: object) -> object:
        return self._tasks[key]

    def __iter__(self) -> Iterator:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def __reduce__(self) -> tuple:
        return dict, (self._tasks,)


def _array(tasks: _Tasks, name: str, source: Rows | Grid, *spans: list[Span]) -> LazyResult:
    """`spans` cut its leading axes into chunks."""
    cut = (tuple(stop - start for start, stop in axis) for axis in spans)
    chunks = (*cut, *zip(source.shape[len(spans) :]))
    graph = HighLevelGraph({name: MaterializedLayer(tasks)}, {name: set()})
    array = LazyResult(graph, name, chunks, meta=np.empty((0,) * len(chunks), source.dtype))
    array.dkernel_rows = {name: source}  # Any change to the array changes its name.
    array._graph = tasks
    array._thread_limit = thread_limit()
    return array


def to_dask(name: str, *results: Rows) -> list[LazyResult]:
    """Results for the same rows as dask arrays, which share their work if computed together."""
    spans = result_spans(results)
    named = {f"{name}-{uuid.uuid4().hex}": rows for rows in results}

    def outputs() -> dict[tuple, Call]:
        return {
            (array_name, index, *[0] * (len(rows.shape) - 1)): block_call(name, rows, *span)
            for array_name, rows in named.items()
            for index, span in enumerate(spans)
        }

    tasks = _Tasks(outputs, frozenset().union(*(rows.origins for rows in results)))
    return [_array(tasks, array_name, rows, spans) for array_name, rows in named.items()]


def grid_to_dask(name: str, grid: Grid) -> LazyResult:
    grid.require_plannable()
    array_name = f"{name}-{uuid.uuid4().hex}"

    def outputs() -> dict[tuple, Call]:
        return {(array_name, *place): call for place, call in grid.cells(name).items()}

    return _array(_Tasks(outputs, grid.origins), array_name, grid, grid.spans(0), grid.spans(1))
