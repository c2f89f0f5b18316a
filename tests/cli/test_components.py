"""`components`, and `cluster` of a matrix."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

X, GROUPS = make_blobs(45, centers=[[0, 0], [9, 0], [0, 7]], random_state=0)
NAMES = [f"${number}^$" for number in range(len(X))]


@pytest.fixture
def squares(facts):
    for name, matrix in {"far": cdist(X, X), "near": np.exp(-cdist(X, X))}.items():
        pd.DataFrame(matrix, NAMES, NAMES).to_csv(f"{name}.csv")


def test_components_of_points(facts, tmp_path):
    report = facts("components sample:iris --kernel linear -k 3 --out found.csv --plot found.svg")
    found, expected = pd.read_csv("found.csv"), PCA(3).fit_transform(load_iris().data)
    assert list(found) == ["row", "component_1", "component_2", "component_3", "label"]
    np.testing.assert_allclose(abs(found.iloc[:, 1:4]), abs(expected), atol=1e-8)
    np.testing.assert_allclose(report["eigenvalues"], (expected**2).sum(axis=0))
    assert "component 2" in (tmp_path / "found.svg").read_text()


def test_distances_are_scaled_and_keep_their_names(facts, squares, tmp_path):
    report = facts("components far.csv --out found.csv --plot found.svg")
    found = pd.read_csv("found.csv")
    assert report["method"] == "classical scaling" and found["id"].tolist() == NAMES
    coordinates = found[["component_1", "component_2"]]
    np.testing.assert_allclose(cdist(coordinates, coordinates), cdist(X, X), atol=1e-8)
    assert NAMES[7] in (tmp_path / "found.svg").read_text()
    assert facts("components near.csv --precomputed -k 1 --plot one.png")["method"] == "kernel PCA"


@pytest.mark.parametrize("name", ["far", "near"])
def test_a_matrix_is_clustered(facts, squares, name):
    facts(f"cluster {name}.csv --precomputed --clusters 3 --out found.csv --plot found.png")
    found = pd.read_csv("found.csv")
    assert found["id"].tolist() == NAMES and adjusted_rand_score(GROUPS, found["cluster"]) == 1


@pytest.mark.parametrize(
    "command, message",
    [
        ("components near.csv --distances", "diagonal is not zero"),
        ("components far.csv --gamma 1", "already a similarity matrix"),
        ("cluster near.csv --clusters 2 --metric cosine", "already a similarity matrix"),
        ("cluster sample:iris --clusters 2 --neighbors 5 --gamma 1", "only one"),
    ],
)
def test_refusals(run, squares, command, message):
    outcome = run(command)
    assert outcome.status == 2 and message in outcome.err
