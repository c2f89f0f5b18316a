"""The map from a point to its row of the factor: similarities to the landmarks, times a matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dkernel.backend.entries import Block, squared_lengths
from dkernel.engine.bands import in_bands
from dkernel.engine.rows import Rows, like, map_rows
from dkernel.linalg import triangular
from dkernel.lowrank.core import inverse_root, require_range
from dkernel.matrices.computed import Similarities, similarity_rows
from dkernel.matrices.kernels import Kernel
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.subset import Subset
from dkernel.matrices.tall import as_type

#: float32 is used only while the product magnifies its rounding by less than this, to about 1e-5.
_MAGNIFICATION = 100


@dataclass(frozen=True, eq=False)
class _Product:
    """Writes a block of features: some similarities times a matrix, and then zeros."""

    #: Computes the similarities from points. Otherwise they are these columns of the block.
    inputs: Similarities | np.ndarray | slice
    matrix: np.ndarray
    #: Whether the matrix is an upper triangle, above any rows of zeros.
    triangular: bool
    width: int

    def __call__(self, block: Block, out: np.ndarray | None = None) -> np.ndarray:
        count, used = self.matrix.shape
        dtype = self.matrix.dtype
        if out is None:
            out = np.empty((block.shape[0], self.width), dtype)
        fits = (out.shape[1], out.dtype) == (count, dtype) and out.flags.c_contiguous
        columns = out if self.triangular and fits else np.empty((len(out), count), dtype)
        if isinstance(self.inputs, Similarities):
            self.inputs(block, columns)
        else:
            columns[...] = block[:, self.inputs]

        if self.triangular:
            triangular.multiply(columns[:, :used], self.matrix[:used])
            if columns is not out:
                out[:, :used] = columns[:, :used]
        else:
            np.matmul(columns, self.matrix, out=out[:, :used], casting="same_kind")
        out[:, used:] = 0
        return out


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Points ↦ kernel(points, landmarks) @ coefficients. It holds nothing else of the data.

    Without a kernel, it takes the similarities to the landmarks in place of the points.
    """

    kernel: Kernel | None
    #: A `Block` of points, or None without a kernel.
    landmarks: Any
    #: float64, with a row for each landmark.
    coefficients: np.ndarray
    #: How much the product magnifies the rounding of the similarities.
    magnification: float
    #: ±1 for each feature. None promises more: that W − F Fᵀ is semidefinite, as W is.
    signs: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        landmarks: Subset,
        coefficients: np.ndarray,
        largest: float,
        signs: np.ndarray | None = None,
    ) -> FeatureMap:
        """For a matrix whose entries reach about `largest`."""
        magnification = float(np.sqrt(squared_lengths(coefficients.T).max() * largest))
        coefficients = np.ascontiguousarray(coefficients)
        return cls(matrix.kernel, landmarks.points, coefficients, magnification, signs)

    @classmethod
    def of_core(
        cls,
        matrix: Matrix,
        landmarks: Subset,
        weights: np.ndarray | None = None,
        rank: int | None = None,
    ) -> FeatureMap:
        """The features F for which F Fᵀ = C Uₖ⁺ Cᵀ. The weights cancel unless `rank` is given."""
        core = matrix.core(landmarks)
        require_range(matrix, landmarks, core.diagonal())
        if weights is None or rank is None:
            root = inverse_root(core, matrix.rounding, rank)
        else:
            scales = weights[:, None] / weights.max()
            root = scales * inverse_root(scales * core * scales.T, matrix.rounding, rank)
        return cls.of(matrix, landmarks, root, core.diagonal().max())

    @property
    def width(self) -> int:
        return self.coefficients.shape[1]

    @cached_property
    def is_upper(self) -> bool:
        """Whether the coefficients are an upper triangular matrix."""
        from scipy.linalg import bandwidth

        return self.width == len(self.coefficients) and not bandwidth(self.coefficients)[0]

    def then(self, matrix: np.ndarray, signs: np.ndarray | None = None) -> FeatureMap:
        """These features times a matrix, as one product."""
        return replace(self, coefficients=self.coefficients @ matrix, signs=signs)

    def padded(self, width: int) -> FeatureMap:
        """These features, and then zeros up to so many."""
        if width <= self.width:
            return self
        more = 0, width - self.width
        signs = None if self.signs is None else np.pad(self.signs, more, constant_values=1)
        return replace(self, coefficients=np.pad(self.coefficients, [(0, 0), more]), signs=signs)

    def precision(self, dtype: DTypeLike) -> np.dtype:
        """The type to compute in, for results of type `dtype`."""
        return np.dtype(dtype if self.magnification < _MAGNIFICATION else np.float64)

    def similarity_rows(self, points: Rows) -> Rows:
        """The similarities of some points to the landmarks, as precise as the product needs."""
        if not self.kernel:
            return as_type(points, self.precision(points.dtype))
        return similarity_rows(self.kernel, points, self.landmarks, self.precision(points.dtype))

    @cached_property
    def _layout(self) -> tuple[np.ndarray | slice, np.ndarray, bool]:
        """The landmarks to use, their coefficients short of columns of zeros, and whether those
        are triangular. Landmarks are put in the order that makes them so, if there is one."""
        if self.is_upper:
            return slice(None), self.coefficients, True
        nonzero = self.coefficients != 0
        used = 1 + np.flatnonzero(nonzero.any(axis=0)).max(initial=0)
        starts = np.where(nonzero.any(axis=1), nonzero.argmax(axis=1), used)
        order = np.argsort(starts, kind="stable")
        staircase = np.arange(max(len(order), used)).clip(max=used)
        if not np.array_equal(starts[order], staircase):
            return slice(None), np.ascontiguousarray(self.coefficients[:, :used]), False
        # With a landmark for each feature, even a useless one, the product is made in place.
        order = order[: self.width]
        return order, self.coefficients[order, :used], True

    def function(self, dtype: DTypeLike) -> _Product:
        """Maps a block of points to its features, precisely enough for `dtype`."""
        inner = self.precision(dtype)
        order, matrix, is_triangular = self._layout
        inputs = Similarities(self.kernel, self.landmarks[order], inner) if self.kernel else order
        return _Product(inputs, matrix.astype(inner, copy=False), is_triangular, self.width)

    def of_block(self, points: Block) -> np.ndarray:
        """The float64 features of a few points that the client holds, on all its threads."""
        product = self.function(np.float64)
        out = np.empty((points.shape[0], self.width))

        def fill(band: slice) -> None:
            product(points[band], out[band])

        in_bands("features", fill, len(out), len(out) * self.coefficients.size)
        return out

    def rows(self, points: Rows, dtype: DTypeLike | None = None) -> Rows:
        """The features of some points, a block at a time, in their type unless another is given."""
        dtype = points.dtype if dtype is None else dtype
        product = self.function(dtype)
        count, used = product.matrix.shape
        work = used**2 / 2 if product.triangular else count * used
        if self.kernel:
            work += count * self.kernel.work(points.width)
        result = like(dtype, self.width)
        return map_rows(product, points, like=result, work=work, scratch=count, fills=True)
