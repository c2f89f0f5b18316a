"""Tables and other containers as the library's points."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray
import zarr
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor

import dkernel as dk
from dkernel.cli import main
from dkernel.engine import limits


@pytest.fixture
def frame(rng):
    columns = {
        "size": rng.normal(size=80),
        "colour": rng.choice(["red", "blue", "green"], 80),
        "shop": pd.Categorical(np.arange(80) % 25),
        "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(4, size=80), "D"),
        "new": rng.random(80) < 0.5,
    }
    return pd.DataFrame(columns)


def by_hand(frame):
    return pd.get_dummies(frame.assign(sold=frame["sold"].dt.day)).to_numpy(float)


def command(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))


def test_a_transformer_counts_the_columns_that_it_was_given(frame):
    model = dk.KernelPCA(2).fit(frame)
    assert model.n_features_in_ == 5
    assert list(model.get_feature_names_out(frame.columns)) == ["kernelpca0", "kernelpca1"]


def test_a_frame_is_fitted_as_it_comes(frame, rng, tmp_path):
    y = rng.normal(size=80)
    expected = KNeighborsRegressor().fit(by_hand(frame), y).predict(by_hand(frame))
    model = pickle.loads(pickle.dumps(dk.KNeighborsRegressor().fit(frame, y)))
    assert model.feature_names_in_.tolist() == list(frame)
    few = frame[frame["colour"] == "red"].iloc[:, ::-1].assign(other="x")
    few.to_csv(tmp_path / "few.csv", index=False)
    for queries in (few, pa.table(few), tmp_path / "few.csv"):
        np.testing.assert_allclose(model.predict(queries), expected[few.index])
    assert model.score(frame, expected) == pytest.approx(1)
    assert not hasattr(model.fit(by_hand(frame), y), "feature_names_in_")
    search = GridSearchCV(dk.KNeighborsRegressor(), {"n_neighbors": [1, 3]}, error_score="raise")
    assert np.isfinite(search.fit(frame, y).best_score_)


def test_what_a_frame_cannot_give_is_named_without_the_commands_options(frame):
    faults = {"name": [f"n{at}" for at in range(80)], "colour": ["red", None] * 40}
    for name, values in faults.items():
        with pytest.raises(dk.InputError, match=f"'{name}'") as refusal:
            dk.NearestNeighbors().fit(frame.assign(**{name: values}))
        assert "--" not in str(refusal.value)
    with pytest.warns(UserWarning, match="'sold' makes up 99"):
        dk.NearestNeighbors().fit(frame.assign(sold=pd.date_range("2000", periods=80, freq="YS")))


@pytest.mark.parametrize("large", [False, True])
def test_a_folder_of_embeddings_is_fitted_by_its_path(tmp_path, rng, monkeypatch, large):
    vectors, y = rng.normal(size=(60, 4)), rng.normal(size=60)
    for part, rows in enumerate(np.split(np.arange(60), 3)):
        columns = {"vector": list(vectors[rows]), "score": y[rows]}
        pd.DataFrame(columns).to_parquet(tmp_path / f"{part}.parquet")
    if large:
        monkeypatch.setattr(limits, "KEPT_BYTES", 1000)
    model = pickle.loads(pickle.dumps(dk.KNeighborsRegressor().fit(tmp_path, "score")))
    reference = KNeighborsRegressor().fit(vectors, y)
    for queries in (vectors, tmp_path):
        np.testing.assert_allclose(model.predict(queries), reference.predict(vectors))
    assert model.score(tmp_path, "score") == pytest.approx(reference.score(vectors, y))


def test_what_is_saved_encodes_and_scales_new_points(frame, tmp_path):
    frame = frame.drop(columns="shop")
    frame.assign(label=1).to_csv(table := tmp_path / "table.csv", index=False)
    few = frame[frame["colour"] == "red"]
    scaled = table, "--scale", "standard", "--out"
    command("approximate", *scaled, tmp_path / "A.zarr", "--columns", 20)
    saved = dk.LowRank.from_zarr(tmp_path / "A.zarr")
    for points in (few, dk.read_table(table).X[few.index]):
        np.testing.assert_allclose(saved.transform(points), saved.factor[few.index], atol=1e-9)
    command("index", *scaled, tmp_path / "scaled.zarr")
    command("convert", table, "--out", tmp_path / "X.zarr")
    dk.NearestNeighbors().fit(frame).to_zarr(tmp_path / "index.zarr")
    models = [dk.NearestNeighbors.from_zarr(tmp_path / f"{n}.zarr") for n in ("scaled", "index")]
    for model in [*models, dk.NearestNeighbors().fit(tmp_path / "X.zarr")]:
        assert np.ravel(model.kneighbors(few, 1)[1]).tolist() == few.index.tolist()


@pytest.mark.parametrize("width", [6, 1500])
def test_containers_give_the_same_neighbours(width):
    matrix = sparse.random_array((40, width), density=0.4, format="csr", rng=0)
    points = matrix.toarray()
    chunks = da.from_array(points, chunks=(15, width // 2))
    containers = [
        chunks.map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0))),
        xarray.DataArray(points),
        pa.table(list(points.T), names=list(map(str, range(width)))),
        pa.array(list(points)),
        pd.Series(list(points)),
    ]
    expected = dk.NearestNeighbors().fit(points).kneighbors(points)[0]
    for X in containers:
        found = dk.NearestNeighbors().fit(X).kneighbors(X)[0]
        np.testing.assert_allclose(found, expected, atol=1e-7)


def test_a_search_over_stored_points(tmp_path, rng):
    points, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    stored = zarr.create_array(path := str(tmp_path / "X.zarr"), data=points, chunks=(8, 2))
    search = GridSearchCV(dk.KNeighborsRegressor(), {"n_neighbors": [1, 3]}, error_score="raise")
    expected = search.fit(points, y).best_score_
    assert search.fit(da.from_zarr(stored), y).best_score_ == pytest.approx(expected)
    with pytest.raises(dk.InputError, match="folds.*from_zarr"):
        search.fit(stored, y)
    for X in (stored, path):
        with pytest.raises(dk.InputError, match="folds.*from_zarr"):
            GridSearchCV(dk.KernelDensity(), {"bandwidth": [1, 2]}).fit(X)


def test_an_xarray_is_a_matrix_s_points_and_its_right_side(rng):
    x = rng.random((20, 3))
    for held in xarray.DataArray(x), xarray.DataArray(x).chunk():
        product = dk.KernelMatrix(held, kernel="linear") @ held
        np.testing.assert_allclose(product, x @ x.T @ x)
