import uuid

import fsspec
import pytest

from dkernel.storage import connection
from tests.storage.places import Place
from tests.storage.servers import Folder, Proxy, serving


@pytest.fixture
def disk(tmp_path):
    return Place(str(tmp_path / "store.zarr"), None, fsspec.filesystem("file"))


@pytest.fixture
def bucket(s3):
    return Place(s3.url(), s3.options, s3.filesystem())


@pytest.fixture
def memory():
    return Place(f"memory://{uuid.uuid4().hex}/store.zarr", None, fsspec.filesystem("memory"))


@pytest.fixture(params=["disk", "bucket"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def web(tmp_path):
    """A web server of the test's folder."""
    with serving(Folder, str(tmp_path)) as server:
        yield server


@pytest.fixture
def proxy(s3):
    with serving(Proxy, s3.ports["s3.port"]) as server:
        yield server


@pytest.fixture
def proxied(bucket, proxy):
    """`bucket`, which dkernel reaches through `proxy`."""
    return Place(bucket.path, bucket.options | {"endpoint_url": proxy.url}, bucket.fs)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0.2)
