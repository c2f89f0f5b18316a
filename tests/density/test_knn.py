import numpy as np
import pytest

import dkernel as dk
from tests import reference


@pytest.mark.parametrize("leave_out", [False, True])
@pytest.mark.parametrize("levels", [6, 20, 10**6])
def test_it_matches_the_definition_with_and_without_copies(rng, leave_out, levels):
    x = rng.integers(0, levels, (1600, 2)).astype(np.float32)
    queries = None if leave_out else np.vstack([x[:300], x[:50] + 0.25])
    logs = dk.KNeighborsDensity(3).fit(x).score_samples(queries)
    np.testing.assert_allclose(logs, reference.ball_density(x, queries, 3), 1e-6)


def test_k_is_the_root_of_the_row_count_and_never_above_it(rng):
    assert dk.KNeighborsDensity().fit(rng.random((400, 2))).n_neighbors_ == 20
    with pytest.raises(dk.InputError, match="n_neighbors is 5, but n_samples = 3"):
        dk.KNeighborsDensity(5).fit(np.eye(3))


@pytest.mark.parametrize(("features", "k"), [(1, 1), (2, 700), (5, 5), (5, 300), (13, 70)])
@pytest.mark.parametrize("container", ["numpy", "zarr"])
def test_any_k_over_many_blocks(rng, put, small_plans, container, features, k):
    x = rng.standard_t(2, (2200, features))
    x[:500] = x[:500].round()
    model = dk.KNeighborsDensity(k).fit(put(x, container))
    queries = np.vstack([x[::20], x[:20] * 1e6])
    np.testing.assert_allclose(model.score_samples(queries), reference.ball_density(x, queries, k))
