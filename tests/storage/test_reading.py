import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.storage import LocalStore, WrapperStore

from dkernel.errors import InputError, StoreError
from dkernel.storage import is_zarr, open_array, open_store
from dkernel.storage.local import LocalFiles
from tests.storage.places import matrix

FORMS = ["own", "own opened", "own wrapped", "v2", "sharded", "npy", "npy fortran", "npy big"]


class Counting(WrapperStore):
    def __init__(self, store):
        super().__init__(store)
        self.reads = []

    async def get(self, key, prototype, byte_range=None):
        data = await self._store.get(key, prototype, byte_range)
        if data is not None and not key.endswith("zarr.json"):
            self.reads.append((key, len(data)))
        return data


def source_of(form, values, disk):
    chunks = (12, 5)[: values.ndim]
    if form.startswith("own"):
        disk.save(values, "a", chunks=(12, 5), strip=3)
        stores = {"own opened": disk.path, "own wrapped": Counting(LocalStore(disk.path))}
        return zarr.open_array(stores[form]) if form in stores else disk.path
    if form == "v2":
        zarr.create_array(disk.path, data=values.astype(">f4"), chunks=chunks, zarr_format=2)
    elif form == "sharded":
        zarr.create_array(disk.path, data=values, shards=chunks, chunks=(3, 5)[: values.ndim])
    else:
        order, dtype = "F" if "fortran" in form else "C", ">f4" if "big" in form else "<f4"
        np.save(disk.path + ".npy", values.astype(dtype, order=order))
        return disk.path + ".npy"
    return disk.path


@pytest.mark.parametrize("shape", [(31, 13), (31,)])
@pytest.mark.parametrize("form", FORMS)
def test_every_read_matches_numpy(form, shape, disk, monkeypatch):
    monkeypatch.setattr(LocalFiles, "batch_bytes", 150)
    monkeypatch.setattr(LocalFiles, "gap_bytes", 12)
    values = matrix(shape=shape)
    array = pickle.loads(pickle.dumps(open_array(source_of(form, values, disk))))
    assert (array.shape, array.dtype) == (shape, np.float32)
    random = np.random.default_rng(0)
    pairs = [(array.read(), values), (array.read(slice(None, None, -3)), values[::-3])]
    for _ in range(12):
        rows = slice(*sorted(random.integers(0, 35, 2)))
        chosen = random.integers(-31, 31, random.integers(9))
        pairs += [(array.read(rows), values[rows]), (array.take(chosen), values[chosen])]
        if len(shape) == 2:
            columns, picked = slice(*sorted(random.integers(0, 15, 2))), chosen % 13
            pairs += [
                (array.read(rows, columns), values[rows, columns]),
                (array.take(chosen, columns), values[chosen, columns]),
                (array.take_columns(picked, rows), values[rows, picked]),
            ]
    for got, expected in pairs:
        assert_array_equal(got, expected, strict=True)
        assert got.flags.c_contiguous and got.flags.writeable


def test_threads_share_an_array(disk):
    values = matrix(shape=(700, 900))
    disk.save(values, "a", chunks=(640, 512), strip=16)
    array = disk.open()
    with ThreadPoolExecutor(4) as pool:
        for start, block in enumerate(pool.map(lambda at: array.read(slice(at, None)), range(20))):
            assert_array_equal(block, values[start:])


def test_take_reads_only_the_strips_that_hold_the_rows(disk):
    values = matrix(shape=(256, 256))
    disk.save(values, "a", chunks=(128, 128), strip=4)
    store = Counting(LocalStore(disk.path))
    array = open_array(zarr.open_array(store))
    assert array.cheap_rows and array.kind == "test" and array.chunks == (128, 128)
    assert_array_equal(array.take([90, 1, 2, 90]), values[[90, 1, 2, 90]])
    assert {key for key, _ in store.reads} == {"c/0/0", "c/0/1"}
    strips, tails = 2 * 2 * (4 * 128 * 4 + 4), 2 * (16 + 32 * 16 + 4)
    assert sum(size for _, size in store.reads) == strips + tails


def test_a_foreign_array_is_read_through_its_own_store(disk):
    zarr.create_array(disk.path, data=matrix(shape=(20, 20)), chunks=(20, 2))
    store = Counting(LocalStore(disk.path))
    array = open_array(zarr.open_array(store))
    array.take_columns([19, 0, 1])
    assert sorted(key for key, _ in store.reads) == ["c/0/0", "c/0/9"]
    assert not array.cheap_rows and array.kind is None and array.fingerprint is None


@pytest.mark.parametrize("order", "CF")
def test_npy_is_read_in_bounded_memory(order, tmp_path):
    path = tmp_path / "X.npy"
    np.lib.format.open_memmap(path, "w+", "f8", (4_000_000, 2), fortran_order=order == "F")[-1] = 7
    tracemalloc.start()
    rows = open_array(path).take(np.r_[0:4_000_000:2000, 3_999_999])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows[-1].tolist() == [7, 7] and not rows[:-1].any() and peak < 4 << 20


def test_bad_npy_files_are_refused(tmp_path):
    path = tmp_path / "X.npy"
    np.save(path, np.array([{}], object))
    with pytest.raises(InputError, match="pickled"):
        open_array(path)
    np.save(path, matrix())
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(StoreError, match="X.npy is cut short"):
        open_array(path)
    path.write_text("1,2\n3,4\n")
    with pytest.raises(StoreError, match="neither a zarr store nor"):
        open_array(path)


@pytest.mark.parametrize("rows", [[20], [-21], [0.5], [[0]], [True]])
def test_bad_rows_are_refused(rows, disk):
    disk.save(matrix(), "a")
    with pytest.raises(InputError, match="store.zarr"):
        disk.open().take(rows)


@pytest.mark.filterwarnings("ignore:Object at")  # SeaweedFS still lists emptied folders.
@pytest.mark.parametrize("own", [True, False])
def test_a_group_opens_its_points_or_lists_its_arrays(own, place):
    def save(members):
        if own:
            return place.save(members, None, overwrite=True)
        group = zarr.open_group(place.path, mode="w", storage_options=place.options)
        for name, values in members.items():
            group.create_array(name, data=values)

    save({"left": matrix(1), "right": matrix(2)})
    with pytest.raises(InputError, match="'left', 'right'"):
        place.open()
    assert_array_equal(pickle.loads(pickle.dumps(place.open("right"))).read(), matrix(2))
    assert_array_equal(open_array(place.path + "/left", place.options).read(), matrix(1))
    save({"X": matrix(3), "y": matrix(4)})
    assert_array_equal(place.open().read(), matrix(3))


@pytest.mark.parametrize("form", ["own", "own opened", "v2", "npy"])
def test_a_rewritten_path_gives_the_new_contents(form, disk):
    first = open_array(source_of(form, matrix(1), disk))
    first.read()
    shutil.rmtree(disk.path, ignore_errors=True)
    second = open_array(source_of(form, matrix(2), disk))
    assert_array_equal(second.read(), matrix(2))
    assert pickle.dumps(first) != pickle.dumps(second)


def test_an_array_opened_before_two_overwrites_does_not_read_the_new_chunks(disk):
    disk.save(matrix(1), "a")
    old = disk.open()
    disk.save(matrix(2), "b", overwrite=True)
    disk.save(matrix(3), "c", overwrite=True)
    with pytest.raises(StoreError, match="replaced after it was opened"):
        old.read()


@pytest.mark.parametrize("form", [*FORMS, "foreign wrapped"])
def test_a_worker_that_cannot_see_the_path_says_so(form, disk, tmp_path):
    source = source_of("sharded" if form == "foreign wrapped" else form, matrix(), disk)
    if form == "foreign wrapped":
        source = zarr.open_array(Counting(LocalStore(source)))
    sent = pickle.dumps(open_array(source))
    shutil.rmtree(tmp_path)
    with pytest.raises(StoreError, match="cannot see .*store.zarr"):
        pickle.loads(sent).read()
    assert not tmp_path.exists()


def test_a_pickle_is_small_and_works_from_another_folder(disk, tmp_path, monkeypatch):
    disk.save(matrix(), "a", attrs={"columns": list(range(5000))})
    monkeypatch.chdir(tmp_path)
    sent = [pickle.dumps(open_array(s)) for s in ("store.zarr", zarr.open_array("store.zarr"))]
    monkeypatch.chdir("/")
    for data in sent:
        assert len(data) < 2000
        assert_array_equal(pickle.loads(data).read(), matrix())
        assert pickle.loads(data).attrs == {"columns": list(range(5000))}


@pytest.mark.parametrize("opener", [open_array, open_store])
def test_a_mistyped_path_creates_nothing(opener, place, tmp_path):
    for path in (place.path, place.path + "/deeper/X.npy"):
        with pytest.raises(StoreError, match="no zarr store or .npy file at .*store.zarr"):
            opener(path, place.options)
    assert not place.files() and not list(tmp_path.iterdir())


def test_zarr_and_fsspec_are_imported_only_when_needed(disk):
    disk.save(matrix(), "a")
    code = (
        "import sys; from dkernel import storage; assert not storage.is_zarr(0);"
        "storage.open_array(sys.argv[1]).read(); print({'zarr', 'fsspec'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, disk.path]).strip() == b"set()"
    assert is_zarr(disk.zarr()) and not is_zarr(matrix())
