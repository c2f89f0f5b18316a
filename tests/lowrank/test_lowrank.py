import pickle
import pydoc

import dask.array as da
import numpy as np
import pytest
from scipy.sparse import csr_array

import dkernel as dk
from tests import reference
from tests.lowrank import dense


def check_results(A, matrix, rng, lazy):
    n, factor = len(matrix), dense.core_factor(matrix, A.indices, A.weights)
    whole, vectors = factor @ factor.T, rng.random((n, 2))
    values, axes = A.eigh()
    for got in (A.factor, A @ vectors, axes):
        assert isinstance(got, da.Array if lazy else np.ndarray)
    axes = np.asarray(axes)
    for got, want in [
        (np.asarray(A.factor) @ np.asarray(A.factor).T, whole),
        (A @ vectors, whole @ vectors),
        (A @ vectors[:, 0], whole @ vectors[:, 0]),
        (A.to_dask(), whole),
        (values, np.linalg.eigvalsh(whole)[::-1][: A.rank]),
        (axes * values @ axes.T, whole),
        (axes.T @ axes, np.eye(A.rank)),
    ]:
        np.testing.assert_allclose(got, want, atol=1e-9)
    return whole


@pytest.mark.parametrize(
    ("stored", "container", "where"),
    [
        (False, "numpy", "rng"),
        (True, "numpy", "rng"),
        (False, "zarr", "small_plans"),
        (True, "dask", "small_plans"),
        (False, "numpy", "client"),
    ],
)
def test_results_match_the_dense_ones(request, rng, put, stored, container, where):
    request.getfixturevalue(where)
    x = rng.standard_normal((300, 3))
    matrix = reference.kernel(x, gamma=0.3)
    source = put(matrix if stored else x, container)
    W = dk.StoredMatrix(source) if stored else dk.KernelMatrix(source, gamma=0.3)
    A = dk.approximate(W, 20)
    whole = check_results(A, matrix, rng, container != "numpy")
    new = matrix[:7, A.indices] if stored else x[:7]
    np.testing.assert_allclose(A.transform(new), A.factor[:7], atol=1e-12)
    for norm, order in {"fro": "fro", "trace": "nuc", "spectral": 2}.items():
        size = np.linalg.norm(matrix - whole, order)
        assert A.error(norm) == pytest.approx(size / np.linalg.norm(matrix, order), rel=1e-8)
    assert A.error(relative=False) == pytest.approx(np.linalg.norm(matrix - whole))


@pytest.mark.parametrize("n", [1, 2, 17, 40])
def test_spectral_error_of_tiny_matrices(rng, n):
    x = rng.standard_normal((n, 3))
    A = dk.approximate(dk.KernelMatrix(x, gamma=1), (n + 1) // 2)
    want = np.linalg.norm(reference.kernel(x) - A.factor @ A.factor.T, 2)
    assert A.error("spectral", relative=False) == pytest.approx(want, abs=1e-12)


def test_tiny_errors_and_eigenvalues_are_not_lost_to_cancellation(rng):
    x = rng.random((400, 2))
    A = dk.approximate(dk.KernelMatrix(x, gamma=0.5), 45)
    want = dense.error(reference.kernel(x, gamma=0.5), A.factor)
    assert want < 1e-10 and A.error() == pytest.approx(want, rel=1e-3)
    values, vectors = A.eigh()
    np.testing.assert_allclose(values, np.linalg.svd(A.factor, compute_uv=False) ** 2, rtol=1e-6)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(A.rank), atol=1e-6)
    for leading, whole in zip(A.eigh(3), (values, vectors), strict=True):
        np.testing.assert_allclose(leading, whole[..., :3], atol=1e-12)


@pytest.mark.parametrize("gamma", [0.3, 0.01, 0.0003])
@pytest.mark.parametrize("method", ["uniform", "rpcholesky"])
@pytest.mark.parametrize("count", [12, None])
def test_eigenpairs_of_many_columns_are_those_of_the_factor(rng, count, method, gamma):
    W = dk.KernelMatrix(rng.standard_normal((1500, 9)), gamma=gamma)
    A = dk.approximate(W, 160, method=method)
    left, roots, _ = np.linalg.svd(A.factor, full_matrices=False)
    values, vectors = A.eigh(count)
    identity = np.eye(count or A.rank)
    np.testing.assert_allclose(values, roots[:count] ** 2, rtol=1e-8)
    np.testing.assert_allclose(abs(vectors.T @ left[:, :count]), identity, atol=1e-6)
    np.testing.assert_allclose(vectors.T @ vectors, identity, atol=1e-8)


@pytest.mark.parametrize("kernel", ["laplacian", "matern", "polynomial", "linear", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_kernel(rng, kernel, dtype):
    x = rng.standard_normal((200, 30)).astype(dtype)
    x[3] = 0
    A = dk.approximate(dk.KernelMatrix(x, kernel=kernel, gamma=0.05), 20)
    matrix = reference.kernel(x, kernel=kernel, gamma=0.05)
    want = dense.error(matrix, dense.core_factor(matrix, A.indices, A.weights))
    assert A.factor.dtype == dtype and A.error() == pytest.approx(want, rel=1e-5)


@pytest.mark.parametrize("kind", ["dense", "sparse", "stored"])
def test_a_saved_approximation_needs_nothing_else(rng, tmp_path, small_plans, kind):
    x = rng.standard_normal((300, 5)) * (rng.random((300, 5)) < 0.6)
    matrix = reference.kernel(x, gamma=0.3)
    W = dk.KernelMatrix(csr_array(x) if kind == "sparse" else x, gamma=0.3)
    W = dk.StoredMatrix(matrix) if kind == "stored" else W
    A = dk.approximate(W, 20)
    A.to_zarr(tmp_path / "A.zarr")
    for B in dk.LowRank.from_zarr(tmp_path / "A.zarr"), pickle.loads(pickle.dumps(A)):
        assert (repr(B), B.estimate_error()) == (repr(A), A.estimate_error())
        assert B.indices.tolist() == A.indices.tolist()
        new = matrix[:7, A.indices] if kind == "stored" else x[:7]
        np.testing.assert_allclose(B.transform(new), A.factor[:7], atol=1e-12)
        assert B.error(matrix=W) == pytest.approx(A.error())
    B = dk.LowRank.from_zarr(tmp_path / "A.zarr")
    check_results(B, matrix, rng, lazy=True)
    np.testing.assert_allclose(da.from_zarr(tmp_path / "A.zarr", "factor"), A.factor, atol=1e-12)
    with pytest.raises(dk.InputError, match="matrix="):
        B.error()


def test_a_kernel_function_is_given_again_after_loading(rng, tmp_path):
    x = rng.random((60, 2))
    A = dk.approximate(dk.KernelMatrix(x, kernel=reference.kernel), 2)
    A.to_zarr(tmp_path / "A.zarr")
    with pytest.raises(dk.InputError, match="kernel="):
        dk.LowRank.from_zarr(tmp_path / "A.zarr").transform(x)
    again = dk.LowRank.from_zarr(tmp_path / "A.zarr", kernel=reference.kernel)
    np.testing.assert_allclose(again.transform(x), A.factor)


def test_saving_destroys_nothing(rng, put, tmp_path):
    x, path = rng.random((60, 2)), tmp_path / "A.zarr"
    points = put(x, "zarr")
    stored = dk.KernelMatrix(x).to_zarr(tmp_path / "W.zarr")
    for W, source in (dk.KernelMatrix(points), points), (stored, tmp_path / "W.zarr"):
        with pytest.raises(dk.StoreError, match="input"):
            dk.approximate(W, 5).to_zarr(source, overwrite=True)
    for _ in range(2):  # the same job again
        dk.approximate(stored, 5).to_zarr(path)
    with pytest.raises(dk.StoreError, match="overwrite"):
        dk.approximate(stored, 6).to_zarr(path)
    assert dk.LowRank.from_zarr(path).rank == 5
    with pytest.raises(dk.StoreError, match="not a 'lowrank'"):
        dk.LowRank.from_zarr(tmp_path / "W.zarr")


def test_lazy_results_compute_nothing_until_asked(rng, put):
    calls = []

    def kernel(x, y):
        calls.append(len(x))
        return reference.kernel(x, y)

    A = dk.approximate(dk.KernelMatrix(put(rng.random((200, 2)), "zarr"), kernel=kernel), 5)
    calls.clear()
    factor, whole = A.factor, A.to_dask()
    assert not calls
    np.testing.assert_allclose(whole, factor @ factor.T)


@pytest.mark.parametrize("kind", [dk.KernelMatrix, dk.StoredMatrix, dk.LowRank])
def test_help_shows_only_what_is_public(kind):
    text = pydoc.render_doc(kind, renderer=pydoc.plaintext)
    assert "to_zarr(self" in text and "resuming" in text and "_rows(" not in text
    assert not {"reduce", "subset", "estimate_against"} & set(dir(kind))
