"""An array's grid of chunks, their keys, and the zarr metadata that describes them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dkernel.errors import InputError
from dkernel.storage.files import Document

Index = tuple[int, ...]
#: Integers. Only while a store is being written can the first be None, for rows not yet counted.
Shape = tuple[Any, ...]
TEXT = np.dtypes.StringDType()

# zarr's ways to name a chunk. Three sets of chunks can share a folder: those of the store being
# replaced, those of a job that was taken over, and the new ones.
KEY_ENCODINGS = (("default", "c/", "/"), ("default", "c.", "."), ("v2", "", "."))
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CHECKSUM = {"name": "crc32c"}


@dataclass(frozen=True)
class ArraySpec:
    """An array to be written.

    Parameters
    ----------
    shape : tuple of int
        One or two lengths. The first may be None, and is then given to `Writer.commit`.
    dtype : dtype-like
        A float, integer or boolean type; ``str`` or ``object`` for text.
    chunks : tuple of int
        The block that one task writes.
    strip : int, optional
        The rows of a chunk that can be read without the rest. By default, all of them.

    Examples
    --------
    >>> from dkernel.storage import ArraySpec
    >>> ArraySpec((20_000, 20_000), "float32", chunks=(2048, 2048), strip=16).dtype
    dtype('float32')
    """

    shape: Shape
    dtype: DTypeLike
    chunks: tuple[int, ...]
    strip: int | None = None

    def __post_init__(self) -> None:
        dtype = np.dtype(self.dtype)
        if dtype.kind not in "fiubUOT" or (dtype.kind == "f" and dtype.itemsize > 8):
            raise InputError(f"A store cannot hold {dtype}. Use floats, integers, bools or text.")
        shape = tuple(None if length is None else int(length) for length in self.shape)
        if len(shape) not in (1, 2) or len(self.chunks) != len(shape) or None in shape[1:]:
            raise InputError(
                f"A stored array has one or two axes and a chunk length for each, "
                f"not shape {self.shape} and chunks {self.chunks}."
            )
        for length, chunk in zip(shape, self.chunks, strict=True):
            if (length or 0) < 0 or (chunk < 1 and length != 0):
                raise InputError(f"Chunks {self.chunks} cannot cut shape {self.shape}.")
        rows = self.chunks[0]
        whole = shape[0] is not None and rows >= shape[0]
        if self.strip is not None and (self.strip < 1 or (rows % self.strip and not whole)):
            raise InputError(f"A strip of {self.strip} rows does not divide a chunk of {rows}.")
        dtype = TEXT if dtype.kind in "UOT" else dtype.newbyteorder("=")
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "chunks", tuple(max(1, int(chunk)) for chunk in self.chunks))


@dataclass(frozen=True)
class Layout:
    """Where and how an array's chunks are stored.

    ``prefix`` starts its keys, and ``encoding`` is their place in `KEY_ENCODINGS`. ``seal``
    identifies its contents, and is stamped on every chunk.
    """

    shape: Shape
    dtype: np.dtype
    chunks: tuple[int, ...]
    strip: int
    prefix: str
    encoding: int
    seal: str

    @classmethod
    def plan(cls, spec: ArraySpec, prefix: str, encoding: int, seal: str) -> Layout:
        """The layout of a new array. zarr pads chunks, so none is made larger than the array."""
        rows, *columns = (
            chunk if length is None else max(1, min(chunk, length))
            for length, chunk in zip(spec.shape, spec.chunks, strict=True)
        )
        strip = rows if spec.strip is None or spec.dtype == TEXT else min(int(spec.strip), rows)
        chunks = (-(-rows // strip) * strip, *columns)
        return cls(spec.shape, np.dtype(spec.dtype), chunks, strip, prefix, encoding, seal)

    @classmethod
    def parse(cls, metadata: Document, prefix: str) -> Layout | None:
        """The layout that `metadata` describes, or None if dkernel did not lay the array out."""
        try:
            name = metadata["data_type"]
            record = metadata["attributes"]["dkernel"]
            layout = cls(
                shape=tuple(metadata["shape"]),
                dtype=TEXT if name == "string" else np.dtype(name),
                chunks=tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"]),
                strip=metadata["codecs"][0]["configuration"]["chunk_shape"][0],
                prefix=prefix,
                encoding=[
                    _encoding_metadata(encoding) for encoding in range(len(KEY_ENCODINGS))
                ].index(metadata["chunk_key_encoding"]),
                seal=record["seal"],
            )
            inner = [codec["name"] for codec in metadata["codecs"][0]["configuration"]["codecs"]]
        except (LookupError, TypeError, ValueError):
            return None
        return layout if inner[1:] == ["crc32c"] else None

    def metadata(self, attributes: Document) -> Document:
        """The array's zarr.json."""
        text = self.dtype == TEXT
        sharding = {
            "chunk_shape": [self.strip, *self.chunks[1:]],
            "codecs": [{"name": "vlen-utf8", "configuration": {}} if text else _BYTES, _CHECKSUM],
            "index_codecs": [_BYTES, _CHECKSUM],
            "index_location": "end",
        }
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": "string" if text else self.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            "chunk_key_encoding": _encoding_metadata(self.encoding),
            "fill_value": "NaN" if self.dtype.kind == "f" else self.fill,
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "attributes": {**attributes, "dkernel": {**attributes["dkernel"], "seal": self.seal}},
        }

    @property
    def fill(self) -> object:
        """The value that pads a chunk."""
        return {"f": np.nan, "b": False, "T": ""}.get(self.dtype.kind, 0)

    @property
    def width(self) -> int:
        """The columns of a chunk; a vector has one."""
        return (*self.chunks, 1)[1]

    def indices(self) -> Iterator[Index]:
        """The index of every chunk."""
        return chunk_indices(self.shape, self.chunks)

    def extent(self, index: Index) -> tuple[int, ...]:
        """The shape of a chunk without its padding. While rows are unknown, chunks are full."""
        return tuple(
            chunk if length is None else min(chunk, length - position * chunk)
            for length, chunk, position in zip(self.shape, self.chunks, index, strict=True)
        )

    def key(self, index: Index) -> str:
        """The key of a chunk."""
        _, start, separator = KEY_ENCODINGS[self.encoding]
        return self.prefix + start + separator.join(map(str, index))

    def chunk_keys(self) -> Iterator[str]:
        """The key of every chunk."""
        return map(self.key, self.indices())

    def index(self, key: str) -> Index | None:
        """The chunk that a key names, if it is one of this array's."""
        index = parse_key(key, self.prefix, self.encoding)
        if index is None or len(index) != len(self.shape) or min(self.extent(index)) < 1:
            return None
        return index


def chunk_indices(shape: tuple[int, ...], chunks: tuple[int, ...]) -> Iterator[Index]:
    """The index of every chunk of a regular grid, in C order."""
    pairs = zip(shape, chunks, strict=True)
    return product(*(range(-(-length // max(chunk, 1))) for length, chunk in pairs))


def parse_key(key: str, prefix: str, encoding: int) -> Index | None:
    """The chunk that a key names under a prefix and a key encoding, or None."""
    _, start, separator = KEY_ENCODINGS[encoding]
    number = "(0|[1-9][0-9]*)"
    pattern = f"{re.escape(prefix + start)}{number}(?:{re.escape(separator)}{number})?"
    match = re.fullmatch(pattern, key)
    return tuple(int(part) for part in match.groups() if part) if match else None


def _encoding_metadata(encoding: int) -> Document:
    name, _, separator = KEY_ENCODINGS[encoding]
    return {"name": name, "configuration": {"separator": separator}}
