"""Points moved toward the origin, so that centring their inner products does not cancel.

A shift leaves the centred linear kernel as it is, and the cosine kernel is the linear kernel of
unit rows.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.backend.entries import Block
from dkernel.engine.passes import sample
from dkernel.engine.rows import ArrayRows, Rows, like, view_rows
from dkernel.lowrank.resolution import SAMPLE_ROWS, feature_moments
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.kernels import Linear
from dkernel.matrices.matrix import Matrix

#: A feature is moved if its mean is this many deviations from zero. Such a one is never sparse.
_FAR = 32


@dataclass(frozen=True, eq=False)
class Shift:
    """Takes `offsets` from some `features` of the rows that a kernel applies to."""

    kernel: Linear
    features: np.ndarray
    offsets: np.ndarray

    def _moved(self, dtype: np.dtype, block: Block) -> Block:
        block = self.kernel.points(block).astype(np.float64)
        if isinstance(block, np.ndarray):
            block[:, self.features] -= self.offsets
            return block.astype(dtype, copy=False)
        from scipy.sparse import csr_array

        count = block.shape[0]
        starts = np.arange(count + 1) * len(self.features)
        parts = np.tile(self.offsets, count), np.tile(self.features, count), starts
        return (block - csr_array(parts, block.shape)).astype(dtype)

    def rows(self, points: Rows) -> Rows:
        if points.sparse:  # which are always in memory
            return ArrayRows(self._moved(points.dtype, points.array))
        move = partial(self._moved, points.dtype)
        return view_rows(move, points, like=like(points.dtype, points.shape[1]))


@np.errstate(over="ignore", invalid="ignore")
def recentred(matrix: Matrix) -> tuple[Shift | None, Matrix]:
    """A matrix that is the same once centred, and the shift that its points have had, if any."""
    if not isinstance(matrix, KernelMatrix):
        return None, matrix
    kernel = matrix.kernel
    if not isinstance(kernel, Linear):
        return None, matrix
    features, means, variances = feature_moments(kernel.points(sample(matrix.points, SAMPLE_ROWS)))
    far = np.abs(means) > _FAR * np.sqrt(variances)
    if not far.any() or not variances.any():
        return None, matrix
    shift = Shift(kernel, features[far], means[far])
    return shift, KernelMatrix(shift.rows(matrix.points), kernel=Linear())
