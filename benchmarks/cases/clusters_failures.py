"""The long trials of killed workers, killed jobs, full disks and silent servers."""

import os
import shutil
import signal
import tempfile
from functools import partial

import numpy as np

from benchmarks.harness import Figure, case, normal

TIMES = 20


def _all_of(work, right, detail):
    return Figure(work, right, TIMES, f"of {TIMES}", detail=detail)


@case("clusters/killed-workers")
def killed_workers():
    import dask.array as da

    from tests.clusters import trials
    from tests.clusters.processes import Deployment

    rng, points, queries = np.random.default_rng(0), normal(150_000, 8), normal(8000, 8, seed=1)
    expected = {name: job(points, queries) for name, job in trials.JOBS.items()}
    with tempfile.TemporaryDirectory() as folder, Deployment(folder) as deployment:
        np.save(path := f"{folder}/X.npy", points)
        containers = points, da.from_array(points, chunks=(40_000, 8)), path
        for _ in range(2):
            deployment.add_worker()
        right = 0
        with deployment.connect(2) as client:
            for turn in range(TIMES):
                name = list(trials.JOBS)[turn % 3]
                job = partial(trials.JOBS[name], containers[turn // 3 % 3], queries)
                killed, span, same = False, 2.0, True
                while not killed:  # The job may end first.
                    delay, which = rng.uniform(0, span := span / 2), rng.integers(2)
                    answer, killed = trials.with_a_worker_killed(client, job, delay, which)
                    same &= trials.same_answer(answer, expected[name])
                right += same
    detail = "approximation, neighbours and density, from NumPy, dask and a path"
    return _all_of("The undisturbed answer, with a worker killed", right, detail)


@case("clusters/killed-writes")
def killed_writes():
    from tests.clusters import trials

    rng, right = np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as folder:
        np.save(points := f"{folder}/X.npy", normal(400_000, 2))
        for write in trials.WRITES:
            write(points, whole := f"{folder}/{write.__name__}")
            for _ in range(TIMES // len(trials.WRITES)):
                trials.killed_write_resumes(write, points, whole, f"{folder}/killed", rng)
                shutil.rmtree(f"{folder}/killed")
                right += 1
    detail = "unreadable in between, the same bytes, and no finished chunk written again"
    return _all_of("Killed writes that resume", right, detail)


@case("clusters/full-disk")
def full_disk():
    from tests.clusters import trials

    with tempfile.TemporaryDirectory() as folder:
        status = trials.on_a_small_disk(folder, rows=10_000)
    work = "A write that fills its disk, says so and resumes"
    return Figure(work, int(not status), 1, "of 1", detail="a 400 MB matrix on a 200 MB tmpfs")


@case("clusters/silent-server")
def silent_server():
    from tests.clusters import trials
    from tests.s3 import S3Server

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as folder:
        np.save(points := f"{folder}/X.npy", normal(6200, 2))
        server, figures = S3Server(shutil.which("weed"), folder), []
        try:
            server.start()
            freezing = (
                partial(server.process.send_signal, s) for s in (signal.SIGSTOP, signal.SIGCONT)
            )
            for how, ways in {"frozen": freezing, "killed": (server.stop, server.start)}.items():
                seconds = trials.interrupted_on_s3(trials.write_matrix, points, server, *ways)
                work = f"Time to an error, with the S3 server {how} during a write"
                figures.append(Figure(work, seconds, 70, "s", True, "the next run resumes"))
        finally:
            server.close()
    return figures
