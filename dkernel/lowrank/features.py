"""The map from a point to its row of the factor: similarities to the landmarks, times a matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dkernel.engine.rows import Rows, like, map_rows
from dkernel.linalg import triangular
from dkernel.lowrank.core import inverse_root
from dkernel.lowrank.entries import Entries, Sample, squares
from dkernel.lowrank.error import as_type
from dkernel.matrices.computed import Similarities, similarity_rows
from dkernel.matrices.kernels import Kernel

#: float32 is used only while the product magnifies its rounding by less than this, to about 1e-5.
_MAGNIFICATION = 100


@dataclass(frozen=True, eq=False)
class _Product:
    """Writes a block of features, from points or else from their similarities."""

    similarities: Similarities | None
    coefficients: np.ndarray
    upper: bool

    @cached_property
    def _used(self) -> int:
        """The coefficients' columns, short of the zeros that pad them."""
        return 1 + np.flatnonzero(self.coefficients.any(axis=0)).max(initial=0)

    def __call__(self, block: Any, out: np.ndarray | None = None) -> np.ndarray:
        matrix = self.coefficients
        out = np.empty((block.shape[0], matrix.shape[1]), matrix.dtype) if out is None else out
        direct = self.upper and out.dtype == matrix.dtype and out.flags.c_contiguous
        columns = out if direct else np.empty((len(out), len(matrix)), matrix.dtype)
        if self.similarities:
            self.similarities(block, columns)
        else:
            columns[...] = block
        if not self.upper:
            used = self._used
            np.matmul(columns, matrix[:, :used], out=out[:, :used], casting="same_kind")
            out[:, used:] = 0
            return out
        triangular.multiply(columns, matrix)
        if not direct:
            out[...] = columns
        return out


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Points ↦ kernel(points, landmarks) @ coefficients. It holds nothing else of the data.

    Without a kernel, it takes the similarities to the landmarks in place of the points.
    """

    kernel: Kernel | None
    landmarks: Any
    #: float64, with a row for each landmark.
    coefficients: np.ndarray
    #: How much the product magnifies the rounding of the similarities.
    magnification: float

    @classmethod
    def of_core(
        cls,
        entries: Entries,
        landmarks: Sample,
        weights: np.ndarray | None = None,
        rank: int | None = None,
    ) -> FeatureMap:
        """The features F for which F Fᵀ = C Uₖ⁺ Cᵀ. The weights cancel unless `rank` is given."""
        core = entries.diagonal_block(landmarks)
        entries.require_range(landmarks, core.diagonal())
        if weights is None or rank is None:
            root = inverse_root(core, entries.rounding, rank)
        else:
            scales = weights[:, None] / weights.max()
            root = scales * inverse_root(scales * core * scales.T, entries.rounding, rank)
        magnification = np.sqrt(squares(root.T).max() * core.diagonal().max())
        return cls(entries.kernel, landmarks.points, np.ascontiguousarray(root), magnification)

    @property
    def width(self) -> int:
        return self.coefficients.shape[1]

    @cached_property
    def is_upper(self) -> bool:
        """Whether the coefficients are an upper triangular matrix."""
        from scipy.linalg import bandwidth

        return self.width == len(self.coefficients) and not bandwidth(self.coefficients)[0]

    def then(self, matrix: np.ndarray) -> FeatureMap:
        """These features times a matrix, as one product."""
        return replace(self, coefficients=self.coefficients @ matrix)

    def precision(self, dtype: Any) -> np.dtype:
        """The type to compute in, for results of type `dtype`."""
        return np.dtype(dtype if self.magnification < _MAGNIFICATION else np.float64)

    def similarity_rows(self, points: Rows) -> Rows:
        """The similarities of some points to the landmarks, as precise as the product needs."""
        if not self.kernel:
            return as_type(points, self.precision(points.dtype))
        return similarity_rows(self.kernel, points, self.landmarks, self.precision(points.dtype))

    def function(self, dtype: Any) -> _Product:
        """Maps a block of points to its features, precisely enough for `dtype`."""
        inner = self.precision(dtype)
        similarities = Similarities(self.kernel, self.landmarks, inner) if self.kernel else None
        return _Product(similarities, self.coefficients.astype(inner, copy=False), self.is_upper)

    def rows(self, points: Rows, dtype: Any = None) -> Rows:
        """The features of some points, a block at a time, in their type unless another is given."""
        dtype = np.dtype(dtype or points.dtype)
        product, count = self.function(dtype), len(self.coefficients)
        work = count * self.width / (2 if self.is_upper else 1)
        work += count * self.kernel.work(points.width) if self.kernel else 0
        result = like(dtype, self.width)
        return map_rows(product, points, like=result, work=work, scratch=count, fills=True)
