import numpy as np
import pytest

import dkernel as dk


def centres(edges):
    middles = [(each[1:] + each[:-1]) / 2 for each in edges]
    return np.stack(np.meshgrid(*middles, indexing="ij"), axis=-1).reshape(-1, len(edges))


@pytest.mark.parametrize("bins", [(7,), (3, 40), (10, 10, 30), (4, 5, 2, 3)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("offset", [0, 1e8])
def test_it_is_numpys_histogram_and_integrates_to_one(rng, bins, weighted, offset):
    x = rng.integers(0, 31, (500, len(bins))) / 10 + offset  # many rows lie on edges
    weights = rng.random(500) if weighted else None
    model = dk.HistogramDensity(bins).fit(x, sample_weight=weights)
    expected, edges = np.histogramdd(x, bins, weights=weights, density=True)
    assert model.bins_ == bins and all(map(np.array_equal, model.edges_, edges))
    densities = np.exp(model.score_samples(centres(edges)))
    np.testing.assert_allclose(densities, expected.ravel(), 1e-12)
    volumes = np.prod(np.meshgrid(*map(np.diff, edges), indexing="ij"), axis=0)
    assert densities @ volumes.ravel() == pytest.approx(1)


def test_rows_outside_the_range_count_but_have_no_density():
    model = dk.HistogramDensity(2, range=[(0, 2), None]).fit([[0, 0], [2, 1], [3, 1], [-1, 0]])
    logs = model.score_samples([[0.5, 0], [2, 1], [2.1, 1], [0, -1e300]])
    assert np.exp(logs) == pytest.approx([0.5, 0.5, 0, 0])
    assert dk.HistogramDensity(range=(5, 6)).fit(np.eye(20, 1)).score([[5.5]]) == -np.inf


@pytest.mark.parametrize("features", [9, 60])
def test_many_features_take_memory_for_occupied_cells_only(rng, features):
    x = rng.random((300, features))
    x[0], x[1], x[2:5] = 0, 1, x[5]
    model = dk.HistogramDensity(20).fit(x)
    counts = np.ones(300)
    counts[2:6] = 4
    np.testing.assert_allclose(model.score_samples(x), np.log(counts / 300 * 20.0**features))
    assert model.score([[0.5] * features]) == model.score([[2] * features]) == -np.inf
    left_out = np.exp(model.score_samples() - features * np.log(20))
    np.testing.assert_allclose(left_out, (counts - 1) / 299)


def test_leaving_out_a_weighted_row():
    model = dk.HistogramDensity(2).fit([[0], [0.5], [2]], sample_weight=[1, 3, 4])
    assert np.exp(model.score_samples()) == pytest.approx([3 / 7, 1 / 5, 0])


def test_a_constant_feature_is_one_unit_wide(rng):
    x = np.column_stack([rng.random(200), np.full(200, 3.0)])
    assert dk.HistogramDensity().fit(x).edges_[1].tolist() == [2.5, 3.5]
    assert np.isfinite(dk.HistogramDensity(5).fit(x * 1e20).score(x * 1e20))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": 0}, "bins must be"),
        ({"bins": 2.5}, "bins must be"),
        ({"bins": "auto"}, "bins must be .* 'cv'"),
        ({"bins": [2, 2, 2]}, "one for each feature"),
        ({"bins": 10**13}, "Ask for fewer bins"),
        ({"range": [(0, 1)]}, "range must be 2"),
        ({"range": [(0, 1), (1, 1)]}, "range must be"),
        ({"range": [(0, 1), (0, np.nan)]}, "range must be"),
        ({"range": 3}, "range must be"),
    ],
)
def test_bad_parameters_are_refused_by_name(rng, options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.HistogramDensity(**options).fit(rng.random((20, 2)))
