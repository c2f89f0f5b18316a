import operator
import pickle

import dask.array as da
import numpy as np
import pytest
import zarr

import dkernel as dk
from tests import reference


@pytest.fixture
def points(rng):
    return rng.random((3000, 3))


@pytest.mark.parametrize("container", ["zarr", "dask"])
def test_a_lazy_result_is_the_same_however_it_is_computed(points, put, small_plans, container):
    matrix = dk.KernelMatrix(put(points, container), gamma=2)
    expected = reference.kernel(points, gamma=2)
    for lazy, values in (matrix.columns([4, 7]), expected[:, [4, 7]]), (matrix.to_dask(), expected):
        copied = pickle.loads(pickle.dumps(lazy))
        ways = lazy.compute(), lazy.compute(scheduler="sync"), *da.compute(lazy), copied.compute()
        for found in ways:
            np.testing.assert_allclose(found, values, atol=1e-12)


@pytest.mark.parametrize("combine", [operator.sub, operator.lt, operator.matmul, np.hypot, np.dot])
def test_a_lazy_result_combines_with_other_dask_arrays(points, put, combine):
    lazy, other = dk.KernelMatrix(put(points, "zarr")).column_norms(), da.from_array(points[:, 0])
    for pair in (lazy, other), (other, lazy):
        assert isinstance(result := combine(*pair), da.Array)
        np.testing.assert_allclose(result.compute(), combine(*map(np.asarray, pair)))


def test_a_changed_result_is_computed_as_changed(points, put):
    lazy = dk.KernelMatrix(put(points, "zarr")).diagonal()
    lazy[1] = 5
    assert lazy.compute()[:3].tolist() == [1, 5, 1]


def test_computing_what_cannot_fit_is_refused(tmp_path):
    zarr.create_array(tmp_path, shape=(600_000, 2), dtype="f8")
    with pytest.raises(dk.InputError, match="whole 600,000 × 600,000 matrix would take 2.9 TB"):
        dk.KernelMatrix(tmp_path, gamma=1).to_dask().compute()


def test_a_dask_input_is_computed_once_for_a_search_of_itself(points):
    made = []

    def noting(block):
        made.append(len(block))
        return block

    lazy = da.from_array(points, (1000, 3)).map_blocks(noting, meta=points[:0])
    dk.NearestNeighbors().fit(lazy).kneighbors()[1].compute()
    assert made == [1000] * 3


def test_from_zarr_is_read_from_its_store_unless_it_was_changed(points, put):
    lazy = da.from_zarr(put(points, "zarr"))
    assert dk.KernelMatrix(lazy).points.streams
    for given, same in (lazy, points), (lazy[::-1], points[::-1]), (2 * lazy, 2 * points):
        found = dk.KernelMatrix(given, gamma=1).columns([0]).compute()
        np.testing.assert_allclose(found, reference.kernel(same, same[:1], gamma=1), atol=1e-12)


def test_a_small_store_is_read_once_and_not_before_it_is_needed(points, put):
    keys = []

    class Noting(zarr.storage.WrapperStore):
        async def get(self, key, *arguments, **options):
            keys.append(key)
            return await super().get(key, *arguments, **options)

    array = zarr.open_array(Noting(zarr.storage.LocalStore(put(points, "zarr"))), mode="r")
    matrix = dk.KernelMatrix(array, gamma=1)
    matrix.column_norms()
    assert not [key for key in keys if key.startswith("c/")]
    dk.approximate(matrix, 20).error()
    chunks = [key for key in keys if key.startswith("c/")]
    assert len(chunks) == len(set(chunks)) == array.nchunks


@pytest.mark.parametrize("container", ["zarr", "dask", "npy"])
@pytest.mark.parametrize("count", [100, 3000])
def test_results_are_lazy_even_if_the_input_is_small_enough_to_keep(points, put, container, count):
    x, y = put(points[:count], container), points[:count, 0].round()
    matrix, columns = dk.KernelMatrix(x), {"n_columns": 20}
    A = dk.approximate(matrix, **columns)
    results = [matrix.diagonal(), matrix.column_probabilities(), matrix @ y, A.factor, A @ y]
    results += [A.eigh()[1], *dk.NearestNeighbors().fit(x).kneighbors()]
    results += [each.fit_transform(x) for each in (dk.Nystroem(), dk.KernelPCA(2, **columns))]
    results += [dk.SpectralClustering(2, **columns).fit_predict(x)]
    results += [dk.KNeighborsClassifier().fit(x, y).predict(each) for each in (None, x)]
    results += [dk.KNeighborsRegressor().fit(x, y).predict()]
    for model in dk.KernelDensity(bandwidth=1), dk.HistogramDensity(3), dk.KNeighborsDensity(3):
        results += [model.fit(x).score_samples(), model.score_samples(x)]
    assert [isinstance(each, da.Array) for each in results] == [True] * len(results)
