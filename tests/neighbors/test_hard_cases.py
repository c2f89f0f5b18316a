import numpy as np
import pytest

import dkernel as dk
from tests import reference


def nearest(points, k=1, queries=None, **options):
    return dk.NearestNeighbors(k, **options).fit(points).kneighbors(queries)


def test_far_from_the_origin():
    points = np.array([[1e8 + 1, 1e8], [1e8, 1e8 + 1]])
    assert nearest(points)[0].tolist() == [[2**0.5]] * 2
    assert dk.KernelMatrix(points, gamma=1).columns([0])[1, 0] == pytest.approx(np.exp(-2), 1e-13)


def test_an_offset_in_float32():
    points = np.array([[0], [1], [3]], np.float32)
    np.testing.assert_array_equal(nearest(points + 1e5, 2), nearest(points, 2))


def test_two_tight_clusters_far_apart(rng):
    points = rng.standard_normal((1000, 8)) * 1e-3 + 1e7 * (np.arange(1000) % 2)[:, None]
    np.testing.assert_allclose(nearest(points, 5), reference.neighbors(points, None, 5), rtol=1e-13)


def test_bytes_do_not_wrap_around():
    assert nearest(np.array([[0], [255]], np.uint8))[0].tolist() == [[255], [255]]


@pytest.mark.parametrize("count", [1000, 300_000])
def test_copies_leave_out_only_themselves(count):
    indices = nearest(np.ones((count, 4)), 3)[1]
    assert indices[[0, 5]].tolist() == [[1, 2, 3], [0, 1, 2]]


def test_a_query_alone_and_in_a_batch(rng):
    points, queries = rng.random((3000, 17), np.float32), rng.random((10_000, 17), np.float32)
    batch = np.array(nearest(points, 5, queries))
    np.testing.assert_array_equal(nearest(points, 5, queries[77:78]), batch[:, 77:78])


def test_k_above_the_number_of_rows():
    with pytest.raises(dk.InputError, match=r"is 7, but there are only 4 rows"):
        nearest(np.eye(4), 7, np.eye(4))
    with pytest.raises(dk.InputError, match=r"is 4, but there are only 3 other rows"):
        nearest(np.eye(4), 4)


def test_a_zero_row_under_cosine():
    distances, indices = nearest([[0, 0], [1, 2], [0, 0], [-3, 1]], 3, metric="cosine")
    assert distances[0].tolist() == [1, 1, 1] and indices[0].tolist() == [1, 2, 3]
    assert distances[1, :2].tolist() == [1, 1]


def test_the_boundary_of_a_radius_counts():
    model = dk.NearestNeighbors(radius=5).fit([[0, 0], [3, 4], [3, 4.000001], [0, 0]])
    assert model.radius_neighbors(return_distance=False)[0].tolist() == [3, 1]
    assert model.radius_neighbors_graph(mode="distance")[0].data.tolist() == [0, 5]


def test_a_radius_whose_result_cannot_fit(rng):
    model = dk.NearestNeighbors(radius=9).fit(rng.random((300_000, 2)))
    with pytest.raises(dk.InputError, match=r"TB of memory.*smaller radius"):
        model.radius_neighbors()


def test_degrees_under_haversine():
    with pytest.raises(dk.InputError, match="radians"):
        nearest([[48.9, 2.4], [51.5, -0.1]], metric="haversine")


def test_squares_and_triangles():
    labels = ["square"] * 4 + ["triangle", "square"] + ["triangle"] * 5
    points = np.arange(1.0, 12)[:, None]
    for k, want in [(5, "square"), (11, "triangle")]:
        assert dk.KNeighborsClassifier(k).fit(points, labels).predict([[0]]) == [want]


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"], [True, False], [7, 3]])
def test_a_tied_vote_goes_to_the_nearer(labels):
    model = dk.KNeighborsClassifier(2).fit([[0.0], [1.0]], labels)
    assert model.predict([[0.4], [0.6]]).tolist() == labels
    assert model.classes_[model.predict_proba([[0.4], [0.6]]).argmax(axis=1)].tolist() == labels
