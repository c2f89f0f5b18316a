"""Every container of points gives what a NumPy array gives, and bad points a clear error."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr

import dkernel as dk
from dkernel.backend.cpu import kdtree, panels, rerank

POINTS = np.random.default_rng(0).random((1500, 6))


def answers(points):
    neighbors = dk.NearestNeighbors(3).fit(points).kneighbors()
    return np.asarray(dk.KernelMatrix(points).column_norms()), *map(np.asarray, neighbors)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def with_unknown_chunks(array):
    lazy = da.from_array(array, 400)
    return lazy[lazy[:, 0] >= 0]


CONTAINERS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "big-endian": lambda x: x.astype(">f8"),
    "objects": lambda x: x.astype(object),
    "pandas": pd.DataFrame,
    "nullable": lambda x: pd.DataFrame(x, dtype="Float64"),
    "dask frame": lambda x: dd.from_pandas(pd.DataFrame(x), npartitions=3),
    "uneven and empty chunks": lambda x: da.from_array(x, ((0, 1, 1200, 0, 299, 0), (6,))),
    "split columns": lambda x: da.from_array(x, (700, 4)),
    "unknown chunks": with_unknown_chunks,
    "zarr array": lambda x: zarr.create_array({}, data=x, chunks=(1400, 4)),
    "big-endian zarr": lambda x: zarr.create_array({}, data=x.astype(">f8"), zarr_format=2),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_same_as_from_numpy_with_no_recompile(small_plans, container):
    compiled = [panels._transpose, panels._centre, kdtree._sort_by_leaf, rerank.search]
    want = answers(POINTS)
    before = [len(function.signatures) for function in compiled]
    for got, expected in zip(answers(CONTAINERS[container](POINTS)), want, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-14)
    assert [len(function.signatures) for function in compiled] == before


def test_a_memmap_is_in_memory(tmp_path):
    np.save(tmp_path / "X.npy", POINTS)
    got = dk.KernelMatrix(np.load(tmp_path / "X.npy", mmap_mode="r")).column_norms()
    assert type(got) is np.ndarray and np.array_equal(got, answers(POINTS)[0])


@pytest.mark.parametrize(
    ("given", "used"), [(bool, "f8"), ("u1", "f8"), ("i8", "f8"), ("f2", "f4"), ("f4", "f4")]
)
def test_precision(given, used):
    assert dk.KernelMatrix(np.eye(3, dtype=given)).columns([0]).dtype == used


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("container", ["numpy", "dask", "zarr", "npy"])
def test_a_bad_value_in_the_last_block(put, small_plans, container, value, word):
    points = POINTS.copy()
    points[1498, 4] = value
    with pytest.raises(dk.InputError, match=f"{word} at row 1498, column 4"):
        dk.NearestNeighbors().fit(put(points, container))
    with pytest.raises(dk.InputError, match=f"{word} at row 1498, column 4"):
        dk.approximate(dk.KernelMatrix(put(points, container), gamma=1), 5).error()


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.empty((0, 3)), "no rows"),
        ([], "no rows"),
        (da.empty((0, 3)), "no rows"),
        (np.empty((3, 0)), "no features"),
        ([1.0, 2.0], "two axes"),
        (np.ones((2, 2, 2)), "two axes"),
        ([[1, 2], [3]], "differ in length"),
        ([["a", "b"]], "text"),
        ([[1j]], "Complex"),
        (None, "NoneType"),
        (pd.DataFrame({"size": 1.0, "remark": [f"no. {at}" for at in range(30)]}), "remark"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01", None])}), "day"),
        (pd.DataFrame({"size": [1, None]}, dtype="Int64"), "NaN at row 1, column 0"),
        (np.ma.masked_equal([[1, 2], [-999, 3]], -999), "NaN at row 1, column 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_points(points, message):
    with pytest.raises(dk.InputError, match=message):
        dk.KernelMatrix(points)


def test_a_mistyped_path_creates_nothing(tmp_path):
    with pytest.raises(dk.StoreError, match="typo.zarr"):
        dk.KernelMatrix(tmp_path / "typo.zarr")
    assert not list(tmp_path.iterdir())


def test_a_dask_input_is_computed_once(small_plans):
    computed = []

    def counted(block):
        computed.append(len(block))
        return block

    points = da.from_array(POINTS, 250).map_blocks(counted, meta=np.empty((0, 0)))
    matrix = dk.KernelMatrix(points)
    dk.approximate(matrix, 10, method="ikbla").error()
    assert sum(computed) == len(POINTS)
