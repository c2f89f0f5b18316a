"""zarr stores and ``.npy`` files: checked reads, and writes that resume and destroy nothing."""

from dkernel.storage.arrays import StoredArray
from dkernel.storage.beginning import begin
from dkernel.storage.describing import describe
from dkernel.storage.foreign import is_zarr
from dkernel.storage.layout import ArraySpec
from dkernel.storage.location import Location
from dkernel.storage.opening import Store, open_array, open_store
from dkernel.storage.writer import Sink, Writer

__all__ = [
    "ArraySpec",
    "Location",
    "Sink",
    "Store",
    "StoredArray",
    "Writer",
    "begin",
    "describe",
    "is_zarr",
    "open_array",
    "open_store",
]
