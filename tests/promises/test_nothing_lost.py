"""No write destroys what it should not, and no damaged store is read. Kills are in `clusters/`."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import dkernel as dk

WRITES = {
    "matrix": lambda points, path: dk.KernelMatrix(points).to_zarr(path, overwrite=True),
    "factor": lambda points, path: dk.approximate(dk.KernelMatrix(points), 5).to_zarr(path, True),
    "result": lambda points, path: dk.to_zarr(
        dk.NearestNeighbors().fit(points).kneighbors()[1], path, overwrite=True
    ),
}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("target", ["X.zarr", "X.zarr/inside", ".", "notes"])
@pytest.mark.parametrize("kind", WRITES)
def test_the_input_and_other_files_are_never_written_over(rng, tmp_path, kind, target):
    dk.to_zarr(rng.random((60, 3)), tmp_path / "X.zarr")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "mine.txt").write_text("keep")
    before = files(tmp_path)
    with pytest.raises(dk.StoreError):
        WRITES[kind](tmp_path / "X.zarr", tmp_path / target)
    assert files(tmp_path) == before


def test_a_store_read_through_dask_counts_as_input(rng, tmp_path):
    dk.to_zarr(rng.random((60, 3)), tmp_path / "X.zarr")
    with pytest.raises(dk.StoreError, match="input"):
        WRITES["matrix"](da.from_zarr(tmp_path / "X.zarr") * 2, tmp_path / "X.zarr")


@pytest.mark.parametrize(
    "damage", [lambda data: None, lambda data: data[:-9], lambda data: b"\1" + data[1:]]
)
def test_a_damaged_chunk_is_an_error_until_the_write_is_run_again(rng, tmp_path, damage):
    matrix = dk.KernelMatrix(rng.random((60, 3)))
    matrix.to_zarr(tmp_path / "W.zarr")
    chunk = max(files(tmp_path), key=lambda path: path.stat().st_size)
    damaged = damage(chunk.read_bytes())
    chunk.unlink() if damaged is None else chunk.write_bytes(damaged)
    with pytest.raises(dk.StoreError, match="W.zarr"):
        dk.StoredMatrix(tmp_path / "W.zarr").column_norms().compute()
    mended = matrix.to_zarr(tmp_path / "W.zarr")
    np.testing.assert_allclose(mended.column_norms(), matrix.column_norms())


def test_empty_folders_left_by_a_late_task_do_not_block_the_path(tmp_path):
    (tmp_path / "c" / "3").mkdir(parents=True)
    dk.to_zarr(np.arange(3), tmp_path)
    assert (tmp_path / "zarr.json").exists()


def through_a_closure(path):
    array = zarr.open_array(path, mode="r")
    return da.zeros((60, 3), chunks=(60, 3)).map_blocks(lambda block: block + array[:], dtype=float)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: dk.KernelMatrix(path).columns([0]).astype("f4"),
        lambda path: dask.optimize(dk.KernelMatrix(path).to_dask()[:, :2] + 1)[0],
        lambda path: dk.KernelMatrix(2 * dk.Nystroem().fit_transform(path)).column_norms()[::-1],
        lambda path: dk.NearestNeighbors().fit(path).kneighbors(da.zeros((4, 3)))[0].T,
        through_a_closure,
    ],
)
def test_a_write_knows_its_input_however_the_array_was_changed(rng, tmp_path, make):
    dk.to_zarr(rng.random((60, 3)), tmp_path / "X.zarr")
    before = files(tmp_path)
    with pytest.raises(dk.StoreError, match="input"):
        dk.to_zarr(make(tmp_path / "X.zarr"), tmp_path / "X.zarr", overwrite=True)
    assert files(tmp_path) == before


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_an_empty_array_is_written(tmp_path, shape):
    dk.to_zarr(np.empty(shape), tmp_path / "out")
    assert zarr.open_array(tmp_path / "out")[...].shape == shape
