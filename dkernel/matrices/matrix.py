"""What every similarity matrix offers, to users and to the algorithms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from dkernel.engine.cache import Cache
from dkernel.engine.grids import Grid
from dkernel.engine.inputs import as_numbers
from dkernel.engine.passes import reduce_rows
from dkernel.engine.persist import persist
from dkernel.engine.results import collect, to_output
from dkernel.engine.rows import Positions, Rows, like, map_rows
from dkernel.engine.snapshots import snapshot
from dkernel.engine.write import Target, write
from dkernel.errors import InputError
from dkernel.matrices.reductions import EntryReduction, Product, Squares

if TYPE_CHECKING:
    from dkernel.matrices.stored import StoredMatrix

#: Asymmetry beyond this share of the longest column is not the rounding of float32 entries.
SYMMETRY_RTOL = 2e-5


def as_vectors(vectors: Any, count: int, lazy: bool = False) -> Rows:
    """The right side of a product with a matrix of `count` columns, which may be `lazy`."""
    rows = as_numbers(vectors, "The right side of @")
    rows = snapshot(rows, "The right side of @") if lazy else rows
    if len(rows.shape) > 2 or len(rows) != count or rows.sparse:
        raise InputError(
            f"Cannot multiply a matrix of {count} columns by an array of shape {rows.shape}. "
            f"Give a dense vector or matrix of {count} rows."
        )
    return rows


def _random_signs(positions: np.ndarray) -> np.ndarray:
    return np.random.default_rng(positions[0]).choice([-1.0, 1.0], len(positions))


def _widest_gap(first: np.ndarray, second: np.ndarray, positions: np.ndarray) -> tuple[float, int]:
    gaps = np.abs(first - second)
    return float(gaps.max()), int(positions[gaps.argmax()])


def _scaled(factor: float, block: np.ndarray) -> np.ndarray:
    return block * factor


class Matrix:
    """Results with a row for each of its rows are NumPy arrays if its source is in memory, and
    lazy dask arrays if that is a store or a dask array."""

    shape: tuple[int, int]
    dtype: np.dtype
    #: Whether results are dask arrays.
    lazy: bool
    #: Whether it compares one set of points with itself, and so ought to be symmetric.
    symmetric: bool
    #: Whether it is so by construction. Only then may an entry stand for its mirror image.
    known_symmetric: bool
    #: The kernel's γ, where there is one.
    gamma: float | None = None
    __array_ufunc__ = None

    def diagonal_rows(self) -> Rows:
        """The diagonal, in float64."""
        raise NotImplementedError

    def column_rows(self, indices: np.ndarray, dtype: Any) -> Rows:
        """Some columns, computed or read a block at a time by whichever task needs them."""
        raise NotImplementedError

    def sampled_rows(self, indices: np.ndarray, dtype: Any) -> Rows:
        """`column_rows`, or the transpose of the same rows if those cost less to read."""
        return self.column_rows(indices, dtype)

    def transposed(self) -> Matrix:
        raise NotImplementedError

    def reduce(
        self,
        name: str,
        reduction: EntryReduction,
        extras: Sequence[Rows],
        likes: Sequence[np.ndarray],
        work: float,
        dtype: DTypeLike | None = None,
    ) -> list[Rows]:
        """A reduction along each row, over entries of type `dtype`, spending `work` on each.

        `extras` have a row for each column. In a square matrix they serve the rows as well.
        """
        raise NotImplementedError

    def grid(self) -> Grid:
        raise NotImplementedError

    def attributes(self) -> dict[str, Any]:
        """What a store of it records."""
        return {}

    def _squared_norms(self) -> Rows:
        return self.transposed().reduce("column-norms", Squares(), [], [like(np.float64)], 2)[0]

    @cached_property
    def _cache(self) -> Cache:
        return Cache()

    @property
    def _planned_norms(self) -> Rows:
        return self._cache.get("norms", self._squared_norms)

    def squared_norms(self) -> Rows:
        """Each column's sum of squares, in float64. The scan is made once."""
        return persist(self._planned_norms, "column-norms")

    def probability_rows(self) -> Rows:
        squares = self.squared_norms()
        total = reduce_rows("total", np.sum, squares)
        if not 0 < total < np.inf:
            raise InputError(
                f"The matrix's sum of squares is {total}, so its columns have no probabilities. "
                "Check the points, and scale them if they are very large or small."
            )
        return map_rows(partial(_scaled, 1 / total), squares, like=like(np.float64))

    def diagonal(self) -> Any:
        """The entries Wᵢᵢ."""
        cast = partial(np.asarray, dtype=self.dtype)
        diagonal = map_rows(cast, self.diagonal_rows(), like=like(self.dtype))
        return to_output("diagonal", diagonal, lazy=self.lazy)[0]

    def columns(self, indices: Any) -> Any:
        """Some columns, in the order given. Nothing else is computed or read."""
        wanted, count = np.atleast_1d(np.asarray(indices)), self.shape[1]
        if wanted.ndim != 1 or (wanted.size and wanted.dtype.kind not in "iu"):
            raise InputError("Give the columns as a list of whole numbers.")
        if not wanted.size:
            return np.empty((self.shape[0], 0), self.dtype)
        if (outside := wanted[(wanted < -count) | (wanted >= count)]).size:
            raise InputError(f"The matrix has {count} columns, so no column {outside[0]}.")
        columns = self.column_rows(wanted.astype(np.int64) % count, self.dtype)
        return to_output("columns", columns, lazy=self.lazy)[0]

    def column_norms(self) -> Any:
        """The Euclidean length of each column, in float64."""
        squares = self._planned_norms if self.lazy else self.squared_norms()
        norms = map_rows(np.sqrt, squares, like=like(np.float64))
        return to_output("column-norms", norms, lazy=self.lazy)[0]

    def column_probabilities(self) -> Any:
        """Each column's share of the matrix's sum of squares. The scan for it runs at once."""
        return to_output("column-probabilities", self.probability_rows(), lazy=self.lazy)[0]

    def product_rows(self, vectors: Rows) -> Rows:
        dtype = np.result_type(self.dtype, vectors.dtype)
        result = like(np.float64, *vectors.shape[1:])
        product = Product(vectors.shape[1:])
        (sums,) = self.reduce("product", product, [vectors], [result], vectors.width + 2, dtype)
        return map_rows(partial(np.asarray, dtype=dtype), sums, like=result.astype(dtype))

    def __matmul__(self, vectors: Any) -> Any:
        product = self.product_rows(as_vectors(vectors, self.shape[1], self.lazy))
        return to_output("product", product, lazy=self.lazy)[0]

    def to_dask(self) -> Any:
        """The whole matrix, as a lazy dask array."""
        from dkernel.engine.lazy import grid_to_dask

        return grid_to_dask("similarity", self.grid())

    def to_zarr(
        self, path: Any, overwrite: bool = False, storage_options: Any = None
    ) -> StoredMatrix:
        """Write the whole matrix to a zarr array, resuming if an earlier run was interrupted.

        Parameters
        ----------
        path
            A path or a URL.
        overwrite
            Replace a store that dkernel wrote, once the new one is complete.
        storage_options
            Passed to fsspec for a URL.
        """
        from dkernel.matrices.stored import StoredMatrix

        self.require_symmetric("to_zarr")
        target = Target(path, overwrite, storage_options)
        return StoredMatrix(write(target, "matrix", self.grid(), self.attributes()))

    def require_symmetric(self, what: str) -> None:
        if not self.symmetric:
            raise InputError(
                f"{what} needs the square, symmetric matrix of one set of points, but this one "
                f"compares {self.shape[0]} points with {self.shape[1]} others. Leave Y out."
            )

    def verify_symmetry(self) -> None:
        """Compare W v with Wᵀ v for random signs v (Freivalds' test), unless it is known."""
        if self.known_symmetric:
            return
        positions = Positions(self.shape[0])
        signs = persist(map_rows(_random_signs, positions, like=like(np.float64)))
        flipped = self.transposed()
        sides = self.product_rows(signs), flipped.product_rows(signs)
        gap, row = reduce_rows("check-symmetry", _widest_gap, *sides, positions, merge=max)
        longest = reduce_rows("check-symmetry", np.max, self.squared_norms(), merge=max) ** 0.5
        if gap > SYMMETRY_RTOL * longest:
            lines = (each.column_rows(np.array([row]), np.float64) for each in (flipped, self))
            across, down = (line.ravel() for line in collect("columns", *lines))
            column = int(np.argmax(np.abs(across - down)))
            raise InputError(
                f"The matrix is not symmetric: row {row}, column {column} holds "
                f"{across[column]:.6g}, and its mirror image {down[column]:.6g}. Average it with "
                "its transpose."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
