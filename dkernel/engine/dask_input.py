"""The user's dask collections as rows, or as the cells of a matrix."""

from functools import cached_property
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.engine import limits
from dkernel.engine.nodes import External, Node
from dkernel.engine.rows import Rows, SlabRows, StoredRows


def known_chunks(collection: Any) -> Any:
    """A dask array with known chunk sizes, from an array, a DataFrame or a Series."""
    if hasattr(collection, "to_dask_array"):
        return collection.to_dask_array(lengths=True)
    return collection.copy().compute_chunk_sizes() if np.isnan(collection.size) else collection


def chunk_nodes(array: Any) -> np.ndarray:
    """A node for each chunk, in the shape of the grid of chunks."""
    graph = dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))
    nodes = np.empty(array.numblocks, object)
    for index in np.ndindex(nodes.shape):
        nodes[index] = External(graph, (array.name, *index))
    return nodes


def _arrays_read(array: Any) -> list[storage.StoredArray]:
    layers = array.__dask_graph__().layers.values()
    values = (value for layer in layers if len(layer) == 1 for value in layer.values())
    found = (getattr(value, "value", value) for value in values)
    return [storage.open_array(each) for each in found if storage.is_zarr(each)]


def stores_read(array: Any) -> frozenset:
    """The places of the zarr arrays that a dask array reads."""
    places = (each.location for each in _arrays_read(array))
    return frozenset(place.without_credentials() for place in places if place)


def dask_rows(collection: Any) -> Rows:
    """What `from_zarr` gave is read from its store, and so need not be kept anywhere."""
    array = known_chunks(collection)
    if array.name.startswith("from-zarr-") and len(array.dask.layers) == 2 and array.ndim:
        for stored in _arrays_read(array):
            if stored.is_shared and stored.shape == array.shape:
                return StoredRows(stored)
    return DaskRows(array)


class DaskRows(SlabRows):
    lazy, cheap = True, False

    def __init__(self, array: Any) -> None:
        super().__init__(array.shape, array.dtype)
        self.source, self.origins = array, stores_read(array)
        if any(count > 1 for count in array.numblocks[1:]):
            sizes = np.diff([*range(0, len(self), limits.block_rows(self.width)), len(self)])
        else:
            sizes = np.array(array.chunks[0])
        self.sizes, self.filled = tuple(sizes.tolist()), np.flatnonzero(sizes)
        self.edges = (np.cumsum(sizes) - sizes)[self.filled].tolist()

    @cached_property
    def _nodes(self) -> np.ndarray:
        whole_rows = self.source.rechunk((self.sizes, *[-1] * (self.source.ndim - 1)))
        return chunk_nodes(whole_rows).ravel()[self.filled]

    def slab(self, index: int) -> Node:
        return self._nodes[index]
