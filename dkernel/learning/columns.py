"""The columns that a model is built from: an approximation's, or all of a small matrix."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from dkernel.engine.rows import Rows
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.approximate import approximate, require_core_fits
from dkernel.lowrank.entries import Entries, Sample, squares
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.methods import method_name
from dkernel.lowrank.resolution import Resolution, resolution
from dkernel.matrices.matrix import Matrix

_SMALL_CORE = 1024


class Columns:
    """At most `count` columns of a symmetric matrix, selected by `method`."""

    #: The approximation's features, unless the columns are `complete`.
    features: FeatureMap

    def __init__(self, matrix: Matrix, count: int, method: Any, seed: int) -> None:
        self._entries, method = Entries(matrix), method_name(method)
        self.lazy = matrix.lazy
        #: Whether they are all the columns, so that nothing need be approximated.
        self.complete = count >= matrix.shape[0]
        if self.complete:
            require_core_fits(matrix.shape[0])
            self.landmarks = self._entries.sample(np.arange(matrix.shape[0]))
            self._entries.require_range(self.landmarks, self._entries.diagonal_of(self.landmarks))
        else:
            approximation = approximate(matrix, count, method=method, random_state=seed)
            self.features = approximation.features
            self.landmarks = Sample(approximation.indices, self.features.landmarks)

    @cached_property
    def inputs(self) -> Rows:
        """What `features` and an `expansion` take for the matrix's own rows."""
        return self._entries.inputs(self.landmarks)

    def resolution(self) -> Resolution | None:
        """What the kernel's rounding hides of the points, if it is one of inner products."""
        return resolution(self._entries.kernel, self.inputs, self.landmarks.points)

    def algebra(self) -> AbstractContextManager:
        """Where the core is small, BLAS's threads save less than their spinning costs a pass."""
        return one_blas_thread() if len(self.landmarks) <= _SMALL_CORE else nullcontext()

    def core(self) -> np.ndarray:
        """A new array of the entries where the landmarks meet."""
        return self._entries.diagonal_block(self.landmarks)

    def first_rows(self, count: int) -> np.ndarray:
        """The core's first rows."""
        return self._entries.block(self.landmarks[:count], self.landmarks)

    def expansion(self, coefficients: np.ndarray, sizes: np.ndarray) -> FeatureMap:
        """The functions Σ coefficient × kernel(·, landmark), whose values are about `sizes`."""
        largest = np.abs(self._entries.diagonal_of(self.landmarks)).max()
        lengths = np.sqrt(squares(coefficients.T))
        magnification = largest * (lengths / np.where(sizes > 0, sizes, 1)).max(initial=0)
        kernel, points = self._entries.kernel, self.landmarks.points
        return FeatureMap(kernel, points, np.ascontiguousarray(coefficients), magnification)
