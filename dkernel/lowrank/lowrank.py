"""An approximation W ≈ F Fᵀ, whose factor is computed a block at a time whenever it is needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.engine import limits
from dkernel.engine.grids import outer
from dkernel.engine.inputs import as_points, require_features
from dkernel.engine.persist import persist
from dkernel.engine.results import to_output
from dkernel.engine.rows import Rows, StoredRows, like, map_rows
from dkernel.engine.write import Target, write
from dkernel.errors import InputError
from dkernel.linalg.blas import one_blas_thread
from dkernel.linalg.eigen import inverse_roots, principal_axes
from dkernel.lowrank import error, store
from dkernel.lowrank.entries import Entries
from dkernel.lowrank.error_estimate import Estimate, estimate, is_far
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import gram
from dkernel.lowrank.selection import Selection
from dkernel.matrices.matrix import Matrix, as_vectors
from dkernel.parameters import one_of


def _outer(features: Callable, dtype: np.dtype, left: Any, right: Any) -> np.ndarray:
    return features(left).astype(dtype, copy=False) @ features(right).astype(dtype, copy=False).T


class LowRank:
    """An approximation W ≈ F Fᵀ from some of W's columns. `approximate` makes one.

    Results with a row for each of W's are NumPy arrays if its source is in memory, and lazy dask
    arrays if that is a store or a dask array.

    Attributes
    ----------
    indices, weights
        The selected columns, and the diagonal of D.
    n_columns, rank
        The number of those columns, and the factor's width.
    method, shape, dtype
        How they were selected; W's shape and type.
    features
        The map from points to rows of the factor, with its `kernel` and `landmarks`.

    Examples
    --------
    >>> import dkernel as dk
    >>> A = dk.approximate(dk.KernelMatrix([[0.0], [0.0], [1.0]], gamma=1), n_columns=2)
    >>> (A @ np.ones(3)).round(3).tolist(), A.error() < 1e-12
    ([2.368, 2.368, 1.736], True)
    """

    __array_ufunc__ = None

    def __init__(
        self,
        source: Matrix | Rows,
        method: str,
        selection: Selection,
        features: FeatureMap,
        seed: int = 0,
    ) -> None:
        #: The matrix, or else a saved factor.
        self._source, self._selection, self._seed = source, selection, seed
        self._estimate: Estimate | None = None
        self.method, self.features, self.rank = method, features, features.width
        self.indices, self.weights = selection.landmarks.indices, selection.weights
        self.n_columns = len(self.indices)
        self.shape, self.dtype = (source.shape[0], source.shape[0]), source.dtype

    def _inputs(self) -> Rows:
        assert isinstance(self._source, Matrix)
        return Entries(self._source).inputs(self._selection.landmarks)

    def factor_rows(self, matrix: np.ndarray | None = None, dtype: Any = None) -> Rows:
        """F, or F times a small matrix, a block at a time."""
        if isinstance(self._source, Matrix):
            features = self.features if matrix is None else self.features.then(matrix)
            return features.rows(self._inputs(), dtype)
        if matrix is None:
            return self._source
        return error.combination((self._source, matrix.astype(dtype or self.dtype)))

    def _deliver(self, name: str, rows: Rows) -> Any:
        return to_output(name, rows, lazy=self._source.lazy)[0]

    @cached_property
    def factor(self) -> Any:
        """F, with n rows and `rank` columns."""
        return self._deliver("factor", self.factor_rows())

    def __matmul__(self, vectors: Any) -> Any:
        rows = as_vectors(vectors, self.shape[1], self._source.lazy)
        dtype = np.result_type(self.dtype, rows.dtype)
        if isinstance(self._source, Matrix):  # Tᵀ (Cᵀ V) costs far less than F does
            columns = self.features.similarity_rows(self._inputs())
            inner = self.features.coefficients.T @ error.inner(columns, rows)
        else:
            inner = error.inner(self._source, rows)
        product = self.factor_rows(inner.reshape(self.rank, -1), dtype)
        if len(rows.shape) == 1:
            product = map_rows(np.ravel, product, like=like(dtype))
        return self._deliver("product", product)

    def to_dask(self) -> Any:
        """F Fᵀ, as a lazy dask array."""
        features: Callable = np.asarray
        if isinstance(rows := self._source, Matrix):  # each cell computes its own rows of F
            rows, features = self._inputs(), self.features.function(self.dtype)
        cells = outer(partial(_outer, features, self.dtype), rows, rows, self.dtype, 2 * self.rank)
        from dkernel.engine.lazy import grid_to_dask

        return grid_to_dask("approximation", cells)

    def eigh(self) -> tuple[np.ndarray, Any]:
        """The `rank` eigenvalues of F Fᵀ, largest first, and its orthonormal eigenvectors."""
        factor = self.factor_rows(dtype=np.float64)
        factor = persist(factor, "factor") if factor.nbytes <= limits.KEPT_BYTES else factor
        with one_blas_thread():
            values, axes = principal_axes(gram(factor))
        # From F itself: one fused product would round differently, and lose orthogonality.
        vectors = error.combination((factor, axes * inverse_roots(values)))
        vectors = error.as_type(vectors, self.dtype)
        return values.astype(self.dtype), self._deliver("eigenvectors", vectors)

    def transform(self, X: Any, storage_options: Any = None) -> Any:
        """The rows of F for new points.

        For a stored matrix, X holds the new points' similarities to the columns `indices`.
        """
        points, landmarks = as_points(X, "X", storage_options), self.features.landmarks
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

    def error(self, norm: str = "fro", relative: bool = True, matrix: Any = None) -> float:
        """The exact size of W − F Fᵀ, computed a block at a time.

        Parameters
        ----------
        norm
            "fro" (one sweep of W), "trace" (its diagonal alone) or "spectral" (several sweeps).
        relative
            Divide by the same norm of W.
        matrix
            W, which an approximation that was loaded from a store does not have.
        """
        measure = error.NORMS[one_of("norm", norm, error.NORMS)]
        matrix = self._source if matrix is None else matrix
        if not isinstance(matrix, Matrix) or matrix.shape != self.shape or not matrix.symmetric:
            raise InputError(
                f"The exact error needs the {self.shape[0]} × {self.shape[0]} matrix, which is not "
                "saved with its approximation. Pass its KernelMatrix or StoredMatrix as matrix=, "
                "or call estimate_error()."
            )
        residual, whole = measure(matrix, self.factor_rows())
        return float(residual / whole if relative and residual else residual)

    def estimate_error(self) -> Estimate:
        """The relative Frobenius error, `value`, with a 95% interval from `low` to `high`.

        It costs a few passes over the rows, once. Up to 1,500 rows, it is exact.
        """
        return self._estimate or self.estimate_against(None)

    def estimate_against(self, tol: float | None) -> Estimate:
        """`estimate_error`, or less work if the error turns out to be far from `tol`."""
        assert isinstance(self._source, Matrix)
        landmarks = self._selection.landmarks
        found = estimate(Entries(self._source), landmarks, self.features, self._seed, tol)
        if not (tol and is_far(found, tol)):
            self._estimate = found
        return found

    def _attributes(self) -> dict[str, Any]:
        own = {"method": self.method, "n_columns": self.n_columns, "rank": self.rank}
        return own | {"error": asdict(self.estimate_error())} | store.attributes(self.features)

    def to_zarr(self, path: Any, overwrite: bool = False, storage_options: Any = None) -> None:
        """Save the factor, the landmarks and the error estimate, resuming if interrupted.

        Parameters
        ----------
        path
            A path or a URL.
        overwrite
            Replace a store that dkernel wrote, once the new one is complete.
        storage_options
            Passed to fsspec for a URL.
        """
        arrays: Any = {"factor": self.factor_rows()} | store.arrays(self._selection, self.features)
        write(Target(path, overwrite, storage_options), store.KIND, arrays, self._attributes)

    @classmethod
    def from_zarr(cls, path: Any, storage_options: Any = None, kernel: Any = None) -> LowRank:
        """Open a saved approximation. Its factor stays in the store, so its results are lazy.

        If its kernel was a function, `transform` needs that again, as `kernel`.
        """
        saved = storage.open_store(path, storage_options, store.KIND)
        factor = StoredRows(saved.arrays["factor"])
        loaded = cls(factor, saved.attrs["method"], *store.load(saved, kernel))
        loaded._estimate = Estimate(**saved.attrs["error"])
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "factor"}

    def __repr__(self) -> str:
        error = f", error {self._estimate.value:.3g}" if self._estimate else ""
        return (
            f"<LowRank {self.shape[0]:,} × {self.shape[1]:,}, {self.dtype}, rank {self.rank} from "
            f"{self.n_columns} columns by {self.method!r}{error}>"
        )
