"""Killed jobs, rival jobs, full disks and stopped servers."""

import itertools
import json
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dkernel.errors import StoreError
from dkernel.storage import ArraySpec, open_store, open_writer
from dkernel.storage.claim import Lease
from tests.storage.places import matrix

# For each line "seed writes" that it reads, overwrites the store, or dies after so many chunks.
JOB = """
import json, os, signal, sys
import numpy as np
from dkernel import storage
from dkernel.errors import StoreError

path, options = sys.argv[1], json.loads(sys.argv[2])
spec = storage.ArraySpec((48, 8), "f8", (8, 8), 4)
for line in sys.stdin:
    seed, writes = map(int, line.split())
    try:
        writer = storage.open_writer(path, "test", spec, str(seed), overwrite=True,
                               storage_options=options)
        for count, index in enumerate(writer.missing()):
            if count == writes:
                os.kill(os.getpid(), signal.SIGKILL)
            writer.sink().write(index, np.full((8, 8), seed))
        writer.commit()
        print("done", flush=True)
    except StoreError:
        print("stopped", flush=True)
"""


def start(place):
    command = [sys.executable, "-c", JOB, place.path, json.dumps(place.options)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_killed_process_resumes(place):
    place.save(matrix(), "old")
    with start(place) as job:
        job.communicate("7 4\n")
    assert job.returncode == -signal.SIGKILL
    assert_array_equal(place.zarr()[:], matrix())
    values = np.full((48, 8), 7.0)
    writer = place.begin(values, "7", overwrite=True)
    assert len(writer.missing()) == 2
    place.fill(writer, values).commit()
    assert_array_equal(place.zarr()[:], values)
    assert len(place.files()) == 7


def test_racing_processes_never_publish_a_wrong_store(place):
    published = 0
    with start(place) as first, start(place) as second:
        for turn in range(60 if place.options is None else 4):
            # Every third turn the jobs have the same work.
            seeds = (2 * turn, 2 * turn + (turn % 3 > 0))
            for job, seed in zip((first, second), seeds, strict=True):
                print(seed, -1, file=job.stdin, flush=True)
            outcomes = [job.stdout.readline().strip() for job in (first, second)]
            assert set(outcomes) <= {"done", "stopped"}
            if "done" in outcomes:
                array = place.open()
                assert int(array.fingerprint) in seeds
                assert_array_equal(array.read(), np.full((48, 8), int(array.fingerprint)))
                assert_array_equal(place.zarr()[:], array.read())
                published += 1
    assert published


def interrupt(monkeypatch, step, action):
    """Run `action` once a job has passed its guard for the step-th time, just before it acts."""
    check, steps, fired = Lease.check, itertools.count(), []

    def delayed(lease):
        check(lease)
        if next(steps) == step:
            monkeypatch.undo()
            fired.append(action())

    monkeypatch.setattr(Lease, "check", delayed)
    return fired


def contents(seed):
    return {"a": matrix(seed, (9, 2))}


def assert_whole(place, allowed):
    store = open_store(place.path, place.options)
    assert int(store.fingerprint) in allowed
    assert_array_equal(store.arrays["a"].read(), contents(int(store.fingerprint))["a"])
    plain = place.zarr("a")
    assert_array_equal(plain[:], contents(int(plain.attrs["dkernel"]["fingerprint"]))["a"])


def test_a_kill_at_any_step_of_an_overwrite_leaves_the_old_store_or_the_new(place, monkeypatch):
    def die():
        raise KeyboardInterrupt

    place.save(contents(0), "0")
    for step in itertools.count():
        interrupt(monkeypatch, step, die)
        with suppress(KeyboardInterrupt):
            place.save(contents(step + 1), str(step + 1), overwrite=True)
            break
        assert_whole(place, {step, step + 1})
        place.save(contents(step + 1), str(step + 1), overwrite=True)
        assert_array_equal(place.zarr("a")[:], contents(step + 1)["a"])
        assert len(place.files()) == 4
    assert step >= 8


@pytest.mark.parametrize("rival_finishes", [True, False])
def test_a_job_overtaken_at_any_step_spoils_nothing(rival_finishes, place, monkeypatch):
    def overtake():
        values = contents(seed + 1)
        rival = place.fill(place.begin(values, str(seed + 1), overwrite=True), values)
        if rival_finishes:
            rival.commit()
        return rival

    place.save(contents(0), "0")
    for step in itertools.count():
        seed = 2 * step + 1
        rivals = interrupt(monkeypatch, step, overtake)
        with suppress(StoreError):
            place.save(contents(seed), str(seed), overwrite=True)
        if not rivals:
            break
        assert_whole(place, {seed - 1, seed, seed + 1})
        with suppress(StoreError):
            rivals[0].commit()
        assert_whole(place, {seed - 1, seed, seed + 1})
        place.save(contents(seed + 1), str(seed + 1), overwrite=True)
    assert step >= 8


def test_an_overtaken_job_is_told_so(place):
    first = place.fill(place.begin(matrix(1), "a"), matrix(1))
    second = place.begin(matrix(2), "b", overwrite=True)
    for action in (first.commit, lambda: first.sink().write((0, 0), matrix()[:8, :8])):
        with pytest.raises(StoreError, match="taken over"):
            action()
    place.fill(second, matrix(2)).commit()
    assert_array_equal(place.zarr()[:], matrix(2))


def test_two_jobs_with_the_same_work_both_succeed(place):
    first, second = place.begin(matrix(), "a"), place.begin(matrix(), "a")
    place.fill(first, matrix(), limit=3)
    place.fill(second, matrix()).commit()
    first.sink().write((0, 0), matrix()[:8, :8])
    first.commit()
    assert_array_equal(place.zarr()[:], matrix())
    assert len(place.files()) == 7


def test_a_disk_that_takes_no_more_is_a_clear_error_and_the_next_run_resumes(disk):
    resource = pytest.importorskip("resource")
    values, spec = np.arange(4000.0), ArraySpec((4000,), "f8", (2000,))
    sink = open_writer(disk.path, "test", spec, "a").sink()
    sink.write((0,), values[:2000])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(StoreError, match="Cannot write .*store.zarr.*free space"):
            sink.write((1,), values[2000:])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(disk.files()) == ["c/0", "dkernel.claim"]
    assert open_writer(disk.path, "test", spec, "a").missing() == {(1,)}


def test_a_stopped_server_is_a_clear_error_and_the_next_run_resumes(bucket, s3, impatient):
    writer = bucket.fill(bucket.begin(matrix(), "a"), matrix(), limit=4)
    s3.stop()
    try:
        with pytest.raises(StoreError, match="Cannot write s3://.*store.zarr.*run again"):
            writer.sink().write((2, 0), matrix()[16:, :8])
    finally:
        s3.start()
    writer = bucket.begin(matrix(), "a")
    assert writer.missing() == {(2, 0), (2, 1)}
    bucket.fill(writer, matrix()).commit()
    assert_array_equal(bucket.zarr()[:], matrix())
