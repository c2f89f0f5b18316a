"""Files that already hold arrays: zarr, ``.npy`` and ``.npz``."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.engine import limits
from dkernel.engine.executor import run
from dkernel.engine.inputs import as_rows, require_length, working_dtype
from dkernel.engine.results import block_call
from dkernel.engine.rows import ArrayRows, Rows, like, view_rows
from dkernel.errors import InputError
from dkernel.storage import Location
from dkernel.storage.files import Files
from dkernel.storage.opening import find
from dkernel.tables.input_file import InputFile
from dkernel.tables.messages import listed
from dkernel.tables.source import Block, ColumnRoles, TableSource, plain, positions

#: The most features that a sparse file may have, since each gets a name.
MOST_FEATURES = 5_000_000
#: A sparse matrix stays so if it has more features than this, and is mostly zeros.
_WIDE = 1000


def _columns(wanted: Any, block: Any) -> Any:
    return block.reshape(block.shape[0], -1)[:, wanted]


class ArraySource(TableSource):
    """A matrix or a vector in any container, with the vectors `y`, `ids` and `rows` if given."""

    #: Whether it is known that no value is missing.
    complete = False

    def __init__(
        self, place: Location | str, X: Any, names: Sequence[str] = (), **vectors: Any
    ) -> None:
        self.place, self.text, self.X = str(place), {}, as_rows(X, str(place))
        self.origins = frozenset([place] if isinstance(place, Location) else [])
        if len(self.X.shape) > 2 or not self.X.width * len(self.X):
            raise InputError(
                f"{self.place} has shape {self.X.shape}. Give an array with a row for each point, "
                "and a column for each feature."
            )
        self._dtype, width = working_dtype(self.X.dtype, self.place), (*self.X.shape, 1)[1]
        if width > MOST_FEATURES:
            raise InputError(
                f"{self.place} has {width:,} features, and at most {MOST_FEATURES:,} can be read. "
                "Leave out or renumber those that are never used."
            )
        self.names, self.named = list(names) or positions(width), bool(names)
        self.vectors = {
            name: as_rows(each, name) for name, each in vectors.items() if each is not None
        }
        for name, vector in self.vectors.items():
            require_length(vector, len(self.X), f"{name} in {self.place}")
            if vector.width != 1:
                raise InputError(f"{name} in {self.place} has shape {vector.shape}, not one axis.")
        self.own_label = "y" if "y" in self.vectors else None
        self.own_id = "ids" if "ids" in self.vectors else None

    def chosen(self, roles: ColumnRoles) -> dict[str, Rows]:
        """The fields of `Block`, for all rows and still unread."""
        X, found = self.X, dict(self.vectors)
        if len(X.shape) == 1 or list(roles.features) != list(range(X.shape[1])):
            select = partial(_columns, np.array(roles.features))
            X = self._view(select, like(X.dtype, len(roles.features)))
        if not roles.own_labels:
            found.pop("y", None)
        for name, at in (("y", roles.label), ("ids", roles.id)):
            if at is not None:
                found[name] = self._view(partial(_columns, at), like(X.dtype))
        return {"X": X, **found}

    def _view(self, function: Any, result: np.ndarray) -> Rows:
        if self.X.array is not None:
            values = function(self.X.array)
            return ArrayRows(values.toarray() if self.X.sparse and values.ndim == 1 else values)
        return view_rows(function, self.X, like=result)

    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        fields = self.chosen(roles)
        for span in limits.spans(0, len(self.X), limits.block_rows(self.X.width)):
            X, *vectors = run([block_call("read", rows, *span) for rows in fields.values()])
            named = dict(
                zip(list(fields)[1:], (plain(each.ravel()) for each in vectors), strict=True)
            )
            block = Block(X.astype(self._dtype, copy=False), **named)
            if block.y is not None:
                block.unlabelled = block.y != block.y
            yield block


def open_stored(location: Location) -> TableSource:
    """A ``.npy`` file, a zarr array, or a zarr group with the arrays X and perhaps y."""
    found = find(Files.at(location))
    arrays = found if isinstance(found, dict) else {"X": found}
    kind = next(iter(arrays.values())).kind if arrays else None
    if kind == "matrix":
        raise InputError(
            f"{location} holds a similarity matrix, not points. Only `approximate` and `compare` "
            "take one: give the table that it was made from."
        )
    points = arrays["X"] if "X" in arrays else storage.open_array(location)
    if kind != "table" or not isinstance(found, dict):
        return ArraySource(location, points, y=arrays.get("y"))
    vectors = {name: arrays.get(name) for name in ("y", "ids", "rows")}
    attrs = storage.open_store(location).attrs
    source = ArraySource(location, points, attrs["columns"], **vectors)
    source.complete = True
    source.named, source.own_label, source.own_id = attrs["named"], attrs["label"], attrs["id"]
    return source


def dense_unless_wide(matrix: Any) -> Any:
    rows, features = matrix.shape
    narrow = features <= _WIDE and 8 * rows * features <= max(limits.KEPT_BYTES, 80 * matrix.nnz)
    return matrix.toarray() if narrow or 4 * matrix.nnz > rows * features else matrix


def _checked_csr(matrix: Any, location: Location) -> Any:
    """SciPy's compiled loops trust the indices, so they are checked before any of those runs."""
    limits.require_memory(16 * matrix.shape[0], f"Reading {location}", "Save fewer rows.")
    if matrix.format in ("csr", "csc", "bsr"):
        try:
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"{location} is a damaged sparse matrix ({error}).") from None
    return matrix.tocsr()


def open_npz(source: InputFile) -> TableSource:
    location = source.location
    with source.open_bytes() as file:
        try:
            archive: Any = np.lib.npyio.NpzFile(file)
            size = sum(member.file_size for member in archive.zip.infolist())
            limits.require_memory(size, f"Reading {location}", "Save the points as .npy or zarr.")
            if {"format", "data", "shape"} <= set(archive):
                from scipy.sparse import load_npz

                file.seek(0)
                return ArraySource(
                    location, dense_unless_wide(_checked_csr(load_npz(file), location))
                )
            names = list(archive)
            points = next((name for name in ("X", "x", "data") if name in names), None)
            if points is None and len(names) != 1:
                raise InputError(
                    f"{location} holds the arrays {listed(names)}. Save the points as X, and any "
                    "labels as y."
                )
            label = next((name for name in ("y", "label", "labels", "target") if name in names), "")
            labels = archive[label] if label and points else None
            return ArraySource(location, archive[points or names[0]], y=labels)
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            raise InputError(
                f"{location} holds pickled objects, which could run code when loaded. Save arrays "
                "of numbers or of fixed-width strings instead."
            ) from None
