"""What surrounds a command's work: the cluster, the progress bars and the report."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from tempfile import TemporaryDirectory

from dkernel.cli.dry_run import describe_plan
from dkernel.cli.options import Job
from dkernel.cli.report import Report, escape_controls
from dkernel.engine.progress import progress
from dkernel.engine.rehearsal import rehearse
from dkernel.engine.threads import thread_count
from dkernel.errors import InputError

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10


def threads_a_worker(job: Job) -> int:
    return max(1, thread_count() // (job.workers or 1))


@contextmanager
def _local_workers(job: Job) -> Iterator[None]:
    """Whoever reaches a scheduler can run code on it, so every port is on loopback."""
    from distributed import Client, LocalCluster

    watched = sys.stderr.isatty() and find_spec("bokeh") is not None
    with (
        TemporaryDirectory(prefix="dkernel-", ignore_cleanup_errors=True) as scratch,
        LocalCluster(
            local_directory=scratch,
            n_workers=job.workers,
            threads_per_worker=threads_a_worker(job),
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": watched, "local_directory": scratch},
            silence_logs=logging.CRITICAL,  # A task's error is reported once, by the command.
        ) as cluster,
        Client(cluster),
    ):
        if watched:
            print(f"Dashboard: {cluster.dashboard_link}", file=sys.stderr)
        yield


@contextmanager
def _remote_workers(address: str) -> Iterator[None]:
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot use the scheduler at {address} ({str(error).rstrip('.')}). Check that it is "
            "running, and --scheduler or DASK_SCHEDULER_ADDRESS, such as tcp://host:8786."
        ) from None
    with client:
        if not client.nthreads():
            print(f"Waiting for workers to join {escape_controls(address)}.", file=sys.stderr)
        yield


@contextmanager
def command_session(job: Job, out: str | None = None) -> Iterator[Report]:
    """The report is printed if the block ends well: to standard error if `out` is "-"."""
    if job.workers and job.scheduler:
        raise InputError("--workers starts a cluster and --scheduler joins one. Give only one.")
    report = Report()
    if job.dry_run:
        with rehearse() as plan, warnings.catch_warnings(action="ignore"):
            yield report
        report.rewind()
        describe_plan(report, plan, threads_a_worker(job))
        return report.show(sys.stdout, job.as_json)
    with ExitStack() as stack:
        if job.workers:
            stack.enter_context(_local_workers(job))
        elif address := job.scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS"):
            stack.enter_context(_remote_workers(address))
        if sys.stderr.isatty() and not (out == "-" and sys.stdout.isatty()):
            stack.enter_context(progress())
        yield report
    report.show(sys.stderr if out == "-" else sys.stdout, job.as_json)
