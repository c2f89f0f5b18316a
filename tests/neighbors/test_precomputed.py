"""Given distances lead to the same answers as the points that they were measured on."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import dkernel as dk

RNG = np.random.default_rng(0)
#: On a lattice, so that rows repeat and distances tie.
X = RNG.integers(0, 6, (300, 3)).astype(float)
QUERIES = RNG.integers(0, 6, (40, 3)) + 0.5
Y = RNG.integers(0, 3, len(X))
D = cdist(X, X, "cityblock")
ASKED = cdist(QUERIES, X, "cityblock")


def every_entry(table):
    rows, columns = np.indices(table.shape).reshape(2, -1)
    return sparse.csr_array((table.ravel(), (rows, columns)), table.shape)


def stored(table, folder):
    da.from_array(table, chunks=70).to_zarr(folder / "d.zarr")
    return folder / "d.zarr"


FORMS = {
    "array": lambda table, _: table,
    "integers": lambda table, _: table.astype(np.uint8),
    "dask": lambda table, _: da.from_array(table, chunks=70),
    "store": stored,
    "matrix": lambda table, folder: dk.StoredMatrix(stored(table, folder)),
    "sparse": lambda table, _: every_entry(table),
}


@pytest.mark.parametrize("form", FORMS)
def test_neighbours_are_those_of_the_points(form, tmp_path):
    model = dk.NearestNeighbors(7, metric="precomputed").fit(FORMS[form](D, tmp_path))
    others = np.where(np.eye(len(D)), np.inf, D)
    for table, queries in (others, None), (ASKED, ASKED), (ASKED, every_entry(ASKED)):
        distances, indices = model.kneighbors(queries)
        np.testing.assert_array_equal(indices, np.argsort(table, axis=1, kind="stable")[:, :7])
        np.testing.assert_array_equal(distances, np.sort(table, axis=1)[:, :7])
        within = model.radius_neighbors_graph(queries, 2.5)
        np.testing.assert_array_equal(within.toarray(), table <= 2.5)


@pytest.mark.parametrize("form", ["array", "store", "sparse"])
@pytest.mark.parametrize("k", [1, 6, "cv"])
def test_votes_share_ties_as_with_points(form, k, tmp_path):
    given = dk.KNeighborsClassifier(k, metric="precomputed").fit(FORMS[form](D, tmp_path), Y)
    measured = dk.KNeighborsClassifier(k, metric="manhattan").fit(X, Y)
    np.testing.assert_allclose(given.predict_proba(ASKED), measured.predict_proba(QUERIES))
    np.testing.assert_allclose(given.predict_proba(None), measured.predict_proba(None))


def test_many_blocks_of_columns(monkeypatch):
    monkeypatch.setattr("dkernel.engine.limits.block_rows", lambda width: 64)
    for table in D, every_entry(D):
        given = dk.KNeighborsRegressor(6, metric="precomputed").fit(table, Y)
        measured = dk.KNeighborsRegressor(6, metric="manhattan").fit(X, Y)
        np.testing.assert_allclose(given.predict(None), measured.predict(None))


def test_a_graph_of_nearest_rows_is_enough():
    points = np.random.default_rng(1).normal(size=(300, 3))
    whole = dk.KNeighborsRegressor(5, weights="distance")
    given = dk.KNeighborsRegressor(5, weights="distance", metric="precomputed")
    steps = make_pipeline(dk.KNeighborsTransformer(5), given).fit(points, Y)
    np.testing.assert_allclose(steps.predict(QUERIES), whole.fit(points, Y).predict(QUERIES))
    without_diagonal = whole.kneighbors_graph(mode="distance")
    np.testing.assert_allclose(given.fit(without_diagonal, Y).predict(None), whole.predict(None))
    with pytest.raises(dk.InputError, match="Row 0 of the sparse graph has fewer than 6"):
        given.kneighbors(n_neighbors=6)


def test_cross_validation_cuts_both_axes():
    given = cross_val_score(dk.KNeighborsClassifier(metric="precomputed"), D, Y)
    measured = cross_val_score(dk.KNeighborsClassifier(metric="manhattan"), X, Y)
    np.testing.assert_allclose(given, measured)


def test_what_rounding_leaves_is_taken():
    model = dk.NearestNeighbors(metric="precomputed").fit(D + np.diag(1e-16 * (Y - 1)))
    assert model.kneighbors(D - 1e-16)[0].min() == 0


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X, r"must be square, but its shape is \(300, 3\)"),
        (np.exp(-D), "The diagonal is 1 at row 0"),
        (np.where(D > 12, -1, 1e9 * D), "Negative values"),
        (np.where(D > 12, np.nan, D), "NaN"),
    ],
)
def test_what_is_no_distance_matrix_is_refused(table, message):
    with pytest.raises(dk.InputError, match=message):
        dk.NearestNeighbors(metric="precomputed").fit(table)


def test_queries_need_a_distance_to_each_row():
    model = dk.NearestNeighbors(metric="precomputed").fit(D)
    with pytest.raises(dk.InputError, match="has 3 features"):
        model.kneighbors(QUERIES)
    with pytest.raises(dk.InputError, match="Negative values"):
        model.kneighbors(-ASKED)
    with pytest.raises(dk.InputError, match="cannot gain rows"):
        model.partial_fit(ASKED)


def test_a_saved_index_gives_the_same(tmp_path):
    model = dk.NearestNeighbors(metric="precomputed").fit(D)
    model.to_zarr(tmp_path / "index.zarr")
    opened = dk.NearestNeighbors.from_zarr(tmp_path / "index.zarr")
    for queries in None, ASKED:
        np.testing.assert_array_equal(opened.kneighbors(queries)[1], model.kneighbors(queries)[1])
