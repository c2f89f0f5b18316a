"""The triangles' arithmetic, against whole matrices."""

import numpy as np
import pytest

from dkernel.linalg import symmetric


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_gram_matrix_survives_packing(rng, dtype):
    rows = rng.integers(-5, 5, (90, 7)).astype(dtype)
    total = symmetric.add_gram(symmetric.add_gram(None, rows[:1]), np.asfortranarray(rows[1:]))
    np.testing.assert_array_equal(
        symmetric.unpacked(symmetric.packed(total), 7), np.tril(rows.T @ rows)
    )


@pytest.mark.parametrize("size, lead", [(5, 0), (300, 18), (600, 300)])
def test_a_congruence_across_bands(rng, size, lead):
    lower, whole = np.tril(rng.normal(size=(size, size))), np.eye(size)
    whole[lead:, lead:] = np.triu(rng.normal(size=(size - lead,) * 2))
    expected = whole.T @ (lower + np.tril(lower, -1).T) @ whole
    symmetric.congruence(lower, whole[lead:, lead:])
    np.testing.assert_allclose(np.tril(lower), np.tril(expected), atol=1e-9)
