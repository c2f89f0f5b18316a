"""A place for a store, with dkernel's view of it and an independent one."""

from dataclasses import dataclass

import numpy as np
import zarr

from dkernel import storage


def matrix(seed=0, shape=(20, 13)):
    return np.random.default_rng(seed).random(shape, dtype=np.float32)


def block_of(values, index, chunks):
    return values[tuple(slice(i * c, (i + 1) * c) for i, c in zip(index, chunks, strict=True))]


@dataclass
class Place:
    path: str
    options: dict | None
    fs: object

    def begin(self, values, fingerprint, chunks=(8, 8), strip=4, **keywords):
        def spec(array):
            return storage.ArraySpec(array.shape, array.dtype, chunks[: array.ndim], strip)

        group = isinstance(values, dict)
        specs = {name: spec(array) for name, array in values.items()} if group else spec(values)
        return storage.open_writer(
            self.path, "test", specs, fingerprint, storage_options=self.options, **keywords
        )

    def fill(self, writer, values, chunks=(8, 8), limit=None):
        for name, array in (values if isinstance(values, dict) else {None: values}).items():
            for index in sorted(writer.missing(name))[:limit]:
                writer.sink(name).write(index, block_of(array, index, chunks[: array.ndim]))
        return writer

    def save(self, values, fingerprint, chunks=(8, 8), attrs=None, **keywords):
        writer = self.begin(values, fingerprint, chunks, **keywords)
        self.fill(writer, values, chunks).commit(attrs)

    def open(self, member=None):
        return storage.open_array(self.path, self.options, member)

    def zarr(self, member=None):
        return zarr.open_array(self.path, mode="r", path=member, storage_options=self.options)

    def describe(self, verify=False):
        return storage.describe(self.path, self.options, verify)

    def files(self):
        root = self.fs._strip_protocol(self.path)
        # For a while, SeaweedFS shows an emptied folder as an empty object.
        listed = self.fs.find(root, detail=True)
        names = [name for name, info in listed.items() if name != root or info["size"]]
        return {name[len(root) + 1 :]: self.fs.cat_file(name) for name in names}

    def put(self, key, data):
        self.fs.pipe_file(f"{self.path}/{key}", data)

    def damage(self, key, how):
        data = bytearray(self.fs.cat_file(f"{self.path}/{key}"))
        if how == "deleted":
            self.fs.rm_file(f"{self.path}/{key}")
            return
        data[5] ^= how == "flipped"
        changed = {"emptied": b"", "cut": data[:-1], "halved": data[: len(data) // 2]}
        self.put(key, bytes({**changed, "zeroed": bytes(len(data))}.get(how, data)))
