"""What every similarity matrix offers, to users and to the algorithms."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dkernel.engine.cache import Cache
from dkernel.engine.grids import Grid
from dkernel.engine.inputs import as_right_side
from dkernel.engine.output import to_output
from dkernel.engine.passes import reduce_rows, sample_positions, take
from dkernel.engine.persist import persist
from dkernel.engine.results import collect
from dkernel.engine.rows import Positions, Rows, like, map_rows
from dkernel.engine.snapshots import snapshot
from dkernel.errors import AccuracyWarning, InputError
from dkernel.linalg.blas import one_blas_thread
from dkernel.linalg.eigen import leading_eigenpairs
from dkernel.matrices.krylov import RitzPairs, block_krylov, start_width
from dkernel.matrices.largest import Largest
from dkernel.matrices.operator import OPERATOR, Operator
from dkernel.matrices.public import Data, Path, Result, StorageOptions
from dkernel.matrices.reductions import EntryReduction, Product, Squares
from dkernel.matrices.solve import solve
from dkernel.matrices.subset import Subset
from dkernel.matrices.tall import as_type, combination, inner, largest_entry, scaled
from dkernel.parameters import integer, number

if TYPE_CHECKING:
    import dask.array as da

    from dkernel.matrices.kernels import Kernel
    from dkernel.matrices.stored import StoredMatrix

#: Asymmetry beyond this share of the largest entry, or the longest column, is not rounding.
SYMMETRY_RTOL = 2e-5
#: A smaller tolerance for eigenpairs would be within a hundred roundings of a float32 product.
_FLOAT32_TOL = 1e-5


def as_vectors(vectors: Data, count: int, lazy: bool = False, unordered: bool = False) -> Rows:
    """The right side of a product with a matrix of `count` columns, which may be `lazy`."""
    rows = as_right_side(vectors, "The right side of @", unordered)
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


def _asymmetry(row: int, column: int, entry: float, mirrored: float) -> InputError:
    return InputError(
        f"The matrix is not symmetric: row {row}, column {column} holds {entry:.6g}, and its "
        f"mirror image {mirrored:.6g}. Average it with its transpose."
    )


class Matrix(Operator):
    """A similarity matrix, computed or stored. Algorithms use this interface and no subclass's."""

    _public = (
        *("shape", "dtype", "gamma", "kernel"),
        *("diagonal", "columns", "column_norms", "column_probabilities", "to_dask", "to_zarr"),
        *("eigh", "solve", "neighbors", *OPERATOR),
    )

    shape: tuple[int, int]
    dtype: np.dtype
    #: The kernel, if the entries are computed, and its γ where it is known to have one.
    kernel: Kernel | None = None
    gamma: float | None = None
    #: Whether results are dask arrays.
    lazy: bool
    #: Whether it compares one set of points with itself, and so ought to be symmetric.
    symmetric: bool
    #: Whether it is so by construction. Only then may an entry stand for its mirror image.
    known_symmetric: bool
    #: Whether it is positive semidefinite by construction.
    known_semidefinite: bool
    #: Whether a call may sweep it a few times without being asked to. The shape alone decides.
    affords_passes: bool
    #: The values in one point of a `Subset`.
    point_width: int = 1
    #: The rounding unit of the entries that `block` gives.
    rounding: float
    #: Whether chance decided the order of its points.
    unordered = False

    def __init__(self) -> None:
        self._cache = Cache()

    # What a kind of matrix defines.

    @abstractmethod
    def _plan_diagonal(self) -> Rows:
        """The diagonal, in float64."""

    @abstractmethod
    def column_rows(self, indices: np.ndarray, dtype: DTypeLike) -> Rows:
        """Some columns, computed or read a block at a time by whichever task needs them."""

    @abstractmethod
    def transposed(self) -> Matrix: ...

    @abstractmethod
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

    @abstractmethod
    def grid(self) -> Grid:
        """All the entries, in square cells."""

    @abstractmethod
    def attributes(self) -> dict[str, Any]:
        """What a store of it records."""

    # The few entries that a selection looks at. These take the matrix to be symmetric.

    @abstractmethod
    def subset(self, indices: np.ndarray) -> Subset: ...

    @abstractmethod
    def subset_diagonal(self, rows: Subset) -> np.ndarray: ...

    @abstractmethod
    def subset_columns(self, columns: Subset) -> Rows:
        """In float64. They are read as rows where that costs less."""

    @abstractmethod
    def block(self, rows: Subset, columns: Subset) -> np.ndarray:
        """A new float64 array of the entries where some rows and columns meet."""

    @abstractmethod
    def feature_inputs(self, landmarks: Subset) -> Rows:
        """What a feature map takes for the matrix's own rows: points, or else similarities."""

    def core(self, rows: Subset) -> np.ndarray:
        """Where some rows meet their own columns. Asymmetry among those entries is refused."""
        core = self.block(rows, rows)
        self.require_symmetric_core(core, rows)
        return core

    def require_symmetric_core(self, core: np.ndarray, rows: Subset) -> None:
        if not self.known_symmetric:
            gaps = core - core.T
            i, j = np.unravel_index(np.argmax(gaps), gaps.shape)
            if gaps[i, j] > self._asymmetry_allowed(max(core.max(), -core.min())):
                raise _asymmetry(rows.indices[i], rows.indices[j], core[i, j], core[j, i])

    def _asymmetry_allowed(self, largest: float) -> float:
        """What rounding may leave between an entry and its mirror image, among entries so large."""
        return SYMMETRY_RTOL * largest

    def core_rows(self, rows: Subset, wanted: int) -> tuple[slice | np.ndarray, np.ndarray]:
        """The rows of the `core` that cost no more than the wanted one does, and their entries."""
        return slice(None), self.core(rows)

    def sparse_rows(self) -> Rows | None:
        """Its rows, if they are those of a SciPy sparse matrix."""
        return None

    def prepare_passes(self) -> None:
        """Hear that several passes are to come, for which a temporary copy may pay."""

    def widened(self) -> Matrix:
        """The same matrix, with entries as precise as they can be had."""
        return self

    # What follows from those.

    def diagonal_rows(self) -> Rows:
        """The diagonal, in float64. It is found once."""
        return persist(self._cache.get("diagonal", self._plan_diagonal), "diagonal")

    def _squared_norms(self) -> Rows:
        return self.transposed().reduce("column-norms", Squares(), [], [like(np.float64)], 2)[0]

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
        return scaled(squares, 1 / total)

    def diagonal(self) -> Result:
        """The entries Wᵢᵢ.

        Returns
        -------
        ndarray or dask array of shape (n,)

        Raises
        ------
        InputError
            If the matrix compares two sets of points.
        """
        diagonal = as_type(self._cache.get("diagonal", self._plan_diagonal), self.dtype)
        return to_output("diagonal", diagonal, lazy=self.lazy)[0]

    def columns(self, indices: ArrayLike) -> Result:
        """Some columns. Nothing else is computed or read.

        Parameters
        ----------
        indices : array-like of int
            The columns, in any order. Negative ones count from the end.

        Returns
        -------
        ndarray or dask array of shape (n, len(indices))

        Raises
        ------
        InputError
            If an index is not a whole number, or is out of range.
        """
        wanted = np.atleast_1d(np.asarray(indices))
        count = self.shape[1]
        if wanted.ndim != 1 or (wanted.size and wanted.dtype.kind not in "iu"):
            raise InputError("Give the columns as a list of whole numbers.")
        if not wanted.size:
            return np.empty((self.shape[0], 0), self.dtype)
        if (outside := wanted[(wanted < -count) | (wanted >= count)]).size:
            raise InputError(f"The matrix has {count} columns, so no column {outside[0]}.")
        columns = self.column_rows(wanted.astype(np.int64) % count, self.dtype)
        return to_output("columns", columns, lazy=self.lazy)[0]

    def column_norms(self) -> Result:
        """The Euclidean length of each column, from one sweep.

        Returns
        -------
        ndarray or dask array of float64, with an entry for each column
        """
        squares = self._planned_norms if self.lazy else self.squared_norms()
        norms = map_rows(np.sqrt, squares, like=like(np.float64))
        return to_output("column-norms", norms, lazy=self.lazy)[0]

    def column_probabilities(self) -> Result:
        """Each column's share of the matrix's sum of squares. The sweep for it runs at once.

        Returns
        -------
        ndarray or dask array of float64, with an entry for each column

        Raises
        ------
        InputError
            If that sum is zero or overflows.
        """
        return to_output("column-probabilities", self.probability_rows(), lazy=self.lazy)[0]

    def neighbor_rows(self, k: int, diagonal: bool = False) -> list[Rows]:
        """Each row's k largest entries, and their columns."""
        k = integer("k", k)
        diagonal = diagonal or not self.symmetric
        most = self.shape[1] if diagonal else self.shape[1] - 1
        if k > most:
            raise InputError(f"k is {k}, but a row has only {most} other entries. Ask for fewer.")
        likes = [like(self.dtype, k), like(np.int64, k)]
        return self.reduce("neighbors", Largest(k, self.dtype, diagonal), [], likes, 4)

    def neighbors(self, k: int) -> tuple[Result, Result]:
        """Each row's largest entries, without the diagonal, from one sweep.

        Parameters
        ----------
        k : int
            How many for each row. A matrix of two sets of points has no diagonal to leave out.

        Returns
        -------
        similarities : ndarray or dask array of shape (n, k)
            Largest first. Equal entries come in the order of their columns.
        indices : ndarray or dask array of int64, of shape (n, k)
            Their columns.

        Raises
        ------
        InputError
            If a row has fewer than k such entries.

        Examples
        --------
        >>> import dkernel as dk
        >>> similarities, indices = dk.StoredMatrix([[9, 1, 2], [1, 9, 1], [2, 1, 9]]).neighbors(1)
        >>> similarities.tolist(), indices.tolist()
        ([[2.0], [1.0], [2.0]], [[2], [0], [0]])
        """
        similarities, indices = to_output("neighbors", *self.neighbor_rows(k), lazy=self.lazy)
        return similarities, indices

    def product_rows(self, vectors: Rows) -> Rows:
        dtype = np.result_type(self.dtype, vectors.dtype)
        result = like(np.float64, *vectors.shape[1:])
        product = Product(vectors.shape[1:])
        (sums,) = self.reduce("product", product, [vectors], [result], vectors.width + 2, dtype)
        return as_type(sums, dtype)

    def __matmul__(self, vectors: Data) -> Result:
        """The product with a dense vector or matrix, from one sweep."""
        product = self.product_rows(as_vectors(vectors, self.shape[1], self.lazy, self.unordered))
        return to_output("product", product, lazy=self.lazy)[0]

    def eigh(self, k: int, tol: float = 1e-3) -> tuple[np.ndarray, Result]:
        """The k largest eigenvalues and their eigenvectors, by block Krylov iteration [1]_.

        It starts from some sampled columns. Each step is one sweep of the matrix: two or three for
        a smooth kernel, and some tens where the leading eigenvalues lie close together.

        Parameters
        ----------
        k : int
            The number of eigenpairs, at most n. They are the largest by value, not by magnitude.
        tol : float, default=1e-3
            The most that any ‖W v − λ v‖ may be, as a share of the largest |λ|.

        Returns
        -------
        values : ndarray of shape (k,)
            In falling order.
        vectors : ndarray or dask array of shape (n, k)
            Orthonormal, each with its largest entry positive. Below a `tol` of 1e-5, both are
            float64 whatever the matrix is.

        Raises
        ------
        InputError
            If the matrix is not square, finite and symmetric, or k exceeds its size.

        Warns
        -----
        AccuracyWarning
            If `tol` is not reached.

        References
        ----------
        .. [1] C. Musco and C. Musco, "Randomized block Krylov methods for stronger and faster
           approximate singular value decomposition", NeurIPS 2015.

        Examples
        --------
        >>> import dkernel as dk
        >>> dk.StoredMatrix([[1.0, 2.0], [2.0, 1.0]]).eigh(2)[0].round(6).tolist()
        [3.0, -1.0]
        """
        self.require_symmetric("eigh")
        k = integer("k", k)
        tol = number("tol", tol)
        if k > self.shape[0]:
            raise InputError(f"k={k} is more than the matrix's {self.shape[0]} eigenvalues.")
        dtype = self.dtype if tol >= _FLOAT32_TOL else np.dtype(np.float64)
        pairs = self.ritz_pairs(k, tol, start=self.sampled_directions(k), dtype=dtype)
        if not pairs.converged:
            warnings.warn(
                f"tol={tol:g} was not reached: the largest residual is "
                f"{pairs.residuals.max():.3g}. Raise tol, or ask for more eigenpairs.",
                AccuracyWarning,
                stacklevel=2,
            )
        vectors = to_output("eigenvectors", as_type(pairs.vectors, dtype), lazy=self.lazy)[0]
        return pairs.values.astype(dtype), vectors

    def ritz_pairs(
        self,
        count: int,
        tol: float,
        rtol: float = 0,
        start: Rows | None = None,
        by_magnitude: bool = False,
        dtype: DTypeLike | None = None,
    ) -> RitzPairs:
        """`block_krylov` on this matrix, with products in `dtype`."""

        def apply(block: Rows) -> Rows:
            return self.product_rows(as_type(block, dtype or self.dtype))

        self.prepare_passes()
        options = tol, rtol, start, by_magnitude
        return block_krylov(apply, self.shape[0], count, *options, verify=self.verify_symmetry)

    @one_blas_thread()
    def sampled_directions(self, count: int) -> Rows:
        """A start for so many eigenpairs: the leading singular vectors of uniform columns."""
        columns = self.subset(sample_positions(self.shape[0], 2 * start_width(count) + 32))
        rows = persist(self.subset_columns(columns), "columns")
        self.require_symmetric_core(take(rows, columns.indices), columns)
        rows = scaled(rows, 1 / (largest_entry(rows) or 1))
        return combination((rows, leading_eigenpairs(inner(rows, rows), start_width(count))[1]))

    def solve(
        self, b: Data, alpha: float, tol: float = 1e-4, max_products: int = 500
    ) -> np.ndarray:
        """The x with (W + αI) x = b, by conjugate gradients. Nothing is approximated.

        Each step is one sweep of the matrix, for all right sides together. A low-rank factor, and
        each row's most similar others [1]_, keep the steps few.

        Parameters
        ----------
        b : array-like, path or URL of shape (n,) or (n, n_sides)
            The right sides.
        alpha : float
            α, zero or more. W + αI must be symmetric and positive definite.
        tol : float, default=1e-4
            The most that ‖b − (W + αI) x‖ / ‖b‖ may be for any side. A last product checks it.
        max_products : int, default=500
            The most sweeps to spend on products.

        Returns
        -------
        ndarray of float64, of the shape of b

        Raises
        ------
        InputError
            If the system is not symmetric or not positive definite, or b does not fit it.

        Warns
        -----
        AccuracyWarning
            If `tol` is not reached. It gives the residual.

        References
        ----------
        .. [1] Zhao, Xu, Huang, Chow and Xi, "An adaptive factorized Nyström preconditioner for
           regularized kernel matrices", SIAM Journal on Scientific Computing 46, 2024.

        Examples
        --------
        >>> import dkernel as dk
        >>> dk.StoredMatrix([[2.0, 1.0], [1.0, 2.0]]).solve([4, 4], alpha=1).round(6).tolist()
        [1.0, 1.0]
        """
        return solve(self, b, alpha, tol, max_products)

    def to_dask(self) -> da.Array:
        """The whole matrix, lazily.

        Returns
        -------
        dask.array.Array
        """
        from dkernel.engine.lazy import grid_to_dask

        return grid_to_dask("similarity", self.grid())

    @abstractmethod
    def to_zarr(
        self, path: Path, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> StoredMatrix:
        """Write the whole matrix to a zarr array, resuming if an earlier run was interrupted.

        Parameters
        ----------
        path : str or os.PathLike
            A path or a URL.
        overwrite : bool, default=False
            Replace a store that dkernel wrote, once the new one is complete.
        storage_options : dict, optional
            Passed to fsspec for a URL.

        Returns
        -------
        StoredMatrix
            The matrix that was written.

        Raises
        ------
        InputError
            If the matrix compares two sets of points.
        StoreError
            If something is there that may not be replaced.
        """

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
            if abs(across - down)[column] > self._asymmetry_allowed(np.abs(across).max()):
                raise _asymmetry(row, column, across[column], down[column])

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts with an empty cache, so that it may be made into another matrix."""
        return vars(self) | {"_cache": Cache()}
