"""Neighbours as sparse graphs, and as scikit-learn's arrays of arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dkernel.neighbors.radius import Lists
from dkernel.parameters import one_of

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MODES = "connectivity", "distance"


def graph(lists: Lists, columns: int, mode: str) -> csr_matrix:
    """A CSR matrix whose rows are sorted by distance, with distances of zero stored explicitly."""
    from scipy.sparse import csr_matrix

    by_distance = one_of("mode", mode, MODES) == "distance"
    values = lists.distances if by_distance else np.ones(len(lists.indices))
    return csr_matrix((values, lists.indices, lists.starts), (len(lists.starts) - 1, columns))


def even_lists(distances: np.ndarray, indices: np.ndarray) -> Lists:
    return Lists(
        np.arange(0, indices.size + 1, indices.shape[1]), distances.ravel(), indices.ravel()
    )


def ragged(starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """An array that holds an array for each query."""
    edges = starts.tolist()
    parts = map(values.__getitem__, map(slice, edges, edges[1:]))
    return np.fromiter(parts, object, len(edges) - 1)
