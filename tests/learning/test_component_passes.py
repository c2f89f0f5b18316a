"""Kernel PCA where sampled columns fall short: flat spectra, and indefinite matrices."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import KernelPCA as Exact
from sklearn.metrics.pairwise import rbf_kernel

import dkernel as dk
from dkernel.learning import defaults, pca
from dkernel.matrices import computed

RNG = np.random.default_rng(0)
#: Three faint groups among many noisy features, as populations are in genotypes.
FLAT = RNG.normal(size=(500, 800)) + 0.15 * RNG.normal(size=(3, 800))[np.arange(500) % 3]
SMOOTH = RNG.normal(size=(500, 3)) * [1, 2, 3]
ROUNDED = np.round(5 * rbf_kernel(SMOOTH, gamma=0.1))
INDEFINITE = {"rounded": ROUNDED, "hollow": ROUNDED - np.diag(ROUNDED.diagonal())}


@pytest.fixture(autouse=True)
def few_columns(monkeypatch):
    monkeypatch.setattr(defaults, "N_COLUMNS", 100)


def centred(matrix):
    return matrix - matrix.mean(axis=0) - matrix.mean(axis=1)[:, None] + matrix.mean()


def check(model, matrix, components, rtol=0.01):
    count = len(model.eigenvalues_)
    expected = np.linalg.eigvalsh(centred(matrix))[: -count - 1 : -1]
    np.testing.assert_allclose(model.eigenvalues_, expected, rtol=rtol)
    vectors = np.asarray(model.eigenvectors_)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(count), atol=0.01)
    np.testing.assert_allclose(np.diag(vectors.T @ centred(matrix) @ vectors), expected, rtol=rtol)
    scale = np.sqrt(model.eigenvalues_)
    np.testing.assert_allclose(np.asarray(components) / scale, vectors, atol=1e-5)


@pytest.mark.parametrize("kind", [np.asarray, np.float32, sparse.csr_array])
def test_a_flat_spectrum_gets_passes(kind):
    model = dk.KernelPCA(5, kernel="linear").fit(kind(FLAT + 1))
    check(model, FLAT @ FLAT.T, model.transform(kind(FLAT + 1)))
    assert len(model.landmark_indices_) == 500


def test_passes_are_made_only_by_default_and_if_needed():
    assert len(dk.KernelPCA(3).fit(SMOOTH).landmark_indices_) <= 100
    for given in ({"n_columns": 100}, {"method": "rpcholesky"}):
        assert len(dk.KernelPCA(3, **given).fit(FLAT).landmark_indices_) == 100


def test_a_shortfall_without_passes_is_told(monkeypatch):
    model = dk.KernelPCA(kernel="linear").fit(FLAT)
    np.testing.assert_allclose(model.eigenvalues_, Exact().fit(FLAT).eigenvalues_[:499], rtol=1e-7)
    monkeypatch.setattr(pca, "_WHOLE_ROWS", 100)
    with pytest.warns(dk.AccuracyWarning, match="Give n_components"):
        dk.KernelPCA(kernel="linear").fit(FLAT)
    monkeypatch.setattr(computed, "_PASS_ROWS", 100)
    with pytest.warns(dk.AccuracyWarning, match=r"estimated \d+.*too large"):
        dk.KernelPCA(2, kernel="linear").fit(FLAT)


@pytest.mark.parametrize("name", INDEFINITE)
@pytest.mark.parametrize("columns, rtol", [(None, 0.01), (500, 1e-9), (200, 0.05)])
def test_indefinite_matrices(name, columns, rtol):
    matrix = INDEFINITE[name]
    model = dk.KernelPCA(4, kernel="precomputed", n_columns=columns).fit(matrix)
    check(model, matrix, model.transform(matrix), rtol)


def test_all_components_of_an_indefinite_matrix_are_its_positive_ones():
    values = np.linalg.eigvalsh(centred(ROUNDED))[::-1]
    model = dk.KernelPCA(kernel="precomputed", n_columns=500).fit(ROUNDED)
    np.testing.assert_allclose(model.eigenvalues_, values[values > 1e-8], rtol=1e-6)


def compare(source):
    expected = dk.KernelPCA(3, kernel="precomputed").fit_transform(FLAT @ FLAT.T)
    model = pickle.loads(pickle.dumps(dk.KernelPCA(3, kernel="precomputed").fit(source)))
    np.testing.assert_allclose(model.transform(source), expected, atol=1e-7)
    check(model, FLAT @ FLAT.T, expected)


def test_a_stored_matrix_in_small_plans(put, small_plans):
    compare(dk.StoredMatrix(put(FLAT @ FLAT.T, "zarr")))


def test_a_cluster_changes_nothing(put, client):
    compare(put(FLAT @ FLAT.T, "dask"))


@pytest.mark.parametrize("large", [False, True])
def test_eigenvectors_are_those_of_the_data_as_given(monkeypatch, large):
    if large:  # so that they are computed on demand
        monkeypatch.setattr("dkernel.engine.limits.KEPT_BYTES", 1 << 14)
    points = SMOOTH.copy()
    model = dk.KernelPCA(6, gamma=0.1, n_columns=500)
    model.fit_transform(points)[:] = 0
    points *= 3
    theirs = Exact(6, kernel="rbf", gamma=0.1, eigen_solver="dense").fit(SMOOTH)
    np.testing.assert_allclose(model.eigenvectors_, theirs.eigenvectors_, atol=1e-7)


def test_the_inverse_with_a_penalty_is_scikit_learns():
    options = {"kernel": "rbf", "gamma": 0.1, "alpha": 0.01, "fit_inverse_transform": True}
    ours = dk.KernelPCA(4, n_columns=500, **options).fit(SMOOTH)
    theirs = Exact(4, eigen_solver="dense", **options).fit(SMOOTH)
    components = theirs.transform(SMOOTH[:20] + 0.1)
    expected = theirs.inverse_transform(components)
    np.testing.assert_allclose(ours.inverse_transform(components), expected, atol=1e-5)


def test_the_default_inverse_recovers_points_far_from_the_origin():
    points = SMOOTH + 1000
    model = dk.KernelPCA(8, fit_inverse_transform=True).fit(points[:400])
    errors = model.inverse_transform(model.transform(points[400:])) - points[400:]
    assert np.median(abs(errors)) < 0.05
    with pytest.raises(ValueError, match="fit_inverse_transform=True"):
        dk.KernelPCA(2).fit(points).inverse_transform(points[:, :2])
