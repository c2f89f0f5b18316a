"""Symmetric matrices that are not positive semidefinite, and ranks that columns cannot find."""

import json
import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import dkernel as dk
from dkernel.lowrank import error_estimate
from dkernel.matrices import computed
from tests.lowrank import dense

every_method = pytest.mark.parametrize("method", dense.METHODS)


def whole(A):
    factor = np.asarray(A.factor, float)
    return (factor * A.signs) @ factor.T


def error(matrix, A):
    return np.linalg.norm(matrix - whole(A)) / np.linalg.norm(matrix.astype(float))


def by_magnitude(matrix):
    values = np.linalg.eigvalsh(matrix.astype(float))
    return values[np.argsort(-abs(values))]


def make(name, n=600):
    rng = np.random.default_rng(0)
    x = rng.standard_t(5, (n, 4))
    kernel, distances = dense.rbf(x, 0.1), cdist(x, x)
    noise = rng.standard_normal((n, n))
    near = distances <= np.sort(distances)[:, [6]]
    return {
        "bytes": (255 * kernel).round().astype(np.uint8),
        "distances": distances,
        "zero diagonal": kernel - np.eye(n),
        "thresholded": np.where(kernel > 0.6, kernel, 0),
        "graph": (near | near.T) - np.eye(n),
        "noise": noise + noise.T,
    }[name]


NAMES = ["bytes", "distances", "zero diagonal", "thresholded", "graph", "noise"]


@every_method
@pytest.mark.parametrize("matrix", [[[0, 1], [1, 0]], [[1, 2], [2, 1]], [[1, 0], [0, -1]]], ids=str)
def test_all_the_columns_give_the_matrix(method, matrix):
    A = dk.approximate(dk.StoredMatrix(matrix), 2, method=method)
    np.testing.assert_allclose(whole(A), matrix, atol=1e-14)
    assert sorted(A.signs) == [-1, 1]


@pytest.mark.parametrize("method", ["adaptive", "rpcholesky", "uniform", "diagonal"])
def test_the_zero_matrix(method):
    A = dk.approximate(dk.StoredMatrix(np.zeros((40, 40))), 5, method=method)
    assert not A.factor.any() and A.error() == 0


@pytest.mark.parametrize(
    "method", ["adaptive", "rpcholesky", "ikbla", "kbla", "uniform", "diagonal"]
)
@pytest.mark.parametrize("name", NAMES)
def test_never_worse_than_zero_nor_much_worse_for_more_columns(method, name):
    matrix = make(name)
    W = dk.StoredMatrix(matrix)
    errors = [error(matrix, dk.approximate(W, count, method=method)) for count in (8, 30, 150)]
    assert max(errors) <= 1 + 1e-3
    assert errors[1] < 1.2 * errors[0] and errors[2] < errors[1]


@pytest.mark.parametrize(
    ("rounded", "count", "method"),
    [
        (lambda K: (255 * K).round().astype(np.uint8), 300, None),
        (lambda K: K.round(3), 500, "rpcholesky"),
    ],
    ids=["bytes", "three decimals"],
)
def test_a_rounded_kernel_of_letters(data_folder, rounded, count, method):
    x = np.load(data_folder / "real" / "letter.npz")["X"].astype(float)
    matrix = rounded(dense.rbf(((x - x.mean(axis=0)) / x.std(axis=0))[:3000], 1 / 32))
    assert error(matrix, dk.approximate(dk.StoredMatrix(matrix), count, method=method)) < 0.02


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
def test_an_exact_low_rank_is_recovered(rng, method):
    matrix = cdist(*[rng.standard_normal((500, 3))] * 2, "sqeuclidean")
    A = dk.approximate(dk.StoredMatrix(matrix), 40, method=method)
    assert A.rank == 5 and error(matrix, A) < 1e-6


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
def test_the_scale_does_not_matter(method):
    matrix = make("distances", 200)
    errors = [
        dk.approximate(dk.StoredMatrix(matrix * each), 20, method=method).error()
        for each in (1, 1e-100, 1e100)
    ]
    np.testing.assert_allclose(errors, errors[0], rtol=1e-6)


def test_a_flat_spectrum_is_named_as_the_cause():
    with pytest.warns(dk.AccuracyWarning, match="not reached.*fall slowly.*ask for a rank"):
        dk.approximate(dk.StoredMatrix(make("noise", 200)), 20, tol=0.1)


def test_a_kernel_that_is_not_semidefinite(rng):
    x, new = rng.standard_normal((400, 3)), rng.standard_normal((20, 3))

    def sigmoid(a, b):
        return np.tanh(a @ b.T / 3 + 0.5)

    for kernel, options in (sigmoid, {}), (lambda a, b: (a @ b.T / 3 - 1) ** 3, {"coef0": -1}):
        model = dk.Nystroem("polynomial" if options else kernel, n_components=120, **options)
        features = model.fit_transform(x)
        got, want = (model.transform(new) * model.signs_) @ features.T, kernel(new, x)
        assert np.linalg.norm(got - want) < 0.01 * np.linalg.norm(want)


def test_every_operation_keeps_the_signs(rng, tmp_path):
    matrix, vectors = make("distances"), rng.random((600, 2))
    W = dk.StoredMatrix(matrix)
    made = dk.approximate(W, 40)
    made.to_zarr(tmp_path / "A.zarr")
    want = whole(made)
    for A in made, dk.LowRank.from_zarr(tmp_path / "A.zarr"), pickle.loads(pickle.dumps(made)):
        np.testing.assert_allclose(A @ vectors, want @ vectors)
        np.testing.assert_allclose(A.to_dask(), want, atol=1e-10)
        np.testing.assert_allclose(A.transform(matrix[:, A.indices]), made.factor, atol=1e-10)
        values, axes = map(np.asarray, A.eigh())
        np.testing.assert_allclose((axes * values) @ axes.T, want, atol=1e-8)
        np.testing.assert_allclose(axes.T @ axes, np.eye(A.rank), atol=1e-6)
        assert (np.diff(values) <= 0).all() and values[-1] < 0
        assert A.error(matrix=W) == pytest.approx(error(matrix, made))
        assert A.error("spectral", False, W) == pytest.approx(np.linalg.norm(matrix - want, 2))
        with pytest.raises(dk.InputError, match="trace is no norm"):
            A.error("trace", matrix=W)


def test_only_a_store_with_signs_takes_the_new_format(tmp_path):
    for version, matrix in enumerate([np.eye(9), 1 - np.eye(9)], 1):
        dk.approximate(dk.StoredMatrix(matrix), 9).to_zarr(path := tmp_path / f"{version}.zarr")
        record = json.loads((path / "zarr.json").read_text())["attributes"]["dkernel"]
        assert record["format"] == version


@pytest.mark.parametrize("name", ["distances", "graph", "one stray entry"])
def test_the_estimate_is_honest(monkeypatch, name):
    monkeypatch.setattr(error_estimate, "_EXACT_ROWS", 0)
    matrix = make("distances" if name == "one stray entry" else name)
    if name == "one stray entry":
        matrix[7, 500] = matrix[500, 7] = 200
    runs = [dk.approximate(dk.StoredMatrix(matrix), 40, random_state=seed) for seed in range(10)]
    covered = [A.estimate_error().low <= error(matrix, A) <= A.estimate_error().high for A in runs]
    assert sum(covered) >= 9


@pytest.mark.parametrize("name", ["bytes", "distances"])
def test_a_tolerance_is_met(monkeypatch, name):
    monkeypatch.setattr(error_estimate, "_EXACT_ROWS", 0)
    matrix = make(name)
    A = dk.approximate(dk.StoredMatrix(matrix))
    assert 0.005 < error(matrix, A) <= 0.01


def test_the_same_columns_from_any_container(put, small_plans):
    matrix = make("thresholded", 300)
    results = [dk.approximate(dk.StoredMatrix(put(matrix, each)), 20) for each in ("numpy", "zarr")]
    assert results[0].indices.tolist() == results[1].indices.tolist()
    np.testing.assert_allclose(*map(whole, results), atol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_a_rank_alone_is_close_to_the_best(name):
    matrix = make(name)
    values, W = by_magnitude(matrix), dk.StoredMatrix(matrix)
    best = np.linalg.norm(values[12:]) / np.linalg.norm(values)
    A = dk.approximate(W, rank=12)
    assert A.rank == 12 and error(matrix, A) < 1.05 * best
    np.testing.assert_allclose(np.sort(abs(A.eigh()[0]))[::-1], abs(values[:12]), rtol=0.01)
    np.testing.assert_allclose(A.transform(matrix[:5, A.indices]), A.factor[:5], atol=1e-8)
    for sampled in dk.approximate(W, 68, 12), dk.approximate(W, rank=12, method="adaptive"):
        assert sampled.n_columns == 68 and error(matrix, sampled) < 2 * best


@pytest.fixture(scope="module")
def genotypes():
    """Five populations, whose four eigenvalues carry a hundredth of the trace."""
    rng = np.random.default_rng(0)
    shared = rng.uniform(0.1, 0.9, 2000)
    counts = rng.binomial(
        2, rng.beta(99 * shared, 99 * (1 - shared), (5, 2000))[np.arange(700) % 5]
    )
    return (counts - counts.mean(axis=0)) / counts.std(axis=0) / np.sqrt(2000)


def test_passes_find_what_columns_miss(genotypes, tmp_path):
    A = dk.approximate(dk.KernelMatrix(genotypes, kernel="linear"), rank=4)
    np.testing.assert_allclose(A.eigh()[0], by_magnitude(genotypes @ genotypes.T)[:4], rtol=0.01)
    assert A.n_columns == 700 and (A.signs == 1).all() and 0.9 < A.error("trace") < 1
    A.to_zarr(tmp_path / "A.zarr")
    loaded = dk.LowRank.from_zarr(tmp_path / "A.zarr")
    np.testing.assert_allclose(loaded.transform(genotypes[:9]), A.factor[:9], atol=1e-10)


def test_no_passes_if_columns_suffice(rng):
    A = dk.approximate(dk.KernelMatrix(rng.standard_normal((900, 2))), rank=3)
    assert A.n_columns == 32


def test_a_small_block_that_no_column_touches_is_found(rng):
    matrix = dense.rbf(rng.standard_normal((900, 2)), 0.1)
    matrix[:2] = matrix[:, :2] = 0
    matrix[0, 1] = matrix[1, 0] = 300
    A = dk.approximate(dk.StoredMatrix(matrix), rank=3)
    np.testing.assert_allclose(A.eigh()[0], np.sort(by_magnitude(matrix)[:3])[::-1], rtol=0.01)


def test_a_computed_matrix_too_large_for_passes_warns(genotypes, monkeypatch):
    monkeypatch.setattr(computed, "_PASS_ROWS", 100)
    monkeypatch.setattr("dkernel.lowrank.approximate._CAP", 100)
    with pytest.warns(dk.AccuracyWarning, match=r"From 100 columns.*estimated \d+") as caught:
        A = dk.approximate(dk.KernelMatrix(genotypes, kernel="linear"), rank=4)
    assert A.n_columns == 100 and caught[0].filename == __file__
