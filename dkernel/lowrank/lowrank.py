"""An approximation W ≈ F S Fᵀ, whose factor is computed a block at a time whenever it is needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dkernel import storage
from dkernel.backend.entries import Block
from dkernel.engine import limits
from dkernel.engine.cache import Cache
from dkernel.engine.grids import Grid, outer
from dkernel.engine.inputs import as_points, require_features
from dkernel.engine.output import to_output
from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows, StoredRows, like, map_rows
from dkernel.engine.write import Target, write
from dkernel.errors import InputError
from dkernel.linalg.blas import one_blas_thread
from dkernel.linalg.eigen import inverse_roots
from dkernel.lowrank import store
from dkernel.lowrank.error import NORMS, signed
from dkernel.lowrank.error_estimate import Estimate, estimate, is_far
from dkernel.lowrank.factor import Factor, HeldFactor
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.selection import Selection, spectrum
from dkernel.matrices import tall
from dkernel.matrices.kernels import KernelFunction
from dkernel.matrices.matrix import Matrix, as_vectors
from dkernel.matrices.operator import OPERATOR, Operator
from dkernel.matrices.public import Data, Path, Result, StorageOptions
from dkernel.parameters import integer, one_of
from dkernel.tables.points import query_points
from dkernel.tables.template import Template

if TYPE_CHECKING:
    import dask.array as da


def _cell(
    factor: Callable, signs: np.ndarray | None, dtype: np.dtype, left: Block, right: Block
) -> np.ndarray:
    rows, columns = (factor(block).astype(dtype, copy=False) for block in (left, right))
    return signed(rows, signs) @ columns.T


class LowRank(Operator):
    """An approximation W ≈ F diag(signs) Fᵀ from some of W's columns. `approximate` makes one.

    Results with a row for each of W's are NumPy arrays if its source is in memory, and lazy dask
    arrays if that is a store or a dask array.

    Attributes
    ----------
    indices : ndarray of shape (n_columns,)
        The selected columns.
    weights : ndarray of shape (n_columns,)
        The weight that the method gave to each.
    n_columns : int
        The number of selected columns.
    rank : int
        The factor's width. It is below `n_columns` if some columns depend on others.
    signs : ndarray of shape (rank,)
        1 or −1 for each column of the factor. All are 1 if W is positive semidefinite.
    method : str
        How they were selected.
    shape : tuple of int
        That of W.
    dtype : numpy.dtype
        That of W and of the factor: float32 or float64.
    features : FeatureMap
        The map from points to rows of the factor, with its `kernel` and `landmarks`.

    See Also
    --------
    approximate : Makes an approximation.

    References
    ----------
    .. [1] C. Williams and M. Seeger, "Using the Nyström method to speed up kernel machines",
       NeurIPS 2001.

    Examples
    --------
    >>> import numpy as np
    >>> import dkernel as dk
    >>> A = dk.approximate(dk.KernelMatrix([[0.0], [0.0], [1.0]], gamma=1), n_columns=2)
    >>> (A @ np.ones(3)).round(3).tolist(), A.error() < 1e-12
    ([2.368, 2.368, 1.736], True)
    """

    _public = (
        *("indices", "weights", "n_columns", "rank", "method", "shape", "dtype", "features"),
        *("factor", "signs", "eigh", "transform", "error", "estimate_error"),
        *("to_dask", "to_zarr", "from_zarr", *OPERATOR),
    )

    def __init__(
        self,
        factor: Factor,
        method: str,
        selection: Selection,
        features: FeatureMap,
        matrix: Matrix | None = None,
        seed: int = 0,
    ) -> None:
        self._factor = factor
        self._selection = selection
        #: None once it has been saved and loaded. The estimate is then known.
        self._matrix = matrix
        #: How a table became the points, and so how new ones have to be encoded and scaled.
        self._template: Template | None = getattr(matrix, "template", None)
        self._seed = seed
        self._estimate: Estimate | None = None
        self._cache = Cache()
        self.method = method
        self.features = features
        self.rank = features.width
        self.signs = np.ones(self.rank) if features.signs is None else features.signs
        self.signs = self.signs.astype(factor.source.dtype)
        self.indices = selection.landmarks.indices
        self.weights = selection.weights
        self.n_columns = len(self.indices)
        self.shape = (factor.source.shape[0],) * 2
        self.dtype = factor.source.dtype

    def factor_rows(self, right: np.ndarray | None = None, dtype: np.dtype | None = None) -> Rows:
        """F, or F times a small matrix, a block at a time."""
        return self._factor.rows(right, dtype)

    def _output(self, name: str, rows: Rows) -> Result:
        return to_output(name, rows, lazy=self._factor.source.lazy)[0]

    @property
    def factor(self) -> Result:
        """F: an ndarray or a dask array of shape (n, rank)."""
        return self._cache.get("factor", lambda: self._output("factor", self._factor.rows()))

    def transposed(self) -> LowRank:
        return self

    def __matmul__(self, vectors: Data) -> Result:
        """The product with a vector of shape (n,), or a matrix of shape (n, m)."""
        unordered = self._matrix is not None and self._matrix.unordered
        rows = as_vectors(vectors, self.shape[1], self._factor.source.lazy, unordered)
        dtype = np.result_type(self.dtype, rows.dtype)
        weights = self.signs[:, None] * self._factor.project(rows).reshape(self.rank, -1)
        product = self._factor.rows(weights, dtype)
        if len(rows.shape) == 1:
            product = map_rows(np.ravel, product, like=like(dtype))
        return self._output("product", product)

    def to_dask(self) -> da.Array:
        """The whole approximation, lazily.

        Returns
        -------
        dask.array.Array of shape (n, n)
            Each chunk computes its own rows of the factor.
        """
        from dkernel.engine.lazy import grid_to_dask

        function, rows = self._factor.recipe()
        cells = outer(
            partial(_cell, function, self.features.signs, self.dtype),
            rows,
            rows,
            self.dtype,
            2 * self.rank,
        )
        return grid_to_dask("approximation", cells)

    def eigh(self, k: int | None = None) -> tuple[np.ndarray, Result]:
        """The approximation's eigendecomposition, from the Gram matrix of its factor.

        Parameters
        ----------
        k : int, optional
            Give only the k largest eigenvalues, or `rank` of them if that is fewer.

        Returns
        -------
        values : ndarray of shape (k,)
            The eigenvalues, in falling order.
        vectors : ndarray or dask array of shape (n, k)
            Orthonormal eigenvectors.
        """
        count = self.rank if k is None else integer("k", k, alternative="None")
        with one_blas_thread():
            if found := self._factor.leading_axes(count):
                values, axes = found
                vectors = self._factor.rows(axes * inverse_roots(values), np.float64)
            else:
                values, vectors = self._eigh_from_factor(count)
        vectors = tall.as_type(vectors, self.dtype)
        return values.astype(self.dtype), self._output("eigenvectors", vectors)

    def _eigh_from_factor(self, count: int) -> tuple[np.ndarray, Rows]:
        """The vectors come from F itself. One fused product would round differently from its Gram
        matrix, which costs those of small eigenvalues their orthogonality."""
        factor = self._factor.rows(dtype=np.float64)
        if factor.nbytes <= limits.KEPT_BYTES:
            factor = persist(factor, "factor")
        values, axes = spectrum(factor, self.features.signs)
        order = np.argsort(-values, kind="stable")[:count]
        values = values[order]
        return values, tall.combination((factor, axes[:, order] * inverse_roots(np.abs(values))))

    def transform(self, X: Data, storage_options: StorageOptions = None) -> Result:
        """The rows of the factor for new points.

        Parameters
        ----------
        X : array-like, path or URL of shape (m, n_features) or (m, n_columns)
            The points. They are encoded and scaled as the table was that the approximation was
            made from, if it was. For a stored matrix, their similarities to the columns `indices`.
        storage_options : dict, optional
            Passed to fsspec for a URL.

        Returns
        -------
        ndarray or dask array of shape (m, rank)
            It is lazy if X is a store or a dask array.

        Raises
        ------
        InputError
            If X has the wrong width, or a kernel function was not given again to `from_zarr`.
        """
        X = query_points(X, self._template, None, storage_options).X
        points = as_points(X, "X", storage_options)
        landmarks = self.features.landmarks
        if landmarks is None:
            if points.shape[1] != self.n_columns or points.sparse:
                raise InputError(
                    f"X has shape {points.shape}. For a stored matrix, give the new points' dense "
                    f"similarities to its {self.n_columns} selected columns, `indices`."
                )
        elif not self.features.kernel:
            raise InputError("A kernel function is not saved. Pass it to from_zarr as kernel=.")
        else:
            require_features(points, landmarks.shape[1])
        return to_output("features", self.features.rows(points))[0]

    def error(
        self, norm: str = "fro", relative: bool = True, matrix: Matrix | None = None
    ) -> float:
        """The exact size of the residual, computed a block at a time.

        Parameters
        ----------
        norm : {"fro", "trace", "spectral"}, default="fro"
            They cost one sweep of W, its diagonal alone, and several sweeps.
        relative : bool, default=True
            Divide by the same norm of W.
        matrix : KernelMatrix or StoredMatrix, optional
            W, which an approximation that was loaded from a store does not have.

        Returns
        -------
        float

        Raises
        ------
        InputError
            If W is needed and not given, or has another shape. For "trace", if W is not
            positive semidefinite.
        """
        measure = NORMS[one_of("norm", norm, NORMS)]
        matrix = self._matrix if matrix is None else matrix
        if not isinstance(matrix, Matrix) or matrix.shape != self.shape or not matrix.symmetric:
            raise InputError(
                f"The exact error needs the {self.shape[0]} × {self.shape[0]} matrix, which is not "
                "saved with its approximation. Pass its KernelMatrix or StoredMatrix as matrix=, "
                "or call estimate_error()."
            )
        residual, whole = measure(matrix, self._factor.rows(), self.features.signs)
        return float(residual / whole if relative and residual else residual)

    def estimate_error(self) -> Estimate:
        """The relative Frobenius error, by importance sampling of the residual's columns.

        It costs a few passes over the rows, once. For a matrix that is not semidefinite it also
        takes the column norms, unless that is computed and large. Up to 1,500 rows, it is exact.

        Returns
        -------
        Estimate
            Its `value`, and a 95% interval from `low` to `high`.
        """
        return self._estimate or self.estimate_against(None)

    def estimate_against(self, tol: float | None) -> Estimate:
        """`estimate_error`, or less work if the error turns out to be far from `tol`."""
        assert self._matrix
        found = estimate(self._matrix, self._factor, self.features.signs, self._seed, tol)
        if not (tol and is_far(found, tol)):
            self._estimate = found
        return found

    def _attributes(self) -> dict[str, Any]:
        own: dict[str, Any] = {
            "method": self.method,
            "n_columns": self.n_columns,
            "rank": self.rank,
        }
        if self._template:
            own["table"] = self._template.to_json()
        return own | {"error": asdict(self.estimate_error())} | store.attributes(self.features)

    def to_zarr(
        self, path: Path, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Save the factor, the landmarks and the error estimate, resuming if interrupted.

        Parameters
        ----------
        path : str or os.PathLike
            A path or a URL.
        overwrite : bool, default=False
            Replace a store that dkernel wrote, once the new one is complete.
        storage_options : dict, optional
            Passed to fsspec for a URL.

        Raises
        ------
        StoreError
            If something is there that may not be replaced.
        """
        arrays: dict[str, Rows | Grid] = {"factor": self._factor.rows()}
        arrays |= store.arrays(self._selection, self.features)
        write(Target(path, overwrite, storage_options), store.KIND, arrays, self._attributes)

    @classmethod
    def from_zarr(
        cls,
        path: Path,
        storage_options: StorageOptions = None,
        kernel: KernelFunction | None = None,
    ) -> LowRank:
        """Open a saved approximation.

        Parameters
        ----------
        path : str or os.PathLike
            A path or a URL.
        storage_options : dict, optional
            Passed to fsspec for a URL.
        kernel : callable, optional
            The kernel, if that was a function. Only `transform` needs it.

        Returns
        -------
        LowRank
            Its factor stays in the store, so its results are lazy.

        Raises
        ------
        StoreError
            If the store is incomplete, damaged or of another kind.
        """
        saved = storage.open_store(path, storage_options, store.KIND)
        selection, features = store.load(saved, kernel)
        factor = HeldFactor(StoredRows(saved.arrays["factor"]))
        loaded = cls(factor, saved.attrs["method"], selection, features)
        loaded._estimate = Estimate(**saved.attrs["error"])
        if table := saved.attrs.get("table"):
            loaded._template = Template.from_json(table, str(saved.location))
        return loaded

    def __repr__(self) -> str:
        error = f", error {self._estimate.value:.3g}" if self._estimate else ""
        return (
            f"<LowRank {self.shape[0]:,} × {self.shape[1]:,}, {self.dtype}, rank {self.rank} from "
            f"{self.n_columns} columns by {self.method!r}{error}>"
        )
