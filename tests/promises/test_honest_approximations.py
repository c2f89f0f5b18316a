"""Every approximation can report its own error."""

import numpy as np
import pytest

import dkernel as dk
from dkernel.lowrank.methods import METHODS
from tests import reference


@pytest.mark.parametrize("method", METHODS)
def test_the_reported_error_is_the_true_one_also_after_saving(rng, tmp_path, method):
    points = rng.standard_normal((400, 4))
    result = dk.approximate(dk.KernelMatrix(points, gamma=0.2), 30, rank=12, method=method)
    dense = reference.kernel(points, gamma=0.2)
    true = np.linalg.norm(dense - result.factor @ result.factor.T) / np.linalg.norm(dense)
    result.to_zarr(tmp_path / "A.zarr")
    saved = dk.LowRank.from_zarr(tmp_path / "A.zarr").estimate_error()
    assert [result.error(), saved.value] == pytest.approx([true, true], rel=1e-9)
