"""The zarr arrays that other programs wrote: zarr decodes the bytes that dkernel reads."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from dkernel.errors import StoreError
from dkernel.storage.arrays import Positions, StoredArray, indexer
from dkernel.storage.files import Document, Files, ReadLog, Source, replaced, reporting
from dkernel.storage.filesystems import files_at
from dkernel.storage.layout import Index, chunk_indices
from dkernel.storage.location import Location
from dkernel.storage.manifest import ROOT
from dkernel.storage.packing import Packing
from dkernel.storage.snapshot import Snapshot, in_turn

if TYPE_CHECKING:
    import zarr
    from typing_extensions import TypeIs

_V2_ARRAY = ".zarray"
_V2_GROUP = ".zgroup"
_V2_ATTRIBUTES = ".zattrs"


def is_zarr(obj: object) -> TypeIs[zarr.Array]:
    """Whether `obj` is a zarr array. None can exist before zarr is imported.

    Examples
    --------
    >>> from dkernel.storage import is_zarr
    >>> is_zarr([1, 2])
    False
    """
    return isinstance(obj, getattr(sys.modules.get("zarr"), "Array", ()))


def location_of(array: zarr.Array) -> Location | None:
    """Where an open zarr array is kept, if it is kept anywhere. Nothing is read."""
    from dkernel.storage import zarr_stores

    return zarr_stores.location_of(array)


@dataclass(frozen=True)
class Node:
    """A zarr array or group of version 2 or 3, as its metadata describes it."""

    files: Source
    metadata: Document
    attrs: Document

    @classmethod
    def read(cls, files: Source) -> Node | None:
        """The array or group in `files`, if there is one."""
        for key in (ROOT, _V2_ARRAY, _V2_GROUP):
            if (metadata := files.document(key)) is None:
                continue
            if "zarr_format" not in metadata:
                raise StoreError(
                    f"{files.place} is damaged: its {key} is not zarr's metadata. Write the store "
                    "again, or restore it from a copy."
                )
            attrs = (
                metadata.pop("attributes", {}) if key == ROOT else files.document(_V2_ATTRIBUTES)
            )
            return cls(files, metadata, attrs or {})
        return None

    @property
    def is_array(self) -> bool:
        """Whether it is an array, rather than a group."""
        return "shape" in self.metadata

    def member(self, name: str) -> Node | None:
        """A group's array of that name, found without a listing."""
        assert self.files.location is not None
        node = Node.read(files_at(self.files.location.child(name)))
        return node if node is not None and node.is_array else None

    def members(self) -> dict[str, Node]:
        """A group's arrays. Where files cannot be listed, X and y are still found."""
        assert isinstance(self.files, Files)
        listed = (self.metadata.get("consolidated_metadata") or {}).get("metadata", ())
        names = sorted({*self.files.children(), *listed, "X", "y"})
        nodes = {name: self.member(name) for name in names if "/" not in name}
        return {name: node for name, node in nodes.items() if node is not None}

    @cached_property
    def array(self) -> zarr.Array:
        """zarr's reader of the stored values."""
        import zarr

        from dkernel.storage.zarr_stores import SourceStore

        with reporting("read", self.files.location):
            path = zarr.storage.StorePath(SourceStore(self.files))
            return zarr.Array.from_dict(path, dict(self.metadata))

    @property
    def chunks(self) -> tuple[int, ...]:
        """The block that one file holds."""
        return tuple(self.array.shards or self.array.chunks)

    def indices(self) -> Iterator[Index]:
        """The index of every chunk."""
        return chunk_indices(self.array.shape, self.chunks)

    def select(self, where: tuple[slice | np.ndarray, ...], log: ReadLog) -> np.ndarray:
        """The stored values at the outer product of some positions."""
        from dkernel.storage.zarr_stores import select

        with reporting("read", self.files.location):
            return select(self.array, self.files, where, log)

    def can_decode(self, index: Index) -> bool:
        """Whether zarr reads a chunk without an error."""
        pairs = zip(index, self.chunks, strict=True)
        try:
            self.select(tuple(slice(at * size, (at + 1) * size) for at, size in pairs), [])
        except StoreError:
            return False
        return True


@dataclass(frozen=True)
class _Keys:
    """The key of each file that an array may have: its metadata, then its chunks."""

    metadata: Document

    def __iter__(self) -> Iterator[str]:
        import zarr

        yield from (ROOT,) if self.metadata["zarr_format"] == 3 else (_V2_ARRAY, _V2_ATTRIBUTES)
        nowhere = zarr.storage.StorePath(zarr.storage.MemoryStore())
        array = zarr.Array.from_dict(nowhere, dict(self.metadata))
        if array.ndim <= 2:  # No other is read.
            indices = chunk_indices(array.shape, array.shards or array.chunks)
            yield from map(array.metadata.encode_chunk_key, indices)


class ForeignArray(StoredArray):
    """A zarr array in any layout. As zarr defines, an absent chunk holds the fill value."""

    def __init__(self, node: Node) -> None:
        super().__init__(node.files)
        self._metadata = node.metadata
        self._snapshot = Snapshot(node.files, _Keys(node.metadata))
        if repr(Node.read(node.files)) != repr(node):  # By text, since NaN differs from itself.
            raise replaced(self.place)
        self._node: Node | None = node
        self._attrs: Document | None = node.attrs
        self._cached = False
        self._values: np.ndarray | None = None
        array = node.array
        stored = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        fill_value = array.fill_value if array.metadata.zarr_format == 2 else None
        self._packing = Packing.of(node.attrs, stored, fill_value, self.place)
        self.shape = tuple(array.shape)
        self.dtype = stored if self._packing is None else self._packing.dtype
        self.chunks = node.chunks
        self.inner_chunks = tuple(array.chunks)

    @property
    def attrs(self) -> Document:
        if self._attrs is None:
            node = Node.read(self._files)
            self._snapshot.verify(self._files)
            self._attrs = node.attrs if node else {}
        return self._attrs

    def __getstate__(self) -> dict[str, object]:
        dropped = {"_node": None, "_attrs": None, "_cached": False, "_values": None}
        return self.__dict__ | dropped

    def cache(self) -> None:
        self._cached = True

    def _select(self, rows: Positions, columns: Positions) -> np.ndarray:
        where = (indexer(rows), indexer(columns))[: self.ndim]
        block = self._whole()[where].copy() if self._cached else self._decode(where)
        return block.reshape(len(rows), len(columns))

    def _whole(self) -> np.ndarray:
        if self._values is None:
            with in_turn(__name__):
                if self._values is None:
                    self._values = self._decode((slice(None),) * self.ndim)
        return self._values

    def _decode(self, where: tuple[slice | np.ndarray, ...]) -> np.ndarray:
        if self._node is None:
            self._node = Node(self._files, self._metadata, {})
        stored = self._snapshot.read(self._files, partial(self._node.select, where))
        return stored if self._packing is None else self._packing.unpack(stored)
