import dask.array as da
import numpy as np
import pytest

import dkernel as dk
from dkernel.matrices import krylov
from tests import reference


def check(matrix, pairs, k, tol=1e-3):
    values, vectors = (np.asarray(each, float) for each in pairs)
    want = np.linalg.eigvalsh(matrix)[::-1]
    allowed = tol * abs(want).max()
    assert np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max() <= allowed
    np.testing.assert_allclose(values, want[:k], atol=allowed)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(k), atol=1e-5)


@pytest.fixture
def points(rng):
    return rng.standard_normal((600, 3))


@pytest.mark.parametrize(
    ("container", "where"),
    [("npy", "small_plans"), ("dask", "small_plans"), ("zarr", "client"), ("points", "client")],
)
def test_the_same_pairs_everywhere(request, points, put, container, where):
    matrix = reference.kernel(points)
    want = dk.StoredMatrix(matrix).eigh(4)
    check(matrix, want, 4)
    request.getfixturevalue(where)
    if container == "points":
        values, vectors = dk.KernelMatrix(put(points, "zarr"), gamma=1).eigh(4)
    else:
        values, vectors = dk.StoredMatrix(put(matrix, container)).eigh(4)
    assert isinstance(vectors, da.Array)
    np.testing.assert_allclose(values, want[0], rtol=1e-9)
    np.testing.assert_allclose(vectors, want[1], atol=1e-7)


@pytest.mark.parametrize("k", [1, 7])
@pytest.mark.parametrize("name", ["distances", "noise", "identity", "zero", "rank two", "hidden"])
def test_the_largest_by_value(rng, points, name, k):
    noise, hidden = rng.standard_normal((600, 600)), reference.kernel(points)
    hidden[:3] = hidden[:, :3] = 0
    hidden[:3, :3] = 40  # No sampled column touches it.
    matrix = {
        "distances": reference.distances(points, points),
        "noise": noise + noise.T,
        "identity": np.eye(600),
        "zero": np.zeros((600, 600)),
        "rank two": points[:, :2] * [1, -1] @ points[:, :2].T,
        "hidden": hidden,
    }[name]
    check(matrix, dk.StoredMatrix(matrix).eigh(k), k)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_a_tight_tolerance_at_any_scale(points, scale):
    matrix = reference.kernel(points)
    values, vectors = dk.StoredMatrix(scale * matrix).eigh(5, tol=1e-11)
    check(matrix, (values / scale, vectors), 5, 1e-11)


def test_float32_is_kept_unless_the_tolerance_needs_more(points):
    matrix = reference.kernel(points).astype(np.float32)
    for tol, dtype in (1e-5, np.float32), (1e-9, np.float64):
        pairs = dk.StoredMatrix(matrix).eigh(3, tol)
        assert pairs[0].dtype == pairs[1].dtype == dtype
        check(matrix.astype(float), pairs, 3, tol)


@pytest.mark.parametrize("n", [1, 30])
def test_every_pair_of_a_small_matrix(points, n):
    matrix = reference.kernel(points[:n])
    check(matrix, dk.StoredMatrix(matrix).eigh(n), n, 1e-12)


@pytest.mark.parametrize("n", [20, 600])
def test_one_asymmetric_entry_is_refused_with_its_place(points, n):
    matrix = reference.kernel(points[:n]).astype(np.float32)
    matrix[11, 17] += 0.05
    with pytest.raises(dk.InputError, match="not symmetric: row (11, column 17|17, column 11)"):
        dk.StoredMatrix(matrix).eigh(2)


def test_a_tolerance_that_is_not_reached(rng, monkeypatch):
    monkeypatch.setattr(krylov, "_MOST_PASSES", 3)
    noise = rng.standard_normal((400, 400))
    with pytest.warns(dk.AccuracyWarning, match="largest residual is 0.[1-9]"):
        dk.StoredMatrix(noise + noise.T).eigh(2)


def test_bad_requests(points):
    W = dk.KernelMatrix(points[:5])
    for arguments, message in [((0,), "k must"), ((6,), "5 eigenvalues"), ((1, 0), "tol must")]:
        with pytest.raises(dk.InputError, match=message):
            W.eigh(*arguments)
    with pytest.raises(dk.InputError, match="square"):
        dk.KernelMatrix(points, points[:5]).eigh(1)
