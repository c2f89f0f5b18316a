"""Files that already hold arrays: zarr, ``.npy`` and ``.npz``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, TYPE_CHECKING

import numpy as np

from dkernel import storage
from dkernel.engine import limits
from dkernel.engine.executor import run
from dkernel.engine.inputs import WIDE, as_rows, require_length, working_dtype
from dkernel.engine.results import block_call
from dkernel.engine.rows import ArrayRows, Rows, like, view_rows
from dkernel.errors import InputError
from dkernel.storage import Location, StoredArray, files_at, find
from dkernel.tables.codings import Codings, codings_from_json, is_category
from dkernel.tables.input_file import InputFile
from dkernel.tables.messages import listed
from dkernel.tables.source import (
    Block,
    ColumnRoles,
    Points,
    TableSource,
    plain,
    position_names,
    small_integers,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The most features that a sparse file may have, since each gets a name.
MAX_FEATURES = 5_000_000


def require_features(count: int, place: str) -> None:
    if count > MAX_FEATURES:
        raise InputError(
            f"{place} has {count:,} features, and at most {MAX_FEATURES:,} can be read. "
            "Leave out or renumber those that are never used."
        )


def dense_unless_wide(matrix: csr_array) -> Points:
    rows, features = matrix.shape
    narrow = features <= WIDE and 8 * rows * features <= max(limits.KEPT_BYTES, 80 * matrix.nnz)
    return matrix.toarray() if narrow or 4 * matrix.nnz > rows * features else matrix


def _columns(wanted: np.ndarray | int, block: Points) -> Points:
    return block.reshape(block.shape[0], -1)[:, wanted]


def _level(levels: np.ndarray, one_hot: np.ndarray) -> np.ndarray:
    return levels[one_hot.argmax(axis=1)]


class ArraySource(TableSource):
    """A matrix or a vector in any container, with the vectors `y`, `ids` and `rows` if given."""

    def __init__(
        self,
        origin: Location | str,
        X: Points | StoredArray,
        names: Sequence[str] = (),
        codings: Codings | None = None,
        **vectors: np.ndarray | StoredArray | None,
    ) -> None:
        """With `codings`, X holds the features that the columns of those `names` were made into."""
        place = str(origin)
        self.X = as_rows(X, place)
        if len(self.X.shape) > 2 or 0 in self.X.shape:
            raise InputError(
                f"{place} has shape {self.X.shape}. Give an array with a row for each point, "
                "and a column for each feature."
            )
        self._dtype = working_dtype(self.X.dtype, place)
        width = (*self.X.shape, 1)[1]
        require_features(width, place)
        super().__init__(origin, list(names) or position_names(width))
        self.named = bool(names)
        self.codings = dict(codings or {})
        self.n_rows = None if self.X.sparse else len(self.X)
        self._vectors = {
            name: as_rows(each, name) for name, each in vectors.items() if each is not None
        }
        for name, vector in self._vectors.items():
            require_length(vector, len(self.X), f"{name} in {place}")
            if vector.width != 1:
                raise InputError(f"{name} in {place} has shape {vector.shape}, not one axis.")
        self.own_label = "y" if "y" in self._vectors else None
        self.own_id = "ids" if "ids" in self._vectors else None

    def can_stay_stored(self, roles: ColumnRoles, missing: str) -> bool:
        """Whether it is in a store, and no row may have to be left out or changed."""
        as_stored = all(roles.codings.get(at) == self.codings.get(at) for at in self._coded(roles))
        return self.X.lazy and as_stored and (self.converted or missing == "error")

    def _coded(self, roles: ColumnRoles) -> set[int]:
        coded = roles.codings.keys() | self.codings.keys()
        return coded.intersection(roles.features) if coded else set()

    def stored_dtype(self, roles: ColumnRoles) -> np.dtype | None:
        return small_integers([self.X.dtype])

    def _places(self, columns: Sequence[int]) -> np.ndarray:
        """The columns of X that hold those of the table."""
        if not self.codings:
            return np.array(columns, int)
        codings = map(self.codings.get, range(len(self.names)))
        edges = np.cumsum([0, *(coding.width if coding else 1 for coding in codings)])
        return np.array([place for at in columns for place in range(*edges[at : at + 2])], int)

    def select(self, roles: ColumnRoles) -> dict[str, Rows]:
        """The arrays of a `Block`, for all rows and still unread."""
        arrays = {"X": self.X, **self._vectors}
        places = self._places(roles.features)
        if len(self.X.shape) == 1 or not np.array_equal(places, np.arange(self.X.shape[1])):
            arrays["X"] = self._view(places)
        if not roles.own_labels:
            arrays.pop("y", None)
        for name, at in zip(("y", "ids"), (roles.label, *roles.ids), strict=False):
            if at is None:
                continue
            places = self._places([at])
            if is_category(coding := self.codings.get(at)):
                assert coding
                level = partial(_level, np.array(coding.levels, object))
                arrays[name] = view_rows(level, self._view(places), like=like(object))
            else:
                arrays[name] = self._view(int(places[0]))
        return arrays

    def _view(self, wanted: np.ndarray | int) -> Rows:
        if self.X.array is None:
            result = like(self.X.dtype, *np.shape(wanted))
            return view_rows(partial(_columns, wanted), self.X, like=result)
        values = self.X.array.reshape(len(self.X), -1)[:, wanted]
        return ArrayRows(values.toarray() if self.X.sparse and values.ndim == 1 else values)

    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        arrays = self.select(roles)
        for values in self._values(arrays):
            X = values.pop("X")
            X = (
                X.astype(self._dtype, copy=False)
                if self.X.sparse
                else np.ascontiguousarray(X, self._dtype)
            )
            if roles.categories:
                X = self._with_codes(X, roles)
            block = Block(X, **{name: plain(each.ravel()) for name, each in values.items()})
            if block.y is not None:
                block.unlabelled = block.y != block.y  # NaN, in an array of any type
            yield block

    def _values(self, arrays: dict[str, Rows]) -> Iterator[dict[str, Points]]:
        if self.kept and all(rows.array is not None for rows in arrays.values()):
            yield {name: rows.array for name, rows in arrays.items()}
            return
        for span in limits.spans(0, len(self.X), limits.block_rows(self.X.width)):
            calls = [block_call("read", rows, *span) for rows in arrays.values()]
            yield dict(zip(arrays, run(calls), strict=True))

    def _with_codes(self, X: Points, roles: ColumnRoles) -> np.ndarray:
        """Each category as one column of codes, from its numbers or its one-hot features."""
        if not isinstance(X, np.ndarray):
            raise InputError(f"{self.place} is wide and sparse. Leave out --categories.")
        widths = [coding.width if coding else 1 for coding in map(self.codings.get, roles.features)]
        parts = dict(zip(roles.features, np.split(X, np.cumsum(widths)[:-1], axis=1), strict=True))
        for at in roles.categories:
            if is_category(own := self.codings.get(at)):
                assert own
                codes = self.levels[at].codes(own.levels)[parts[at].argmax(axis=1)]
            else:
                distinct, places = np.unique(parts[at], return_inverse=True)
                values = [None if np.isnan(value) else str(value) for value in distinct]
                codes = self.levels[at].codes(values)[places]
            parts[at] = codes.reshape(-1, 1).astype(X.dtype)
        return np.hstack(list(parts.values()))


def open_stored(location: Location) -> ArraySource:
    """A ``.npy`` file, a zarr array, or a zarr group with the arrays X and perhaps y."""
    if storage.is_sparse_group(location):
        return ArraySource(location, dense_unless_wide(as_rows(location, str(location)).array))
    found = find(files_at(location))
    arrays = found if isinstance(found, dict) else {"X": found}
    kind = next(iter(arrays.values())).kind if arrays else None
    if kind == "matrix":
        raise InputError(
            f"{location} holds a similarity matrix, not points. Give the table that it was made "
            "from."
        )
    if kind == "index":
        raise InputError(
            f"{location} holds an index, which only `dkernel neighbors` takes, as its DATA. Give "
            "the table that it was made from."
        )
    if kind != "table" or not isinstance(found, dict):
        points = arrays["X"] if "X" in arrays else storage.open_array(location)
        return ArraySource(location, points, y=arrays.get("y"))
    # The names and the arrays come from one opening, in case the store has been replaced since.
    store = storage.open_store(location, kind="table")
    vectors = {name: store.arrays.get(name) for name in ("y", "ids", "rows")}
    names = store.attrs.get("sources") or store.attrs["columns"]
    codings = codings_from_json(store.attrs.get("codings", {}))
    source = ArraySource(location, store.arrays["X"], names, codings, **vectors)
    source.converted = True
    source.named = store.attrs["named"]
    source.own_label = store.attrs["label"]
    source.own_id = store.attrs["id"]
    return source


def open_npz(file: InputFile) -> ArraySource:
    """An archive of NumPy's, or a sparse matrix of SciPy's."""
    with file.open_bytes() as stream:
        archive = np.lib.npyio.NpzFile(stream)
        assert archive.zip
        size = sum(member.file_size for member in archive.zip.infolist())
        limits.require_memory(size, f"Reading {file}", "Save the points as .npy or zarr.")
        try:
            if {"format", "data", "shape"} <= set(archive):
                return ArraySource(file.location, dense_unless_wide(_load_sparse(stream, file)))
            return _named_arrays(archive, file)
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            raise InputError(
                f"{file} holds pickled objects, which could run code when loaded. Save arrays "
                "of numbers or of fixed-width strings instead."
            ) from None


def _named_arrays(archive: np.lib.npyio.NpzFile, file: InputFile) -> ArraySource:
    names = list(archive)
    if len(names) == 1:
        return ArraySource(file.location, archive[names[0]])
    points = next((name for name in ("X", "x", "data") if name in names), None)
    if points is None:
        raise InputError(
            f"{file} holds the arrays {listed(names)}. Save the points as X, and any labels as y."
        )
    label = next((name for name in ("y", "label", "labels", "target") if name in names), None)
    return ArraySource(file.location, archive[points], y=archive[label] if label else None)


def _load_sparse(stream: IO[bytes], file: InputFile) -> csr_array:
    """SciPy's compiled loops trust the indices, so they are checked before any of those runs."""
    from scipy.sparse import load_npz

    stream.seek(0)
    matrix = load_npz(stream)
    limits.require_memory(16 * matrix.shape[0], f"Reading {file}", "Save fewer rows.")
    if matrix.format in ("csr", "csc", "bsr"):
        try:
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"{file} is a damaged sparse matrix ({error}).") from None
    return matrix.tocsr()
