"""Each name outside a library's public API that storage uses. An upgrade may take one away."""

import inspect

import pytest
from fsspec.asyn import AsyncFileSystem
from s3fs import S3FileSystem
from zarr.storage import MemoryStore, WrapperStore

from dkernel.storage.remote import coroutine_of


@pytest.mark.parametrize(
    ("system", "method"),
    [(S3FileSystem, "call_s3"), (AsyncFileSystem, "cat_file"), (AsyncFileSystem, "info")],
)
def test_fsspec_has_the_coroutines__call_s3__cat_file_and__info(system, method):
    assert inspect.iscoroutinefunction(coroutine_of(system, method))


def test_zarr_has_core_sync_sync():
    from zarr.core.sync import sync

    assert sync(MemoryStore().exists("key")) is False


def test_zarr_s_wrapper_store_has__store():
    inner = MemoryStore()
    assert WrapperStore(inner)._store is inner
