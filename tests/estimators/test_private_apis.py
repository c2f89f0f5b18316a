"""What the estimators use of scikit-learn beyond its public interface."""

import numpy as np
import pytest
from sklearn import neighbors

import dkernel as dk


@pytest.mark.parametrize("include_self", [False, True])
def test_graph_functions_know_an_index_by_its_mixins_and_read_its_fit_x(rng, include_self):
    points = rng.random((30, 2))
    index = dk.NearestNeighbors().fit(points)
    for graph, size in [(neighbors.kneighbors_graph, 3), (neighbors.radius_neighbors_graph, 0.3)]:
        ours, theirs = (graph(X, size, include_self=include_self) for X in (index, points))
        np.testing.assert_array_equal(ours.toarray(), theirs.toarray())
