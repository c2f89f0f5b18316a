"""The density command's bounds, globe, report and pictures."""

import numpy as np
import pandas as pd
import pytest

import dkernel as dk
from dkernel.cli import plots


@pytest.fixture
def figures(monkeypatch):
    drawn, save = [], plots.save
    monkeypatch.setattr(plots, "save", lambda *given: (drawn.append(given[1]), save(*given)))
    return drawn


def test_bounds_and_the_width_in_the_datas_units(facts, refused, tmp_path, rng):
    x = rng.exponential(1000, (300, 1))
    pd.DataFrame({"price": x[:, 0]}).to_csv(tmp_path / "x.csv", index=False)
    report = facts("density x.csv --bounds 0: --out scores.csv")
    model = dk.KernelDensity(bounds=(0, None)).fit(x)
    np.testing.assert_allclose(pd.read_csv("scores.csv")["log_density"], model.score_samples())
    assert report["deviations"] == pytest.approx(model.bandwidth_ * model.covariance_[0] ** 0.5)
    scaled, plain = (facts(f"density x.csv {each}") for each in ("--scale standard", ""))
    assert scaled["deviations"] == pytest.approx(plain["deviations"])
    assert "LOW:HIGH" in refused("density x.csv --bounds 0,1")
    assert "outside its bounds" in refused("density x.csv --bounds 0:1")
    assert "--scale" in refused("density x.csv --bounds 0: --scale minmax")


@pytest.mark.parametrize("options", ["--metric haversine", ""])
def test_places_in_degrees_are_drawn_with_longitude_across(facts, tmp_path, rng, figures, options):
    places = rng.normal((50, 10), (1, 4), (300, 2))
    pd.DataFrame(places, columns=["lat", "lon"]).to_csv(tmp_path / "x.csv", index=False)
    report = facts(f"density x.csv {options} --plot x.png")
    axes = figures[0].axes[0]
    assert axes.get_xlabel().startswith("lon") and 40 < axes.get_ylim()[0] < 50
    if options:
        model = dk.KernelDensity(metric="haversine").fit(np.radians(places))
        per_km2 = model.score_samples().mean() - 2 * np.log(6371.0088)
        assert report["mean_log_density"] == pytest.approx(per_km2)


def test_a_map_of_heavy_tails_is_not_blank(facts, tmp_path, rng, figures):
    np.save(tmp_path / "x.npy", rng.lognormal(0, 1.5, (2000, 2)))
    facts("density x.npy --plot x.png")
    mesh, dots = figures[0].axes[0].collections
    assert np.mean(mesh.norm(mesh.get_array()) > 0.15) > 0.15 and len(dots.get_offsets()) < 100
