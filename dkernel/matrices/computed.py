"""The similarity matrix of some points, whose entries are computed whenever they are needed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dkernel.backend.entries import Block
from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.engine.blocks import References
from dkernel.engine.grids import Grid, outer
from dkernel.engine.inputs import as_points, order_is_chance, require_features
from dkernel.engine.pairs import Reduction, all_pairs
from dkernel.engine.passes import check, take
from dkernel.engine.persist import persist, pin
from dkernel.engine.rows import Positions, Rows, like, map_rows, view_rows
from dkernel.engine.snapshots import snapshot
from dkernel.engine.write import Target
from dkernel.matrices.fused import MOST_FUSED, FusedProduct, FusedSquares
from dkernel.matrices.kernels import Columns, Kernel, KernelFunction, NamedKernel, resolve_kernel
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.public import Data, Path, StorageOptions
from dkernel.matrices.reductions import EntryReduction, OverComputed
from dkernel.matrices.stored import StoredMatrix, write_matrix
from dkernel.matrices.subset import Subset
from dkernel.matrices.tall import as_type
from dkernel.tables.points import query_points, training_points

#: Up to so many rows, a pass takes seconds. Its result keeps all the points, of at most so many
#: values.
_PASS_ROWS = 50_000
_PASS_VALUES = 1 << 26


@dataclass(frozen=True, eq=False)
class Similarities:
    """Maps a block of points to their similarities to the `landmarks`."""

    kernel: Kernel
    landmarks: Block
    dtype: np.dtype

    @cached_property
    def _columns(self) -> Columns:
        return self.kernel.against(self.landmarks, self.dtype)

    def __call__(self, rows: Block, out: np.ndarray | None = None) -> np.ndarray:
        return self._columns(rows, out)

    def __reduce__(self) -> tuple[type, tuple]:
        return Similarities, (self.kernel, self.landmarks, self.dtype)


def similarity_rows(kernel: Kernel, points: Rows, landmarks: Block, dtype: DTypeLike) -> Rows:
    """The matrix of points × landmarks, a block at a time."""
    count = landmarks.shape[0]
    function = Similarities(kernel, landmarks, np.dtype(dtype))
    work = count * kernel.work(points.width)
    return map_rows(function, points, like=like(dtype, count), work=work, fills=True)


class KernelMatrix(Matrix):
    """The matrix of a kernel between each row of X and each row of Y. It is never held whole.

    Results with a row for each of X's are NumPy arrays if X is in memory, and lazy dask arrays if
    it is a store or a dask array.

    Parameters
    ----------
    X : array-like, sparse matrix, path or URL of shape (n, n_features)
        Points: an array or a DataFrame of any kind, or a zarr array or a ``.npy`` file.
    Y : the same, of shape (m, n_features), optional
        Without it, X is compared with itself.
    kernel : str or callable, default="rbf"
        "rbf", "laplacian", "matern", "polynomial", "linear" or "cosine" [1]_, or a function that
        maps two blocks of rows to their block of the matrix.
    gamma : float, "median" or None, default="median"
        The scale of the distance or product. "median" is 1 over the median distance in the
        kernel's exponent. None, and "median" for "polynomial", are 1 / n_features.
    degree : int, default=3
        Of the polynomial kernel, (γ x·y + coef0) ** degree.
    coef0 : float, default=1.0
        Of the polynomial kernel.
    nu : {0.5, 1.5, 2.5}, default=1.5
        The Matérn kernel's smoothness.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Attributes
    ----------
    shape : tuple of int
        (n, m), or (n, n) without Y.
    dtype : numpy.dtype
        float32 for float32 points, and otherwise float64.
    gamma : float or None
        The γ in use, if the kernel has one.
    kernel : callable
        The kernel with its parameters. It maps two blocks of rows to their block of the matrix.

    Raises
    ------
    InputError
        If a parameter is invalid, or the points are not finite numbers of one width.

    See Also
    --------
    StoredMatrix : A matrix whose entries already exist.
    approximate : A low-rank approximation of either.

    References
    ----------
    .. [1] C. Rasmussen and C. Williams, "Gaussian Processes for Machine Learning", 2006, chapter 4.

    Examples
    --------
    >>> import dkernel as dk
    >>> W = dk.KernelMatrix([[0.0], [1.0]], gamma=1)
    >>> W.columns([0]).round(3).tolist()
    [[1.0], [0.368]]
    """

    kernel: Kernel
    rounding = float(np.finfo(np.float64).eps)  # Entries can be had in float64 from any points.

    def __init__(
        self,
        X: Data,
        Y: Data | None = None,
        kernel: str | KernelFunction = "rbf",
        gamma: float | str | None = "median",
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 1.5,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        self.unordered = order_is_chance(X if Y is None else Y)
        self.symmetric = Y is None or Y is X
        X, _, self.template = training_points(X, None, storage_options)
        if not self.symmetric:
            Y = query_points(Y, self.template, None, storage_options, "Y").X
        self._x = snapshot(as_points(X, "X", storage_options), "X")
        self._y = self._x if self.symmetric else snapshot(as_points(Y, "Y", storage_options), "Y")
        require_features(self._y, self._x.shape[1], "Y")
        self.shape = len(self._x), len(self._y)
        self.dtype = np.result_type(self._x.dtype, self._y.dtype)
        self.lazy = self._x.lazy
        self.point_width = self._x.width
        measured = self.points if isinstance(gamma, str) else self._x
        self.kernel = resolve_kernel(measured, kernel, gamma, degree, coef0, nu)
        self.known_symmetric = self.symmetric and self.kernel.symmetric
        self.known_semidefinite = self.symmetric and self.kernel.semidefinite
        self.affords_passes = len(self._x) <= min(_PASS_ROWS, _PASS_VALUES // self._x.width)
        self.gamma = self.kernel.gamma

    @property
    def points(self) -> Rows:
        """X, cheap to read again."""
        return pin([self._x])[0]

    @property
    def _work(self) -> float:
        return self.kernel.work(self._x.width)

    def widened(self) -> KernelMatrix:
        return self if self.dtype == np.float64 else self._cache.get("widened", self._in_float64)

    def _in_float64(self) -> KernelMatrix:
        twin = copy(self)
        twin.dtype = np.dtype(np.float64)
        return twin

    def _plan_diagonal(self) -> Rows:
        self.require_symmetric("The diagonal")
        result = like(np.float64)
        if not self.kernel.of_distance:
            return map_rows(self.kernel.diagonal, self.points, like=result, work=self._work)
        check(self.points)  # as computing it would
        ones = view_rows(self.kernel.diagonal, Positions(self.shape[0]), like=result)
        return ones.replace(work=limits.READ_WORK)

    def column_rows(self, indices: np.ndarray, dtype: DTypeLike) -> Rows:
        return similarity_rows(self.kernel, self.points, take(persist(self._y), indices), dtype)

    def subset(self, indices: np.ndarray) -> Subset:
        return Subset(indices, take(self.points, indices))

    def subset_diagonal(self, rows: Subset) -> np.ndarray:
        return self.kernel.diagonal(rows.points)

    def subset_columns(self, columns: Subset) -> Rows:
        return similarity_rows(self.kernel, self.points, columns.points, np.float64)

    def block(self, rows: Subset, columns: Subset) -> np.ndarray:
        out = np.empty((len(rows), len(columns)))
        if out.size:
            similarities = self.kernel.against(columns.points, np.float64)

            def fill(band: slice) -> None:
                similarities(rows[band].points, out[band])

            in_bands("entries", fill, len(out), out.size * (self._work + 8 * limits.READ_WORK))
        return out

    def feature_inputs(self, landmarks: Subset) -> Rows:
        return self.points

    def _sweep(
        self,
        name: str,
        reduction: Reduction,
        extras: Sequence[Rows],
        likes: Sequence[np.ndarray],
        work: float,
    ) -> list[Rows]:
        extras = [persist(rows) for rows in extras]
        queries = [persist(self._x), *(extras if self.symmetric else [])]
        source = References([self._y, *extras])
        work = (work + self._work) * self.shape[1]
        return all_pairs(name, reduction, queries, source, likes, work, 0, self.known_symmetric)

    def reduce(
        self,
        name: str,
        reduction: EntryReduction,
        extras: Sequence[Rows],
        likes: Sequence[np.ndarray],
        work: float,
        dtype: DTypeLike | None = None,
    ) -> list[Rows]:
        dtype = np.dtype(dtype or self.dtype)
        costly = work > 64 or self._x.width > 32 or self._x.sparse
        side = 768 if costly or dtype == np.float32 else 384
        computed = OverComputed(reduction, dtype, self.kernel, side)
        return self._sweep(name, computed, extras, likes, work)

    def transposed(self) -> KernelMatrix:
        twin = copy(self)
        twin._x = self._y
        twin._y = self._x
        twin.shape = self.shape[::-1]
        twin.kernel = self.kernel.transposed()
        return twin

    @property
    def _fusable(self) -> NamedKernel | None:
        dense = not (self._x.sparse or self._y.sparse)
        return self.kernel if dense and isinstance(self.kernel, NamedKernel) else None

    def product_rows(self, vectors: Rows) -> Rows:
        kernel = self._fusable
        if not (kernel and kernel.bounded and 0 < math.prod(vectors.shape[1:]) <= MOST_FUSED):
            return super().product_rows(vectors)
        dtype = np.result_type(self.dtype, vectors.dtype)
        fused = FusedProduct(kernel, dtype, vectors.shape[1:])
        result = like(np.float64, *vectors.shape[1:])
        return as_type(self._sweep("product", fused, [vectors], [result], vectors.width)[0], dtype)

    def _squared_norms(self) -> Rows:
        if not (kernel := self._fusable):
            return super()._squared_norms()
        fused = FusedSquares(kernel, self.dtype, self.symmetric)
        return self.transposed()._sweep("column-norms", fused, [], [like(np.float64)], 0)[0]

    def grid(self) -> Grid:
        return outer(
            partial(self.kernel, dtype=self.dtype), self._x, self._y, self.dtype, self._work
        )

    def attributes(self) -> dict[str, Any]:
        return {"kernel": self.kernel.to_json()}

    def to_zarr(
        self, path: Path, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> StoredMatrix:
        return write_matrix(self, Target(path, overwrite, storage_options))

    def __repr__(self) -> str:
        name = repr(self.kernel.name) if self.kernel.name else "a function"
        gamma = "" if self.gamma is None else f", gamma={self.gamma:.4g}"
        return f"<KernelMatrix {self.shape[0]:,} × {self.shape[1]:,}, {self.dtype}, {name}{gamma}>"
