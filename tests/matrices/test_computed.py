import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import dkernel as dk
from tests import reference

KERNELS = [
    {"kernel": "rbf", "gamma": 0.05},
    {"kernel": "laplacian", "gamma": 0.1},
    {"kernel": "matern", "gamma": 0.05, "nu": 0.5},
    {"kernel": "matern", "gamma": 0.05, "nu": 1.5},
    {"kernel": "matern", "gamma": 0.05, "nu": 2.5},
    {"kernel": "polynomial", "gamma": 0.2, "degree": 3, "coef0": 0.5},
    {"kernel": "linear"},
    {"kernel": "cosine"},
]
PROMISE = {np.float32: 1e-5, np.float64: 1e-12}


def assert_near(got, want, dtype=np.float64):
    assert np.shape(got) == want.shape
    assert np.abs(np.asarray(got) - want).max() <= PROMISE[dtype] * np.abs(want).max()


@pytest.mark.parametrize("dtype", PROMISE)
@pytest.mark.parametrize("options", KERNELS, ids=str)
def test_every_kernel_matches_its_definition(rng, options, dtype):
    x = rng.standard_normal((901, 9)).astype(dtype)
    x[5] = 0
    matrix, want = dk.KernelMatrix(x, **options), reference.kernel(x, **options)
    vectors = rng.random((901, 2)).astype(dtype)
    assert matrix.dtype == matrix.columns([0]).dtype == (matrix @ vectors).dtype == dtype
    assert_near(matrix.to_dask(), want, dtype)
    assert_near(matrix.columns([7, -1, 7]), want[:, [7, -1, 7]], dtype)
    assert_near(matrix.diagonal(), want.diagonal(), dtype)
    assert_near(matrix.column_norms(), np.linalg.norm(want, axis=0), dtype)
    assert_near(matrix.column_probabilities(), (want**2).sum(axis=0) / (want**2).sum(), dtype)
    assert_near(matrix @ vectors, want @ vectors, dtype)


@pytest.mark.parametrize("shape", [(), (3,), (8,), (9,)])
@pytest.mark.parametrize("columns", [None, 1001])
def test_products_with_few_vectors_and_with_many(rng, shape, columns):
    """An outlier puts one panel on another geometry, and the rows end within a panel."""
    x = rng.standard_normal((3301, 13))
    x[3100] += 1e3
    y = x if columns is None else rng.standard_normal((columns, 13))
    vectors = rng.standard_normal((len(y), *shape))
    want = np.exp(-0.05 * cdist(x, y, "sqeuclidean")) @ vectors
    assert_near(dk.KernelMatrix(x, y, gamma=0.05) @ vectors, want)


def lopsided(x, y):
    return np.exp(-reference.distances(x, 2 * y, "manhattan"))


@pytest.mark.parametrize("kernel", ["rbf", lopsided])
@pytest.mark.parametrize("container", ["numpy", "dask", "zarr"])
def test_rectangular(rng, put, small_plans, container, kernel):
    x, y, vector = rng.random((1300, 7)), rng.random((850, 7)), rng.random(850)
    matrix = dk.KernelMatrix(put(x, container), put(y, container), kernel=kernel, gamma=1)
    want = reference.kernel(x, y) if kernel == "rbf" else lopsided(x, y)
    assert isinstance(matrix @ vector, np.ndarray if container == "numpy" else da.Array)
    assert_near(matrix @ vector, want @ vector)
    assert_near(matrix.column_norms(), np.linalg.norm(want, axis=0))
    assert_near(matrix.columns([3, 849]), want[:, [3, 849]])
    assert_near(matrix.to_dask(), want)
    with pytest.raises(dk.InputError, match="square"):
        matrix.to_zarr("unused.zarr")


@pytest.mark.parametrize("plans", [None, "small_plans", "client"])
@pytest.mark.parametrize("container", ["numpy", "dask", "zarr", "npy"])
def test_symmetric_sweeps(request, rng, put, tmp_path, container, plans):
    plans and request.getfixturevalue(plans)
    x, vectors = (
        rng.random((2100, 1 if container == "npy" else 6)).astype("f4"),
        rng.random((2100, 3)),
    )
    matrix, want = dk.KernelMatrix(put(x, container), gamma=1), reference.kernel(x)
    assert_near(matrix.column_norms(), np.linalg.norm(want, axis=0), np.float32)
    assert_near(matrix @ put(vectors, container), want @ vectors)
    matrix.to_zarr(tmp_path / "W.zarr")
    assert_near(da.from_zarr(tmp_path / "W.zarr"), want, np.float32)


@pytest.mark.parametrize(("kernel", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
def test_median_gamma_ignores_repeats(rng, kernel, metric):
    x = np.repeat(rng.random((4, 3)), 50, axis=0)
    distances = pdist(x, metric)
    want = 1 / np.median(distances[distances > 0])
    assert dk.KernelMatrix(x, kernel=kernel).gamma == pytest.approx(want)


def test_median_gamma_when_nearly_all_rows_are_one():
    x = np.zeros((100_000, 2))
    assert dk.KernelMatrix(x).gamma == 1
    x[1] = 3, 4
    assert dk.KernelMatrix(x).gamma == 1 / 25


def test_polynomial_defaults_are_scikit_learns(rng):
    from sklearn.metrics.pairwise import polynomial_kernel

    x = rng.random((20, 5))
    assert_near(dk.KernelMatrix(x, kernel="polynomial").to_dask(), polynomial_kernel(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "sigmoid"}, "kernel must be one of"),
        ({"gamma": 0}, "gamma must be a positive"),
        ({"gamma": "auto"}, "median"),
        ({"kernel": "matern", "nu": 2}, "nu must be"),
        ({"kernel": "polynomial", "degree": 1.5}, "degree"),
        ({"kernel": "polynomial", "degree": 900, "gamma": 9}, "overflows"),
        ({"kernel": lambda x, y: 1.0}, "two blocks of rows"),
        ({"Y": np.ones((2, 5))}, "5 features"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.KernelMatrix(np.eye(3), **options).columns([0])


def test_columns_that_cannot_fit_are_refused():
    matrix = dk.KernelMatrix(np.zeros((1_000_000, 1)), gamma=1)
    with pytest.raises(dk.InputError, match=r"8\.0 TB.*zarr"):
        matrix.columns(np.arange(1_000_000))
