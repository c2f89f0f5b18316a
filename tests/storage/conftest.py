import uuid

import fsspec
import pytest

from tests.storage.places import Place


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
