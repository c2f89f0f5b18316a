"""What a kernel of inner products loses to rounding, where features differ greatly in size.

x·y is rounded relative to |x||y|. A direction whose variance is a share s of the mean |x|² adds
about the share s to the matrix's trace, and sᵐ through a polynomial's terms of order m. Once that
nears the rounding unit the direction is gone, though the matrix's relative error stays tiny.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dkernel.backend.entries import as_csr, on_features
from dkernel.engine.passes import sample
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.matrices.kernels import Kernel, ProductKernel

SAMPLE_ROWS = 512
#: Pivoting drops what is below 1e-12 of the diagonal, so a share below this is not safe.
_RESOLVED = 1e-11
#: Up to this many features, their combinations are looked at too, such as a gap between two dates.
_MOST_COMBINED = 128
#: A combination below this share of the least feature's variance is a dependence among them,
#: blurred by the digits that a file kept, unless it varies by whole units.
_DEPENDENT = 1e-6


@dataclass(frozen=True)
class Resolution:
    kernel: ProductKernel
    #: The matrix's trace, about.
    trace: float
    #: The largest share of it that is lost: of a direction, and of a term of any order.
    direction: float
    term: float

    def require_directions(self) -> None:
        if self.direction:
            raise self._refusal()

    def require_penalised(self, alpha: float) -> None:
        """Ridge regression may lose an eigenvalue that α would have flattened anyway."""
        lost_direction = self.direction * self.trace > alpha / 100
        if lost_direction or (alpha and self.term * self.trace > max(alpha, 1) / 100):
            raise self._refusal()

    def require_components(self, values: np.ndarray, count: int | None) -> None:
        """Components may be lost only beyond those that were asked for."""
        if count is None:
            self.require_directions()
        elif self.term and np.count_nonzero(values > _RESOLVED * self.trace) < count:
            raise self._refusal()

    def _refusal(self) -> InputError:
        return InputError(
            f"The {self.kernel.name} kernel loses some features of X to rounding: they vary too "
            "little beside the size of the points, as happens next to a column of Unix times. "
            "Centre and scale the features, for example with StandardScaler."
        )


def feature_moments(rows: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(features, means, variances) in float64. Sparse rows list only the features that they use."""
    if isinstance(rows, np.ndarray):
        rows = rows.astype(np.float64)
        return np.arange(rows.shape[1]), rows.mean(axis=0), rows.var(axis=0)
    count = rows.shape[0]
    features, places, stored = np.unique(rows.indices, return_inverse=True, return_counts=True)
    means = np.bincount(places, rows.data) / count
    scatter = np.bincount(places, (rows.data - means[places]) ** 2) + (count - stored) * means**2
    return features, means, scatter / count


def _variances(rows: Any, rounding: float) -> np.ndarray:
    """Along the features and the principal axes, where more than the points' own rounding."""
    features, means, variances = feature_moments(rows)
    noise = (8 * rounding) ** 2 * (means**2 + variances)
    varying = variances > noise
    if not 1 < np.count_nonzero(varying) <= _MOST_COMBINED:
        return variances[varying]
    if isinstance(rows, np.ndarray):
        rows = rows[:, varying]
    else:
        rows = on_features(as_csr(rows), features[varying]).toarray()[:, :-1]
    centred = (rows - means[varying]) / np.sqrt(len(rows))
    along, axes = np.linalg.eigh(centred.T @ centred)
    axes = axes.T
    if along[0] < 1e-12 * along[-1]:  # the covariance has lost it, but the SVD has twice the range
        _, roots, axes = np.linalg.svd(centred, full_matrices=False)
        along = roots**2
    least = max(min(_DEPENDENT * variances[varying].min(), 1), 1e-28 * along.max())
    real = along > np.maximum(least, axes**2 @ noise[varying])
    return np.concatenate([variances[varying], along[real]])


@np.errstate(over="ignore", invalid="ignore")
def resolution(kernel: Kernel | None, points: Rows, landmarks: Any) -> Resolution | None:
    """From a sample of the points. None unless the kernel is a named one of inner products."""
    if not isinstance(kernel, ProductKernel):
        return None
    rows = sample(points, SAMPLE_ROWS)
    # A few huge rows, which a sample would miss, are among the landmarks.
    trace = max(kernel.diagonal(rows).mean() * len(points), kernel.diagonal(landmarks).sum())
    if not trace > 0:
        return None
    variances = _variances(kernel.points(rows), float(np.finfo(points.dtype).eps))
    shares = kernel.scale * variances / (trace / len(points)) ** (1 / kernel.order)
    terms = shares[:, None] ** np.arange(1, kernel.order + 1)
    lost = np.where(terms < _RESOLVED, terms, 0)
    return Resolution(kernel, trace, lost[:, 0].max(initial=0), lost.max(initial=0))
