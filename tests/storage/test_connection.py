"""Passing faults of a server are retried, and lasting ones end in a clear error."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dkernel.errors import StoreError
from dkernel.storage import Location, connection, filesystem, open_array
from tests.storage.places import matrix

VALUES = matrix(shape=(40, 40))


def write_and_read(proxied, bucket):
    proxied.save(matrix(), "a")
    proxied.save(VALUES, "b", overwrite=True)
    assert_array_equal(proxied.open().read(), VALUES)
    assert_array_equal(bucket.zarr()[:], VALUES)
    zarr.create_array(bucket.path + "2", data=VALUES, chunks=(8, 8), storage_options=bucket.options)
    assert_array_equal(open_array(bucket.path + "2", proxied.options).read(), VALUES)


def test_s3_that_throttles_one_request_in_twenty(proxy, proxied, bucket):
    draws = random.Random(0)
    proxy.fault = lambda *_: 503 if draws.random() < 0.05 else None
    write_and_read(proxied, bucket)
    assert len(proxy.faults) >= 5


def test_s3_that_throttles_the_first_requests_of_every_kind(proxy, proxied, bucket, monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_DELAY", 0.001)
    proxy.fault = lambda method, _: 503 if proxy.faults.count(method) < 3 else None
    write_and_read(proxied, bucket)
    assert set(proxy.faults) == {"GET", "HEAD", "PUT", "POST"}


def test_s3_that_throttles_all_for_eight_seconds(proxy, proxied):
    proxied.save(VALUES, "a")
    array = proxied.open()
    writer = proxied.begin(matrix(), "b", overwrite=True)
    end = time.monotonic() + 8
    proxy.fault = lambda *_: 503 if time.monotonic() < end else None
    with ThreadPoolExecutor() as pool:
        read = pool.submit(array.read)
        proxied.fill(writer, matrix())
        assert_array_equal(read.result(), VALUES)
    writer.commit()
    assert_array_equal(proxied.open().read(), matrix())
    # Backoff: each of the 51 requests that waited was sent about ten times.
    assert 51 < len(proxy.faults) < 51 * 15


def test_s3_that_cuts_a_reply_short(proxy, proxied):
    proxied.save(VALUES, "a")
    array = proxied.open()
    proxy.fault = lambda *_: None if proxy.faults else "cut"
    assert_array_equal(array.read(), VALUES)
    assert proxy.faults


def test_s3_without_the_right_to_list(proxy, proxied, bucket):
    zarr.create_array(bucket.path, data=VALUES, chunks=(8, 8), storage_options=bucket.options)
    denied = b"<Error><Code>AccessDenied</Code></Error>"
    serve = proxy.RequestHandlerClass.answer

    class Denying(proxy.RequestHandlerClass):
        def answer(self, body):
            return (403, {}, denied) if "list-type" in self.path else serve(self, body)

    proxy.RequestHandlerClass = Denying
    assert_array_equal(proxied.open().read(), VALUES)


@pytest.mark.parametrize("fault", [503, "cut"])
@pytest.mark.parametrize("name", ["store.zarr", "other.zarr", "X.npy"])
def test_one_fault_at_any_request_to_a_web_server(name, fault, web, disk, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_DELAY", 0.001)
    disk.save(matrix(), "a", chunks=(20, 8))
    zarr.create_array(tmp_path / "other.zarr", data=matrix(), chunks=(20, 8))
    np.save(tmp_path / "X.npy", matrix())
    for step in itertools.count():
        faults = iter([None] * step + [fault])
        web.fault = lambda *_, faults=faults: next(faults, None)
        assert_array_equal(open_array(f"{web.url}/{name}").read(), matrix())
        if len(web.faults) == step:
            break
    assert step >= 4


def test_tables_get_the_retries_through_fsspec(web, tmp_path):
    (tmp_path / "table.csv").write_text("1,2\n")
    requests = itertools.count()
    web.fault = lambda *_: None if next(requests) % 2 else 503
    system, path = filesystem(Location.of(web.url + "/table.csv"))
    with system.open(path) as file:
        assert file.read() == b"1,2\n"


@pytest.mark.parametrize("where", ["s3", "web"])
def test_a_server_that_never_recovers_is_an_error_and_no_fill_value(where, request, impatient):
    server = request.getfixturevalue("proxy" if where == "s3" else "web")
    place = request.getfixturevalue("proxied" if where == "s3" else "disk")
    zarr.create_array(place.path, data=matrix(), storage_options=place.options)
    array = place.open() if where == "s3" else open_array(server.url + "/store.zarr")
    server.fault = lambda *_: 503
    with pytest.raises(StoreError, match="Cannot read .*store.zarr.*Unavailable.*the server"):
        array.read()


def test_a_refusal_is_not_retried(web):
    web.fault = lambda *_: 403
    with pytest.raises(StoreError, match="403"):
        open_array(web.url + "/store.zarr")
    assert len(web.faults) == 1
