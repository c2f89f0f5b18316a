import os
import signal
from functools import partial

import dask
import numpy as np
import pytest
from dask.utils import key_split

import dkernel as dk
from tests.clusters import trials
from tests.clusters.processes import wait_until


def on_threads(job, *arguments):
    with dask.config.set(scheduler="threads"):
        return job(*arguments)


def tasks_run(client):
    counts = client.run_on_scheduler(
        lambda dask_scheduler: {
            name: prefix.state_counts["memory"]
            for name, prefix in dask_scheduler.task_prefixes.items()
        }
    )
    return counts


@pytest.mark.parametrize(
    ("name", "container"), [("approximation", "dask"), ("neighbors", "numpy"), ("density", "zarr")]
)
def test_a_worker_killed_at_a_random_moment(name, container, remote, points, queries, put, rng):
    expected = on_threads(trials.JOBS[name], points, queries)
    job, killed, span = partial(trials.JOBS[name], put(points, container), queries), False, 0.6
    while not killed:  # The job may end first.
        answer, killed = trials.with_a_worker_killed(remote, job, rng.uniform(0, span := span / 2))
        assert trials.same_answer(answer, expected)


def test_losing_every_worker_loses_nothing(remote, points, queries, put):
    """Not an index made from scattered rows, a lazy result, or rows that are being scattered."""
    expected = on_threads(trials.neighbors, points, queries)
    model = dk.NearestNeighbors(n_neighbors=5).fit(points)
    model.kneighbors(queries)
    lazy = model.kneighbors(put(queries, "zarr"))
    scatter, victims = remote.scatter, list(remote.run(os.getpid).values())

    def scatter_to_the_dying(data):
        while victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return scatter(data)

    remote.scatter = scatter_to_the_dying
    assert trials.same_answer(model.kneighbors(queries)[::-1], expected)
    assert not victims
    assert trials.same_answer(dask.compute(*lazy)[::-1], expected)


@pytest.mark.parametrize("container", ["numpy", "dask"])
def test_results_outlive_their_client(container, connect, many_tasks, points, queries, put):
    expected = trials.neighbors(points, queries)
    with connect():
        model = dk.NearestNeighbors(n_neighbors=5).fit(put(points, container))
        lazy = model.kneighbors(put(queries, "dask"))
    for place in (connect, partial(dask.config.set, scheduler="threads")):
        with place():
            assert trials.same_answer(dask.compute(*lazy)[::-1], expected)
            assert trials.same_answer(model.kneighbors(queries)[::-1], expected)


def test_a_lazy_result_uses_what_the_workers_hold(remote, points, put, deployment):
    matrix = dk.KernelMatrix(put(points, "dask"), gamma=1)
    norms = matrix.column_norms()
    first, before = norms.compute(), tasks_run(remote)["keep-input"]
    assert np.array_equal(norms.compute(), first)
    matrix.diagonal().compute()
    assert tasks_run(remote)["keep-input"] == before
    assert "different `run_spec`" not in deployment.log


def test_workers_let_go_of_what_is_no_longer_used(remote, points, queries, put):
    trials.neighbors(put(points, "dask"), queries)
    wait_until(
        lambda: not remote.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    )


def test_tasks_are_named_for_their_work(remote, points, put, tmp_path):
    path, names, get = put(points, "zarr"), set(), remote.get

    def noting(graph, *arguments, **options):
        names.update(map(key_split, graph))
        return get(graph, *arguments, **options)

    noting.__self__, remote.get = remote, noting
    model = dk.NearestNeighbors().fit(path)
    dk.to_zarr(model.kneighbors(path)[0], tmp_path / "distances.zarr")
    features = dk.approximate(dk.KernelMatrix(path), n_columns=20).factor
    names.update(map(key_split, dask.optimize(features)[0].dask))
    assert {"neighbors", "write-neighbors", "fingerprint", "gather-rows", "factor"} <= names
    assert all(name.replace("-", "").isalpha() and len(name) < 30 for name in names), names


@pytest.mark.parametrize("scheduler", ["threads", None])
def test_progress_counts_every_task(scheduler, remote, points, queries, put, monkeypatch):
    from rich.progress import Progress

    bars, remove = [], Progress.remove_task

    def noting(display, task):
        bars.extend(each for each in display.tasks if each.id == task)
        remove(display, task)

    monkeypatch.setattr(Progress, "remove_task", noting)
    with dask.config.set(scheduler=scheduler), dk.progress():
        trials.density(put(points, "zarr"), queries)
    assert "density" in [bar.description for bar in bars]
    assert all(bar.completed == bar.total > 0 for bar in bars)
