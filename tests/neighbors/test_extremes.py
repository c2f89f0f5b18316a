"""Points whose squares leave float64's range, and other input at the edge of what is allowed."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import dkernel as dk

METRICS = [{"p": p} for p in (1, 2, 3, 4, np.inf)]


def nearest(points, queries=None, **options):
    return dk.NearestNeighbors(3, **options).fit(points).kneighbors(queries)


@pytest.mark.parametrize("options", METRICS, ids=str)
@pytest.mark.parametrize("power", [-565, -300, 300, 532, 1015])
def test_the_scale_of_the_points_does_not_matter(rng, options, power):
    x, scale = rng.standard_normal((600, 7)), 2.0**power
    distances, indices = nearest(x, **options)
    found = nearest(x * scale, **options)
    np.testing.assert_array_equal(found[1], indices)
    np.testing.assert_allclose(found[0], distances * scale, rtol=1e-12)
    plain, scaled = (
        dk.NearestNeighbors(radius=1.5 * unit, **options).fit(x * unit).radius_neighbors_graph()
        for unit in (1, scale)
    )
    np.testing.assert_array_equal(scaled.indices, plain.indices)


@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_only_some_rows_are_extreme(rng, scale):
    x = rng.standard_normal((900, 7))
    x[:40] *= scale
    table = np.hypot.reduce(x[:, None] - x, axis=2)
    np.testing.assert_allclose(nearest(x, x)[0], np.sort(table)[:, :3], rtol=1e-13)


@pytest.mark.parametrize("scales", [(1, 1e-170), (1e-170, 1), (1e160, 1e-170), (1, 1e160)])
def test_inner_products_of_any_size(rng, scales):
    x, queries = rng.standard_normal((2, 600, 7))
    distances, indices = nearest(x, queries, metric="dot")
    found = nearest(x * scales[0], queries * scales[1], metric="dot")
    np.testing.assert_array_equal(found[1], indices)
    np.testing.assert_allclose(found[0], distances * scales[0] * scales[1], rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-170, 1e160])
@pytest.mark.parametrize(
    ("metric", "hold"),
    [("sqeuclidean", np.array), ("dot", np.array), ("euclidean", csr_array), ("dot", csr_array)],
)
def test_what_float64_cannot_hold_is_refused(rng, scale, metric, hold):
    model = dk.NearestNeighbors(3, metric=metric).fit(hold(rng.normal(size=(50, 3)) * scale))
    with pytest.raises(dk.InputError, match="float64's range"):
        model.kneighbors()
    with pytest.raises(dk.InputError, match="float64's range"):
        model.radius_neighbors(radius=np.inf)


def test_tiny_products_are_not_taken_for_zero():
    with pytest.raises(dk.InputError, match="float64's range"):
        nearest([[1e-170], [2e-170], [3e-170], [-1]], [[1e-170]], metric="dot")


def test_tiny_angles():
    found = nearest(np.array([[0, 5], [4, 0], [0, 1]]) * 1e-170, [[0, 0]], metric="haversine")
    np.testing.assert_allclose(found[0], [[1e-170, 4e-170, 5e-170]])


def test_a_latitude_beyond_the_pole():
    places = np.array([[np.pi / 2, 3], [0.1, -2], [-np.pi / 2, 1]], np.float32)
    assert nearest(places, places, metric="haversine")[1][:, 0].tolist() == [0, 1, 2]
    for points, queries in [(places[:, ::-1], places), (places, places[:, ::-1])]:
        with pytest.raises(dk.InputError, match="latitude first"):
            nearest(points, queries, metric="haversine")


@pytest.mark.parametrize("scale", [1e-310, 1e-170, 1e160])
def test_weights_and_densities_follow_the_scale(rng, scale):
    x, y = rng.standard_normal((200, 2)), rng.standard_normal(200) * 1e200
    voter, density = dk.KNeighborsRegressor(weights="distance"), dk.KNeighborsDensity(4)
    np.testing.assert_allclose(voter.fit(x * scale, y).predict(), voter.fit(x, y).predict(), 1e-7)
    logs = density.fit(x * scale).score_samples() + 2 * np.log(scale)
    np.testing.assert_allclose(logs, density.fit(x).score_samples(), atol=1e-8)
    with pytest.raises(dk.InputError, match="float64's range"):
        density.fit(np.repeat(x, 6, axis=0) * scale).score_samples()


@pytest.mark.parametrize("weights", [lambda d: d[:, :2], lambda d: d[None], lambda d: d.T])
def test_weights_of_another_shape(rng, weights):
    model = dk.KNeighborsClassifier(weights=weights).fit(rng.random((20, 2)), np.arange(20) % 2)
    with pytest.raises(dk.InputError, match="weights function gave shape"):
        model.predict()
