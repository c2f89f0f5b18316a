"""With the budgets scaled down, the memory that a job takes does not follow its input's size."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest

import dkernel as dk
from dkernel.engine import limits

FEATURES = 40
QUERIES = np.random.default_rng(1).standard_normal((20, FEATURES))

JOBS = {
    "factor": lambda points, out: dk.approximate(dk.KernelMatrix(points), 40).to_zarr(out, True),
    "neighbours": lambda points, out: dk.NearestNeighbors().fit(points).kneighbors(QUERIES),
    "density": lambda points, out: dk.KernelDensity(bandwidth=2).fit(points).score_samples(QUERIES),
    "components": lambda points, out: dk.KernelPCA(2, n_columns=30).fit(points),
}


@pytest.mark.parametrize(
    ("name", "container"), [(name, "npy") for name in JOBS] + [("factor", "dask")]
)
def test_peak_memory(monkeypatch, rng, put, tmp_path, name, container):
    for limit in ("BLOCK_VALUES", "PIECE_VALUES", "TASK_BYTES", "KEPT_BYTES"):
        monkeypatch.setattr(limits, limit, getattr(limits, limit) // 64)

    def peak(rows):
        points = da.random.default_rng(0).standard_normal((rows, FEATURES), chunks=(2000, -1))
        points = points if container == "dask" else put(points.compute(), container)
        tracemalloc.start()
        try:
            with dask.config.set(num_workers=2):
                JOBS[name](points, tmp_path / "out")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    JOBS[name](put(rng.standard_normal((9000, FEATURES)), container), tmp_path / "out")  # compiles
    short, long = peak(30_000), peak(120_000)
    assert long - short < 0.2 * (8 * 90_000 * FEATURES)


def test_a_result_that_cannot_fit_is_refused_with_its_size_and_a_remedy():
    model = dk.NearestNeighbors(500_000).fit(np.zeros((1_000_000, 1)))
    with pytest.raises(dk.InputError, match=r"8\.0 TB of memory.*to_zarr"):
        model.kneighbors()
