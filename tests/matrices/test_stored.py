import dask.array as da
import numpy as np
import pytest
import zarr

import dkernel as dk
from dkernel.engine import grids, write
from tests import reference


@pytest.fixture
def small_cells(monkeypatch, small_plans):
    for module in (grids, write):
        monkeypatch.setattr(module, "SIDE", 128)


def held_in(container, dense, points, folder):
    if container == "own":
        return dk.KernelMatrix(points, gamma=1).to_zarr(folder / "W.zarr")
    if container == "npy":
        np.save(folder / "W.npy", dense)
        return dk.StoredMatrix(folder / "W.npy")
    kind, chunks = container
    if kind == "zarr":
        dense = zarr.create_array(folder / "W.zarr", data=dense, chunks=chunks)
    return dk.StoredMatrix(da.from_array(dense, chunks) if kind == "dask" else dense)


CONTAINERS = ["own", "npy", ("numpy", None)] + [
    (kind, chunks)
    for kind in ("zarr", "dask")
    for chunks in [(70, 70), (30, 400), (400, 50), (90, 140)]
]


@pytest.mark.parametrize(
    ("container", "where"),
    [(each, "small_plans") for each in CONTAINERS]
    + [(each, "client") for each in ["own", ("numpy", None), ("dask", (70, 70))]],
    ids=str,
)
def test_matches_the_dense_matrix(request, rng, tmp_path, small_cells, container, where):
    request.getfixturevalue(where)
    points, vectors = rng.random((400, 3)), rng.random((400, 2))
    dense = reference.kernel(points)
    matrix = held_in(container, dense, points, tmp_path)
    for got, want in [
        (matrix.column_norms(), np.linalg.norm(dense, axis=0)),
        (matrix.diagonal(), dense.diagonal()),
        (matrix.columns([399, 2, 2, 150]), dense[:, [399, 2, 2, 150]]),
        (matrix @ vectors, dense @ vectors),
        (matrix.to_dask(), dense),
        (matrix.to_zarr(tmp_path / "copy.zarr").to_dask(), dense),
    ]:
        assert isinstance(got, da.Array) or container == ("numpy", None)
        np.testing.assert_allclose(got, want, rtol=1e-12)


def test_a_store_remembers_its_gamma(rng, tmp_path):
    dk.KernelMatrix(rng.random((9, 2)), gamma=0.25).to_zarr(tmp_path / "W.zarr")
    assert dk.StoredMatrix(tmp_path / "W.zarr").gamma == 0.25


def test_a_store_rewritten_at_the_same_path_gives_the_new_contents(rng, tmp_path):
    points = rng.random((50, 2))
    for gamma in (1, 2):
        dk.KernelMatrix(points, gamma=gamma).to_zarr(tmp_path / "W.zarr", overwrite=True)
        got = dk.StoredMatrix(tmp_path / "W.zarr").to_dask()
        np.testing.assert_allclose(got, reference.kernel(points, gamma=gamma), rtol=1e-12)


def test_not_square():
    with pytest.raises(dk.InputError, match="not square"):
        dk.StoredMatrix(np.ones((3, 2)))


@pytest.mark.parametrize("container", ["numpy", "zarr", "dask"])
def test_nan_is_reported_with_its_place(put, small_cells, container):
    dense = np.eye(300)
    dense[290, 295] = np.nan
    with pytest.raises(dk.InputError, match="NaN at row 290, column 295"):
        np.asarray(dk.StoredMatrix(put(dense, container)).column_norms())
