"""NS: uniform columns, cut to a rank by normalised eigenvectors (Fowlkes et al., 2004)."""

import numpy as np

from dkernel.lowrank.entries import Entries
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.methods import uniform
from dkernel.lowrank.normalised import normalise
from dkernel.lowrank.selection import Method, Selection, unweighted


def select(entries: Entries, count: int, rng: np.random.Generator) -> Selection:
    return unweighted(uniform.select(entries, count, rng).landmarks)


def truncate(entries: Entries, selection: Selection, rank: int) -> FeatureMap:
    """V Λ^(1/2), scaled back by the degrees, is F U: the degrees only choose the axes."""
    features = FeatureMap.of_core(entries, selection.landmarks)
    inputs = entries.inputs(selection.landmarks)
    return features.then(normalise(features, inputs, entries.diagonal, rank).axes)


METHOD = Method(select, truncate, exhaustive=True)
