"""Defeatist search: the nearest row in the one leaf of a k-d tree that a query falls into."""

from dataclasses import dataclass

import numpy as np

from dkernel.backend.arrays import require_width
from dkernel.backend.compiling import frozen, in_place
from dkernel.backend.cpu.kdtree import CHILD, FEATURE, START, STOP, KDTree, build_tree

_LEAF = 6


@in_place
def _search(
    nodes: np.ndarray,
    thresholds: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    distances: np.ndarray,
    nearest: np.ndarray,
) -> None:
    nearest[:] = 0  # each query's node, until it has reached its leaf
    for start in range(0, len(queries), 64):
        stop = min(start + 64, len(queries))
        moving = True
        while moving:  # a level at a time, so that the steps of different queries overlap
            moving = False
            for at in range(start, stop):
                node = nearest[at]
                above = queries[at, nodes[node, FEATURE]] > thresholds[node]
                nearest[at] = nodes[node, CHILD] + np.uint32(above)
                moving |= nearest[at] != node
        for at in range(start, stop):
            leaf = nearest[at]
            best = nodes[leaf, START]
            least = np.inf
            for row in range(nodes[leaf, START], nodes[leaf, STOP]):
                square = 0.0
                for feature in range(rows.shape[1]):
                    square += (queries[at, feature] - rows[row, feature]) ** 2
                best = row if square < least else best
                least = min(square, least)
            distances[at] = np.sqrt(least)
            nearest[at] = best


@dataclass(frozen=True, eq=False)
class NearRows:
    """Finds a row that is near each query, and the query itself if it is one of them.

    With up to three features it is nearly always one of the nearest few, at a tenth of the cost.
    """

    tree: KDTree
    rows: np.ndarray
    order: np.ndarray

    @classmethod
    def among(cls, rows: np.ndarray) -> "NearRows":
        return cls(*build_tree(rows, _LEAF, rows.shape[1]))

    def find(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distances to those rows, and their positions."""
        require_width(queries.shape, self.rows.shape[1])
        distances = np.empty(len(queries))
        nearest = np.empty(len(queries), np.uint32)
        tree = frozen(self.tree.nodes), frozen(self.tree.thresholds), frozen(self.rows)
        _search(*tree, frozen(queries), distances, nearest)
        return distances, self.order[nearest]
