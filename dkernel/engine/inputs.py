"""Whatever the user passes, as rows: checked, and in the precision that its type calls for."""

import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dkernel import storage
from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.engine.containers import as_array, as_csr, from_parts, unwrapped
from dkernel.engine.origins import stores_in
from dkernel.engine.rows import ArrayRows, Positions, Rows, StoredRows, like, provenance, view_rows
from dkernel.errors import InputError

#: The indices of some rows or columns.
Places = range | np.ndarray
#: Sparse points with up to so many features are worked on in dense blocks.
WIDE = 1000


def is_dask(data: object) -> bool:
    return hasattr(data, "__dask_graph__")


def is_stored(data: object) -> bool:
    kinds = str, os.PathLike, storage.Location, storage.StoredArray
    return isinstance(data, kinds) or storage.is_zarr(data) or storage.is_hdf5(data)


def is_sparse(data: object) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def working_dtype(dtype: np.dtype, name: str) -> np.dtype:
    """float32 for float32 and float16, and float64 for all other numbers."""
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} is {dtype}. Give real numbers.")
    if dtype.kind not in "fiubO":
        kind = "text" if dtype.kind in "UST" else dtype
        raise InputError(f"{name} holds {kind}, not numbers. Convert it, or leave that part out.")
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def together(**inputs: Any) -> list[Any]:
    """Inputs whose rows belong together. Dask collections become rows that share one graph."""
    inputs = {name: unwrapped(data, name) for name, data in inputs.items()}
    given = {name: data for name, data in inputs.items() if data is not None}
    if any(map(is_dask, given.values())):
        from dkernel.engine.dask_input import dask_rows

        inputs |= dask_rows(given)
    return list(inputs.values())


def _stored_sparse(
    path: Any, name: str, storage_options: Mapping[str, object] | None
) -> Rows | None:
    """A sparse matrix in AnnData's layout, which is loaded."""
    if not isinstance(path, str | os.PathLike | storage.Location):
        return None
    location = storage.Location.of(path, storage_options)
    if (group := storage.open_sparse(location)) is None:
        return None
    size = 2 * sum(part.nbytes for part in group.parts) + 16 * group.shape[0]
    limits.require_memory(size, f"Loading the sparse matrix {location}", "Give fewer rows.")
    matrix = from_parts(group.format, group.shape, [part.read() for part in group.parts], name)
    return ArrayRows(matrix, origins=frozenset([location.without_credentials()]))


def as_rows(data: Any, name: str, storage_options: Mapping[str, object] | None = None) -> Rows:
    """Any container of any type of value, unchecked: what labels need."""
    if isinstance(data, Rows):
        return data
    data = unwrapped(data, name)
    if is_stored(data):
        try:
            stored = storage.open_array(data, storage_options)
        except InputError:  # A group has no array X.
            if (matrix := _stored_sparse(data, name, storage_options)) is None:
                raise
            return matrix
        if not stored.shape:
            raise InputError(f"{name} at {stored.place} is a single number, not an array of rows.")
        return StoredRows(stored)
    if is_dask(data):
        return together(**{name: data})[0]
    array = as_csr(data, name) if is_sparse(data) else as_array(data, name)
    origins = stores_in(data) if isinstance(data, np.memmap) else frozenset()
    return ArrayRows(array, borrowed=True, origins=origins)


def as_numbers(
    data: Any,
    name: str,
    storage_options: Mapping[str, object] | None = None,
    dtype: DTypeLike | None = None,
) -> Rows:
    """Finite floats in any shape: targets, weights, or the vectors of a product.

    What is in memory is checked now, and the rest whenever it is read.
    """
    if getattr(data, "checked", False) and dtype in (None, data.dtype):
        return data
    rows = as_rows(numeric_columns(data, name), name, storage_options)
    natural = working_dtype(rows.dtype, name)
    result = like(dtype or natural, *rows.shape[1:])
    if isinstance(rows, StoredRows) and rows.nbytes <= limits.KEPT_BYTES // 8:
        rows.stored.cache()
    if rows.array is None:
        check = partial(checked_block, name, result.dtype)
        return view_rows(check, rows, Positions(len(rows)), like=result).replace(checked=True)
    numbers = _checked_in_memory(rows, name, result)
    shared = numbers.array is None or rows.sparse or np.may_share_memory(numbers.array, rows.array)
    return numbers.replace(checked=True, borrowed=rows.borrowed and shared, **provenance(rows))


def _sparse_if_wide(data: Any, name: str) -> Any:
    """A dask array of sparse chunks is read in dense blocks, unless it has many features."""
    source: Any = getattr(data, "source", data) if isinstance(data, Rows) else data
    if not (is_dask(source) and hasattr(source, "chunks") and source.ndim == 2):
        return data
    from dkernel.engine.dask_input import gathered_sparse, has_sparse_chunks

    if not (has_sparse_chunks(source) and source.shape[1] > WIDE):
        return data
    return ArrayRows(gathered_sparse(source, name), origins=stores_in(source.dask))


def order_is_chance(data: object) -> bool:
    """As that of a dask array is, if it was made from a shuffled frame."""
    if not is_dask(data):
        return False
    from dkernel.engine.dask_input import is_unordered

    return is_unordered(data)


def as_right_side(data: Any, name: str, unordered_matrix: bool = False) -> Rows:
    """`as_numbers` for rows that pair with a matrix's, and so cannot come in an order of chance."""
    if is_dask(data):
        from dkernel.engine.dask_input import require_pairable

        require_pairable(data, unordered_matrix)
    return as_numbers(data, name)


def as_points(
    data: Any, name: str = "X", storage_options: Mapping[str, object] | None = None
) -> Rows:
    """Finite floats, with at least one row and one feature."""
    points = as_numbers(_sparse_if_wide(data, name), name, storage_options)
    if len(points.shape) != 2:
        if not len(points):
            raise InputError(f"{name} has no rows. Give at least one.")
        raise InputError(
            f"{name} has shape {points.shape}, but points need two axes: rows and features. "
            "Reshape your data with reshape(-1, 1) for one feature, or reshape(1, -1) for one row."
        )
    for count, what, term in zip(
        points.shape, ("rows", "features"), ("sample", "feature"), strict=True
    ):
        if not count:
            raise InputError(
                f"{name} has no {what}: 0 {term}(s) (shape={points.shape}) while a minimum of 1 "
                "is required."
            )
    return points


def require_features(queries: Rows, features: int, name: str = "X") -> None:
    if queries.shape[1] != features:
        raise InputError(
            f"{name} has {queries.shape[1]} features, but the points that it is compared with have "
            f"{features}. Give the same features, in the same order."
        )


def require_length(values: Rows, count: int, name: str) -> None:
    if len(values) != count:
        raise InputError(
            f"{name} has {len(values)} rows, but {count} are needed: one for each point."
        )


def numeric_columns(data: Any, name: str) -> Any:
    """A DataFrame in one float type, since NumPy would make objects of mixed columns."""
    if not hasattr(data, "columns") or not hasattr(data, "iloc"):
        return data
    dtypes = dict(data.dtypes.items())
    if text := [column for column, dtype in dtypes.items() if dtype.kind not in "fiub"]:
        try:
            return data.astype(np.float64) if not is_dask(data) else _refuse_text(name, text)
        except (TypeError, ValueError):
            _refuse_text(name, text)
    single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes.values())
    dtype = np.float32 if single else np.float64
    return data.astype(dtype) if is_dask(data) else data.to_numpy(dtype, na_value=np.nan)


def _refuse_text(name: str, columns: list[object]) -> None:
    raise InputError(f"The columns {columns} of {name} are not numbers. Encode or drop them.")


def _checked_in_memory(rows: Rows, name: str, result: np.ndarray) -> Rows:
    array = rows.array
    if rows.sparse:
        array = array.astype(result.dtype, copy=not array.has_canonical_format)
        array.sum_duplicates()
        if not np.isfinite(array.data).all():
            at = int(np.argmin(np.isfinite(array.data)))
            row = np.searchsorted(array.indptr, at, "right") - 1
            raise _not_finite(name, array.data[at], row, array.indices[at])
        return ArrayRows(array)
    ready = array.dtype == result.dtype and array.flags.c_contiguous
    if not ready and (array.dtype == object or array.size <= limits.BLOCK_VALUES):
        array = _cast(name, result.dtype, array)
        ready = True
    if rows.dtype.kind in "fO":
        _require_finite(name, array, limits.block_rows(8 * rows.width))
    if ready:
        return ArrayRows(array)
    return view_rows(partial(_cast, name, result.dtype), rows, like=result)


def _require_finite(name: str, array: np.ndarray, block_rows: int) -> None:
    """All threads look, and the first bad value is named whichever of them finds one."""
    bad: list[limits.Span] = []

    def look(band: slice) -> None:
        spans = limits.spans(band.start, band.stop, block_rows)
        bad.extend(span for span in spans if not np.isfinite(array[slice(*span)]).all())

    in_bands("check", look, len(array), limits.READ_WORK * array.size / 2)
    if bad:
        checked_block(name, array.dtype, array[slice(*min(bad))], range(*min(bad)))


def _cast(name: str, dtype: np.dtype, block: np.ndarray) -> np.ndarray:
    try:
        return np.ascontiguousarray(block, dtype)
    except ValueError as error:
        raise InputError(f"{name} holds something other than numbers: {error}.") from None


def checked_block(
    name: str, dtype: np.dtype, block: np.ndarray, rows: Places, columns: Places = range(1 << 62)
) -> np.ndarray:
    """The block as finite floats. `rows` and `columns` give its place in the whole input."""
    block = _cast(name, dtype, block)
    finite = np.isfinite(block)
    if not finite.all():
        row, *column = place = np.unravel_index(np.argmin(finite), block.shape)
        raise _not_finite(name, block[place], rows[row], *(columns[at] for at in column[:1]))
    return block


def _not_finite(name: str, value: float, row: object, column: object = None) -> InputError:
    place = f"row {row}" if column is None else f"row {row}, column {column}"
    return InputError(
        f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} at {place} (counted from 0). "
        "Drop or fill in such values first."
    )
