"""Selected columns with their weights, and the ways to cut their approximation to a rank."""

from dataclasses import dataclass

import numpy as np

from dkernel.engine.rows import Rows
from dkernel.linalg.eigen import inverse_roots, principal_axes
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import gram, leading_axes
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.subset import Subset


@dataclass(frozen=True)
class Selection:
    landmarks: Subset
    #: The diagonal of D.
    weights: np.ndarray
    #: The Cholesky factor of the core, if choosing the columns gave it.
    upper: np.ndarray | None = None


def unweighted(landmarks: Subset, upper: np.ndarray | None = None) -> Selection:
    return Selection(landmarks, np.ones(len(landmarks)), upper)


def as_if_drawn(matrix: Matrix, indices: np.ndarray, probabilities: np.ndarray) -> Selection:
    """Columns with the weights 1/√(c p), which make independent draws unbiased."""
    return Selection(matrix.subset(indices), inverse_roots(len(indices) * probabilities))


def spectrum(
    factor: Rows, signs: np.ndarray | None, count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues λ of F S Fᵀ, by falling magnitude, and Z such that F Z = V |λ|^½."""
    if signs is None:
        return principal_axes(gram(factor), count)
    # With Fᵀ F = Q D Qᵀ, the columns of F Q D^-½ are orthonormal, and the matrix in that basis is
    # D^½ Qᵀ S Q D^½.
    squares, axes = principal_axes(gram(factor))
    root = axes * np.sqrt(squares.clip(0))
    values, rotation = np.linalg.eigh(root.T @ (signs[:, None] * root))
    order = np.argsort(-np.abs(values), kind="stable")[:count]
    axes = (axes * inverse_roots(squares)) @ rotation[:, order] * np.sqrt(np.abs(values[order]))
    flips = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(order))])
    return values[order], axes * flips


def along(features: FeatureMap, values: np.ndarray, axes: np.ndarray) -> FeatureMap:
    """The features for some of the eigenpairs from `spectrum`."""
    return features.then(axes, None if features.signs is None else np.where(values < 0, -1.0, 1.0))


def best_of_core(
    matrix: Matrix, selection: Selection, features: FeatureMap, rank: int
) -> FeatureMap:
    """The approximation from the best rank-k part of the weighted core."""
    return FeatureMap.of_core(matrix, selection.landmarks, selection.weights, rank)


def best_of_whole(
    matrix: Matrix, selection: Selection, features: FeatureMap, rank: int
) -> FeatureMap:
    """The best rank-k part of the whole approximation, which costs a pass."""
    if features.width <= rank:
        return features
    inputs = matrix.feature_inputs(selection.landmarks)
    found = leading_axes(features, inputs, rank)
    found = found or spectrum(features.rows(inputs, np.float64), features.signs, rank)
    return along(features, *found)
