"""An array answers for its store as that was when opened, or raises."""

import io
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.storage import LocalStore, MemoryStore, WrapperStore, ZipStore

from dkernel.errors import StoreError
from dkernel.storage import open_array, snapshot
from tests.storage.places import matrix

REFUSED = "changed or replaced|cannot see|damaged"
CHUNK = {"v3": "c/1/0", "v2": "1.0", "sharded": "c/1/0", "own": "c/1/0"}


def save(form, place, values):
    """Uncompressed, so that no change shows in a file's size."""
    if form == "own":
        return place.save(values, None, overwrite=True)
    if form == "npy":
        file = io.BytesIO()
        np.save(file, values)
        return place.fs.pipe_file(place.path, file.getvalue())
    layout = {"v2": {"zarr_format": 2}, "sharded": {"shards": (8, 8), "chunks": (4, 4)}}
    options = {"chunks": (8, 8), "compressors": None, "overwrite": True, **layout.get(form, {})}
    zarr.create_array(place.path, data=values, storage_options=place.options, **options)


def change(how, form, place):
    if how == "deleted":
        place.fs.rm(place.path, recursive=True)
    elif how == "replaced":
        save(form, place, matrix(1))
    elif how == "chunk deleted":
        place.damage(CHUNK[form], "deleted")
    else:
        array = zarr.open_array(place.path, mode="r+", storage_options=place.options)
        if how == "cell":
            array[9, 0] = 7
        else:
            array.resize((5, 13))


def elsewhere(array):
    """The array as a process gets it that has never seen the store."""
    snapshot._KNOWN.clear()
    return pickle.loads(pickle.dumps(array))


CHANGES = [("npy", "deleted"), ("npy", "replaced")] + [
    (form, how) for form in CHUNK for how in ("deleted", "replaced", "chunk deleted", "cell", "cut")
]


@pytest.mark.parametrize("where", ["disk", "bucket", "web"])
@pytest.mark.parametrize(("form", "how"), CHANGES)
def test_a_change_is_refused(form, how, where, request):
    place = request.getfixturevalue("disk" if where == "web" else where)
    save(form, place, matrix())
    path = request.getfixturevalue("web").url + "/store.zarr" if where == "web" else place.path
    array = open_array(path, place.options)
    assert_array_equal(elsewhere(array).read(), matrix())
    change(how, form, place)
    for reader in (array, pickle.loads(pickle.dumps(array)), elsewhere(array)):
        with pytest.raises(StoreError, match=REFUSED):
            reader.take([9])


@pytest.mark.parametrize("form", ["v3", "npy"])
def test_any_file_system_is_watched(form, memory):
    for _ in range(2):
        save(form, memory, matrix(shape=(40, 40)))
        array = memory.open()
        assert_array_equal(elsewhere(array).read(), matrix(shape=(40, 40)))
        save(form, memory, matrix(1, (40, 40)))
        with pytest.raises(StoreError, match=REFUSED):
            array.read()


@pytest.mark.parametrize("kind", ["plain", "wrapped", "memory", "bucket"])
def test_an_array_that_the_caller_opened_is_watched(kind, disk, request):
    stores = {"plain": disk.path, "wrapped": WrapperStore(LocalStore(disk.path))}
    options = None
    if kind == "bucket":
        bucket = request.getfixturevalue("bucket")
        stores[kind] = bucket.path
        options = bucket.options
    store = stores.get(kind, MemoryStore())
    given = zarr.create_array(store, data=matrix(), chunks=(8, 8), storage_options=options)
    array = open_array(given)
    assert_array_equal(elsewhere(array).read(), matrix())
    given[:] = matrix(1)
    with pytest.raises(StoreError, match=REFUSED):
        array.read()


def test_a_zip_store_is_read(tmp_path):
    with ZipStore(tmp_path / "X.zip", mode="w") as store:
        zarr.create_array(store, data=matrix(), shards=(8, 8), chunks=(4, 4))
    with ZipStore(tmp_path / "X.zip") as store:
        array = open_array(zarr.open_array(store, mode="r"))
        assert_array_equal(elsewhere(array).take([9], slice(3)), matrix()[[9], :3])


def test_absent_chunks_are_fill_values_until_the_store_has_gone(disk):
    zarr.create_array(disk.path, shape=(20, 13), chunks=(8, 8), dtype="f4")[:8] = 1
    array = disk.open()
    assert not array.take([19]).any()
    os.rename(disk.path, disk.path + "-moved")
    with pytest.raises(StoreError, match="cannot see"):
        array.take([19])


def test_what_is_remembered_is_what_was_opened(disk):
    save("v3", disk, matrix())
    read, unread = disk.open(), disk.open()
    read.cache()
    unread.cache()
    read.take([0])
    change("cell", "v3", disk)
    assert_array_equal(read.read(), matrix())
    with pytest.raises(StoreError, match=REFUSED):
        unread.take([0])


@pytest.mark.parametrize("flushed", [True, False])
def test_a_write_through_a_memory_map_is_refused(flushed, tmp_path):
    if subprocess.run(["df", "-t", "tmpfs", tmp_path], capture_output=True).returncode == 0:
        pytest.skip("tmpfs keeps no record of such writes")
    mapped = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", "f8", (600_000,))
    mapped[:] = 1
    if flushed:
        mapped.flush()
    array = open_array(tmp_path / "X.npy")
    mapped[12_345] = 2
    with pytest.raises(StoreError, match=REFUSED):
        array.read()


def test_a_change_within_the_second_is_seen_without_etags(web, tmp_path):
    web.etags = False
    np.save(tmp_path / "X.npy", matrix())
    array = open_array(web.url + "/X.npy")
    np.save(tmp_path / "X.npy", matrix(1))
    with pytest.raises(StoreError, match=REFUSED):
        array.read()


@pytest.mark.parametrize("large", [True, False])
@pytest.mark.parametrize("form", ["v3", "npy"])
def test_a_copy_is_accepted_and_an_impostor_is_not(form, large, disk, monkeypatch):
    if large:
        monkeypatch.setattr(snapshot, "_HASHED_BYTES", 0)
    save(form, disk, matrix())
    array = disk.open()
    os.rename(disk.path, disk.path + "-old")
    copy = shutil.copy2 if large else shutil.copyfile
    if form == "npy":
        copy(disk.path + "-old", disk.path)
    else:
        shutil.copytree(disk.path + "-old", disk.path, copy_function=copy)
    for reader in (array, elsewhere(array)):
        assert_array_equal(reader.read(), matrix())
    save(form, disk, matrix(1))
    for name in disk.fs.find(disk.path):
        shutil.copystat(name.replace("store.zarr", "store.zarr-old"), name)
    with pytest.raises(StoreError, match=REFUSED):
        array.read()


def test_the_same_bytes_uploaded_again_are_accepted(bucket):
    save("v3", bucket, matrix(shape=(40, 40)))
    array = bucket.open()
    save("v3", bucket, matrix(shape=(40, 40)))
    bucket.put("notes.txt", b"mine")
    assert_array_equal(elsewhere(array).read(), matrix(shape=(40, 40)))


def test_a_pickle_of_many_chunks_is_small_and_binds_another_process(disk):
    attrs = {"names": list(range(5000))}
    zarr.create_array(disk.path, data=matrix(), chunks=(1, 1), attributes=attrs)
    sent = pickle.dumps(disk.open())
    assert len(sent) < 1500
    assert pickle.loads(sent).attrs == attrs
    change("cell", "v3", disk)
    code = "import pickle, sys; pickle.load(sys.stdin.buffer).take([0])"
    child = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True)
    assert b"was changed or replaced" in child.stderr


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_reads_and_writes_and_the_parent_carries_on(disk, bucket, web):
    def use(seed):
        for array in arrays:
            assert_array_equal(array.read(), matrix())
        target.save(matrix(seed), None, overwrite=True)
        assert_array_equal(target.open().read(), matrix(seed))

    save("v3", disk, matrix())
    save("v3", bucket, matrix())
    given = bucket.zarr()
    sources = [
        disk.path,
        web.url + "/store.zarr",
        given,
        zarr.open_array(WrapperStore(given.store)),
    ]
    arrays = [bucket.open(), *map(open_array, sources)]
    target = type(bucket)(bucket.path + "2", bucket.options, bucket.fs)
    use(1)
    child = multiprocessing.get_context("fork").Process(target=use, args=(2,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    use(3)


def test_no_temporary_file_is_left(place, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    place.save(matrix(), "a")
    place.fill(place.begin(matrix(1), "b", overwrite=True), matrix(1), limit=1).abort()
    place.save(matrix(2), "c", overwrite=True)
    place.open().read()
    assert len(place.files()) == 7
    assert not [*tmp_path.glob("temporary/*"), *tmp_path.rglob(".*")]
