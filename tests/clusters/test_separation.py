"""What passes between the client, the workers and the stores, and what must not."""

import copy
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.base import is_classifier

import dkernel as dk
from dkernel.engine import limits
from tests.clusters import trials
from tests.clusters.processes import Deployment
from tests.s3 import KEY, SECRET

QUERIES = "predict", "transform", "score_samples", "kneighbors"
ESTIMATORS = [
    name
    for name in dk.__all__
    if hasattr(getattr(dk, name), "fit") and set(QUERIES) & set(dir(getattr(dk, name)))
]


def in_bucket(s3, array, **layout):
    url = s3.url("X.zarr")
    zarr.create_array(url, data=array, storage_options=s3.options, **layout)
    return url


def test_workers_that_share_only_a_bucket(remote, deployment, points, queries, s3):
    url, options = in_bucket(s3, points, chunks=(1500, 4)), {"storage_options": s3.options}
    for job in trials.JOBS.values():
        with dask.config.set(scheduler="threads"):
            expected = job(points, queries)
        assert trials.same_answer(job(url, queries, **options), expected)
    low_rank = dk.approximate(dk.KernelMatrix(url, **options), n_columns=20)
    low_rank.to_zarr(target := s3.url(), **options)
    factor = dk.LowRank.from_zarr(target, **options).factor
    np.testing.assert_allclose(factor, low_rank.factor, atol=1e-10)

    s3.filesystem().pipe_file(f"{target}/factor/c/0/0", b"damaged")
    with pytest.raises(dk.StoreError, match="damaged") as caught:
        factor.compute()
    shown = remote.run_on_scheduler(
        lambda dask_scheduler: repr(
            [list(dask_scheduler.transition_log), dask_scheduler.get_events()]
        )
    )
    assert "Compute Failed" in deployment.log
    for text in (shown, deployment.log, str(caught.getrepr()), repr(dict(factor.dask))):
        assert KEY not in text and SECRET not in text


def test_a_path_that_the_workers_cannot_see(remote, deployment, points):
    if not (hidden := deployment.hidden):
        pytest.skip("mounting is not allowed")
    np.save(hidden / "X.npy", points)
    zarr.create_array(hidden / "X.zarr", data=points)
    for name in ("X.npy", "X.zarr"):
        with pytest.raises(dk.StoreError, match=f"cannot see .*{name}.*shared disk"):
            dk.KernelMatrix(hidden / name)
    with pytest.raises(dk.StoreError, match="cannot see .*W.zarr.*shared disk"):
        dk.KernelMatrix(points[:3000]).to_zarr(hidden / "W.zarr")
    assert not trials.chunk_files(hidden / "W.zarr")


def test_workers_without_dkernel_or_with_another(many_tasks, points, put, tmp_path):
    path = put(points, "npy")
    with Deployment(tmp_path / "cluster") as deployment, deployment.connect() as client:
        for code, message in [
            ("__version__ = '0.0.1'", "worker at .* has dkernel 0.0.1, and the client has"),
            ("raise ModuleNotFoundError('dkernel')", "worker at .* cannot import dkernel.*Install"),
        ]:
            (folder := tmp_path / str(len(code))).mkdir()
            (folder / "dkernel.py").write_text(code)
            worker = deployment.add_worker("--no-nanny", environment={"PYTHONPATH": str(folder)})
            with pytest.raises(dk.InputError, match=message):
                dk.KernelMatrix(path)
            worker.kill()
            trials.wait_until(lambda: not client.nthreads())


@pytest.mark.parametrize("container", ["npy", "dask"])
def test_the_input_does_not_pass_through_the_client(container, connect, put, rng, tmp_path):
    points = da.random.default_rng(0).random((1 << 18, 16), chunks=(1 << 16, 16))
    size, queries = points.nbytes, rng.random((20, 16))
    points = put(points.compute(), "npy") if container == "npy" else points

    def jobs():
        for job in trials.JOBS.values():
            job(points, queries)
        dk.to_zarr(dk.Nystroem(n_components=16).fit(queries).transform(points), tmp_path / "F")

    with connect():
        jobs()  # Imports read files too. And the second write has a whole store to verify.
        with trials.counting_input() as received:
            jobs()
    assert 0 < sum(received) < size / 4


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickle_holds_the_path_and_only_the_given_credentials(name, s3, rng, monkeypatch):
    monkeypatch.setattr(limits, "KEPT_BYTES", 1 << 10)
    points = rng.normal(size=(300, 2))
    model = getattr(dk, name)(storage_options=s3.options)
    model.set_params(
        **{key: 8 for key in model.get_params() if key in ("n_columns", "n_components")}
    )
    labels = (points[:, 0] > 0).astype(int if is_classifier(model) else float)
    model.fit(in_bucket(s3, points), in_bucket(s3, labels))
    method = next(m for m in QUERIES if hasattr(model, m))

    def answer(model):
        result = getattr(model, method)(points[:5] + 0.1)
        return result.toarray() if hasattr(result, "toarray") else result

    expected = answer(model)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        np.testing.assert_allclose(answer(twin), expected)
    kept = pickle.dumps(model.set_params(storage_options=None))
    assert KEY.encode() not in kept and SECRET.encode() not in kept
    assert sum(row.tobytes() in kept for row in points) <= 8


def test_a_pickled_approximation_takes_credentials_from_the_environment(s3, points, monkeypatch):
    url = in_bucket(s3, points).replace("://", f"://{KEY}:{SECRET.replace('+', '%2B')}@")
    matrix = dk.KernelMatrix(url, storage_options={"endpoint_url": s3.endpoint})
    low_rank = dk.approximate(matrix, n_columns=10, method="kbla")
    low_rank.estimate_error()
    kept = pickle.dumps(low_rank)
    assert KEY.encode() not in kept and b"dummy/secret" not in kept and len(kept) < 10_000
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    np.testing.assert_allclose(pickle.loads(kept).factor, low_rank.factor)


def test_a_pickle_outlives_the_cluster(connect, many_tasks, points, queries, put):
    with connect():
        model = dk.KNeighborsRegressor().fit(put(points, "dask"), put(points[:, 0], "dask"))
        expected, kept = model.predict(queries), pickle.dumps(model)
    np.testing.assert_allclose(pickle.loads(kept).predict(queries), expected)
