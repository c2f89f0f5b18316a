"""The similarity matrix of some points, whose entries are computed whenever they are needed."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dkernel.engine.blocks import References
from dkernel.engine.grids import Grid, outer
from dkernel.engine.inputs import as_points, require_features
from dkernel.engine.pairs import Reduction, all_pairs
from dkernel.engine.passes import take
from dkernel.engine.persist import persist, pin
from dkernel.engine.rows import Rows, like, map_rows
from dkernel.engine.snapshots import snapshot
from dkernel.matrices.kernels import Columns, Kernel, NamedKernel, resolve_kernel
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.reductions import EntryReduction, FusedSquares, OverComputed


@dataclass(frozen=True, eq=False)
class Similarities:
    """Maps a block of points to their similarities to the `landmarks`."""

    kernel: Kernel
    landmarks: Any
    dtype: np.dtype

    @cached_property
    def _columns(self) -> Columns:
        return self.kernel.against(self.landmarks, self.dtype)

    def __call__(self, rows: Any, out: np.ndarray | None = None) -> np.ndarray:
        return self._columns(rows, out)

    def __reduce__(self) -> Any:
        return Similarities, (self.kernel, self.landmarks, self.dtype)


def similarity_rows(kernel: Kernel, points: Rows, landmarks: Any, dtype: Any) -> Rows:
    """The matrix of points × landmarks, a block at a time."""
    count, function = landmarks.shape[0], Similarities(kernel, landmarks, np.dtype(dtype))
    work = count * kernel.work(points.width)
    return map_rows(function, points, like=like(dtype, count), work=work, fills=True)


class KernelMatrix(Matrix):
    """The matrix of a kernel between each row of X and each row of Y. It is never held whole.

    Parameters
    ----------
    X, Y
        Points: an array or a DataFrame of any kind, or the path or URL of a zarr array or a
        ``.npy`` file. Without Y, X is compared with itself.
    kernel
        "rbf", "laplacian", "matern", "polynomial", "linear", "cosine", or a function that maps two
        blocks of rows to their block of the matrix.
    gamma
        A positive number, or "median" for 1 over the median distance in the kernel's exponent
        (1 / features for "polynomial").
    degree, coef0
        Of the polynomial kernel, (γ x·y + coef0) ** degree.
    nu
        The Matérn kernel's smoothness: 0.5, 1.5 or 2.5.
    storage_options
        Passed to fsspec for a URL.

    Examples
    --------
    >>> W = KernelMatrix([[0.0], [1.0]], gamma=1)
    >>> W.columns([0]).round(3).tolist()
    [[1.0], [0.368]]
    """

    def __init__(
        self,
        X: Any,
        Y: Any = None,
        kernel: Any = "rbf",
        gamma: Any = "median",
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 1.5,
        storage_options: Any = None,
    ) -> None:
        self.symmetric = Y is None or Y is X
        self._x = snapshot(as_points(X, "X", storage_options), "X")
        self._y = self._x if self.symmetric else snapshot(as_points(Y, "Y", storage_options), "Y")
        require_features(self._y, self._x.shape[1], "Y")
        self.shape, self.lazy = (len(self._x), len(self._y)), self._x.lazy
        self.dtype = np.result_type(self._x.dtype, self._y.dtype)
        measured = self.points if isinstance(gamma, str) else self._x
        self.kernel = resolve_kernel(measured, kernel, gamma, degree, coef0, nu)
        self.known_symmetric = self.symmetric and self.kernel.symmetric
        self.gamma = self.kernel.gamma

    @property
    def points(self) -> Rows:
        """X, cheap to read again."""
        return pin([self._x])[0]

    @cached_property
    def widened(self) -> "KernelMatrix":
        """The same matrix, with its entries computed in float64."""
        twin = copy(self)
        twin.dtype = np.dtype(np.float64)
        return twin

    @property
    def _work(self) -> float:
        return self.kernel.work(self._x.width)

    def diagonal_rows(self) -> Rows:
        self.require_symmetric("The diagonal")
        return map_rows(self.kernel.diagonal, self.points, like=like(np.float64), work=self._work)

    def column_rows(self, indices: np.ndarray, dtype: Any) -> Rows:
        return similarity_rows(self.kernel, self.points, take(persist(self._y), indices), dtype)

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
        side = 768 if work > 64 or self._x.width > 32 or self._x.sparse else 384
        computed = OverComputed(reduction, np.dtype(dtype or self.dtype), self.kernel, side)
        return self._sweep(name, computed, extras, likes, work)

    def transposed(self) -> "KernelMatrix":
        kernel = self.kernel.transposed()
        twin = copy(self)
        twin._x, twin._y, twin.shape, twin.kernel = self._y, self._x, self.shape[::-1], kernel
        return twin

    def _squared_norms(self) -> Rows:
        if not isinstance(self.kernel, NamedKernel) or self._x.sparse or self._y.sparse:
            return super()._squared_norms()
        fused = FusedSquares(self.kernel, self.dtype, self.symmetric)
        return self.transposed()._sweep("column-norms", fused, [], [like(np.float64)], 0)[0]

    def grid(self) -> Grid:
        return outer(
            partial(self.kernel, dtype=self.dtype), self._x, self._y, self.dtype, self._work
        )

    def attributes(self) -> dict[str, Any]:
        return {"kernel": self.kernel.to_json()}

    def __repr__(self) -> str:
        name = repr(self.kernel.name) if self.kernel.name else "a function"
        gamma = "" if self.gamma is None else f", gamma={self.gamma:.4g}"
        return f"<KernelMatrix {self.shape[0]:,} × {self.shape[1]:,}, {self.dtype}, {name}{gamma}>"
