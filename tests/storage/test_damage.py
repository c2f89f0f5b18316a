import json

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dkernel.errors import StoreError
from dkernel.storage import describe, open_array, open_store
from tests.storage.places import matrix

DAMAGE = ["deleted", "emptied", "cut", "halved", "flipped", "zeroed"]
LABELS = np.array([f"label {row}" for row in range(20)], np.dtypes.StringDType())


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_is_reported_and_mended_by_running_again(how, place):
    members = {"X": matrix(), "y": LABELS}
    place.save(members, "a", attrs={"kept": 1})
    whole = place.files()
    place.damage("X/c/1/0", how)
    place.damage("y/c/2", how)
    for source in (place.open("X"), place.open("y"), open_array(place.zarr("X"))):
        with pytest.raises(StoreError, match=r"store.zarr\S* is damaged: chunk"):
            source.read()
    report = place.describe(verify=True)
    assert report["damaged"] == ["X/c/1/0", "y/c/2"] and not report["complete"]
    writer = place.begin(members, "a")
    assert not writer.complete
    assert (writer.missing("X"), writer.missing("y")) == ({(1, 0)}, {(2,)})
    place.fill(writer, members).commit()
    assert place.files() == whole


@pytest.mark.parametrize("values", [matrix(shape=(7, 2)), LABELS[:3]], ids=["numbers", "text"])
def test_no_flipped_bit_goes_unnoticed(values, disk):
    disk.save(values, "a", strip=2)
    array, key = disk.open(), "c/0/0"[: 1 + 2 * values.ndim]
    data = disk.files()[key]
    for bit in range(8 * len(data)):
        disk.put(key, (int.from_bytes(data) ^ 1 << bit).to_bytes(len(data)))
        with pytest.raises(StoreError, match="damaged"):
            array.read()


def test_a_sound_chunk_in_the_wrong_place_is_damage(disk):
    disk.save(matrix(), "a")
    disk.put("c/0/0", disk.files()["c/1/0"])
    with pytest.raises(StoreError, match="c/0/0"):
        disk.open().take([3])


@pytest.mark.parametrize("how", DAMAGE)
def test_a_chunk_torn_by_a_crash_is_written_again(how, disk):
    disk.fill(disk.begin(matrix(), "a"), matrix(), limit=4)
    disk.damage("c/0/1", how)
    writer = disk.begin(matrix(), "a")
    assert writer.missing() == {(0, 1), (2, 0), (2, 1)}
    disk.fill(writer, matrix()).commit()
    assert_array_equal(disk.zarr()[:], matrix())


def test_newer_formats_and_other_kinds_are_refused(disk):
    disk.save(matrix(), "a")
    with pytest.raises(StoreError, match="a 'test' store, not a 'lowrank' one"):
        open_store(disk.path, kind="lowrank")
    document = json.loads(disk.files()["zarr.json"])
    document["attributes"]["dkernel"]["format"] = 3
    disk.put("zarr.json", json.dumps(document).encode())
    for action in (disk.open, disk.describe, lambda: disk.begin(matrix(), "b", overwrite=True)):
        with pytest.raises(StoreError, match="format 3.*upgrade"):
            action()


def test_broken_metadata_is_a_store_error(disk):
    disk.save(matrix(), "a")
    disk.damage("zarr.json", "halved")
    for action in (disk.open, disk.describe, lambda: open_store(disk.path)):
        with pytest.raises(StoreError, match="store.zarr"):
            action()


def test_describe_follows_a_write(place):
    writer = place.fill(place.begin(matrix(), "a"), matrix(), limit=2)
    report = place.describe()
    assert (report["complete"], report["chunks_done"], report["chunks_total"]) == (False, 2, 6)
    place.fill(writer, matrix()).commit({"gamma": np.float32(0.5)})
    place.fill(place.begin(matrix(1), "b", overwrite=True), matrix(1), limit=1)
    report = json.loads(json.dumps(place.describe(verify=True)))
    size = sum(len(data) for key, data in place.files().items() if key.startswith("c/"))
    assert report["arrays"] == {
        "": {"shape": [20, 13], "dtype": "float32", "chunks": [8, 8], "bytes": size}
    }
    assert report["complete"] and report["attrs"] == {"gamma": 0.5} and report["format"] == 1
    assert (report["fingerprint"], report["replacement"]["chunks_done"]) == ("a", 1)


def test_describe_knows_foreign_arrays(disk, tmp_path):
    zarr.create_array(disk.path, data=matrix(), chunks=(10, 13), attributes={"unit": "m"})
    report = disk.describe(verify=True)
    assert (report["kind"], report["complete"], report["attrs"]) == (None, True, {"unit": "m"})
    with pytest.raises(StoreError, match="not a store that dkernel wrote"):
        open_store(disk.path)
    disk.damage("c/1/0", "halved")
    assert disk.describe(verify=True)["damaged"] == ["(1, 0)"]
    with pytest.raises(StoreError, match="store.zarr"):
        disk.open().read()
    np.save(tmp_path / "X.npy", matrix())
    assert describe(tmp_path / "X.npy")["arrays"][""]["bytes"] == matrix().nbytes
