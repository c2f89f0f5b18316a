import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors as peers
from sklearn.cluster import DBSCAN
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import dkernel as dk
from tests import reference


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    ["NearestNeighbors", "KNeighborsTransformer", "KNeighborsClassifier", "KNeighborsRegressor"],
)
def test_scikit_learns_checks(name):
    excused = {
        f"check_sample_weight_equivalence_on_{kind}_data": "k counts rows, not weights"
        for kind in ("dense", "sparse")
    }
    results = check_estimator(getattr(dk, name)(), expected_failed_checks=excused, on_fail=None)
    assert [
        (each["check_name"], each["exception"]) for each in results if each["status"] == "failed"
    ] == []


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)])
def test_predictions_are_scikit_learns(rng, weights):
    x, queries = rng.random((500, 3)), rng.random((90, 3))
    queries[0] = x[4]
    for name, y, method in [
        ("KNeighborsClassifier", rng.choice(["x", "y", "z"], 500), "predict_proba"),
        ("KNeighborsRegressor", rng.random((500, 2)), "predict"),
    ]:
        ours, theirs = (getattr(each, name)(6, weights=weights).fit(x, y) for each in (dk, peers))
        np.testing.assert_allclose(getattr(ours, method)(queries), getattr(theirs, method)(queries))


@pytest.mark.parametrize("where", ["small_plans", "client"])
@pytest.mark.parametrize("container", ["zarr", "dask"])
def test_labels_and_weights_travel_with_their_blocks(request, rng, put, where, container):
    request.getfixturevalue(where)
    x, y, weights = rng.random((3000, 5)), rng.choice(["no", "yes"], 3000), rng.random(3000)
    model = dk.KNeighborsClassifier(5).fit(
        put(x, container), da.from_array(y, 777), put(weights, "npy")
    )
    for queries in (x[:9] + 0.01, None):
        near = reference.neighbors(x, queries, 5)[1]
        want = (weights[near] * (y[near] == "yes")).sum(axis=1) / weights[near].sum(axis=1)
        np.testing.assert_allclose(np.asarray(model.predict_proba(queries))[:, 1], want)
    np.testing.assert_array_equal(model.predict(), np.where(want > 0.5, "yes", "no"))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
def test_cv_scores_each_k_as_a_search_of_its_own_would(rng, name, weights):
    x = rng.random((200, 2))
    y = (x.sum(axis=1) + 0.3 * rng.standard_normal(200) > 1).astype(int)
    model = getattr(dk, name)("cv", weights=weights).fit(x, y)
    losses = [
        ((getattr(dk, name)(k, weights=weights).fit(x, y).predict(None) - y) ** 2).mean()
        for k in range(1, 51)
    ]
    np.testing.assert_allclose(-model.cv_results_["score"], losses)
    assert model.n_neighbors_ == np.argmin(losses) + 1


def test_the_transformer_feeds_a_pipeline(rng):
    x = rng.random((200, 2))
    ours, theirs = (each.KNeighborsTransformer(n_neighbors=9) for each in (dk, peers))
    np.testing.assert_allclose(ours.fit_transform(x).toarray(), theirs.fit_transform(x).toarray())
    labels = [
        make_pipeline(each, DBSCAN(0.07, metric="precomputed")).fit_predict(x)
        for each in (ours, theirs)
    ]
    np.testing.assert_array_equal(*labels)


def test_a_pickle_holds_only_the_path_of_stored_data(rng, put):
    x = rng.random((20_000, 3))
    model = dk.NearestNeighbors().fit(put(x, "zarr"))
    saved = pickle.dumps(model)
    assert len(saved) < 5000
    np.testing.assert_array_equal(pickle.loads(saved).kneighbors(x[:9]), model.kneighbors(x[:9]))


def test_columns_in_another_order_are_refused(rng):
    frame = pd.DataFrame(rng.random((20, 2)), columns=["a", "b"])
    with pytest.raises(ValueError, match="same order"):
        dk.NearestNeighbors().fit(frame).kneighbors(frame[["b", "a"]])


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
def test_score_takes_stored_targets(rng, put, small_plans, name):
    x, weights = rng.random((900, 2)), rng.random(900)
    y = np.rint(x.sum(axis=1) + rng.random(900))
    y = y if "Classifier" in name else np.column_stack([y + 1e8, np.ones(900)])
    model = getattr(dk, name)().fit(x, y)
    stored = model.score(put(x, "zarr"), put(y, "npy"), put(weights, "dask"))
    assert stored == pytest.approx(model.score(x, y, weights))


def test_long_text_labels_from_a_store(rng, tmp_path):
    x = rng.random((900, 2))
    y = np.array([f"a label too long to be stored inline, {n}" for n in range(9)])[
        np.arange(900) % 9
    ]
    dk.to_zarr({"X": x, "y": y}, tmp_path / "table.zarr")
    model = dk.KNeighborsClassifier(1).fit(tmp_path / "table.zarr", tmp_path / "table.zarr" / "y")
    assert model.predict(x).tolist() == y.tolist()
