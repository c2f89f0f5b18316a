"""dkernel's stores, once zarr has copied or changed them."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dkernel.errors import StoreError
from dkernel.storage import describe, open_array, open_store
from tests.storage.places import Place, matrix

TABLE = {"X": matrix(shape=(16, 13)), "y": np.arange(16)}


@pytest.mark.parametrize("member", ["X", "y", None])
def test_appended_rows_are_refused_as_a_change(member, place):
    values = TABLE if member else TABLE["X"]
    place.save(values, "a")
    array = zarr.open_array(place.path, path=member, mode="r+", storage_options=place.options)
    array.append(array[:])
    changed = place.files()
    for action in (
        place.open,
        lambda: open_store(place.path, place.options),
        lambda: open_array(array),
        lambda: place.begin(values, "a"),
    ):
        with pytest.raises(StoreError, match="changed by another program"):
            action()
    report = place.describe()
    assert report["changed"] and not report["complete"]
    assert place.files() == changed
    place.save(values, "a", overwrite=True)
    assert_array_equal(place.zarr(member and "X")[:], TABLE["X"])
    assert place.describe(verify=True)["complete"]


@pytest.mark.parametrize("member", ["X", "y", None])
def test_a_copy_by_zarr_is_another_program_s_array(member, disk):
    disk.save(TABLE if member else TABLE["X"], "a")
    original = disk.zarr(member)
    copy = Place(disk.path + "2", None, disk.fs)
    given = zarr.from_array(copy.path, data=original, attributes=dict(original.attrs))
    given[3] = 5
    for array in (copy.open(), open_array(given)):
        assert_array_equal(array.read(), given[:])
        assert array.kind is array.fingerprint is None
    assert describe(copy.path, verify=True)["complete"]
    with pytest.raises(StoreError, match="did not write"):
        copy.begin(TABLE["X"], "a", overwrite=True)


@pytest.mark.parametrize("values", [TABLE, TABLE["X"]], ids=["group", "array"])
def test_a_note_in_the_attributes_is_no_change(values, disk):
    disk.save(values, "a")
    zarr.open(disk.path, mode="r+").attrs["note"] = "mine"
    assert disk.open().kind == "test"
    assert_array_equal(disk.open().read(), TABLE["X"])
