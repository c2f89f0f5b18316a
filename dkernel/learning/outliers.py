"""Gross outliers among the targets, such as a code of 999999 or a slipped decimal point.

Under a squared loss, one of them would spoil every prediction near it. A target is suspect if a
tenfold gap parts it from the other 95% or more. It is real if suspects lie next to each other.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np

from dkernel.engine.passes import reduce_rows
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like, view_rows
from dkernel.errors import AccuracyWarning
from dkernel.learning.learnt_kernel import learn_kernels
from dkernel.neighbors.search import Searcher

_GAP = 10
_BULK = 0.95
#: Suspects are real if this share of them have one among their two nearest. By chance, under 10%.
_SUPPORT = 0.4


@dataclass(frozen=True, eq=False)
class _Fence:
    """For each target: its median, and the farthest that its bulk lies from that."""

    medians: np.ndarray
    reaches: np.ndarray

    @np.errstate(over="ignore")
    def beyond(self, targets: np.ndarray) -> np.ndarray:
        return np.abs(targets - self.medians) > _GAP * self.reaches

    def count(self, targets: np.ndarray) -> int:
        return int(np.count_nonzero(self.beyond(targets).any(axis=1)))

    def winsorise(self, targets: np.ndarray) -> np.ndarray:
        edges = targets.clip(self.medians - self.reaches, self.medians + self.reaches)
        return np.where(self.beyond(targets), edges, targets)


@np.errstate(over="ignore")
def _fence(sample: np.ndarray) -> _Fence:
    medians = np.quantile(sample, 0.5, axis=0, method="nearest")
    deviations = np.sort(np.abs(sample - medians), axis=0)
    tail = deviations[max(int(_BULK * len(sample)) - 1, 0) :]
    gaps = np.vstack([tail[1:] > _GAP * tail[:-1], np.ones(sample.shape[1], bool)])
    reaches = tail[gaps.argmax(axis=0), np.arange(sample.shape[1])]
    # A target that is nearly always one value has no bulk to compare the others with.
    spread = deviations[len(sample) * 3 // 4] > 0
    return _Fence(medians, np.where(spread & (len(sample) >= 10), reaches, np.inf))


def _are_real(fence: _Fence, points: np.ndarray, targets: np.ndarray, seed: int) -> bool:
    suspect = np.asarray(fence.beyond(targets).any(axis=1))
    if np.count_nonzero(suspect) < 2:
        return False
    tamed = (fence.winsorise(targets) - fence.medians) / np.where(
        np.isfinite(fence.reaches), fence.reaches, np.inf
    )
    everyone = [np.arange(len(points))]
    kernel, _ = learn_kernels(points, tamed, np.ones(len(points)), everyone, None, None, seed)
    (mapped,) = collect("map-features", kernel.inputs.rows(ArrayRows(points), points.dtype))
    searcher = Searcher(ArrayRows(mapped, checked=True))
    (nearest,) = collect("neighbors", searcher.nearest(ArrayRows(mapped[suspect]), 3)[1])
    return bool(np.mean(suspect[nearest].sum(axis=1) > 1) >= _SUPPORT)


def without_outliers(targets: Rows, points: np.ndarray, sample: np.ndarray, seed: int) -> Rows:
    """The targets, with gross outliers drawn in to the bulk's edge, as a sample shows it."""
    fence = _fence(sample)
    count = reduce_rows("find-outliers", fence.count, targets)
    if not count or _are_real(fence, points, sample, seed):
        return targets
    warnings.warn(
        f"y is a gross outlier in {count:,} of {len(targets):,} rows: over {_GAP} times as far "
        "from the median as in any other, and unlike its neighbours'. It was drawn in to the "
        'others\' range. Correct those rows, or give kernel="rbf" to fit them as they are.',
        AccuracyWarning,
        stacklevel=5,
    )
    return view_rows(fence.winsorise, targets, like=like(np.float64, targets.width))
