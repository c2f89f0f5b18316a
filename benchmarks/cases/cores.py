"""The speed-up on many cores, simulated: memory bandwidth and the GIL are left out.

A call runs one task at a time under a scheduler that records each task's CPU time. The tasks are
then laid out on ideal cores. CPU time outside tasks counts as serial.
"""

import gc
import heapq
import time
from unittest import mock

import dask
import numpy as np
from dask.core import get_dependencies
from dask.local import get_sync

import dkernel as dk
from benchmarks.harness import Figure, case, normal


def makespan(times, needs, cores):
    """Of list scheduling: the earliest ready task goes to the first free core, longest first."""
    free, ends, waiting = [0.0] * cores, {}, set(times)
    while waiting:
        ready = {
            key: max((ends[each] for each in needs[key]), default=0.0)
            for key in waiting
            if needs[key] <= ends.keys()
        }
        for key in sorted(ready, key=lambda key: (ready[key], -times[key])):
            ends[key] = max(heapq.heappop(free), ready[key]) + times[key]
            heapq.heappush(free, ends[key])
        waiting -= ready.keys()
    return max(ends.values(), default=0.0)


def speed_up(call, cores):
    """The predicted speed-up, and the call's CPU seconds."""
    runs = []

    def get(graph, keys, **options):
        graph, times = dict(getattr(graph, "__dask_graph__", lambda: graph)()), {}

        def before(key, *_):
            times[key] = time.process_time()

        def after(key, *_):
            times[key] = time.process_time() - times[key]

        results = get_sync(graph, keys, callbacks=[(None, None, before, after, None)])
        runs.append((times, graph))
        return results

    gc.collect()  # A full collection follows the imports, once, and takes a tenth of a second.
    with mock.patch("dask.threaded.get", get), dask.config.set(scheduler=get, num_workers=cores):
        start = time.process_time()
        call()
        total = time.process_time() - start
    saved = 0
    for times, graph in runs:
        needs = {key: get_dependencies(graph, key) & times.keys() for key in times}
        saved += sum(times.values()) - makespan(times, needs, cores)
    return total / (total - saved), total


def norms(points):
    return dk.KernelMatrix(points).column_norms()


def neighbors(points):
    return dk.NearestNeighbors(10).fit(points).kneighbors()


def density(points):
    return dk.KernelDensity(bandwidth="scott").fit(points).score_samples(points)


def default_density(points):
    return dk.KernelDensity().fit(points).score_samples(points)


def approximation(points):
    return dk.approximate(dk.KernelMatrix(points), 500).factor


def eigenpairs(points):
    """A minute's factor would not fit in memory."""
    return dk.approximate(dk.KernelMatrix(points), 1000).eigh(10)


def ridge(points):
    return dk.KernelRidge(1.0, gamma="median", n_columns=1000).fit(points, np.sin(points[:, 0]))


def components(points):
    return dk.KernelPCA(10, n_columns=1000).fit_transform(points)


#: For each job: its features, its rows for about 3 seconds and for a minute, and its first target.
JOBS = {
    "norms": (norms, 64, 90_000, 410_000, 13),
    "neighbors-3": (neighbors, 3, 3_000_000, 30_000_000, 13),
    "neighbors-64": (neighbors, 64, 125_000, 620_000, 13),
    "density-2": (density, 2, 1_600_000, 6_000_000, 13),
    "density-16": (density, 16, 110_000, 490_000, 13),
    "density-64": (density, 64, 72_000, 310_000, 13),
    "default-density-16": (default_density, 16, 110_000, 490_000, 13),
    "approximation": (approximation, 32, 1_600_000, 2_200_000, 11),
    "ridge": (ridge, 32, 450_000, 8_000_000, 11),
    "components": (components, 32, 450_000, 8_000_000, 11),
}


def measure(name, job, rows, features, cores, target):
    job(normal(20_000, features))
    points = normal(rows, features)
    ratio, seconds = max(
        speed_up(lambda: job(points), cores) for _ in range(1 if cores > 16 else 2)
    )
    work = f"{name}, {rows:,} × {features}: simulated speed-up on {cores} cores"
    return Figure(work, ratio, target, detail=f"{seconds:.3g} CPU seconds")


for name, (job, features, short, long, target) in JOBS.items():
    case(f"cores/16-{name}", job.__name__, job, short, features, 16, target)(measure)
    job = eigenpairs if job is approximation else job
    case(f"cores/64-{name}", job.__name__, job, long, features, 64, 40)(measure)
