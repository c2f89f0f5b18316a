"""zarr stores and ``.npy`` files: checked reads, and writes that resume and destroy nothing."""

from dkernel.storage.arrays import StoredArray
from dkernel.storage.connection import filesystem
from dkernel.storage.files import Files, reporting
from dkernel.storage.filesystems import files_at
from dkernel.storage.foreign import is_zarr, location_of
from dkernel.storage.hdf5 import is_hdf5
from dkernel.storage.layout import ArraySpec
from dkernel.storage.location import Location
from dkernel.storage.provenance import changed_elsewhere
from dkernel.storage.sparse import is_sparse_group, open_sparse
from dkernel.storage.stores import Store, find, kind_at, open_array, open_store
from dkernel.storage.summary import describe
from dkernel.storage.write import open_writer
from dkernel.storage.writer import Sink, Writer

__all__ = [
    "ArraySpec",
    "Files",
    "Location",
    "Sink",
    "Store",
    "StoredArray",
    "Writer",
    "open_writer",
    "changed_elsewhere",
    "describe",
    "files_at",
    "filesystem",
    "find",
    "is_hdf5",
    "is_sparse_group",
    "is_zarr",
    "kind_at",
    "location_of",
    "open_array",
    "open_sparse",
    "open_store",
    "reporting",
]
