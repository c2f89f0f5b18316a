"""The user's dask collections as rows, or as the cells of a matrix."""

import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import collections_to_expr
from dask.task_spec import Task, TaskRef
from dask.utils import key_split

from dkernel import storage
from dkernel.engine import limits
from dkernel.engine.cache import Cache
from dkernel.engine.containers import as_csr, unmasked
from dkernel.engine.executor import run
from dkernel.engine.nodes import Call, External, Inline, Node
from dkernel.engine.origins import stores_in
from dkernel.engine.rows import Rows, SlabRows, StoredRows
from dkernel.errors import InputError

#: The tasks of dask's shuffles that give a partition's rows in whichever order they arrive.
UNORDERED_TASKS = "diskshuffle", "p2pshuffle", "hashjoinp2p"


def _is_frame(collection: Any) -> bool:
    return hasattr(collection, "to_dask_array")


def _unordered_shuffles(collection: Any) -> frozenset[str]:
    """The names of the shuffles that leave the order of a collection's rows to chance."""
    if not hasattr(collection, "__dask_graph__"):
        return frozenset()
    graph = collection.__dask_graph__()
    if graph is None:  # an xarray in memory
        return frozenset()
    layers = graph.layers.values() if hasattr(graph, "layers") else [graph]
    stored = (layer for layer in layers if not hasattr(layer, "output_indices"))
    names = {key[0] for layer in stored for key in layer if isinstance(key, tuple)}
    return frozenset(name for name in names if key_split(name) in UNORDERED_TASKS)


def _require_one_order(shuffles: Mapping[str, frozenset[str]]) -> None:
    first = max(sorted(shuffles), key=lambda name: len(shuffles[name]))
    for name, own in shuffles.items():
        if own != shuffles[first]:
            raise InputError(
                f"The rows of {first} come from a dask merge or shuffle, whose order is left to "
                f"chance, and those of {name} do not come from the same one, so they cannot be "
                "paired. Pass columns of one dask DataFrame, not arrays made from them, or "
                "persist that DataFrame first."
            )


def _frames_as_arrays(frames: Sequence[Any], shuffled: bool) -> list[da.Array]:
    """Arrays that share their upstream tasks.

    A shuffle is done by tasks, which keep the rows' order, and is not pruned to the columns in
    use, which could change the partitions. So every column of it comes in one order, every time.
    """
    with dask.config.set({"dataframe.shuffle.method": "tasks"} if shuffled else {}):
        expression = collections_to_expr(frames)
        expression = expression.lower_completely() if shuffled else expression.optimize()
        graph = dict(expression.__dask_graph__())
        all_keys = expression.__dask_keys__()
    arrays = []
    for frame, keys in zip(frames, all_keys, strict=True):
        name = f"values-{uuid.uuid4().hex}"
        meta = np.asarray(dask.dataframe.utils.make_meta(frame))
        trailing = (0,) * (meta.ndim - 1)
        outputs = [(name, at, *trailing) for at in range(len(keys))]
        tasks = {
            output: Task(output, np.asarray, TaskRef(key))
            for output, key in zip(outputs, keys, strict=True)
        }
        chunks = ((np.nan,) * len(keys), *zip(meta.shape[1:]))
        arrays.append(da.Array(graph | tasks, name, chunks, meta=meta))
    return arrays


def _chunk_nodes(arrays: Sequence[da.Array]) -> list[np.ndarray]:
    """For each array, a node for each chunk. What the arrays share is one task of one graph."""
    merged = dask.highlevelgraph.HighLevelGraph.merge(*(array.dask for array in arrays))
    keys = [array.__dask_keys__() for array in arrays]
    graph = dict(da.Array.__dask_optimize__(merged, keys))
    grids = [np.empty(array.numblocks, object) for array in arrays]
    for array, grid in zip(arrays, grids, strict=True):
        for index in np.ndindex(grid.shape):
            grid[index] = External(graph, (array.name, *index))
    return grids


def _shape(chunk: np.ndarray) -> tuple[int, ...]:
    return chunk.shape


def _with_known_chunks(arrays: Sequence[da.Array]) -> list[da.Array]:
    """Copies, which later changes to the user's arrays do not reach."""
    arrays = [array.copy() for array in arrays]
    unknown = [at for at, array in enumerate(arrays) if np.isnan(array.size)]
    if not unknown:
        return arrays
    grids = _chunk_nodes([arrays[at] for at in unknown])
    shapes = iter(run([Call("count-rows", _shape, node) for grid in grids for node in grid.flat]))
    for at, grid in zip(unknown, grids, strict=True):
        sizes = np.reshape([next(shapes) for _ in range(grid.size)], (*grid.shape, grid.ndim))
        edges = (np.moveaxis(sizes[..., axis], axis, -1) for axis in range(grid.ndim))
        chunks = tuple(tuple(edge[(0,) * (grid.ndim - 1)].tolist()) for edge in edges)
        array = arrays[at]
        arrays[at] = da.Array(array.dask, array.name, chunks, dtype=array.dtype)
    return arrays


def _as_declared(name: str, dtype: np.dtype, corner: tuple, shape: tuple, chunk: Any) -> np.ndarray:
    """dask takes a chunk's shape and type on trust, and does not know of every mask."""
    chunk = unmasked(chunk, name, corner)
    if chunk.shape != shape:
        raise InputError(
            f"{name} has a chunk of shape {chunk.shape} at row {corner[0]}, where dask expects "
            f"{shape}. Its chunks are declared wrongly, or its source changed while it was read."
        )
    if dtype.kind in "iub" and chunk.dtype.kind == "f" and (lost := chunk % 1 != 0).any():
        at = np.unravel_index(np.argmax(lost), shape)
        raise InputError(
            f"{name} is declared as {dtype}, but holds {chunk[at]} at row {corner[0] + at[0]}. "
            "Drop or fill in missing values, or declare it as float."
        )
    return chunk


def checked_chunks(name: str, array: da.Array, nodes: np.ndarray | None = None) -> np.ndarray:
    """A node for each chunk, in the shape of the grid of chunks."""
    nodes = _chunk_nodes([array])[0] if nodes is None else nodes
    starts = [np.cumsum([0, *sizes]).tolist() for sizes in array.chunks]
    for index in np.ndindex(nodes.shape):
        corner = tuple(each[at] for each, at in zip(starts, index, strict=True))
        shape = tuple(sizes[at] for sizes, at in zip(array.chunks, index, strict=True))
        nodes[index] = Inline(_as_declared, name, array.dtype, corner, shape, nodes[index])
    return nodes


def _store_behind(array: da.Array) -> storage.StoredArray | None:
    """The store, if the array is `from_zarr` of it and nothing more."""
    if not (array.name.startswith("from-zarr-") and len(array.dask.layers) == 2 and array.ndim):
        return None
    layers = (layer for layer in array.dask.layers.values() if len(layer) == 1)
    values = (getattr(task, "value", task) for layer in layers for task in layer.values())
    opened = (storage.open_array(value) for value in values if storage.is_zarr(value))
    return next((each for each in opened if each.is_shared and each.shape == array.shape), None)


def has_sparse_chunks(array: da.Array) -> bool:
    """SciPy's, or those of the package sparse."""
    return hasattr(meta_from_array(array), "nnz")


def _dense(chunk: Any) -> np.ndarray:
    return as_csr(chunk, "A chunk").toarray() if hasattr(chunk, "toarray") else chunk.todense()


def with_dense_chunks(array: da.Array) -> da.Array:
    """Sparse chunks are made dense, one at a time."""
    if not has_sparse_chunks(array):
        return array
    return array.map_blocks(_dense, meta=np.empty((0,) * array.ndim, array.dtype))


def _csr(name: str, chunk: Any) -> Any:
    return as_csr(chunk.tocsr() if not hasattr(chunk, "toarray") else chunk, name)


def gathered_sparse(array: da.Array, name: str) -> Any:
    """An array of sparse chunks as one CSR array in this process."""
    from scipy.sparse import block_array

    nodes = _chunk_nodes([array])[0]
    chunks = np.empty(nodes.shape, object)
    size = 0
    lock = threading.Lock()

    def keep(at: int, chunk: Any) -> None:
        nonlocal size
        chunks[np.unravel_index(at, nodes.shape)] = chunk
        with lock:
            size += 16 * chunk.nnz
            limits.require_memory(size, f"Gathering the sparse {name}", "Give fewer rows.")

    run([Call("gather-sparse", _csr, name, node) for node in nodes.flat], keep)
    return block_array(chunks, format="csr")


def _whole_rows(array: da.Array) -> da.Array:
    if all(count == 1 for count in array.numblocks[1:]):
        return array
    height = limits.block_rows(int(np.prod(array.shape[1:])))
    return array.rechunk((height, *[-1] * (array.ndim - 1)))


class _Graph:
    """Arrays that are planned together, once one of them is first read."""

    def __init__(self, arrays: Mapping[str, da.Array]) -> None:
        self.arrays = {
            name: _whole_rows(with_dense_chunks(array)) for name, array in arrays.items()
        }
        self._cache = Cache()

    def slabs(self) -> dict[str, np.ndarray]:
        return self._cache.get("slabs", self._plan)

    def _plan(self) -> dict[str, np.ndarray]:
        grids = _chunk_nodes(list(self.arrays.values()))
        return {
            name: checked_chunks(name, array, grid).ravel()[np.flatnonzero(array.chunks[0])]
            for (name, array), grid in zip(self.arrays.items(), grids, strict=True)
        }


class DaskRows(SlabRows):
    def __init__(self, name: str, array: da.Array, graph: _Graph) -> None:
        origins = stores_in(array.dask)
        super().__init__(
            array.shape, array.dtype, lazy=True, cheap=False, volatile=True, origins=origins
        )
        self.name = name
        self.source = array
        self.graph = graph
        sizes = np.array(graph.arrays[name].chunks[0])
        self.edges = (np.cumsum(sizes) - sizes)[sizes > 0].tolist()

    def slab(self, index: int) -> Node:
        return self.graph.slabs()[self.name][index]


def is_unordered(collection: Any) -> bool:
    """Whether its rows may come in another order each time. A frame's are put in a fixed one."""
    return not _is_frame(collection) and bool(_unordered_shuffles(collection))


def require_pairable(side: Any, unordered_matrix: bool) -> None:
    """For a right side, which is computed at another time than the matrix's points."""
    if is_unordered(side) or (unordered_matrix and _unordered_shuffles(side)):
        raise InputError(
            "The matrix or its right side is an array made from a dask merge or shuffle, whose "
            "order is left to chance, so their rows cannot be paired. Pass columns of one dask "
            "DataFrame, not arrays made from them, or persist that DataFrame first."
        )


def dask_rows(inputs: Mapping[str, Any]) -> dict[str, Rows]:
    """Rows for the dask collections among some inputs, whose rows belong together.

    What `from_zarr` gave is read from its store, and so need not be kept anywhere.
    """
    lazy = {name: each for name, each in inputs.items() if hasattr(each, "__dask_graph__")}
    frames = {name: each for name, each in lazy.items() if _is_frame(each)}
    # Rows that an earlier call made from a shuffle are in the order that tasks give it.
    earlier = [name for name, each in inputs.items() if getattr(each, "volatile", False)]
    if frames or len(inputs) > 1:
        shuffles = {name: _unordered_shuffles(inputs[name]) for name in inputs.keys() - earlier}
        _require_one_order(shuffles)
    if frames:
        arrays = _frames_as_arrays(list(frames.values()), any(shuffles.values()))
        lazy.update(zip(frames, arrays, strict=True))
    if earlier:
        _require_one_order({name: _unordered_shuffles(lazy.get(name)) for name in inputs})
    for name, array in lazy.items():
        if not isinstance(array, da.Array):
            raise InputError(f"{name} is a {type(array).__name__}. Give a dask array or DataFrame.")
    lazy = dict(zip(lazy, _with_known_chunks(list(lazy.values())), strict=True))
    stores = {name: stored for name, array in lazy.items() if (stored := _store_behind(array))}
    graph = _Graph({name: array for name, array in lazy.items() if name not in stores})
    return {
        name: StoredRows(stores[name]) if name in stores else DaskRows(name, array, graph)
        for name, array in lazy.items()
    }
