import numpy as np
import pytest
from scipy import sparse

import dkernel as dk
from tests import reference
from tests.matrices.test_computed import KERNELS, assert_near


@pytest.fixture
def points(rng):
    """Common and rare features, a zero row, a copy, and two rows close together but far out."""
    points = rng.random((700, 60)) * (rng.random((700, 60)) < np.linspace(0, 0.5, 60))
    points[3], points[4] = 0, points[5]
    points[6:8, 0] = 1e7
    return points


@pytest.mark.parametrize("options", [k for k in KERNELS if k["kernel"] != "laplacian"], ids=str)
def test_kernels(points, small_plans, options):
    want = reference.kernel(points, **options)
    matrix = dk.KernelMatrix(sparse.coo_matrix(points), **options)
    assert_near(matrix.to_dask(), want)
    assert_near(matrix.diagonal(), want.diagonal())
    assert_near(matrix.column_norms(), np.linalg.norm(want, axis=0))
    for x, y in [(points, sparse.csr_array(points[:9])), (sparse.csc_array(points), points[:9])]:
        assert_near(dk.KernelMatrix(x, y, **options) @ np.ones(9), want[:, :9].sum(axis=1))


def test_median_gamma(points):
    dense, stored = (dk.KernelMatrix(each).gamma for each in (points, sparse.csr_array(points)))
    assert stored == pytest.approx(dense, rel=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_neighbours(points, small_plans, metric):
    stored = sparse.csr_array(points)
    want = reference.neighbors(points, points[:99], 4, metric)[0]
    for x, queries in [(stored, stored[:99]), (stored, points[:99]), (points, stored[:99])]:
        model = dk.NearestNeighbors(4, metric=metric).fit(x)
        np.testing.assert_allclose(model.kneighbors(queries)[0], want, rtol=1e-12, atol=1e-15)
    table = reference.distances(points, points, metric)
    radius = np.quantile(table, 0.01) + 1e-9
    graph = dk.NearestNeighbors(metric=metric).fit(stored).radius_neighbors_graph(None, radius)
    np.testing.assert_array_equal(graph.toarray(), (table <= radius) & ~np.eye(700, dtype=bool))


def test_never_dense_as_a_whole(rng):
    """Dense, this would take 400 GB."""
    places = np.arange(5000).repeat(5), rng.integers(0, 2000, 25_000) * 5000
    points = sparse.csr_array((np.ones(25_000), places), shape=(5000, 10**7))
    assert dk.NearestNeighbors(1).fit(points).kneighbors(points[:9])[0].max() == 0
    assert dk.KernelMatrix(points).columns([2])[2] == 1


def test_other_distances_are_refused(points):
    with pytest.raises(dk.InputError, match="laplacian kernel does not take sparse"):
        dk.KernelMatrix(sparse.csr_array(points), kernel="laplacian")
    with pytest.raises(dk.InputError, match="chebyshev metric does not take sparse"):
        dk.NearestNeighbors(metric="chebyshev").fit(sparse.csr_array(points))
