"""Each row's largest entries, and matrices as SciPy's operators."""

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy.sparse.linalg import aslinearoperator, cg, eigsh

import dkernel as dk
from tests import reference


def largest(dense, k, diagonal=False):
    keys = -dense.astype(float)
    if not diagonal:
        np.fill_diagonal(keys, np.inf)
    indices = np.argsort(keys, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(dense, indices, axis=1), indices


@pytest.mark.parametrize("k", [1, 7, 300])
@pytest.mark.parametrize("container", ["numpy", "fortran", "zarr", "dask"])
def test_ties_go_by_index_in_any_matrix(rng, tmp_path, container, k):
    dense = rng.integers(-40, 40, (700, 700)).astype(np.float32)
    dense[5], dense[9] = 0, np.arange(700)
    np.fill_diagonal(dense, 1000)
    source = {
        "numpy": lambda: dense,
        "fortran": lambda: np.asfortranarray(dense),
        "zarr": lambda: zarr.create_array(tmp_path, data=dense, chunks=(170, 230)),
        "dask": lambda: da.from_array(dense, (300, 300)),
    }[container]()
    for found, expected in zip(
        dk.StoredMatrix(source).neighbors(k), largest(dense, k), strict=True
    ):
        assert isinstance(found, da.Array) == (container in ("zarr", "dask"))
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("where", ["small_plans", "client"])
def test_symmetric_sweeps_meet_each_pair_once(request, rng, tmp_path, where):
    points = rng.integers(-9, 9, (2300, 3)).astype(float)  # whose products are exact, with ties
    computed = dk.KernelMatrix(points, kernel="linear")
    stored = computed.to_zarr(tmp_path / "W.zarr")
    expected = largest(points @ points.T, 6)
    np.testing.assert_array_equal(computed.neighbors(6), expected)
    request.getfixturevalue(where)
    for matrix in computed, stored:
        np.testing.assert_array_equal(da.compute(*matrix.neighbors(6)), expected)


def test_two_sets_of_points_have_no_diagonal(rng):
    points = rng.random((90, 4))
    found = dk.KernelMatrix(points[:30], points, gamma=2).neighbors(3)
    np.testing.assert_allclose(
        found, largest(reference.kernel(points[:30], points, gamma=2), 3, True)
    )


@pytest.mark.parametrize(("k", "message"), [(3, "only 2 other entries"), (0, "whole number")])
def test_a_bad_k(k, message):
    with pytest.raises(dk.InputError, match=message):
        dk.StoredMatrix(np.eye(3)).neighbors(k)


@pytest.mark.parametrize("container", ["numpy", "zarr"])
def test_scipy_takes_a_matrix_and_its_approximation(rng, put, container):
    points, vector = rng.random((120, 3)), rng.random(120)
    dense = reference.kernel(points, gamma=300)
    matrix = dk.KernelMatrix(put(points, container), gamma=300)
    solution, failed = cg(matrix, vector, rtol=1e-8)
    assert not failed and np.allclose(dense @ solution, vector)
    result = dk.approximate(matrix, 20)
    np.testing.assert_allclose(eigsh(result, 2)[0][::-1], result.eigh()[0][:2])
    wide = aslinearoperator(dk.KernelMatrix(put(points[:7], container), points, gamma=300))
    np.testing.assert_allclose(wide @ points, dense[:7] @ points)
    np.testing.assert_allclose(wide.T @ points[:7], dense[:7].T @ points[:7], atol=1e-12)
