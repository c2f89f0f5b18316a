"""Spectral clustering (Ng, Jordan and Weiss, 2002) of a Nyström approximation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dkernel.backend.entries import Block, powered_distances, squared_lengths
from dkernel.engine.passes import sample, sample_positions, take
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like, map_rows
from dkernel.errors import InputError
from dkernel.learning.assignment import Request, by_first_appearance, nearest_centre
from dkernel.lowrank.approximate import approximate
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.lowrank import LowRank
from dkernel.lowrank.normalised import normalise
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.kernels import KERNELS, DistanceKernel
from dkernel.parameters import integer, number, one_of

#: The kernel reaches this many neighbours in a sample with a row for each column, within bounds.
_NEIGHBORS, _FEWEST_ROWS, _MOST_ROWS = 10, 100, 1000
#: The rows that k-means sees: at least so many, and so many for each cluster.
_SAMPLE, _SAMPLE_EACH = 4096, 128
#: Degrees are raised to this, or a lone point, which resembles only itself, would be a cluster.
_LEAST_DEGREE = 2.0
#: With a smaller degree a point is out of the landmarks' reach, and its direction is noise.
_REACH = 1e-6
#: A row's length over its degree is about 1 / √(its cluster's total degree). Far less is rounding.
_TRACE = 1e-11
#: The kernels that fall with distance, and the power of it in their exponents.
_POWERS = {name: kind.power for name, kind in KERNELS.items() if issubclass(kind, DistanceKernel)}


def neighbor_gamma(points: Rows, power: float, clusters: int, columns: int) -> float | str:
    """1 over the typical distance to a near neighbour, as the kernel's exponent measures it.

    It is taken in a sample as dense as the landmarks, which could not follow a narrower kernel.
    """
    rows = sample(points, min(max(columns, _FEWEST_ROWS), _MOST_ROWS))
    distances = powered_distances(rows, rows, power)
    distinct = np.flatnonzero(distances.argmin(axis=1) == np.arange(len(distances)))
    if len(distinct) < 2:
        return "median"  # which looks beyond a sample for rows that differ
    if len(distinct) < len(distances):
        distances = distances[np.ix_(distinct, distinct)]
    k = int(np.clip(len(distinct) // (3 * clusters), 1, _NEIGHBORS))
    typical = np.median(np.partition(distances, k, axis=1)[:, k])
    return float(1 / typical) if 1e-300 < typical < 1e300 else "median"


def _directions(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From rows of a degree and then the eigenvectors: unit rows, and which of them are sound."""
    vectors = block[:, 1:].astype(np.float64)
    lengths = np.sqrt(squared_lengths(vectors))
    sound = (block[:, 0] > _REACH) & (lengths > _TRACE * block[:, 0])
    vectors /= np.where(sound, lengths, 1)[:, None]
    return vectors, sound


@dataclass(frozen=True, eq=False)
class LandmarkClusters:
    """Labels any points. It holds nothing of the data but landmarks."""

    #: Gives a point's degree, and then its row of the eigenvectors but for a factor.
    features: FeatureMap
    centres: np.ndarray
    #: Points and their labels: a point without a direction goes with the nearest of these.
    anchors: Block
    anchor_labels: np.ndarray
    #: Of the normalised matrix, largest first.
    eigenvalues: np.ndarray
    landmark_indices: np.ndarray
    n_neighbors = None
    scales = None

    @property
    def gamma(self) -> float | None:
        return self.features.kernel.gamma if self.features.kernel else None

    def _label(self, block: np.ndarray, points: Block) -> np.ndarray:
        directions, sound = _directions(block)
        labels = nearest_centre(self.centres, directions)
        if len(lost := np.flatnonzero(~sound)):
            nearest = powered_distances(points[lost], self.anchors, 2).argmin(axis=1)
            labels[lost] = self.anchor_labels[nearest]
        return labels.astype(np.int32)

    def rows(self, points: Rows) -> Rows:
        inputs = self.features.rows(points), points
        work = self.centres.size + 200
        scratch = len(self.anchor_labels)
        return map_rows(self._label, *inputs, like=like(np.int32), work=work, scratch=scratch)


def _floor(points: Block) -> np.ndarray:
    return np.full(points.shape[0], _LEAST_DEGREE)


def _eigenvectors(features: FeatureMap, points: Rows, count: int) -> tuple[np.ndarray, FeatureMap]:
    floor = map_rows(_floor, points, like=like(np.float64))
    normalised = normalise(features, points, floor, count)
    values = normalised.values
    if len(values) < count or values[-1] < 1e-12:
        raise InputError(
            f"n_clusters or n_components is {count}, but the kernel tells only "
            f"{np.sum(values >= 1e-12)} kinds of point apart: there are too few distinct rows, or "
            "gamma is far too small. Ask for fewer, or raise gamma."
        )
    if count > 1 and count < len(points) and values[0] < (1 + _REACH) / _LEAST_DEGREE:
        raise InputError(
            "No point is similar to any other, so there are no clusters to find. Lower gamma, "
            "or leave it at its default."
        )
    return values, normalised.features


def _cluster(approximation: LowRank, points: Rows, request: Request) -> LandmarkClusters:
    """The clusters of the rows of the normalised matrix's leading eigenvectors.

    Centres are fitted on a sample of those rows, at unit length.
    """
    count = request.clusters
    values, features = _eigenvectors(approximation.features, points, request.components)
    # The landmarks join the sample, so that it misses no cluster, however small.
    drawn = sample_positions(len(points), max(_SAMPLE, _SAMPLE_EACH * count), request.seed)
    positions = np.union1d(drawn, approximation.indices)
    rows = take(points, positions)
    directions, sound = _directions(collect("embed", features.rows(ArrayRows(rows)))[0])
    if np.count_nonzero(sound) < count:
        raise InputError(
            f"Fewer than n_clusters={count} points are similar to any other. Lower gamma, or "
            "leave it at its default."
        )
    centres = request.centres(directions[sound])
    labels = nearest_centre(centres, directions[sound])
    # Clusters are numbered as they first appear, whatever order k-means found them in.
    centres = centres[by_first_appearance(labels)]
    anchors = np.flatnonzero(sound & np.isin(positions, approximation.indices))
    anchor_labels = nearest_centre(centres, directions[anchors])
    indices = approximation.indices
    return LandmarkClusters(features, centres, rows[anchors], anchor_labels, values, indices)


def cluster_by_landmarks(
    points: Rows,
    request: Request,
    kernel: str,
    gamma: float | str,
    nu: float,
    n_columns: int,
    method: str,
) -> LandmarkClusters:
    columns = integer("n_columns", n_columns)
    power = _POWERS[one_of("kernel", kernel, _POWERS, '"nearest_neighbors" or "precomputed"')]
    request.require_at_most(columns, "n_columns")
    if gamma == "neighbors":
        gamma = neighbor_gamma(points, power, request.clusters, columns)
    elif gamma != "median":
        gamma = number("gamma", gamma, alternative='"neighbors" or "median"')
    matrix = KernelMatrix(points, kernel=kernel, gamma=gamma, nu=nu)
    approximation = approximate(matrix, columns, method=method, random_state=request.seed)
    return _cluster(approximation, points, request)
