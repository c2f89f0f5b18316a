"""A stored matrix in every container, and the temporary copy of one that is dear to read."""

import gc
import os
import pickle
import shutil
from collections import Counter
from types import SimpleNamespace

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from scipy import sparse
from zarr.storage import LocalStore

import dkernel as dk
from dkernel.engine import grid_copies, grids, limits, write
from tests import reference
from tests.lowrank.test_everywhere import CountingStore


@pytest.fixture
def small_cells(monkeypatch):
    for module in (grids, write):
        monkeypatch.setattr(module, "SIDE", 128)
    monkeypatch.setattr(limits, "KEPT_BYTES", 1 << 18)


@pytest.fixture(scope="module")
def similarities():
    return (200 * reference.kernel(np.random.default_rng(0).random((300, 3)), gamma=9)).round()


def held_in(container, array, folder):
    if container.startswith("h5py"):
        with h5py.File(folder / "W.h5", "w") as file:
            layout = {"chunks": (70, 90), "compression": "gzip"} if "chunks" in container else {}
            file.create_dataset("group/W", data=array, **layout)
        return h5py.File(folder / "W.h5")["group/W"]
    if container == "xarray file":
        xr.DataArray(array, dims=("i", "j"), name="W").to_zarr(
            folder / "W.zarr", consolidated=False
        )
        return xr.open_dataarray(folder / "W.zarr", engine="zarr", consolidated=False)
    if container == "zarr":
        return zarr.create_array(folder / "W.zarr", data=array, chunks=(70, 90))
    return {
        "xarray": lambda: xr.DataArray(array),
        "xarray of dask": lambda: xr.DataArray(array).chunk(100),
        "ragged dask": lambda: da.from_array(array, ((1, 199, 100), (150, 150))),
        "sparse dask": lambda: da.from_array(array, 100).map_blocks(sparse.csr_array),
        "csr": lambda: sparse.csr_array(array),
        "coo": lambda: sparse.coo_matrix(array),
        "fortran": lambda: np.asfortranarray(array),
    }[container]()


CONTAINERS = [
    ("h5py", ">f8"),
    ("h5py in chunks", "u1"),
    ("xarray", "f8"),
    ("xarray of dask", "i2"),
    ("xarray file", "f8"),
    ("zarr", "u1"),
    ("ragged dask", "f2"),
    ("sparse dask", "f8"),
    ("csr", "f8"),
    ("coo", "i4"),
    ("fortran", "u1"),
]


@pytest.mark.parametrize(("container", "dtype"), CONTAINERS)
def test_every_operation(rng, tmp_path, small_cells, similarities, container, dtype):
    dense, vectors = np.triu(similarities, -40), rng.random((300, 2))
    W = dk.StoredMatrix(held_in(container, dense.astype(dtype), tmp_path))
    for turn in range(2):
        for got, want in [
            (W.column_norms(), np.linalg.norm(dense, axis=0)),
            (W.diagonal(), dense.diagonal()),
            (W.columns([299, 2, 2, 150]), dense[:, [299, 2, 2, 150]]),
            (W @ vectors, dense @ vectors),
            (W.rmatvec(vectors[:, 0]), dense.T @ vectors[:, 0]),
            (W.to_dask(), dense),
            (W.to_zarr(tmp_path / f"{turn}.zarr").to_dask(), dense),
        ]:
            np.testing.assert_allclose(got, want, rtol=1e-12)
        with pytest.raises(dk.InputError, match="not symmetric: row"):
            W.eigh(2)  # The second turn reads the copy, if this has made one.


@pytest.mark.parametrize(
    ("container", "where"),
    [(name, None) for name in ("h5py in chunks", "xarray file", "zarr", "csr")]
    + [(name, "client") for name in ("h5py in chunks", "ragged dask", "csr")],
)
def test_the_same_approximation(request, tmp_path, small_cells, similarities, container, where):
    want = dk.approximate(dk.StoredMatrix(similarities), 12)
    if where:
        request.getfixturevalue(where)
    W = dk.StoredMatrix(held_in(container, similarities, tmp_path))
    A = pickle.loads(pickle.dumps(dk.approximate(W, 12)))
    assert A.indices.tolist() == want.indices.tolist()
    np.testing.assert_allclose(A @ np.ones(300), want @ np.ones(300))


def test_a_sparse_matrix_is_never_made_dense(rng):
    n = 100_000
    edges = sparse.coo_array((rng.random(n), rng.integers(n, size=(2, n))), (n, n))
    graph = sparse.block_diag([np.full((20, 20), 2.0), edges + edges.T])
    values, vectors = dk.StoredMatrix(graph).eigh(1)
    assert values == pytest.approx([40], rel=1e-4) and vectors[:20].min() > 0.22


def test_an_hdf5_file_that_changes_is_refused(tmp_path):
    with h5py.File(tmp_path / "W.h5", "w") as file:
        dataset = file.create_dataset("W", data=np.eye(3))
        W = dk.StoredMatrix(dataset)
        assert W.diagonal().compute().tolist() == [1, 1, 1]
        dataset[0, 0] = 5
    with pytest.raises(dk.StoreError, match="W.h5"):
        W.column_norms().compute()


def counted(array, folder):
    zarr.create_array(folder / "W.zarr", data=array, chunks=(75, 75))
    source = zarr.open_array(CountingStore(LocalStore(folder / "W.zarr", read_only=True)), mode="r")
    W = dk.StoredMatrix(source)
    CountingStore.reads.clear()
    return W, lambda: max(Counter(key for key, _ in CountingStore.reads).values())


def test_a_store_of_thick_chunks_is_read_once(tmp_path, small_cells, similarities):
    W, most_reads = counted(similarities, tmp_path)
    dk.approximate(W, tol=0.05).factor.compute()
    W.eigh(2)
    assert most_reads() == 1


@pytest.mark.parametrize("memory", [True, False])
def test_without_room_on_the_disk(monkeypatch, tmp_path, small_cells, similarities, memory):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1.9 * 8 * 300**2))
    monkeypatch.setattr(grid_copies, "_HELD_BYTES", 1 << 20 if memory else 0)
    W, most_reads = counted(similarities, tmp_path)
    want = dk.approximate(dk.StoredMatrix(similarities), 12)
    assert dk.approximate(W, 12).indices.tolist() == want.indices.tolist()
    assert (most_reads() == 1) == memory


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="lists the open files")
def test_the_copy_has_no_name_and_goes_with_the_matrix(tmp_path, small_cells, similarities):
    def copies():
        links = (os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd"))
        return [link for link in links if link.startswith(str(tmp_path))]

    with dask.config.set({"temporary-directory": str(tmp_path)}):
        W = dk.StoredMatrix(da.from_array(similarities, 100))
        W.eigh(2)
    assert len(copies()) == 1 and not list(tmp_path.iterdir())
    del W
    gc.collect()
    assert not copies()


def noted(folder, chunk, block_id=None):
    with (folder / "computed").open("a") as file:
        file.write(f"{block_id}\n")
    return chunk


@pytest.mark.parametrize("where", ["small_cells", "client"])
def test_a_dask_matrix_is_computed_once(request, tmp_path, similarities, where):
    request.getfixturevalue(where)
    array = da.from_array(similarities, (75, 150))
    W = dk.StoredMatrix(da.map_blocks(noted, tmp_path, array, meta=np.empty((0, 0))))
    A = dk.approximate(W, 12, method="kbla")
    assert A.error() < 1 and np.asarray(W.eigh(2)[1]).shape == (300, 2)
    assert len((tmp_path / "computed").read_text().splitlines()) == 8


@pytest.mark.parametrize("container", ["zarr", "ragged dask", "h5py", "csr"])
def test_nan_is_refused_with_its_place(tmp_path, small_cells, similarities, container):
    matrix = similarities.copy()
    matrix[290, 295] = np.nan
    with pytest.raises(dk.InputError, match="NaN at row 290, column 295"):
        dk.StoredMatrix(held_in(container, matrix, tmp_path)).eigh(2)


@pytest.mark.parametrize(("dtype", "step"), [("u1", 1), ("f2", 1 / 16)])
def test_mirror_images_may_differ_by_their_rounding(similarities, dtype, step):
    matrix = similarities + step * np.triu(similarities > 64, 1)
    assert dk.approximate(dk.StoredMatrix(matrix.astype(dtype)), rank=3).rank == 3
    with pytest.raises(dk.InputError, match="not symmetric"):
        dk.approximate(dk.StoredMatrix(np.triu(similarities > 64).astype(dtype)), rank=3)
