"""A graph from each row's nearest neighbours."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NEIGHBORS = 10
#: Weaker links are cut, so that a group that hangs by one counts as a component.
_LEAST_WEIGHT = 0.01
#: Links fade where neighbours are this many times as far as the median row's. Of 1, 1.3, 1.5 and
#: 2, all separated noisy rings and moons, and this did best over a dozen real sets.
_SPARSE, _LEAST_CLOSENESS = 1.5, 1e-3


def default_neighbors(count: int, clusters: int) -> int:
    """A row's neighbours should fit well within a cluster of the mean size."""
    return int(np.clip((count - 1) // (2 * clusters), 2, NEIGHBORS))


def link_weights(lengths: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """exp(−d² / rᵢrⱼ), where r reaches a row's last neighbour (Zelnik-Manor and Perona, 2004).

    In a plane such links conduct as well through a valley of the density as through a peak, so
    those of rows with a large r are faded.
    """
    radii = np.maximum(lengths[:, -1], np.finfo(float).tiny)
    with np.errstate(over="ignore"):
        weights = np.exp(-(lengths / radii[:, None]) * (lengths / radii[indices]))
    weights[weights < _LEAST_WEIGHT] = 0
    usual = _SPARSE * np.median(radii)
    closeness = (usual / radii.clip(usual, usual / _LEAST_CLOSENESS)) ** 2
    return weights * closeness[:, None] * closeness[indices]


def linked(weights: np.ndarray, indices: np.ndarray) -> csr_array:
    """The graph of each row's weighted neighbours, averaged with its transpose."""
    from scipy.sparse import csr_array

    count, k = indices.shape
    starts = np.arange(count + 1) * k
    directed = csr_array((weights.ravel() / 2, indices.ravel(), starts), (count, count))
    return directed + directed.T  # A sum stores no zeros.
