"""What the three estimators share: scikit-learn's conventions, and one answer everywhere."""

import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import check_estimator

import dkernel as dk


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        dk.KernelRidge(),
        dk.KernelRidge(gamma="median", alpha=1.0),
        dk.KernelRidge(1.0, gamma=0.1),
        dk.KernelRidgeClassifier(),
        dk.KernelPCA(),
        dk.KernelPCA(2, n_columns=12),
        dk.ClassicalMDS(),
        dk.ClassicalMDS(metric="precomputed"),
        dk.KernelPCA(2, kernel="precomputed"),
        dk.SpectralClustering(n_init=2),
        dk.SpectralClustering(n_init=2, kernel="rbf"),
    ],
    ids=repr,
)
def test_scikit_learns_checks(model):
    excused = {
        f"check_sample_weight_equivalence_on_{kind}_data": "choices count rows, not weights"
        for kind in ("dense", "sparse")
        if getattr(model, "gamma", None) in ("median", "auto")
    }
    results = check_estimator(model, expected_failed_checks=excused, on_fail=None)
    assert [
        (each["check_name"], each["exception"]) for each in results if each["status"] == "failed"
    ] == []


X = make_blobs(1500, 8, centers=3, center_box=(-3, 3), random_state=0)[0]
Y, WEIGHTS = np.sin(X[:, :2]), np.linspace(0, 2, len(X))


def fitted(name, put):
    """A fitted model, and its method for new points."""
    if name == "KernelRidge":
        model = dk.KernelRidge("cv", n_columns=130).fit(put(X), put(Y), put(WEIGHTS))
    else:
        model = getattr(dk, name)(3, n_columns=130).fit(put(X))
    return model, "transform" if name == "KernelPCA" else "predict"


@pytest.fixture(scope="module", params=["KernelRidge", "KernelPCA", "SpectralClustering"])
def inline(request):
    model, method = fitted(request.param, np.asarray)
    return request.param, model.landmark_indices_, getattr(model, method)(X)


def compare(inline, put, container):
    name, landmarks, expected = inline
    model, method = fitted(name, lambda array: put(array, container))
    np.testing.assert_array_equal(model.landmark_indices_, landmarks)
    model = pickle.loads(pickle.dumps(model))
    results = [getattr(model, method)(put(X, container))]
    for result in results + ([model.labels_] if name == "SpectralClustering" else []):
        assert isinstance(result, np.ndarray if container == "numpy" else da.Array)
        np.testing.assert_allclose(np.asarray(result), expected, atol=1e-8)


@pytest.mark.parametrize("container", ["numpy", "zarr", "npy", "dask"])
def test_containers_and_plans_change_nothing(inline, put, small_plans, container):
    compare(inline, put, container)


@pytest.mark.parametrize("container", ["zarr", "dask"])
def test_a_cluster_changes_nothing(inline, put, client, container):
    compare(inline, put, container)


def test_a_lazy_result_is_written_once(inline, put, tmp_path):
    name, _, expected = inline
    model, method = fitted(name, np.asarray)
    source, target = put(X, "zarr"), tmp_path / "result.zarr"
    for _ in range(2):  # the second write recognises the first as its own
        dk.to_zarr(getattr(model, method)(source), target)
    np.testing.assert_allclose(da.from_zarr(target), expected, atol=1e-8)


def test_a_pickle_has_the_deviations_without_the_rows_that_calibrate_them(rng):
    points = rng.normal(size=(300, 2))
    model = dk.KernelRidge(n_columns=8).fit(points, np.sin(points[:, 0]))
    kept = pickle.dumps(model)
    assert sum(row.tobytes() in kept for row in points) <= 8
    twin = pickle.loads(pickle.dumps(pickle.loads(kept)))
    np.testing.assert_allclose(*(each.predict(points, return_std=True) for each in (model, twin)))
