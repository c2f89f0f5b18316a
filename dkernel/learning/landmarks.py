"""The landmarks that a model is built on: an approximation's, or all rows of a small matrix."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.engine.rows import Rows
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.approximate import approximate, require_core_fits
from dkernel.lowrank.core import require_range
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.methods import method_name
from dkernel.lowrank.resolution import Resolution, resolution
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.subset import Subset

_SMALL_CORE = 1024


class Landmarks:
    """At most `count` columns of a symmetric matrix, selected by `method`."""

    #: The approximation's features, unless the columns are `complete`.
    features: FeatureMap

    def __init__(self, matrix: Matrix, count: int, method: str, seed: int) -> None:
        method = method_name(method)
        self._matrix = matrix
        self.lazy = matrix.lazy
        #: Whether they are all the columns, so that nothing need be approximated.
        self.complete = count >= matrix.shape[0]
        if self.complete:
            require_core_fits(matrix.shape[0])
            self.sample = self._matrix.subset(np.arange(matrix.shape[0]))
            require_range(matrix, self.sample, self._matrix.subset_diagonal(self.sample))
        else:
            approximation = approximate(matrix, count, method=method, random_state=seed)
            self.features = approximation.features
            self.sample = Subset(approximation.indices, self.features.landmarks)

    @cached_property
    def inputs(self) -> Rows:
        """What `features` and an `expansion` take for the matrix's own rows."""
        return self._matrix.feature_inputs(self.sample)

    def resolution(self) -> Resolution | None:
        """What the kernel's rounding hides of the points, if it is one of inner products."""
        return resolution(self._matrix.kernel, self.inputs, self.sample.points)

    def algebra(self) -> AbstractContextManager[None]:
        """Where the core is small, BLAS's threads save less than their spinning costs a pass."""
        return one_blas_thread() if len(self.sample) <= _SMALL_CORE else nullcontext()

    def core(self) -> np.ndarray:
        """A new array of the entries where the landmarks meet."""
        return self._matrix.core(self.sample)

    def first_rows(self, count: int) -> np.ndarray:
        """The core's first rows."""
        return self._matrix.block(self.sample[:count], self.sample)

    def expansion(self, coefficients: np.ndarray, sizes: np.ndarray) -> FeatureMap:
        """The functions Σ coefficient × kernel(·, landmark), whose values are about `sizes`."""
        largest = np.abs(self._matrix.subset_diagonal(self.sample)).max()
        lengths = np.sqrt(squared_lengths(coefficients.T))
        magnification = largest * (lengths / np.where(sizes > 0, sizes, 1)).max(initial=0)
        coefficients = np.ascontiguousarray(coefficients)
        return FeatureMap(self._matrix.kernel, self.sample.points, coefficients, magnification)
