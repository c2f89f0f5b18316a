"""All the rows at the k-th distance share what is left of the vote."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import dkernel as dk
from tests import reference


def shares(table, k, sample_weight):
    """Queries × rows: each row's part in each vote, by the definition."""
    last = np.sort(table, axis=1)[:, k - 1 : k]
    nearer, tied = table < last, table == last
    left = (k - nearer.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)
    parts = (nearer + tied * left) * sample_weight
    return parts / parts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("where", ["whole", "cells", "blocks", "sparse", "dot"])
@pytest.mark.parametrize(("levels", "k"), [(2, 5), (9, 1), (9, 7)])
def test_votes_and_means_follow_the_definition(request, rng, where, levels, k):
    if where != "whole":
        request.getfixturevalue("small_plans")
    metric = "dot" if where == "dot" else "sqeuclidean"
    x = rng.integers(0, levels, (1200, 3)).astype(float)
    x = np.hstack([x, np.zeros((1200, 11))]) if where in ("blocks", "dot") else x
    labels, targets, weights = rng.integers(0, 3, 1200), rng.random((1200, 2)), rng.random(1200)
    hold = csr_array if where == "sparse" else np.asarray
    for queries, weight in [(x[:40] + 0.5 * (x[40:80] > 0), None), (None, weights), (None, None)]:
        table = reference.distances(x if queries is None else queries, x, metric=metric)
        if queries is None:
            np.fill_diagonal(table, np.inf)
        parts = shares(table, k, 1 if weight is None else weight)
        voter = dk.KNeighborsClassifier(k, metric=metric).fit(hold(x), labels, weight)
        found = voter.predict_proba(queries)
        np.testing.assert_allclose(found, parts @ np.eye(3)[labels], atol=1e-12)
        np.testing.assert_array_equal(voter.predict(queries), found.argmax(axis=1))
        means = dk.KNeighborsRegressor(k, metric=metric).fit(hold(x), targets, weight)
        np.testing.assert_allclose(means.predict(queries), parts @ targets, atol=1e-12)


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_a_file_sorted_by_class_predicts_as_a_shuffled_one(rng, name, weights):
    x = rng.integers(0, 5, (900, 3))
    y = (x.sum(axis=1) + 3 * rng.standard_normal(900) > 7).astype(int)
    order = np.argsort(y, kind="stable")
    shuffled, by_class = (
        getattr(dk, name)("cv", weights=weights).fit(x[rows], y[rows]) for rows in (..., order)
    )
    np.testing.assert_allclose(by_class.cv_results_["score"], shuffled.cv_results_["score"])
    np.testing.assert_allclose(by_class.predict(x), shuffled.predict(x), atol=1e-12)
    loss = ((by_class.set_params(n_neighbors=9).predict() - y[order]) ** 2).mean()
    assert loss == pytest.approx(-by_class.cv_results_["score"][8])


def test_very_many_copies_are_summed_once(rng):
    x, y = np.zeros((300_000, 2)), np.arange(300_000) >= 100_000
    found = dk.KNeighborsClassifier().fit(x, y).predict_proba(rng.random((5000, 2)))
    np.testing.assert_allclose(found[:, 1], 2 / 3)


def test_a_survey_that_lists_one_answer_first():
    """Fair's survey has coded answers, so many ties, and lists those who had affairs first."""
    from statsmodels.datasets import fair

    table = fair.load_pandas().data
    x, y = table.drop(columns="affairs").to_numpy(), (table["affairs"] > 0).to_numpy()
    held = np.arange(len(y)) % 16 == 0
    found = dk.KNeighborsClassifier().fit(x[~held], y[~held]).predict_proba(x[held])[:, 1]
    parts = shares(reference.distances(x[held], x[~held]), 5, 1)
    np.testing.assert_allclose(found, parts @ y[~held], atol=1e-12)
    first_rows = y[~held][reference.neighbors(x[~held], x[held], 5)[1]].mean()
    assert abs(found.mean() - y.mean()) < 0.02 < first_rows - y.mean()
