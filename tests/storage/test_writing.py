import pickle
import shutil
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dkernel.errors import InputError, StoreError
from dkernel.storage import ArraySpec, Location, open_store, open_writer
from tests.storage.places import matrix


@pytest.mark.parametrize("strip", [None, 2])
@pytest.mark.parametrize("shape", [(19, 11), (3, 2), (19,), (0, 4), (4, 0), (0,)])
@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8", "i8", "u1", "?", "U9"])
def test_zarr_reads_what_was_written(dtype, shape, strip, disk):
    values = (matrix(shape=shape) * 3).astype(dtype, order="F")
    disk.save(values, "a", strip=strip)
    assert_array_equal(disk.zarr()[:], values)
    assert_array_equal(disk.open().read(), values)


def test_text_is_kept_exactly(disk):
    labels = np.array(["", "naïve", "猫\n", "=1+1", "x" * 999, "a\0b", "nan"] * 2, object)
    disk.save(labels, "a")
    assert disk.zarr()[:].tolist() == disk.open().read().tolist() == labels.tolist()
    assert disk.open().take([9, 1]).tolist() == ["猫\n", "naïve"]


def test_a_matrix_is_a_plain_array_filled_with_nan(place):
    place.save(matrix(), "a", attrs={"kernel": "rbf"})
    assert_array_equal(da.from_zarr(place.path, storage_options=place.options), matrix())
    assert np.isnan(place.zarr().fill_value) and place.zarr().shards == (8, 8)
    store = open_store(place.path, place.options, kind="test")
    assert (store.fingerprint, store.attrs, list(store.arrays)) == ("a", {"kernel": "rbf"}, [""])


@pytest.mark.parametrize("where", ["disk", "bucket", "memory"])
def test_any_number_of_overwrites_leaves_only_the_last_store(where, request):
    place = request.getfixturevalue(where)
    for seed, names in enumerate(["ab", "bc", "", "", "ac", "a"]):
        values = {name: matrix(seed + ord(name), (9, 3)) for name in names} or matrix(seed, (9,))
        place.save(values, str(seed), overwrite=True)
        for name, expected in (values if names else {None: values}).items():
            read = da.from_zarr(place.path, component=name, storage_options=place.options)
            assert_array_equal(read, expected)
            assert_array_equal(place.open(name).read(), expected)
        assert len(place.files()) == (1 + 3 * len(names) if names else 3)


def test_a_partial_store_is_unreadable_and_resumes(place):
    writer = place.fill(place.begin(matrix(), "a"), matrix(), limit=4)
    for action in (place.open, lambda: open_store(place.path, place.options), writer.commit):
        with pytest.raises(StoreError, match="store.zarr is incomplete"):
            action()
    with pytest.raises(FileNotFoundError):
        place.zarr()
    writer = place.begin(matrix(), "a")
    assert writer.missing() == {(2, 0), (2, 1)} and not writer.complete
    place.fill(writer, matrix()).commit()
    before = place.files()
    for keywords in ({}, {"overwrite": True}, {"chunks": (4, 4)}):
        again = place.begin(matrix(), "a", **keywords)
        assert again.complete and not again.missing()
        again.commit()
    assert place.files() == before


@pytest.mark.parametrize(("fingerprint", "chunks"), [(None, (8, 8)), ("a", (4, 8))])
def test_a_write_that_cannot_resume_starts_over(fingerprint, chunks, disk):
    disk.fill(disk.begin(matrix(1), fingerprint), matrix(1), limit=4)
    disk.save(matrix(2), fingerprint, chunks)
    assert_array_equal(disk.zarr()[:], matrix(2))
    assert len(disk.files()) == 1 + 2 * len(range(0, 20, chunks[0]))


@pytest.mark.parametrize("fingerprint", ["b", None])
def test_another_result_needs_overwrite(fingerprint, place):
    writer = place.fill(place.begin(matrix(), "a"), matrix())
    with pytest.raises(StoreError, match="claimed by a job.*overwrite=True"):
        place.begin(matrix(1), fingerprint)
    writer.commit()
    with pytest.raises(StoreError, match="already holds.*overwrite=True"):
        place.begin(matrix(1), fingerprint)
    writer = place.fill(place.begin(matrix(1), fingerprint, overwrite=True), matrix(1))
    assert_array_equal(place.zarr()[:], matrix())
    writer.commit()
    assert_array_equal(place.zarr()[:], matrix(1))


@pytest.mark.parametrize("what", ["file", "folder", "zarr"])
def test_files_that_dkernel_did_not_write_are_never_replaced(what, place):
    if what == "file":
        place.fs.pipe_file(place.path, b"mine")
    elif what == "folder":
        place.fs.makedirs(place.path, exist_ok=True)
        place.put("notes.txt", b"mine")
    else:
        zarr.create_array(place.path, data=matrix(), storage_options=place.options)
    before = place.files()
    with pytest.raises(StoreError, match="did not write"):
        place.begin(matrix(), "a", overwrite=True)
    assert place.files() == before


def test_what_a_user_added_to_a_store_survives(disk):
    disk.save({"X": matrix()}, "a")
    for key in ("notes.txt", "2024", "X/1.5"):
        disk.put(key, b"mine")
    zarr.open_group(disk.path).create_array("y", data=matrix(5))
    with pytest.raises(StoreError, match="did not write"):
        disk.save({"y": matrix()}, "b", overwrite=True)
    disk.save(matrix(1), "b", overwrite=True)
    assert {"notes.txt", "2024", "X/1.5"} <= disk.files().keys()
    assert_array_equal(disk.zarr("y")[:], matrix(5))


@pytest.mark.parametrize("target", ["store.zarr", "store.zarr/c/W", ".", "link", "x/../store.zarr"])
def test_the_input_is_never_a_target(target, disk, tmp_path):
    disk.save(matrix(), "a")
    (tmp_path / "link").symlink_to(disk.path)
    before, spec = disk.files(), ArraySpec((1,), int, (1,))
    with pytest.raises(StoreError, match="the input"):
        open_writer(
            tmp_path / target, "test", spec, "b", overwrite=True, inputs=[disk.open().location]
        )
    assert disk.files() == before
    open_writer(disk.path + "2", "test", spec, "b", inputs=[Location.of(disk.path)])


@pytest.mark.parametrize("rows", [0, 16, 19])
def test_the_row_count_can_wait_until_the_end(rows, disk):
    values = {"X": matrix(shape=(rows, 3)), "y": np.arange(rows).astype(str)}
    specs = {"X": ArraySpec((None, 3), "f4", (8, 3), 4), "y": ArraySpec((None,), str, (8,))}
    writer = open_writer(disk.path, "table", specs, "a")
    for name, array in values.items():
        for start in range(0, rows, 8):
            writer.sink(name).write((start // 8, 0)[: array.ndim], array[start : start + 8])
    writer = open_writer(disk.path, "table", specs, "a")
    assert len(writer.finished("X")) == len(writer.finished("y")) == rows // 8
    for wrong in {None, rows + 1, abs(rows - 1), 8}:
        with pytest.raises((StoreError, InputError)):
            writer.commit(rows=wrong)
    writer.commit(rows=rows)
    for name, array in values.items():
        assert_array_equal(disk.zarr(name)[:], array)
    assert open_writer(disk.path, "table", specs, "a").complete


def test_an_aborted_write_leaves_what_was_there(place):
    place.fill(place.begin(matrix(), "a"), matrix(), limit=2).abort()
    assert not place.files()
    place.save(matrix(1), "b")
    before = place.files()
    place.fill(place.begin(matrix(), "c", overwrite=True), matrix(), limit=2).abort()
    assert place.files() == before


def test_a_sink_on_a_worker_that_cannot_see_the_path_writes_nothing(disk, tmp_path):
    sent = pickle.dumps(disk.begin(matrix(), "a").sink())
    assert len(sent) < 1500
    shutil.rmtree(disk.path)
    with pytest.raises(StoreError, match="cannot see .*store.zarr"):
        pickle.loads(sent).write((0, 0), matrix()[:8, :8])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("index", "shape", "dtype"),
    [((3, 0), (8, 8), "f4"), ((-1, 0), (8, 8), "f4"), ((0,), (8, 8), "f4")]
    + [((2, 0), (8, 8), "f4"), ((0, 0), (7, 8), "f4"), ((0, 0), (8, 8), "c8")],
)
def test_a_block_that_does_not_fit_is_refused(index, shape, dtype, disk):
    with pytest.raises(InputError, match="store.zarr"):
        disk.begin(matrix(), "a").sink().write(index, np.zeros(shape, dtype))


@pytest.mark.parametrize("names", [[], ["../up"], ["a/b"], [""], ["zarr.json"], ["x", "X"], [1]])
def test_array_names_stay_inside_the_store(names, disk, tmp_path):
    with pytest.raises(InputError, match="Cannot name"):
        disk.begin(dict.fromkeys(names, matrix()), "a")
    assert not list(tmp_path.iterdir())


def test_one_array_of_a_group_is_not_a_target(disk):
    disk.save({"X": matrix()}, "a")
    with pytest.raises(StoreError, match="one array of a larger store"):
        replace(disk, path=disk.path + "/X").begin(matrix(1), "b", overwrite=True)


def test_a_path_is_not_a_pattern(place):
    plain, odd = (replace(place, path=place.path + end) for end in ("1", "[1]"))
    plain.save(matrix(), "a")
    odd.save(matrix(1), "b")
    odd.save(matrix(2), "c", overwrite=True)
    assert_array_equal(plain.open().read(), matrix())
    assert_array_equal(odd.open().read(), matrix(2))


def test_a_vector_takes_the_keys_that_were_a_matrix_s_folders(place):
    for seed, shape in enumerate([(9, 3), (9, 3), (9,), (9,), (9, 3)]):
        place.save(matrix(seed, shape), str(seed), overwrite=True)
        assert_array_equal(place.open().read(), matrix(seed, shape))
