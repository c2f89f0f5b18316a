"""Window sums through the partition into cells, which `small_plans` brings on at 1,000 rows."""

import dask
import numpy as np
import pytest

import dkernel as dk
from dkernel.backend.windows import WindowBlock
from dkernel.density import kde
from dkernel.neighbors.routing import Router
from tests import reference

pytestmark = pytest.mark.usefixtures("small_plans")


@pytest.fixture
def plans(monkeypatch):
    made, plan = [], Router.plan
    monkeypatch.setattr(Router, "plan", lambda *a: made.append(1) or plan(*a))
    return made


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "box", "epanechnikov"])
def test_cells_leave_out_nothing_that_counts(rng, put, plans, kernel):
    x, weights = rng.random((1200, 2)) @ [[1, 0.5], [0, 2]] + 1e3, rng.random(1200) ** 9
    weights[x[:, 0] < 1000.3] = 0
    queries = np.vstack([x[:300] + 0.01, [[0, 1e6]]])
    bandwidth = {"gaussian": 0.02, "exponential": 0.004}.get(kernel, 0.15)
    model = dk.KernelDensity(kernel=kernel, bandwidth=bandwidth)
    model.fit(put(x, "npy"), sample_weight=weights)
    for asked in (queries, None):
        want = reference.parzen(x, asked, kernel, bandwidth, model.covariance_, weights)
        np.testing.assert_allclose(model.score_samples(asked), want, 1e-9, 1e-9)
    assert len(plans) == 2


@pytest.mark.parametrize("domain", [{"bounds": [(0, 1), (0, None)]}, {"metric": "haversine"}])
def test_bounds_and_the_sphere(rng, plans, monkeypatch, domain):
    x = rng.random((1200, 2))
    model = dk.KernelDensity(bandwidth=0.01, **domain).fit(x)
    routed = model.score_samples(x[:400] * 1.01)
    monkeypatch.setattr(kde, "is_large", lambda *_: False)
    np.testing.assert_allclose(routed, model.score_samples(x[:400] * 1.01), 1e-9, 1e-9)
    assert len(plans) == 1


def test_a_tolerance_holds_and_gives_one_answer_everywhere(request, rng, put, plans):
    x = rng.standard_normal((1500, 2))

    def logs(container, workers):
        with dask.config.set(num_workers=workers):
            model = dk.KernelDensity(bandwidth=0.08, rtol=0.01).fit(put(x, container))
            return np.asarray(model.score_samples(put(x[:400] + 0.1, container)))

    first = logs("numpy", 1)
    assert np.abs(first - reference.parzen(x, x[:400] + 0.1, bandwidth=0.08)).max() < 0.01
    np.testing.assert_allclose(logs("zarr", 7), first, 1e-13)
    request.getfixturevalue("client")
    np.testing.assert_allclose(logs("dask", 1), first, 1e-13)
    assert len(plans) == 3


def test_rows_are_prepared_a_few_times_whatever_their_number(rng, put, monkeypatch):
    prepared, build = [], WindowBlock.__init__
    monkeypatch.setattr(WindowBlock, "__init__", lambda *a: prepared.append(len(a[3])) or build(*a))
    model = dk.KernelDensity(kernel="tophat", bandwidth=0.01).fit(put(rng.random((9000, 2)), "npy"))
    logs = model.score_samples(None)
    assert not prepared
    logs.compute()
    assert 9000 <= sum(prepared) < 3 * 9000
