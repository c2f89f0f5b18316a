import functools
import http.server
import io
import logging
import pickle
import shutil
import threading
import traceback

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dkernel.cli.info import info
from dkernel.errors import InputError, StoreError
from dkernel.storage import Location, describe, open_array
from tests.s3 import KEY, SECRET
from tests.storage.places import Place, matrix


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/cr+et@bucket/W.zarr/", "s3://bucket/W.zarr"),
        ("https://ann:p@ss@host:8/W.zarr?signature=secret", "https://host:8/W.zarr"),
        ("simplecache::ftp://token@host/W.zarr", "simplecache::ftp://host/W.zarr"),
        ("s3://bucket/ann@work/W.zarr", "s3://bucket/ann@work/W.zarr"),
    ],
)
def test_a_location_prints_without_credentials(url, shown):
    location = Location.of(url, {"secret": "hidden"})
    assert (str(location), repr(location)) == (shown, f"Location({shown!r})")
    assert location.without_credentials().address == shown
    assert not location.without_credentials().options


def test_locations_are_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Location.of("W") == Location.of(tmp_path / "W") == Location.of(f"file://{tmp_path}/W")
    for path in ("", 3):
        with pytest.raises(InputError):
            Location.of(path)


def test_urls_overlap_by_whole_names():
    inside, outside, beside = map(Location.of, ["s3://k:s@b/X/c", "s3a://b/X/", "s3://b/X2"])
    assert inside.overlaps(outside) and outside.overlaps(inside) and not beside.overlaps(outside)


def test_npy_and_foreign_arrays_are_read_from_a_bucket(bucket):
    file = io.BytesIO()
    np.save(file, matrix())
    bucket.put("X.npy", file.getvalue())
    opened = zarr.create_array(
        bucket.path + "/Z", data=matrix(), chunks=(7, 7), storage_options=bucket.options
    )
    for source in (bucket.path + "/X.npy", bucket.path + "/Z", opened):
        array = pickle.loads(pickle.dumps(open_array(source, bucket.options)))
        assert array.location.overlaps(Location.of(bucket.path))
        assert_array_equal(array.take([19, 2], slice(3, 9)), matrix()[[19, 2], 3:9])


@pytest.mark.parametrize("in_url", [True, False])
def test_credentials_reach_no_store_log_or_error(in_url, s3, bucket, caplog):
    def logging_in(secret):
        if in_url:
            url = bucket.path.replace("://", f"://{KEY}:{secret}@")
            return Place(url, {"endpoint_url": s3.endpoint}, None)
        return Place(bucket.path, {**s3.options, "secret": secret}, None)

    caplog.set_level(logging.INFO)
    place = logging_in(SECRET)
    writer = place.fill(place.begin(matrix(), "a"), matrix())
    seen = [bucket.files(), writer.sink(), place.describe()]
    writer.commit()
    seen += [bucket.files(), place.open(), place.describe()]
    assert_array_equal(place.open().read(), matrix())
    wrong = logging_in(SECRET + "-mistyped")
    for action in (
        wrong.open,
        lambda: wrong.begin(matrix(), "a"),
        lambda: place.begin(matrix(), "b"),
    ):
        with pytest.raises(StoreError, match="s3://dkernel/") as caught:
            action()
        seen += traceback.format_exception(caught.value)
    text = repr(seen) + caplog.text
    assert SECRET not in text and KEY not in text


def test_a_web_server_without_byte_ranges(tmp_path, disk):
    zarr.create_array(tmp_path / "Z", data=matrix(), chunks=(7, 7))
    disk.save(matrix(), "a")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://ann:hidden@127.0.0.1:{server.server_port}"
        try:
            assert_array_equal(open_array(f"{url}/Z").read(), matrix())
            with pytest.raises(StoreError, match="byte ranges") as caught:
                open_array(f"{url}/store.zarr").read()
        finally:
            server.shutdown()
    assert "hidden" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("scheme", ["abfs", "abfss", "az"])
def test_an_azure_url_keeps_its_container(scheme):
    url = f"{scheme}://container@account.dfs.core.windows.net/W.zarr"
    location = Location.of(url + "?sig=secret")
    assert str(location) == location.without_credentials().address == url
    assert not location.overlaps(Location.of(url.replace("container", "other")))
    assert "secret" not in str(Location.of(url.replace("container", "ann:secret")))


@pytest.mark.parametrize("name", ["store.zarr", "2.zarr/", "3.zarr", "3.zarr/X", "X.npy"])
def test_a_query_goes_with_every_request(name, web, disk, tmp_path):
    disk.save({"X": matrix()}, "a")
    for version in (2, 3):
        group = zarr.open_group(tmp_path / f"{version}.zarr", zarr_format=version)
        group.create_array("X", data=matrix(), chunks=(7, 7))
    np.save(tmp_path / "X.npy", matrix())
    web.query = "a=1&sig=b/"
    url = f"{web.url}/{name}?{web.query}"
    assert_array_equal(pickle.loads(pickle.dumps(open_array(url))).read(), matrix())
    assert [each["shape"] for each in describe(url, verify=True)["arrays"].values()] == [[20, 13]]


def test_a_web_server_that_refuses_head(web, tmp_path):
    zarr.create_array(tmp_path / "Z", data=matrix(), shards=(8, 8), chunks=(4, 4))
    web.fault = lambda method, _: 405 if method == "HEAD" else None
    assert_array_equal(open_array(web.url + "/Z").take([9]), matrix()[[9]])


def test_info_needs_no_listing(web, disk, capsys):
    disk.save({"X": matrix(), "y": np.arange(20).astype(str)}, "a")
    info(web.url + "/store.zarr", verify=True)
    assert "complete, 9 of 9 chunks" in capsys.readouterr().out
    disk.damage("y/c/1", "deleted")
    with pytest.raises(StoreError, match="1 damaged chunk: .*y/c/1"):
        info(web.url + "/store.zarr")


def test_a_group_inside_a_zip_file_on_a_web_server(web, tmp_path):
    zarr.open_group(tmp_path / "in" / "G").create_array("X", data=matrix(), chunks=(2, 7))
    shutil.make_archive(tmp_path / "all", "zip", tmp_path / "in")
    assert_array_equal(open_array(f"zip://G::{web.url}/all.zip").read(), matrix())
