"""What containers in memory say about their values: masks, packings and sparse indices."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.errors import InputError

#: Attributes by which netCDF's conventions say that stored values are not the real ones.
_PACKING = "scale_factor", "add_offset", "_FillValue", "missing_value"


def unmasked(data: Any, name: str, corner: Sequence[int] = (0, 0)) -> np.ndarray:
    """A plain array, of which no value was hidden. `corner` is its place in the whole input."""
    if not np.ma.is_masked(data):
        return np.asarray(data)
    hidden = np.unravel_index(np.argmax(data.mask), data.shape)
    axes = zip(("row", "column"), corner, hidden, strict=False)
    place = ", ".join(f"{axis} {start + at}" for axis, start, at in axes)
    raise InputError(
        f"{name} contains a masked value or NaN at {place} (counted from 0). Drop or fill in "
        "such values first."
    )


def _refuse_packed(data: Any, name: str) -> None:
    attributes = getattr(data, "attrs", None)
    if not isinstance(attributes, Mapping):
        return
    for key in _PACKING:
        if key in attributes and not np.isnan(attributes[key]).all():
            raise InputError(
                f"{name} has the attribute {key}, so its values are packed or masked. Decode "
                "them first, as xarray.decode_cf does."
            )


def unwrapped(data: Any, name: str) -> Any:
    """The array inside an xarray DataArray: a dask array, unless it was made in memory."""
    if storage.is_hdf5(data):
        _refuse_packed(data, name)
    labelled = isinstance(data, getattr(sys.modules.get("xarray"), "DataArray", ()))
    if not labelled:
        return data
    _refuse_packed(data, name)
    if data.chunks is None and "source" in data.encoding:  # xarray would load it whole.
        preferred = data.encoding.get("preferred_chunks") or {}
        data = data.chunk({axis: preferred.get(axis, "auto") for axis in data.dims})
    return data.data


def as_array(data: Any, name: str) -> np.ndarray:
    _refuse_packed(data, name)
    masked = isinstance(data, list | tuple) and np.ma.MaskedArray in set(map(type, data))
    try:
        array = np.ma.asarray(data) if masked else np.asanyarray(data)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length: {error}") from None
    if not array.ndim:
        raise InputError(f"{name} is a single {type(data).__name__}, not an array-like of rows.")
    return unmasked(array, name)


def _rebuilt(matrix: Any) -> Any:
    """The same arrays in a new matrix, checked. SciPy's conversions trust the indices too."""
    if matrix.format == "coo":
        return type(matrix)((matrix.data, matrix.coords), matrix.shape)
    if not hasattr(matrix, "indptr"):
        return _rebuilt(matrix.tocsr())
    twin = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    twin.check_format(full_check=True)
    if (np.diff(twin.indptr) < 0).any():  # which SciPy passes over if the last entry is zero
        raise ValueError("indptr must not decrease")
    return twin


@contextmanager
def _sound(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{name} is not a sound sparse matrix: {error}. Build it again.") from None


def as_csr(matrix: Any, name: str) -> Any:
    from scipy.sparse import csr_array

    with _sound(name):
        return csr_array(_rebuilt(matrix))


def from_parts(format: str, shape: tuple[int, int], parts: Sequence[np.ndarray], name: str) -> Any:
    """A checked CSR array, from the data, indices and indptr of "csr" or "csc"."""
    from scipy.sparse import csc_array, csr_array

    with _sound(name):
        matrix = (csr_array if format == "csr" else csc_array)(tuple(parts), shape)
    return as_csr(matrix, name)
