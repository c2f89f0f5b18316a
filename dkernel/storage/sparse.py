"""A sparse matrix in zarr, as AnnData lays it out: a group with data, indices and indptr."""

from __future__ import annotations

from typing import NamedTuple

from dkernel.errors import StoreError
from dkernel.storage.arrays import StoredArray
from dkernel.storage.filesystems import files_at
from dkernel.storage.foreign import ForeignArray, Node
from dkernel.storage.location import Location

_FORMATS = {"csr_matrix": "csr", "csc_matrix": "csc"}
_PARTS = "data", "indices", "indptr"


class SparseGroup(NamedTuple):
    #: "csr" or "csc".
    format: str
    shape: tuple[int, int]
    #: data, indices and indptr.
    parts: list[StoredArray]


def _sparse_node(location: Location) -> Node | None:
    """The matrix at a place, or the X of the AnnData there."""
    if location.address.lower().endswith(".npy"):
        return None
    node = Node.read(files_at(location))
    if node is not None and node.attrs.get("encoding-type") == "anndata":
        node = Node.read(files_at(location.child("X")))
    return node if node is not None and node.attrs.get("encoding-type") in _FORMATS else None


def is_sparse_group(location: Location) -> bool:
    return _sparse_node(location) is not None


def open_sparse(location: Location) -> SparseGroup | None:
    """None if there is anything else at the place."""
    if (node := _sparse_node(location)) is None:
        return None
    members = [member for name in _PARTS if (member := node.member(name))]
    if len(members) < len(_PARTS) or len(node.attrs.get("shape", ())) != 2:
        raise StoreError(
            f"{location} is damaged: a sparse matrix needs a shape, and the arrays data, indices "
            "and indptr. Write it again."
        )
    format = _FORMATS[node.attrs["encoding-type"]]
    return SparseGroup(format, tuple(node.attrs["shape"]), list(map(ForeignArray, members)))
