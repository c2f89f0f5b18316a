"""What a cluster costs and gains: speed, planning, memory, and data through the client."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import dkernel as dk
from benchmarks.harness import Figure, case, duration, normal, normal_store, timed

#: Rows, features and queries at which each job takes two threads 10 s or more.
SIZES = {
    "approximation": (1_500_000, 32, 1000),
    "ikbla": (140_000, 32, 1000),
    "neighbors": (1_000_000, 32, 45_000),
    "density": (600_000, 8, 80_000),
}
HUGE = 100_000_000


def _eigenvalues(points, queries):
    """Selection, which is mostly the client's work on a sample, and one pass over the factor."""
    low_rank = dk.approximate(dk.KernelMatrix(points), n_columns=500)
    return low_rank.indices, low_rank.eigh()[0]


def _largest_norms(points, queries):
    """A sweep of the whole matrix."""
    low_rank = dk.approximate(dk.KernelMatrix(points), n_columns=500, method="ikbla")
    return low_rank.indices, low_rank.weights


def scaling(name):
    import dask

    from tests.clusters import trials
    from tests.clusters.processes import Deployment

    job = (trials.JOBS | {"approximation": _eigenvalues, "ikbla": _largest_norms})[name]
    rows, features, count = SIZES[name]
    with tempfile.TemporaryDirectory() as folder:
        points, few = (normal_store(f"{folder}/{n}.zarr", n, features) for n in (rows, 30_000))
        queries, best, answers = normal(count, features, seed=1), {}, []
        for workers in (0, 1, 2):
            with ExitStack() as stack:
                if workers:
                    deployment = stack.enter_context(Deployment(f"{folder}/{workers}"))
                    for _ in range(workers):
                        deployment.add_worker()
                    stack.enter_context(deployment.connect(workers))
                else:
                    stack.enter_context(dask.config.set(scheduler="threads", num_workers=2))
                job(few, queries[:20_000])  # so that every process has imported and compiled
                runs = [timed(lambda: job(points, queries)) for _ in range(3)]
            best[workers] = min(seconds for seconds, _ in runs)
            answers += [answer for _, answer in runs]
    assert all(trials.same_answer(each, answers[0]) for each in answers), "the answers differ"
    work = f"{name}, {rows:,} × {features} from zarr"
    threads, one, two = best.values()
    return [
        Figure(
            f"Two one-thread workers against one: {work}",
            one / two,
            1.8,
            detail=f"{duration(two)}; one worker {duration(one)}",
        ),
        Figure(
            f"Time of two workers over two threads: {work}",
            two / threads,
            1.15,
            at_most=True,
            detail=f"{duration(two)}; threads {duration(threads)}",
        ),
    ]


for name in SIZES:
    case(f"clusters/scaling-{name}", name)(scaling)


@case("clusters/cost-model")
def cost_model():
    """One thread's time at one size, predicted from two smaller ones by t = a + b × rows."""
    import dask

    from tests.clusters import trials

    figures = []
    for name, job in (trials.JOBS | {"approximation": _eigenvalues}).items():
        features, seconds = SIZES[name][1], []
        queries = normal(8000, features, seed=1)
        with dask.config.set(scheduler="sync"):
            for rows in (25_000, 50_000, 100_000, 400_000):  # The first is to warm up.
                seconds.append(timed(partial(job, normal(rows, features), queries))[0])
        _, small, middle, large = seconds
        predicted = middle + 6 * (middle - small)
        work = f"Error of the cost model at 4 times the rows: {name}"
        detail = f"{duration(large)}, predicted {duration(predicted)}"
        figures.append(Figure(work, 100 * abs(predicted / large - 1), 50, "%", True, detail))
    return figures


@case("clusters/planning")
def planning():
    from tests.clusters import trials
    from tests.clusters.processes import Deployment

    figures = []
    with tempfile.TemporaryDirectory() as folder, Deployment(folder) as deployment:
        deployment.add_worker()
        with deployment.connect(1) as client:
            for container, features in [("zarr", 16), ("zarr", 256), ("dask", 16), ("dask", 48)]:
                points = trials.unwritten(f"{folder}/{features}.zarr", HUGE, features, container)
                plans = trials.plans(client, points, folder)
                work = f"Planning for 100 million × {features}, {container}"
                for at, what, target, unit in [(0, "", 5, "s"), (1, ": tasks at once", 1e5, "")]:
                    worst = max(plans, key=lambda name: plans[name][at])
                    detail = f"the most of {len(plans)} jobs: {worst}"
                    figures.append(
                        Figure(work + what, plans[worst][at], target, unit, True, detail)
                    )
    return figures


def _peak_memory():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


@case("clusters/small-workers-path", "path", ["approximation", "neighbors"])
@case("clusters/small-workers-dask-approximation", "dask array", ["approximation"])
@case("clusters/small-workers-dask-neighbors", "dask array", ["neighbors"])
def small_workers(container, jobs, rows=24_000_000, features=64):
    import os

    import dask.array as da
    import zarr

    from tests.clusters import trials
    from tests.clusters.processes import Deployment

    points = da.random.default_rng(0).random((rows, features), np.float32, chunks=("auto", -1))
    queries = normal(100, features)
    with tempfile.TemporaryDirectory() as folder, Deployment(folder) as deployment:
        if container == "path":
            shape = {"shape": points.shape, "chunks": (1 << 16, features), "dtype": points.dtype}
            array = zarr.create_array(path := f"{folder}/X.zarr", compressors=None, **shape)
            points.rechunk(array.chunks).store(array, lock=False)
            points = path
        for _ in range(2):
            deployment.add_worker(memory="1GB")
        with deployment.connect(2) as client:
            before = client.run(os.getpid)
            with trials.counting_input() as received:
                for name in jobs:
                    trials.JOBS[name](points, queries)
            restarts = deployment.log.count("Restarting worker")
            assert restarts or client.run(os.getpid) == before
            peak = max(client.run(_peak_memory).values())
    size = rows * features * 4
    work = f"{size / 1e9:.1f} GB as a {container}, on two 1 GB workers, {' and '.join(jobs)}"
    return [
        Figure(f"Restarts: {work}", restarts, 0, "", True, f"peak {peak:.2f} GB a worker"),
        Figure(
            f"Share of the input's size read by the client: {work}",
            100 * sum(received) / size,
            1,
            "%",
            True,
            f"{sum(received) / 1e6:.0f} MB, with the modules that it imported",
        ),
    ]
