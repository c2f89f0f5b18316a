import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import dkernel as dk
from dkernel.engine.inputs import as_points
from dkernel.engine.results import collect
from dkernel.lowrank import elimination, rpcholesky
from dkernel.lowrank.normalised import normalise
from tests import reference
from tests.lowrank import dense


@pytest.mark.parametrize("name", dense.UCI)
def test_each_method_matches_its_definition(data_folder, rng, name):
    x = dense.uci(data_folder, name)
    W, n = dk.KernelMatrix(x), len(x)
    matrix, probes = dense.rbf(x, W.gamma), rng.standard_normal((n, 3))
    squares = np.einsum("ij,ij->j", matrix, matrix)
    chances = squares / squares.sum()
    for method, rank in itertools.product(dense.METHODS, (None, 10)):
        A = dk.approximate(W, 50, rank, method=method)
        assert A.n_columns == 50 and A.rank <= (rank or 50) and A.factor.shape == (n, A.rank)
        weights = {
            "uniform": np.sqrt(n / 50),
            "diagonal": np.sqrt(n / 50),
            "kbla": 1 / np.sqrt(50 * chances[A.indices]),
            "ikbla": 1 / np.sqrt(50 * np.sort(chances)[::-1][:50]),
        }.get(method, 1)
        np.testing.assert_allclose(A.weights, weights, rtol=1e-10)
        if method == "ikbla":
            np.testing.assert_allclose(chances[A.indices], np.sort(chances)[::-1][:50], rtol=1e-10)
        if method not in ("kbla", "diagonal"):
            assert len(set(A.indices)) == 50
        want = dense.factor(matrix, method, A.indices, A.weights, rank)
        tolerance = 1e-3 if (name, method) == ("haberman", "ikbla") else 1e-6  # a crowded core
        np.testing.assert_allclose(A @ probes, want @ (want.T @ probes), atol=tolerance * n**0.5)


@pytest.mark.parametrize("name", ["haberman", "pima", "cmc"])
def test_adaptive_beats_the_pivots_that_it_starts_from(data_folder, name):
    W = dk.KernelMatrix(dense.uci(data_folder, name))
    ours, pivoted = (dk.approximate(W, 50, method=each).error() for each in dense.METHODS[:2])
    assert ours < pivoted / 1.25


def test_ikbla_gives_ties_to_the_lower_index(rng):
    x = rng.random((6, 2))[rng.integers(6, size=300)]
    squares = (reference.kernel(x) ** 2).sum(axis=0).round(8)
    A = dk.approximate(dk.KernelMatrix(x, gamma=1), 120, method="ikbla")
    assert A.indices.tolist() == np.argsort(-squares, kind="stable")[:120].tolist()


@pytest.mark.parametrize("method", ["kbla", "diagonal"])
def test_draws_follow_their_probabilities(rng, method):
    x = 1 + rng.random((12, 2))
    matrix = x @ x.T
    weights = (matrix**2).sum(axis=0) if method == "kbla" else matrix.diagonal() ** 2
    W = dk.StoredMatrix(matrix)
    drawn = [dk.approximate(W, 11, method=method, random_state=seed).indices for seed in range(150)]
    counts = np.bincount(np.concatenate(drawn))
    assert chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 0.01


@pytest.mark.parametrize("small", [0, 4], ids=["by rejection", "from the whole matrix"])
def test_pivots_are_drawn_by_the_residual_diagonal(rng, monkeypatch, small):
    monkeypatch.setattr(rpcholesky, "_SMALL", small)
    x = rng.standard_normal((4, 3))
    matrix, chances = x @ x.T, {}
    for first, second in itertools.permutations(range(4), 2):
        residual = matrix.diagonal() - matrix[first] ** 2 / matrix[first, first]
        chances[first, second] = matrix[first, first] / matrix.trace() * residual[second]
        chances[first, second] /= residual.sum()
    W = dk.KernelMatrix(x, kernel="linear")
    counts = Counter(
        tuple(dk.approximate(W, 2, method="rpcholesky", random_state=seed).indices)
        for seed in range(600)
    )
    expected = 600 * np.array(list(chances.values()))
    assert chisquare([counts[pair] for pair in chances], expected).pvalue > 0.01


def test_elimination_and_exchanges_match_a_search_by_brute_force(rng, monkeypatch):
    monkeypatch.setattr(elimination, "_BATCH", 4)
    matrix = reference.kernel(rng.standard_normal((80, 2)))

    def trace(kept):
        return 80 - (dense.core_factor(matrix, list(kept), np.ones(len(kept))) ** 2).sum()

    kept = set(range(20))
    while len(kept) > 6:
        kept = min((kept - {each} for each in kept), key=trace)
    core = matrix[:20, :20]
    weights = np.linalg.solve(core, matrix[:20])
    remaining = elimination.eliminate(np.linalg.inv(core), weights @ weights.T, 6)
    assert set(remaining) == kept
    final = set(elimination.exchange(core, weights @ weights.T, np.arange(6), 1e-16))
    swaps = (final - {i} | {j} for i in final for j in set(range(20)) - final)
    assert trace(final) < min(trace(range(6)), *map(trace, swaps))


def test_adaptive_keeps_outliers_and_small_clusters_covered(rng):
    far = np.repeat(3 * rng.standard_normal((5, 2)) + 8, [1, 1, 10, 30, 30], axis=0)
    x = rng.permutation(np.concatenate([rng.standard_normal((20_000, 2)), far]))
    A = dk.approximate(dk.KernelMatrix(x, gamma=0.3), 80)
    assert (1 - (A.transform(far) ** 2).sum(axis=1)).max() < 1e-3


def test_normalised_eigenvectors_serve_new_points_too(rng):
    x = rng.standard_normal((300, 3))
    W = dk.KernelMatrix(x, gamma=0.5)
    A = dk.approximate(W, 40)
    values, vectors, _ = dense.normalised(reference.kernel(x, gamma=0.5), A.indices, 4)
    found = normalise(A.features, as_points(x), W.diagonal_rows(), 4)
    (rows,) = collect("eigenvectors", found.features.rows(as_points(x[:9])))
    rows = rows[:, 1:] / np.sqrt(rows[:, :1].clip(1))
    np.testing.assert_allclose(found.values, values)
    np.testing.assert_allclose(abs(rows), abs(vectors[:9]), atol=1e-10)


def test_nbkm_is_uniform(rng):
    W = dk.KernelMatrix(rng.random((50, 2)))
    A, B = (dk.approximate(W, 5, method=each) for each in ("nbkm", "uniform"))
    assert A.method == "uniform" and A.indices.tolist() == B.indices.tolist()
