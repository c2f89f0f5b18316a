"""`regress`, `classify --method kernel`, and the neighbours' choice of k and of scaling."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dkernel as dk
from dkernel.learning import learnt_kernel, learnt_ridge

FEATURES = ["size", "noise", "age"]


@pytest.fixture
def houses(run, rng):
    x = rng.normal(size=(360, 3))
    frame = pd.DataFrame(x * (1, 1000, 0.01), columns=FEATURES)
    frame["label"] = 1e6 + 3 * x[:, 0] + np.sin(x[:, 2]) + rng.normal(0, 0.1, 360)
    frame[:300].to_parquet("old.parquet")
    frame[300:].to_parquet("new.parquet")
    frame[300:][FEATURES].to_parquet("bare.parquet")
    return frame[:300], frame[300:]


def test_regress_writes_what_the_estimator_predicts(facts, houses, tmp_path):
    old, new = houses
    report = facts("regress old.parquet --queries new.parquet --std --out p.parquet --plot p.png")
    model = dk.KernelRidge().fit(old[FEATURES], old["label"])
    means, deviations = model.predict(new[FEATURES], return_std=True)
    found = pd.read_parquet("p.parquet")
    np.testing.assert_allclose(found[["prediction", "std"]].T, [means, deviations], atol=1e-6)
    assert report["rmse"] == pytest.approx(np.sqrt(np.mean((means - new["label"]) ** 2)))
    assert report["r2"] == pytest.approx(model.score(new[FEATURES], new["label"]))
    assert report["validated_error"] == pytest.approx(model.validation_error_)
    assert sorted(FEATURES, key=report["importances"].get) == ["noise", "age", "size"]
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("large", [False, True])
def test_without_queries_no_row_sees_its_own_label(facts, rng, run, monkeypatch, large):
    monkeypatch.setattr(learnt_kernel, "_BATCH", 64)
    monkeypatch.setattr(learnt_ridge, "_DENSE_ROWS", 100 if large else 1000)
    x = rng.normal(size=(400, 2))
    np.savez("set.npz", X=x, y=np.sin(5 * x[:, 0]) + rng.normal(0, 0.5, 400))
    report = facts("regress set.npz --out p.csv")
    found = pd.read_csv("p.csv")
    assert list(found) == ["row", "prediction", "label"]
    assert 0.47 < np.std(found["prediction"] - found["label"]) < 0.62
    assert report["rmse"] == pytest.approx(report["validated_error"], rel=0.15 if large else 1e-9)


def test_neighbours_choose_k_and_scaling_unless_told(facts, houses):
    old, new = houses
    line = "regress old.parquet --method neighbors"
    chosen = facts(f"{line} --queries bare.parquet --out p.parquet")
    theirs = make_pipeline(StandardScaler(), KNeighborsRegressor(chosen["k"]))
    expected = theirs.fit(old[FEATURES], old["label"]).predict(new[FEATURES])
    np.testing.assert_allclose(pd.read_parquet("p.parquet")["prediction"], expected, atol=1e-6)
    errors = {k: facts(f"{line} -k {k}")["rmse"] for k in {1, chosen["k"], 30}}
    assert min(errors, key=errors.get) == chosen["k"]
    plain = facts(f"{line} --scale none")
    assert "scaling" not in plain and plain["rmse"] > 2 * errors[chosen["k"]]


def test_classify_scales_only_where_that_helps(facts):
    assert facts("classify sample:wine")["accuracy"] > 0.97
    assert "scaling" not in facts("classify sample:iris")


def test_classify_with_the_kernel(facts, tmp_path):
    report = facts("classify sample:wine --method kernel --plot c.svg")
    assert report["accuracy"] == pytest.approx(1 - report["validated_error"])
    assert report["accuracy"] > 0.96 and len(report["length_scales"]) == 13
    assert (tmp_path / "c.svg").exists()


def test_prices_are_not_classes_unless_said_to_be(facts, refused, run, rng):
    np.savez("set.npz", X=rng.normal(size=(300, 2)), y=100 * rng.integers(5000, size=300))
    assert "dkernel regress" in refused("classify set.npz")
    assert len(facts("classify set.npz --many-classes")["classes"]) > 250


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("regress sample:iris", "dkernel classify"),
        ("classify old.parquet", "dkernel regress"),
        ("regress bare.parquet", "--label"),
        ("regress old.parquet -k 3", "--method neighbors"),
        ("regress old.parquet --method neighbors --std", "--std"),
        ("regress old.parquet --queries bare.parquet --plot p.png", "has no label"),
    ],
)
def test_what_cannot_be_done_is_refused_with_a_remedy(refused, houses, line, words):
    assert words in refused(line)
