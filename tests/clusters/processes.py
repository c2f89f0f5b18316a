"""A scheduler and workers, started from the command line as a user would, all on loopback."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from distributed import Client

from tests.s3 import HOST, free_ports

ON_LOOPBACK = ["--host", HOST, "--dashboard-address", f"{HOST}:0", "--no-dashboard"]
PATIENCE = 180


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def private_mounts(script):
    """A prefix that runs a command after a script whose mounts only that command sees."""
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{script} && exec "$@"', "sh"]


def can_mount(folder):
    with suppress(FileNotFoundError):
        command = [*private_mounts(f"mount -t tmpfs none '{folder}'"), "true"]
        return not subprocess.run(command, capture_output=True).returncode
    return False


class Deployment:
    """Each process works in a folder of its own, and all write to one `log`."""

    def __init__(self, folder, protocol="tcp", environment=None):
        self.folder, self.processes = Path(folder), []
        self.environment = {"AWS_EC2_METADATA_DISABLED": "true", **(environment or {})}
        (port,) = free_ports(1)
        self.address = f"{protocol}://{HOST}:{port}"
        self._start(["scheduler", "--port", str(port), "--protocol", protocol])

    def _start(self, arguments, prefix=(), environment=None):
        home = self.folder / f"process{len(self.processes)}"
        home.mkdir(parents=True)
        own = {"DASK_TEMPORARY_DIRECTORY": str(home), **(environment or {})}
        with (self.folder / "log").open("ab") as log:
            process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "dask", *arguments, *ON_LOOPBACK],
                cwd=home,
                env=os.environ | self.environment | own,
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process

    def add_worker(self, *options, memory="4GB", **settings):
        """One thread. Unless told --no-nanny, it is started again if it dies."""
        sizes = ["--nthreads", "1", "--memory-limit", memory]
        return self._start(["worker", self.address, *sizes, *options], **settings)

    def connect(self, workers=0, **options):
        client = Client(self.address, timeout=PATIENCE, **options)
        wait_until(lambda: len(client.nthreads()) >= workers)
        return client

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def family(self):
        roots = [psutil.Process(each.pid) for each in self.processes if each.poll() is None]
        return [each for root in roots for each in (root, *root.children(recursive=True))]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self.processes:
            process.wait()
