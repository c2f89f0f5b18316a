"""The same columns whatever holds the input and whoever runs the work, and few reads of a store."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from zarr.storage import LocalStore, WrapperStore

import dkernel as dk
from tests.lowrank import dense


def selections(W, methods=dense.METHODS):
    return [dk.approximate(W, 30, method=method).indices.tolist() for method in methods]


@pytest.fixture(scope="module")
def case():
    """Points with copies, whose probabilities tie, and their columns as selected in memory."""
    rng = np.random.default_rng(0)
    x = rng.standard_t(4, (1100, 2))[rng.integers(1100, size=1300)].astype(np.float32)
    return x, selections(dk.KernelMatrix(x, gamma=0.3))


@pytest.mark.parametrize("container", ["numpy", "dask", "zarr", "npy"])
def test_every_container(case, put, small_plans, container):
    assert selections(dk.KernelMatrix(put(case[0], container), gamma=0.3)) == case[1]


def test_one_thread(case, small_plans):
    with dask.config.set(scheduler="synchronous"):
        assert selections(dk.KernelMatrix(case[0], gamma=0.3)) == case[1]


def test_a_cluster(case, put, client, tmp_path):
    W = dk.KernelMatrix(put(case[0], "zarr"), gamma=0.3)
    assert selections(W) == case[1]
    stored = dk.KernelMatrix(case[0].astype(float), gamma=0.3).to_zarr(tmp_path / "W.zarr")
    assert selections(stored, ["adaptive"]) == case[1][:1]


@pytest.mark.parametrize("chunks", [None, (400, 400), (1300, 300), (250, 500)], ids=str)
def test_a_stored_matrix_in_any_chunks(case, chunks):
    matrix = dense.rbf(case[0].astype(float), 0.3)
    want = selections(dk.KernelMatrix(case[0].astype(float), gamma=0.3))
    assert selections(dk.StoredMatrix(da.from_array(matrix, chunks) if chunks else matrix)) == want


class CountingStore(WrapperStore):
    reads = []

    async def get(self, key, prototype, byte_range=None):
        found = await super().get(key, prototype, byte_range)
        if key.startswith("c"):
            self.reads.append((key, len(found)))
        return found


def counted(path):
    """A stored matrix whose scans are done, and the list of its reads from then on."""
    W = dk.StoredMatrix(zarr.open_array(CountingStore(LocalStore(path, read_only=True)), mode="r"))
    W.column_probabilities()
    W.diagonal()
    W.diagonal_rows()
    CountingStore.reads.clear()
    return W, CountingStore.reads


@pytest.mark.parametrize("method", ["ikbla", "kbla", "uniform", "diagonal", "ns", "rpcholesky"])
def test_only_the_chunks_of_the_selected_columns_are_read(rng, tmp_path, method):
    zarr.create_array(tmp_path, data=dense.rbf(rng.random((400, 3)), 4), chunks=(400, 8))
    W, reads = counted(tmp_path)
    A = dk.approximate(W, 6, rank=3, method=method)
    A.factor.compute()
    assert {key for key, _ in reads} == {f"c/0/{column // 8}" for column in A.indices}


def test_its_own_store_is_read_by_the_strip(rng, tmp_path):
    dk.KernelMatrix(rng.random((2000, 3))).to_zarr(tmp_path)
    W, reads = counted(tmp_path)
    A = dk.approximate(W, 5, method="ikbla")
    reads.clear()
    A.factor.compute()
    strips = len(set(A.indices // 16)) * 16 * 2000 * 8
    assert strips <= sum(size for _, size in reads) < 1.1 * strips
