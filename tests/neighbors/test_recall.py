"""Searches at a recall below 1, and exact searches that compute each distance once."""

import dask
import numpy as np
import pytest

import dkernel as dk
from dkernel.backend.cpu import filters
from dkernel.backend.search import CellIndex, DenseIndex
from dkernel.neighbors.recall import measured
from tests import reference


@pytest.fixture(scope="module")
def points():
    """Rows of 17 features near a sheet of 6, with some copies."""
    rng = np.random.default_rng(1)
    x = np.sin(rng.standard_normal((16_000, 6)) @ rng.standard_normal((6, 17)) / 2)
    x[rng.choice(16_000, 300)] = x[0]
    return x.astype(np.float32)


@pytest.mark.parametrize("own", [True, False])
@pytest.mark.parametrize(("recall", "metric"), [(0.8, "euclidean"), (0.97, "cosine")])
def test_the_recall_is_reached_and_measured(points, own, recall, metric):
    train, queries = (points, None) if own else (points[:8000], points[8000:])
    model = dk.NearestNeighbors(10, recall=recall, metric=metric).fit(train)
    distances, indices = model.kneighbors(queries)
    true = dk.NearestNeighbors(10, metric=metric).fit(train).kneighbors(queries)[0]
    reached = (distances <= true[:, -1:]).mean()
    assert recall - 0.005 <= reached < 0.999
    estimate = model.estimate_recall(queries)
    assert estimate.low <= reached <= estimate.high < estimate.low + 0.03
    table = reference.distances((train if own else queries)[:300], train, metric=metric)
    want = np.take_along_axis(table, indices[:300], 1)
    np.testing.assert_allclose(distances[:300], want, rtol=1e-12, atol=1e-14)
    assert (np.diff(distances) >= 0).all() and (np.diff(np.sort(indices)) > 0).all()
    assert not own or (indices != np.arange(len(train))[:, None]).all()


@pytest.mark.parametrize("own", [True, False])
def test_neither_threads_nor_containers_change_the_result(points, put, own):
    def search(container, workers):
        with dask.config.set(num_workers=workers):
            model = dk.NearestNeighbors(5, recall=0.9).fit(put(points, container))
            return np.asarray(model.kneighbors(None if own else put(points + 0.01, container))[1])

    np.testing.assert_array_equal(search("numpy", 1), search("zarr", 5))


def test_several_blocks_far_queries_and_votes(points, monkeypatch):
    monkeypatch.setattr(dk.engine.limits, "BLOCK_VALUES", 1 << 14)
    queries = np.vstack([points[8000:] + 0.01, points[:5] * 1e4])
    y = points[:, 0].astype(float)
    found = dk.NearestNeighbors(recall=0.9).fit(points).kneighbors(queries)[1]
    true = dk.NearestNeighbors().fit(points).kneighbors(queries)[1]
    assert 0.8 < (found == true).mean() < 1 and (found[-5:] == true[-5:]).all()
    for asked in (queries, None):
        rough, exact = (
            dk.KNeighborsRegressor(recall=each).fit(points, y).predict(asked) for each in (0.9, 1)
        )
        assert 0.5 < np.isclose(rough, exact, rtol=1e-12).mean() < 1


def test_it_is_exact_where_cells_do_not_pay(points, rng):
    for train, queries in [
        (points, points[:500]),
        (points[:, :3], None),
        (rng.standard_normal((9000, 60)), None),
    ]:
        rough, exact = (
            dk.NearestNeighbors(recall=each).fit(train).kneighbors(queries) for each in (0.99, 1)
        )
        np.testing.assert_array_equal(rough, exact)


def test_rows_whose_cells_are_too_small_get_full_lists(points):
    index = CellIndex(dk.NearestNeighbors().fit(points[:9])._model.searcher.metric, points[:900])
    best = index.probe_own(40, 1, lambda fill, count, work: fill(slice(0, count)))
    assert best.indices.max() < 900


@pytest.mark.parametrize("kind", ["normal", "ties and copies", "projected"])
def test_a_mirrored_search_is_exact(rng, monkeypatch, kind):
    x = rng.standard_normal((7300, 50)).astype(np.float32)
    if kind == "projected":
        x = rng.standard_normal((8400, 260)).astype(np.float32) * np.repeat([1, 0.1], [60, 200])
    if kind == "ties and copies":
        x = np.sign(x)
        x[rng.choice(7300, 600)] = x[rng.choice(20, 600)]
    calls, mirrored = [], DenseIndex.own_top_k
    monkeypatch.setattr(DenseIndex, "own_top_k", lambda *a: calls.append(1) or mirrored(*a))
    model = dk.NearestNeighbors(4).fit(x)
    distances, indices = model.kneighbors()
    assert calls and bool(model._model.searcher._first_index().projection) == (kind == "projected")
    plain = model.kneighbors(x.copy(), 5)
    np.testing.assert_array_equal(distances, plain[0][:, 1:])
    table = reference.distances(x[:400], x)
    np.fill_diagonal(table, np.inf)
    np.testing.assert_array_equal(indices[:400], np.argsort(table, kind="stable")[:, :4])


def test_the_interval_covers_the_truth(rng):
    shares = rng.beta(9, 0.3, (200, 500, 1))
    missed = rng.random((200, 500, 10)) > shares
    intervals = [measured(each * 2.0, np.ones(each.shape), 10**6) for each in missed]
    assert np.mean([low <= 9 / 9.3 <= high for _, low, high in intervals]) > 0.9


@pytest.mark.parametrize("recall", [0, 1.5, 95, "high"])
def test_a_recall_that_is_no_share(recall):
    with pytest.raises(dk.InputError, match="recall"):
        dk.NearestNeighbors(recall=recall).fit([[0.0]])


@pytest.mark.parametrize("own", [True, False])
def test_cells_of_wide_rows_with_an_outlier(points, rng, monkeypatch, own):
    """Where the CPU has them, these are filtered as bytes."""
    monkeypatch.setattr(filters, "BYTES_FROM_ROWS", 0)
    x = np.sin(points @ rng.standard_normal((17, 70)))
    train, queries = (x, None) if own else (x[:8000], x[8000:])
    x[-1] *= 9
    found, true = (
        dk.NearestNeighbors(recall=each).fit(train).kneighbors(queries)[0] for each in (0.9, 1)
    )
    assert 0.895 <= (found <= true[:, -1:]).mean() < 1
    assert (found >= true).all()
