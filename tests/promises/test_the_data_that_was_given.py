"""A matrix or a model answers for its input as that was given, or raises."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from sklearn.exceptions import NotFittedError

import dkernel as dk
from dkernel.engine import limits
from tests import reference

ESTIMATORS = {
    "ridge": (lambda: dk.KernelRidge(n_columns=20), "predict"),
    "learnt": (dk.KernelRidge, "predict"),
    "learnt classes": (dk.KernelRidgeClassifier, "predict_proba"),
    "components": (lambda: dk.KernelPCA(2, n_columns=20), "transform"),
    "features": (lambda: dk.Nystroem(n_components=20), "transform"),
    "clusters": (lambda: dk.SpectralClustering(2, n_columns=20), "predict"),
    "neighbours": (dk.NearestNeighbors, "kneighbors"),
    "graph": (dk.KNeighborsTransformer, "kneighbors"),
    "classes": (dk.KNeighborsClassifier, "predict_proba"),
    "values": (dk.KNeighborsRegressor, "predict"),
    "windows": (lambda: dk.KernelDensity(bandwidth=0.5), "score_samples"),
    "histogram": (lambda: dk.HistogramDensity(3), "score_samples"),
    "balls": (dk.KNeighborsDensity, "score_samples"),
    "bayes": (lambda: dk.DensityClassifier(dk.KernelDensity(bandwidth=0.5)), "predict_proba"),
}


def merged(rng, rows=1200, **options):
    """y = 2x, and weight = 1 where label is right, once the two frames are merged."""
    x = rng.random(rows)
    sound = rng.random(rows) < 0.7
    left = pd.DataFrame({"id": np.arange(rows), "x": x})
    right = pd.DataFrame(
        {"id": np.arange(rows), "y": 2 * x, "label": np.where(x > 0.5, "high", "low")}
    )
    right = right.assign(noisy=np.where(sound, 2 * x, 50), weight=sound * 1.0)
    parts = (left, right.sample(frac=1, random_state=0))
    left, right = (dd.from_pandas(each.reset_index(drop=True), npartitions=8) for each in parts)
    return left.merge(right, on="id", **options)


@pytest.fixture(params=["threads", "spooled", "client"])
def anywhere(request):
    if request.param != "threads":
        request.getfixturevalue({"spooled": "small_plans"}.get(request.param, request.param))


QUERIES = pd.DataFrame({"x": np.linspace(0.1, 0.9, 8)})


def test_columns_of_a_merged_frame_stay_paired(rng, anywhere):
    df = merged(rng, 2400)
    for model in dk.KernelRidge(1e-6, n_columns=30), dk.KNeighborsRegressor():
        model.fit(df[["x"]], df.noisy, sample_weight=df.weight)
        np.testing.assert_allclose(model.predict(QUERIES), 2 * QUERIES.x, atol=0.02)
    assert model.score(df[["x"]], df.y, df.weight) > 0.99
    for model in dk.KNeighborsClassifier(), dk.DensityClassifier(dk.KernelDensity(bandwidth=0.1)):
        assert (
            model.fit(df[["x"]], df.label).predict(QUERIES).tolist() == ["low"] * 4 + ["high"] * 4
        )


def test_a_shuffle_that_the_user_chose_stays_paired(rng):
    df = merged(rng, shuffle_method="disk")
    model = dk.KNeighborsRegressor().fit(df[["x"]], df.y)
    np.testing.assert_allclose(model.predict(QUERIES), 2 * QUERIES.x, atol=0.02)


def test_results_stay_paired_with_other_columns(rng, tmp_path, anywhere):
    df = merged(rng)
    model = dk.KNeighborsRegressor(1).fit(df[["x"]], df.y)
    dk.to_zarr({"prediction": model.predict(df[["x"]]), "x": df.x, "y": df.y}, tmp_path / "out")
    prediction, x, y = (zarr.open(tmp_path / "out")[name][:] for name in ("prediction", "x", "y"))
    assert np.array_equal(prediction, y) and np.array_equal(y, 2 * x)
    product = dk.KernelMatrix(df[["x"]], kernel="linear") @ df.y
    np.testing.assert_allclose(product, x * (x @ y))


def test_rows_in_an_order_of_chance_are_not_paired_with_others(rng):
    df = merged(rng)
    arrays = df[["x"]].to_dask_array(lengths=True), df.y.to_dask_array(lengths=True)
    for X, y in arrays, (df[["x"]], df.y.compute()), (df[["x"]].compute(), df.y):
        with pytest.raises(dk.InputError, match="cannot be paired"):
            dk.KNeighborsRegressor().fit(X, y)


def test_a_product_is_refused_if_its_rows_come_in_an_order_of_chance(rng):
    df = merged(rng, shuffle_method="disk")
    X, y = df[["x"]].to_dask_array(lengths=True), df.y.to_dask_array(lengths=True)
    W = dk.KernelMatrix(X)
    for use in W.__matmul__, dk.approximate(W, 5).__matmul__, lambda b: W.solve(b, 1.0):
        for side in y, df.y:
            with pytest.raises(dk.InputError, match="cannot be paired"):
                use(side)
    with pytest.raises(dk.InputError, match="cannot be paired"):
        dk.KernelMatrix(df[["x"]]) @ y


def test_slices_of_one_random_array_are_computed_together(anywhere):
    def fresh(block):
        return np.random.default_rng().random((len(block), 1)) * [1, 2]

    table = da.zeros((2400, 2), chunks=(500, 2)).map_blocks(fresh)
    model = dk.KernelRidge(1e-6, n_columns=30).fit(table[:, :1], table[:, 1])
    np.testing.assert_allclose(model.predict([[0.25]]), 0.5, atol=1e-3)


@pytest.mark.parametrize("chunks", [(4, 2), (4, 1)])
def test_a_mask_is_refused_in_any_container(chunks):
    points = np.arange(20.0).reshape(10, 2)
    points[6, 1] = -9999
    masked = np.ma.masked_equal(points, -9999)
    lazy = da.from_array(points, chunks)
    unannounced = lazy.map_blocks(np.ma.masked_equal, -9999, meta=points[:0])
    for given in list(masked), da.ma.masked_equal(lazy, -9999), unannounced:
        with pytest.raises(dk.InputError, match="masked value or NaN at row 6, column 1"):
            dk.NearestNeighbors().fit(given)
    labels = np.ma.masked_equal(np.array(list("ababababa?")), "?")
    for given in labels, da.from_array(labels, 4, asarray=False):
        with pytest.raises(dk.InputError, match="y contains a masked value or NaN at row 9"):
            dk.KNeighborsClassifier().fit(points, given)


def test_a_packing_in_memory_is_refused():
    class Variable(np.ndarray):
        attrs = {"scale_factor": 0.01}

    with pytest.raises(dk.InputError, match="scale_factor"):
        dk.KernelMatrix(np.eye(3).view(Variable))


def test_chunks_that_are_not_as_declared_are_refused():
    points = da.ones((12, 2), chunks=(4, 2))
    with pytest.raises(dk.InputError, match=r"chunk of shape \(3, 2\)"):
        dk.NearestNeighbors(1).fit(points.map_blocks(lambda block: block[1:]))
    halves = points[:, 0].map_blocks(lambda block: block / 2, dtype=int)
    with pytest.raises(dk.InputError, match="declared as int64, but holds 0.5"):
        dk.KNeighborsClassifier(1).fit(points, halves)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix, sp.coo_array])
@pytest.mark.parametrize("index", [-1, 10**8])
def test_a_sparse_index_out_of_range_is_refused(kind, index):
    points = kind(np.eye(6))
    (points.col if points.format == "coo" else points.indices)[3] = index
    with pytest.raises(dk.InputError, match="not a sound sparse matrix"):
        dk.NearestNeighbors(1).fit(points)


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_model_does_not_follow_its_input(rng, name, layout):
    make, method = ESTIMATORS[name]
    points = rng.random((200, 3))
    X, y, queries = layout(points), points[:, 0].round(), points[:5] + 0.01
    if sp.issparse(X) and not make()._takes_sparse:
        return
    expected = getattr(make().fit(X, y), method)(queries)
    model = make().fit(X, y)
    X *= 3
    y += 1
    np.testing.assert_array_equal(getattr(model, method)(queries), expected)


def test_a_matrix_and_its_approximation_do_not_follow_their_input(rng, put):
    points, vector = rng.random((200, 3)), rng.random(200)
    dense = reference.kernel(points, gamma=9)
    given = dense.copy()
    computed, stored = dk.KernelMatrix(points, gamma=9), dk.StoredMatrix(given)
    product = dk.KernelMatrix(put(points, "zarr"), gamma=9) @ vector
    expected = dense @ vector
    approximations = [dk.approximate(matrix, 20) for matrix in (computed, stored)]
    for array in points, given, vector:
        array *= 3
    np.testing.assert_allclose(product, expected)
    for result in approximations:
        error = np.linalg.norm(dense - result.factor @ result.factor.T) / np.linalg.norm(dense)
        assert result.error() == pytest.approx(error) and error < 0.3


@pytest.mark.parametrize("change", [np.negative, np.flip, lambda x: np.nextafter(x, 2)])
def test_what_is_too_large_to_copy_is_refused_once_changed(rng, tmp_path, small_plans, change):
    points = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, (3000, 2))
    points[:] = rng.random(points.shape)
    dense = reference.kernel(points[:300])
    model, matrix = dk.KernelDensity(bandwidth=1).fit(points), dk.StoredMatrix(dense)
    np.testing.assert_allclose(matrix @ dense[0], dense @ dense[0])
    np.testing.assert_allclose(matrix.columns([5]), dense[:, [5]])
    points[2990], dense[200, :2] = change(points[2990]), change(dense[200, :2])
    with pytest.raises(dk.InputError, match="X has changed at row 2990"):
        model.score_samples()
    with pytest.raises(dk.InputError, match="matrix has changed at row 200"):
        matrix.column_norms()


def test_a_dask_input_that_is_computed_again_must_not_have_changed(rng, tmp_path, small_plans):
    np.save(tmp_path / "X.npy", points := rng.random((3000, 2)))
    lazy = da.from_delayed(dask.delayed(np.load)(tmp_path / "X.npy"), points.shape, float)
    model, result = dk.NearestNeighbors().fit(lazy), dk.approximate(dk.KernelMatrix(lazy), 9)
    saved, expected = pickle.dumps((model, result)), model.kneighbors(points[:3])
    np.testing.assert_array_equal(pickle.loads(saved)[0].kneighbors(points[:3]), expected)
    np.save(tmp_path / "X.npy", points[::-1])
    np.testing.assert_array_equal(model.kneighbors(points[:3]), expected)
    model, result = pickle.loads(saved)
    for call in lambda: model.kneighbors(points[:3]), result.error:
        with pytest.raises(dk.InputError, match="has changed since it was given"):
            call()


def test_a_write_after_a_refit_holds_the_new_values(rng, put, tmp_path):
    points, queries = rng.random((300, 2)), put(rng.random((40, 2)), "zarr")
    model = dk.NearestNeighbors().fit(points)
    points *= 10
    for _ in range(2):
        distances = model.kneighbors(queries)[0]
        dk.to_zarr(distances, tmp_path / "out", overwrite=True)
        np.testing.assert_array_equal(zarr.open(tmp_path / "out"), distances)
        model.fit(points)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_failed_fit_changes_nothing(rng, name):
    make, method = ESTIMATORS[name]
    points = rng.random((100, 6))
    model, y = make(), points[:, 0].round()
    unread = da.from_array(np.vstack([points[:99, :2], [[np.nan, 0]]]), 50)
    with pytest.raises(dk.InputError):
        model.fit(unread, y)
    with pytest.raises(NotFittedError):
        getattr(model, method)(points[:, :2])
    expected = getattr(model.fit(points, y), method)(points)
    before = dict(vars(model))
    with pytest.raises(dk.InputError):
        model.fit(unread, y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[key] is value for key, value in before.items())
    with pytest.raises(dk.InputError, match="X has 2 features"):
        getattr(model, method)(points[:, :2])
    np.testing.assert_array_equal(getattr(model, method)(points), expected)


def test_a_refit_leaves_nothing_of_the_first_fit(rng):
    points = rng.random((60, 2))
    model = dk.KNeighborsRegressor("cv").fit(pd.DataFrame(points, columns=["a", "b"]), points[:, 0])
    model.set_params(n_neighbors=3).fit(points, points[:, 0])
    assert not {"cv_results_", "feature_names_in_"} & vars(model).keys()


@pytest.mark.parametrize("container", ["numpy", "zarr", "npy", "dask", "rewritten"])
def test_a_matrix_from_elsewhere_is_not_taken_to_be_symmetric(rng, put, tmp_path, container):
    side = 2200
    points, vector = rng.random((side, 1)), rng.random(side)
    dense = np.exp(-((points - points.T) ** 2))
    dense[2100, 7] += 5
    if container == "rewritten":
        matrix = dk.StoredMatrix(dense).to_zarr(tmp_path / "W.zarr")
    else:
        matrix = dk.StoredMatrix(put(dense, container))
    np.testing.assert_allclose(matrix @ vector, dense @ vector, rtol=1e-12)
    np.testing.assert_allclose(matrix.column_norms(), np.linalg.norm(dense, axis=0), rtol=1e-12)
    np.testing.assert_array_equal(matrix.columns([7, 2100]), dense[:, [7, 2100]])
    result = dk.approximate(matrix, 4, method="uniform")
    factor = np.asarray(result.factor)
    error = np.linalg.norm(dense - factor @ factor.T)
    assert result.error(relative=False) == pytest.approx(error)
    with pytest.raises(dk.InputError, match="not symmetric: row (2100, column 7|7, column 2100)"):
        result.error("spectral")


def test_a_kernel_function_is_not_taken_to_be_symmetric(rng):
    def lopsided(rows, columns):
        return rows[:, :1] * columns[:, 1]

    points = rng.random((1700, 2))
    dense, matrix = lopsided(points, points), dk.KernelMatrix(points, kernel=lopsided)
    np.testing.assert_allclose(matrix @ points, dense @ points)
    np.testing.assert_allclose(matrix.column_norms(), np.linalg.norm(dense, axis=0))


def test_the_limit_of_memory_is_the_batch_job_s(monkeypatch, tmp_path):
    from dkernel.engine import resources

    (tmp_path / "job" / "step").mkdir(parents=True)
    for group, limit in ("job", 10**9), ("job/step", "max"):
        (tmp_path / group / "memory.max").write_text(f"{limit}\n")
        (tmp_path / group / "memory.stat").write_text("anon 300000000\nfile 600000000\n")
    (tmp_path / "member").write_text("0::/job/step\n")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "member")
    assert limits.free_memory() == 7 * 10**8
    with pytest.raises(dk.InputError, match="8.0 GB of memory"):
        dk.KernelMatrix(np.zeros((100_000, 1)), gamma=1).columns(np.arange(10_000))
