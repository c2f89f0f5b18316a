"""`n_jobs` limits the threads of one estimator's calls."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import dkernel as dk
from dkernel.engine import threads
from dkernel.engine.threads import limit_threads, thread_count

pytestmark = pytest.mark.usefixtures("small_plans")
POINTS = np.random.default_rng(0).random((600, 3))
LABELS = np.arange(600) % 3


@pytest.fixture(autouse=True)
def four_threads():
    with dask.config.set(num_workers=4):
        yield


@pytest.fixture
def pooled(monkeypatch):
    """The sizes of the pools that are given work."""
    sizes = set()
    pool = threads.pool
    monkeypatch.setattr(threads, "pool", lambda size: sizes.add(size) or pool(size))
    return sizes


class Crowd:
    """A kernel that notes the most threads that are in it at once."""

    def __init__(self):
        self.inside = set()
        self.most = 0

    def __call__(self, rows, queries):
        self.inside.add(threading.get_ident())
        time.sleep(0.002)
        self.most = max(self.most, len(self.inside))
        self.inside.remove(threading.get_ident())
        return np.exp(-cdist(rows, queries))


@pytest.mark.parametrize("container", ["numpy", "zarr"])
@pytest.mark.parametrize(("n_jobs", "allowed"), [(1, [1]), (2, [1, 2]), (None, [2, 3, 4])])
def test_no_more_threads_work_at_once(put, container, n_jobs, allowed):
    kernel = Crowd()
    model = dk.Nystroem(kernel, n_components=30, method="uniform", n_jobs=n_jobs).fit(POINTS)
    features = model.transform(put(np.tile(POINTS, (40, 1)), container))
    assert (features if container == "numpy" else features.compute()).shape == (24_000, 30)
    assert kernel.most in allowed


@pytest.mark.parametrize(
    ("model", "methods"),
    [
        (dk.NearestNeighbors(radius=0.1), "kneighbors kneighbors_graph radius_neighbors"),
        (dk.NearestNeighbors(radius=0.1), "radius_neighbors_graph estimate_recall partial_fit"),
        (dk.KNeighborsTransformer(), "transform fit_transform"),
        (dk.KNeighborsClassifier("cv"), "predict predict_proba"),
        (dk.KNeighborsRegressor(), "predict"),
        (dk.KernelPCA(3, n_columns=40, fit_inverse_transform=True), "transform inverse_transform"),
        (dk.SpectralClustering(2), "predict fit_predict"),
    ],
)
def test_every_method_keeps_to_it(pooled, model, methods):
    model.set_params(n_jobs=2).fit(POINTS, LABELS)
    for method in methods.split():
        getattr(model, method)(POINTS)
    assert pooled == {2}


def test_it_counts_as_joblib_does_and_binds_only_its_caller():
    counts = {}
    for limit in (None, -1, -2, -9, 1, 9):
        with limit_threads(limit), ThreadPoolExecutor(1) as other:
            counts[limit] = thread_count()
            assert other.submit(thread_count).result() == 4
    assert counts == {None: 4, -1: 4, -2: 3, -9: 1, 1: 1, 9: 4}
    assert thread_count() == 4


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_a_bad_one_is_named(n_jobs):
    with pytest.raises(dk.InputError, match="n_jobs must be"):
        dk.NearestNeighbors(n_jobs=n_jobs).fit(POINTS)
