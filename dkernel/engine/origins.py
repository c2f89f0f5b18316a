"""The stores that a value reads, which no write of that value may touch."""

import io
from contextlib import suppress
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

from dkernel import storage

Origins = frozenset[storage.Location]


def _location(value: object) -> storage.Location | None:
    if isinstance(value, storage.Location):
        return value
    if isinstance(value, storage.StoredArray):
        return value.location
    if storage.is_zarr(value):
        return storage.location_of(value)
    if isinstance(value, np.memmap) and value.filename:
        return storage.Location.of(value.filename)
    return None


class _Discard(io.RawIOBase):
    def write(self, data: Any) -> int:
        return 0


class _Finder(cloudpickle.Pickler):
    """Pickling reaches all that a task can: arguments, closures, and other libraries' wrappers."""

    def __init__(self) -> None:
        super().__init__(_Discard())
        self.found: set[storage.Location] = set()

    def reducer_override(self, value: Any) -> Any:
        if location := _location(value):
            self.found.add(location.without_credentials())
        elif isinstance(value, type | FunctionType) or type(value) in self.dispatch_table:
            return super().reducer_override(value)
        elif not isinstance(value, np.ndarray):
            # What cannot be pickled, such as a lock, is passed over: threads need no pickles.
            with suppress(Exception):
                if isinstance(reduced := value.__reduce_ex__(self.proto), tuple):
                    return reduced
        return object, ()


def stores_in(value: object) -> Origins:
    """The places of the stores and mapped files that a dask graph, or any other value, holds."""
    finder = _Finder()
    finder.dump(value)
    return frozenset(finder.found)
