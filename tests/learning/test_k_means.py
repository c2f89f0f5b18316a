import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from dkernel.learning import kmeans
from dkernel.learning.kmeans import k_means


def scatter(rows, centres):
    return ((rows[:, None] - centres) ** 2).sum(axis=2).min(axis=1).sum()


@pytest.mark.parametrize(("count", "noise"), [(1, 0.1), (3, 1.0), (12, 0.05), (12, 0.4)])
def test_the_clusters_are_as_tight_as_scikit_learns(rng, count, noise):
    labels = rng.choice(count, 1500, p=rng.dirichlet([2] * count))
    rows = normalize(np.eye(count + 1)[labels] + noise * rng.standard_normal((1500, count + 1)))
    theirs = KMeans(count, n_init=10, random_state=0).fit(rows).inertia_
    assert scatter(rows, k_means(rows, count, 10, 0)) < 1.01 * theirs


def test_a_centre_without_rows_is_moved_to_some():
    rows, centres = np.eye(3).repeat(5, axis=0), np.array([[1.0, 0, 0], [0, 1, 0], [-9, -9, -9]])
    assert kmeans.lloyd(rows, centres) == pytest.approx(0, abs=1e-12)
    assert scatter(rows, centres) == pytest.approx(0, abs=1e-12)


def test_more_centres_than_distinct_rows():
    rows = np.eye(2).repeat(5, axis=0)
    assert scatter(rows, k_means(rows, 4, 2, 0)) == 0
