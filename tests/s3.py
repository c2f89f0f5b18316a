"""The `s3` fixture: a real S3 server (SeaweedFS) on loopback, which tests may stop and restart."""

import json
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

HOST = "127.0.0.1"
KEY, SECRET = "dummy-access-key", "dummy/secret+key"
BUCKET = "dkernel"
PORTS = [
    f"{service}.port{protocol}"
    for service in ("master", "volume", "filer", "s3")
    for protocol in ("", ".grpc")
]


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


class S3Server:
    """`options` are its storage_options, and `url(name)` is a fresh place in its bucket.

    It is two processes. Only the one that speaks S3 is restarted, because the one that keeps the
    data takes no writes for its first 15 seconds.
    """

    def __init__(self, program, folder):
        self.program, self.folder = program, Path(folder)
        self.ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        self.endpoint = f"http://{HOST}:{self.ports['s3.port']}"
        self.options = {"key": KEY, "secret": SECRET, "endpoint_url": self.endpoint}
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "List", "Tagging", "Write"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        settings = {
            **{name: port for name, port in self.ports.items() if not name.startswith("s3")},
            "dir": folder,
            "ip": HOST,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "filer": "true",
            "filer.localSocket": self.folder / "filer.sock",
        }
        self.process, self.keeper = None, self.launch("server", settings)

    def launch(self, role, settings):
        flags = [f"-{name}={value}" for name, value in {**settings, "ip.bind": HOST}.items()]
        with (self.folder / "log").open("ab") as log:
            command = [self.program, role, *flags]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def url(self, name="store.zarr"):
        return f"s3://{BUCKET}/{uuid.uuid4().hex}/{name}"

    def filesystem(self):
        import s3fs

        return s3fs.S3FileSystem(**self.options, use_listings_cache=False)

    def start(self):
        """Start the server, with whatever it held before, and wait until it stores a file."""
        import botocore.config
        import botocore.exceptions
        import botocore.session

        if self.process is not None:
            return
        settings = {
            "filer": f"{HOST}:{self.ports['filer.port']}.{self.ports['filer.port.grpc']}",
            "port": self.ports["s3.port"],
            "port.grpc": self.ports["s3.port.grpc"],
            "port.iceberg": 0,
            "config": self.folder / "s3.json",
            "localSocket": self.folder / "s3.sock",
        }
        self.process = self.launch("s3", settings)
        client = botocore.session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=30),
        )
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline and self.process.poll() is self.keeper.poll() is None:
            try:
                if not client.list_buckets()["Buckets"]:
                    client.create_bucket(Bucket=BUCKET)
                for _ in range(2):  # The first is let through early.
                    client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(4096))
                return
            except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                time.sleep(0.1)
        self.stop()
        pytest.fail(f"The S3 server did not start:\n{(self.folder / 'log').read_text()[-2000:]}")

    def stop(self):
        """Kill the server, as a crash would."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def close(self):
        self.stop()
        self.keeper.kill()
        self.keeper.wait()
        for name, port in self.ports.items():  # No setting moves these sockets.
            Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


@pytest.fixture(scope="session")
def s3():
    program = shutil.which("weed")
    if program is None:
        pytest.skip("needs SeaweedFS: `weed` is not on PATH")
    # Not under pytest's own folder, whose path can be too long for a Unix socket.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with closing(S3Server(program, folder)) as server:
            server.start()
            yield server
