"""Selected columns with their weights, and the ways to cut their approximation to a rank."""

from dataclasses import dataclass

import numpy as np

from dkernel.linalg.eigen import inverse_roots, principal_axes
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import gram
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.subset import Subset


@dataclass(frozen=True)
class Selection:
    landmarks: Subset
    #: The diagonal of D.
    weights: np.ndarray


def unweighted(landmarks: Subset) -> Selection:
    return Selection(landmarks, np.ones(len(landmarks)))


def as_if_drawn(matrix: Matrix, indices: np.ndarray, probabilities: np.ndarray) -> Selection:
    """Columns with the weights 1/√(c p), which make independent draws unbiased."""
    return Selection(matrix.subset(indices), inverse_roots(len(indices) * probabilities))


def best_of_core(matrix: Matrix, selection: Selection, rank: int) -> FeatureMap:
    """The approximation from the best rank-k part of the weighted core."""
    return FeatureMap.of_core(matrix, selection.landmarks, selection.weights, rank)


def best_of_whole(matrix: Matrix, selection: Selection, rank: int) -> FeatureMap:
    """The best rank-k part of the whole approximation, which costs a pass."""
    features = FeatureMap.of_core(matrix, selection.landmarks)
    if features.width <= rank:
        return features
    factor = features.rows(matrix.feature_inputs(selection.landmarks), np.float64)
    return features.then(principal_axes(gram(factor), rank)[1])
