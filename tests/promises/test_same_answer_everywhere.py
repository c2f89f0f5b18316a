"""The container, the chunks, the scheduler and the number of workers change only the rounding."""

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client

from tests.promises.jobs import JOBS, answers


@pytest.mark.parametrize("name", JOBS)
def test_containers_and_schedulers(rng, put, small_plans, cluster, name):
    points = rng.standard_normal((2600, 3)) + 5 * (rng.random((2600, 1)) < 0.4)
    points[::50] = points[0]
    target = np.sin(points[:, 0])
    with dask.config.set(scheduler="sync"):
        want = answers(name, points, target)
    with dask.config.set(num_workers=5):
        runs = [answers(name, da.from_array(points, (333, 2)), da.from_array(target, 1000))]
    with Client(cluster):
        runs.append(answers(name, put(points, "zarr"), target))
    for run in runs:
        for got, expected in zip(run, want, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-9)
