"""Sparse points with far more features than values."""

import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array

import dkernel as dk

Y = np.array([0, 1, 1])
CALLS = {
    "euclidean": lambda x: dk.NearestNeighbors(2).fit(x).kneighbors()[0],
    "cosine": lambda x: dk.NearestNeighbors(2, metric="cosine").fit(x).kneighbors(x)[0],
    "dot": lambda x: dk.NearestNeighbors(2, metric="dot").fit(x[:2]).kneighbors(x)[0],
    "radius": lambda x: dk.NearestNeighbors(radius=3).fit(x).radius_neighbors_graph().toarray(),
    "classes": lambda x: dk.KNeighborsClassifier("cv").fit(x, Y).predict_proba(x),
    "norms": lambda x: dk.KernelMatrix(x).column_norms(),
    "product": lambda x: dk.KernelMatrix(x, x[:2], kernel="cosine") @ np.ones(2),
    "factor": lambda x: dk.approximate(dk.KernelMatrix(x), 2).factor,
    "features": lambda x: dk.Nystroem(n_components=2).fit(x).transform(x),
    "ridge": lambda x: dk.KernelRidge(kernel="linear").fit(x, Y).predict(x),
    "components": lambda x: dk.KernelPCA(2, kernel="linear").fit(x).transform(x),
    "clusters": lambda x: dk.SpectralClustering(2).fit(x).predict(x),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("last", [2**31 - 2, 2**32, 2**50])
def test_nothing_is_allocated_by_the_number_of_features(name, last):
    narrow, wide = (
        csr_array(([1.0, 2.0, 2.1], [0, end, end], [0, 1, 2, 3]), (3, end + 1)) for end in (1, last)
    )
    expected = CALLS[name](narrow)
    CALLS[name](wide)  # which compiles, slowly if traced
    tracemalloc.start()
    try:
        np.testing.assert_allclose(CALLS[name](wide), expected, atol=1e-12)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
