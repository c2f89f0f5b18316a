"""Kernel ridge regression for each query on its nearest rows alone (local kriging).

With A = K + diag(noise) among those rows, and k their similarities to the query, the prediction is
kᵀ A⁻¹ y. A Gaussian process would give it the variance s² (1 + α − kᵀ A⁻¹ k), and s² is estimated
from the same rows as yᵀ A⁻¹ y / their number, so it follows the local size of the errors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.engine.passes import take
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Positions, Rows, like, map_rows
from dkernel.matrices.kernels import DistanceKernel
from dkernel.neighbors.nearest import Neighbors
from dkernel.neighbors.search import Searcher

#: The values in the systems and the points of the queries of one call, which stay in the cache.
_BATCH_VALUES = 1 << 17
#: In length scales, by the size of the points' type: well above a coordinate's rounding.
_JITTER = {4: 2e-5, 8: 1e-11}


@dataclass(frozen=True)
class _Kriging:
    kernel: DistanceKernel
    alpha: float

    def solve(
        self, distances: np.ndarray, points: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances, for queries with a row of neighbours in each argument."""
        # As (D K D + αI) with D² the weights, so that a weight may be zero.
        roots = np.sqrt(weights)[:, :, None]
        systems = self.kernel.within(points)
        if (weights != 1).any():
            systems *= roots * roots.swapaxes(1, 2)
        np.einsum("qii->qi", systems)[...] += self.alpha
        similarities = self.kernel.of_distances(np.square(distances))
        sides = roots * np.concatenate([similarities[:, :, None], targets], axis=2)
        solved = np.linalg.solve(systems, sides)
        means = np.einsum("qk,qkt->qt", solved[:, :, 0], sides[:, :, 1:])
        forms = np.einsum("qkt,qkt->qt", solved, sides)
        amplitudes = forms[:, 1:] / np.count_nonzero(weights, axis=1).clip(1)[:, None]
        return means, amplitudes * ((1 - forms[:, :1]).clip(0) + self.alpha)

    def in_batches(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        """`solve`, for any number of queries."""
        queries, count, features = arrays[1].shape
        batch = max(_BATCH_VALUES // (count * (count + features)), 1)
        spans = limits.spans(0, queries, batch)
        parts = [self.solve(*(each[slice(*span)] for each in arrays)) for span in spans]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def __call__(self, neighbors: Neighbors) -> tuple[np.ndarray, ...]:
        return self.in_batches(neighbors.distances, *neighbors.carried)


def _work(count: int, points: Rows, targets: Rows) -> float:
    """The multiply-adds of one query's system."""
    return count**2 * (count + points.width + targets.width + 100)


def _jittered(points: np.ndarray, positions: np.ndarray) -> np.ndarray:
    steps = np.pi * np.sqrt(np.arange(1, points.shape[1] + 1))
    shifts = np.outer(positions, steps) % 1 - 0.5  # Weyl's sequences, which are equidistributed
    return (points + _JITTER[points.itemsize] * shifts).astype(points.dtype)


def without_ties(points: Rows) -> Rows:
    """The points, each moved by a trace. Of many copies, the first rows would be the nearest."""
    result = like(points.dtype, points.width)
    moved = map_rows(_jittered, points, Positions(len(points)), like=result, work=50 * points.width)
    return moved.replace(checked=True)


class LocalKriging:
    """Holds the training rows, which must be cheap to read again. Targets are a float64 matrix."""

    def __init__(
        self, kernel: DistanceKernel, alpha: float, points: Rows, targets: Rows, weights: Rows
    ) -> None:
        self._kriging = _Kriging(kernel, alpha)
        self._rows = points, targets, weights
        self._searcher = Searcher(points, carried=self._rows)

    def rows(self, queries: Rows | None, count: int) -> list[Rows]:
        """The means and the variances, from so many neighbours. Without queries, of each
        training row from the others."""
        points, targets, _ = self._rows
        count = min(count, len(points) - 1 if queries is None else len(points))
        likes = [like(np.float64, targets.width)] * 2
        work = _work(count, points, targets)
        return self._searcher.nearest(
            queries, count, self._kriging, likes, "predict", summary_work=work
        )

    def left_out(
        self, positions: np.ndarray, counts: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some training rows' means and variances from their nearest others, for each count."""
        points, targets, _ = self._rows
        means, variances = np.zeros((2, len(counts), len(positions), targets.width))
        count = min(max(counts), len(points) - 1)
        if not count:
            return means, variances
        queries = ArrayRows(take(points, positions), checked=True)
        found = collect("validate", *self._searcher.nearest(queries, count + 1, name="validate"))
        others = np.argsort(found[1] == positions[:, None], axis=1, kind="stable")[:, :count]
        distances, indices = (np.take_along_axis(each, others, axis=1) for each in found)
        most = max(4 * limits.BLOCK_VALUES // (count * (points.width + targets.width)), 1)
        for span in limits.spans(0, len(positions), most):
            part = slice(*span)
            self._fill(counts, distances[part], indices[part], means[:, part], variances[:, part])
        return means, variances

    def _fill(
        self,
        counts: Sequence[int],
        distances: np.ndarray,
        indices: np.ndarray,
        means: np.ndarray,
        variances: np.ndarray,
    ) -> None:
        wanted, places = np.unique(indices, return_inverse=True)
        gathered = [take(rows, wanted) for rows in self._rows]

        def fill(band: slice) -> None:
            carried = [each[places[band]] for each in gathered]
            for at, count in enumerate(counts):
                nearest = (each[:, :count] for each in (distances[band], *carried))
                means[at, band], variances[at, band] = self._kriging.in_batches(*nearest)

        work = len(indices) * _work(indices.shape[1], *self._rows[:2])
        in_bands("validate", fill, len(indices), work)
