"""Selected columns with their weights, and the ways to cut their approximation to a rank."""

from dataclasses import dataclass

import numpy as np

from dkernel.linalg.eigen import inverse_roots, principal_axes
from dkernel.lowrank.entries import Entries, Sample
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import gram


@dataclass(frozen=True)
class Selection:
    landmarks: Sample
    #: The diagonal of D.
    weights: np.ndarray


def unweighted(landmarks: Sample) -> Selection:
    return Selection(landmarks, np.ones(len(landmarks)))


def as_if_drawn(entries: Entries, indices: np.ndarray, probabilities: np.ndarray) -> Selection:
    """Columns with the weights 1/√(c p), which make independent draws unbiased."""
    return Selection(entries.sample(indices), inverse_roots(len(indices) * probabilities))


def best_of_core(entries: Entries, selection: Selection, rank: int) -> FeatureMap:
    """The approximation from the best rank-k part of the weighted core."""
    return FeatureMap.of_core(entries, selection.landmarks, selection.weights, rank)


def best_of_whole(entries: Entries, selection: Selection, rank: int) -> FeatureMap:
    """The best rank-k part of the whole approximation, which costs a pass."""
    features = FeatureMap.of_core(entries, selection.landmarks)
    if features.width <= rank:
        return features
    factor = features.rows(entries.inputs(selection.landmarks), np.float64)
    return features.then(principal_axes(gram(factor), rank)[1])
