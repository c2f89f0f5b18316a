"""From rows of eigenvectors to clusters. Each method gives centres, and a row takes its nearest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.errors import InputError
from dkernel.learning.kmeans import k_means
from dkernel.linalg.blas import one_blas_thread

ASSIGNMENTS = "kmeans", "discretize", "cluster_qr"
_MOST_ROTATIONS = 50


@dataclass(frozen=True)
class Request:
    """What was asked of a clustering, checked."""

    clusters: int
    #: The number of eigenvectors: at least that of the clusters, unless k-means assigns them.
    components: int
    #: Whether more eigenvectors may be used.
    flexible: bool
    assign_labels: str
    starts: int
    seed: int

    def require_at_most(self, most: int, what: str) -> None:
        for name, count in {"n_clusters": self.clusters, "n_components": self.components}.items():
            if count > most:
                raise InputError(f"{name}={count} exceeds {what}={most}. Ask for fewer.")

    def centres(self, directions: np.ndarray, tried: np.ndarray | None = None) -> np.ndarray:
        """Of rows of unit length. The starts of k-means may be `tried` on only some of them."""
        if self.assign_labels == "kmeans":
            return k_means(directions, self.clusters, self.starts, self.seed, tried)
        with one_blas_thread():
            centres = _by_pivots(directions, self.clusters)
            return _rotated(centres, directions) if self.assign_labels == "discretize" else centres


def nearest_centre(centres: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return (directions @ centres.T - squared_lengths(centres) / 2).argmax(axis=1)


def by_first_appearance(labels: np.ndarray) -> np.ndarray:
    """The distinct labels, in the order in which they appear."""
    found, firsts = np.unique(labels, return_index=True)
    return found[np.argsort(firsts)]


def renumbering(labels: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` labels, its rank by first appearance."""
    numbers = np.zeros(count, np.int32)
    appearing = by_first_appearance(labels)
    numbers[appearing] = np.arange(len(appearing))
    return numbers


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    """The nearest orthonormal rows: the polar factor."""
    left, _, right = np.linalg.svd(rows, full_matrices=False)
    return left @ right


def _by_pivots(directions: np.ndarray, count: int) -> np.ndarray:
    """The rows that a pivoted QR factorisation picks (Damle, Minden and Ying, 2019).

    Scaling the rows has spoilt the orthonormal columns that it expects, so they are restored.
    """
    from scipy.linalg import qr

    whitened = np.linalg.qr(directions)[0]
    pivots = qr(whitened.T, mode="r", pivoting=True, check_finite=False)[1]
    return _orthonormal(directions[pivots[:count]])


def _rotated(centres: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The rotation that brings the rows nearest to indicators (Yu and Shi, 2003)."""
    for _ in range(_MOST_ROTATIONS):
        sums = np.zeros_like(centres)
        np.add.at(sums, nearest_centre(centres, directions), directions)
        previous = centres
        centres = _orthonormal(sums)
        if np.array_equal(previous, centres):
            break
    return centres
