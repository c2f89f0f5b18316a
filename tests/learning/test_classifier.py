"""The kernel classifier, against known probabilities and scikit-learn's ridge classifier."""

import dask.array as da
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import RidgeClassifier

import dkernel as dk


def classes(rng, n, count):
    x = rng.normal(size=(n, 3))
    truth = softmax(2 * np.column_stack([x[:, 0], np.sin(2 * x[:, 1]), -x[:, 0]])[:, :count], 1)
    codes = (rng.random((n, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    return x * (1, 1e4, 1e-3), np.array(["a", "b", "c"])[codes], truth


@pytest.mark.parametrize("count", [2, 3])
def test_probabilities_are_near_the_true_ones(rng, count):
    x, y, truth = classes(rng, 2000, count)
    model = dk.KernelRidgeClassifier().fit(x[:700], y[:700])
    found = model.predict_proba(x[700:])
    assert np.abs(found - truth[700:]).mean() < 0.06
    np.testing.assert_allclose(found.sum(axis=1), 1)
    np.testing.assert_array_equal(model.classes_[found.argmax(axis=1)], model.predict(x[700:]))
    assert model.validation_error_ == pytest.approx(1 - model.score(x[700:], y[700:]), abs=0.05)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("precomputed", [False, True])
def test_a_linear_kernel_gives_scikit_learns_scores(rng, count, precomputed):
    x, y, weights = rng.normal(size=(90, 4)), rng.integers(count, size=90), rng.random(90)
    given = x @ x.T if precomputed else x
    ours = dk.KernelRidgeClassifier(2, kernel="precomputed" if precomputed else "linear")
    theirs = RidgeClassifier(2).fit(x, y, weights).decision_function(x)
    np.testing.assert_allclose(ours.fit(given, y, weights).decision_function(given), theirs)


def test_stores_give_the_same_probabilities_lazily(rng, put):
    x, y, _ = classes(rng, 200, 3)
    codes = np.unique(y, return_inverse=True)[1]
    found = dk.KernelRidgeClassifier().fit(put(x, "zarr"), put(codes, "zarr"))
    lazy = found.predict_proba(put(x, "zarr"))
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy, dk.KernelRidgeClassifier().fit(x, y).predict_proba(x))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", ["aaaaaaaaaa", "aaaaabbbbc", "aaaaaaaaab"])
def test_ten_rows_with_one_class_or_a_class_of_one_row(rng, labels):
    y = np.array(list(labels))
    x = rng.normal(size=(10, 2)) + 9 * np.unique(y, return_inverse=True)[1][:, None]
    model = dk.KernelRidgeClassifier().fit(x, y)
    assert model.score(x, y) >= 0.9
    assert (model.predict_proba(x) > 1e-9).all()


def test_a_quantity_is_not_taken_for_classes(rng):
    with pytest.raises(dk.InputError, match="regression"):
        dk.KernelRidgeClassifier().fit(rng.normal(size=(1200, 2)), np.arange(1200))
