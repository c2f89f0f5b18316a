import pickle

import numpy as np
import pytest
import xarray
import zarr
from numpy.testing import assert_array_equal

from dkernel.errors import InputError
from dkernel.storage import open_array

VALUES = np.array([[1.5, np.nan, 0], [0, 0, 0], [3, 100, 7.5]])
ENCODINGS = [
    {"dtype": "i2", "scale_factor": 0.5, "add_offset": -3.0, "_FillValue": -99},
    {"dtype": "u1", "scale_factor": np.float32(0.5), "add_offset": -1, "_FillValue": 0},
    {"dtype": "i1", "scale_factor": 0.5, "_Unsigned": "true", "_FillValue": -1},
    {"dtype": "i4", "add_offset": 1e9, "missing_value": 5},
    {"dtype": "i8", "_FillValue": -(2**63) + 2},
    {"dtype": "f8", "_FillValue": -9999.0},
    {"dtype": "f4", "_FillValue": 9.96921e36},
    {"dtype": "f4", "missing_value": -0.1, "_FillValue": None},
    {},
]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_what_xarray_packed_is_read_as_xarray_reads_it(encoding, version, disk):
    data = xarray.Dataset({"X": (("row", "feature"), VALUES)})
    encoding = {"X": encoding | {"chunks": (1, 3)}}
    data.to_zarr(disk.path, zarr_format=version, consolidated=False, encoding=encoding)
    expected = xarray.open_zarr(disk.path, consolidated=False)["X"].values
    assert_array_equal(np.isnan(expected), np.isnan(VALUES))
    for source in (disk.path, disk.path + "/X", disk.zarr("X")):
        array = pickle.loads(pickle.dumps(open_array(source)))
        assert_array_equal(array.read(), expected)
        array.cache()
        assert_array_equal(array.take([2, 0]), expected[[2, 0]])


@pytest.mark.parametrize("version", [2, 3])
def test_zeros_and_integers_of_an_unpacked_array_stay(version, tmp_path):
    values = np.array([[0, 0], [0, 2**60 + 1]])
    zarr.create_array(tmp_path / "plain", data=values, chunks=(1, 2), zarr_format=version)
    data = xarray.Dataset({"X": (("row", "feature"), values)})
    data.to_zarr(tmp_path / "xarray", zarr_format=version, consolidated=False)
    for name in ("plain", "xarray"):
        assert_array_equal(open_array(tmp_path / name).read(), values, strict=True)


def test_several_missing_values_and_a_scale_that_is_no_number(disk):
    given = zarr.create_array(disk.path, data=np.arange(4), attributes={"missing_value": [1, 3]})
    assert_array_equal(disk.open().read(), [0, np.nan, 2, np.nan])
    given.attrs["scale_factor"] = "half"
    with pytest.raises(InputError, match="store.zarr.*scale_factor"):
        disk.open()
