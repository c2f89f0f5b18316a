"""The bytes of a chunk: a zarr shard of strips, each with its CRC-32C, then a stamp and an index.

The strips are in order and uncompressed, so their places are known without reading the index.
The stamp lies where the index points to nothing, so other zarr readers pass over it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

import google_crc32c
import numpy as np

from dkernel.storage.files import Buffer, Source
from dkernel.storage.layout import TEXT, Index, Layout

if TYPE_CHECKING:
    from numcodecs import VLenUTF8

_STAMP_BYTES = 16
_ENCODE_BYTES = 1 << 19


def strip_bytes(layout: Layout) -> int:
    """The size of a strip of numbers, with its checksum."""
    return layout.strip * layout.width * layout.dtype.itemsize + 4


def body_bytes(layout: Layout, rows: int) -> int:
    """The size of the strips that hold so many rows of numbers."""
    return -(-rows // layout.strip) * strip_bytes(layout)


def footer_bytes(layout: Layout) -> int:
    """The size of the stamp and the index."""
    return _STAMP_BYTES + 16 * (layout.chunks[0] // layout.strip) + 4


def footer(layout: Layout, index: Index, extent: tuple[int, ...], body: int) -> bytes:
    """What follows `body` bytes of strips. The stamp ties a chunk to its contents and place."""
    identity = " ".join(map(str, (layout.seal, *index, *extent)))
    count = -(-extent[0] // layout.strip)
    stamp = hashlib.sha256(identity.encode()).digest()[:_STAMP_BYTES]
    return stamp + _shard_index(layout.chunks[0] // layout.strip, count, body // count)


def strips_of(layout: Layout, data: np.ndarray) -> np.ndarray:
    """The numbers in consecutive strips, as a view with axes strip, row and column."""
    values = data.reshape(-1, strip_bytes(layout))[:, :-4].view(layout.dtype.newbyteorder("<"))
    return values.reshape(-1, layout.strip, layout.width)


def checksums_match(data: np.ndarray, size: int) -> bool:
    """Whether consecutive strips of `size` bytes match their checksums.

    A CRC is linear, so that of any run of strips with right checksums depends only on their
    lengths. One call then checks them all, and catches what the CRC of one long strip would.
    """
    return google_crc32c.value(data) == _residue(size if len(data) > size else 4, len(data) // size)


def encode(layout: Layout, index: Index, block: np.ndarray) -> Iterator[Buffer]:
    """The bytes of a chunk, in buffers that are each valid until the next."""
    table = block.reshape(len(block), -1)
    if layout.dtype == TEXT:
        padded = table.astype(object, copy=False)
        if table.shape != (layout.strip, layout.width):
            padded = np.full((layout.strip, layout.width), "", object)
            padded[: len(table), : table.shape[1]] = table
        data = _with_checksum(bytes(_text_codec().encode(np.ascontiguousarray(padded))))
        yield data + footer(layout, index, block.shape, len(data))
        return
    if table.shape == (layout.strip, layout.width):  # One whole strip need not be copied.
        values = np.ascontiguousarray(table, layout.dtype.newbyteorder("<")).ravel().view(np.uint8)
        yield from (values, _checksum(values))
        yield footer(layout, index, block.shape, len(values) + 4)
        return
    size = strip_bytes(layout)
    strip = layout.strip
    columns = table.shape[1]
    count = min(max(1, _ENCODE_BYTES // size), -(-len(table) // strip))
    buffer = np.empty((count, size), np.uint8)
    strips = strips_of(layout, buffer)
    checksums = buffer[:, -4:].view("<u4")[:, 0]
    strips[:, :, columns:] = layout.fill
    for start in range(0, len(table), count * strip):
        part = table[start : start + count * strip]
        if abs(part.strides[0]) < abs(part.strides[1]):
            # Transposing a compact copy stays in cache; a wide stride would miss on every item.
            part = np.asfortranarray(part)
        used, rest = divmod(len(part), strip)
        strips[:used, :, :columns] = part[: used * strip].reshape(used, strip, columns)
        if rest:
            strips[used, :rest, :columns] = part[used * strip :]
            strips[used, rest:] = layout.fill
            used += 1
        checksums[:used] = [google_crc32c.value(data) for data in buffer[:used, :-4]]
        yield buffer[:used].reshape(-1)
    yield footer(layout, index, block.shape, body_bytes(layout, len(table)))


def decode_text(layout: Layout, index: Index, data: bytes | None) -> np.ndarray | None:
    """The padded rows of a chunk of text, or None if it is damaged."""
    body = len(data or b"") - footer_bytes(layout)
    if not data or body < 4 or data[body:] != footer(layout, index, layout.extent(index), body):
        return None
    if not checksums_match(np.frombuffer(data, np.uint8, body), body):
        return None
    return _text_codec().decode(data[: body - 4]).reshape(layout.strip, layout.width)


def valid_chunks(files: Source, layout: Layout, sizes: dict[str, int], verify: bool) -> set[Index]:
    """The listed chunks that have the right size and stamp and, if `verify`, right checksums."""
    bodies = {}
    for key, size in sizes.items():
        if (index := layout.index(key)) is not None and (body := size - footer_bytes(layout)) >= 4:
            rows = layout.extent(index)[0]
            if layout.dtype == TEXT or body == body_bytes(layout, rows):
                bodies[index] = body
    ends = ((layout.key(i), body, body + footer_bytes(layout)) for i, body in bodies.items())
    return {
        index
        for (index, body), data in zip(bodies.items(), files.fetch(ends), strict=True)
        if data.tobytes() == footer(layout, index, layout.extent(index), body)
        and (not verify or _checksums_hold(files, layout, index, body))
    }


def _checksums_hold(files: Source, layout: Layout, index: Index, body: int) -> bool:
    size = body if layout.dtype == TEXT else strip_bytes(layout)
    step = max(1, files.batch_bytes // size) * size
    ranges = [(layout.key(index), at, min(at + step, body)) for at in range(0, body, step)]
    return all(
        len(data) == stop - start and checksums_match(data, size)
        for (_, start, stop), data in zip(ranges, files.fetch(ranges), strict=True)
    )


def _checksum(data: Buffer) -> bytes:
    return google_crc32c.value(data).to_bytes(4, "little")


def _with_checksum(data: bytes) -> bytes:
    return data + _checksum(data)


@lru_cache(maxsize=1024)
def _residue(size: int, count: int) -> int:
    return google_crc32c.value(_with_checksum(bytes(size - 4)) * count)


@lru_cache(maxsize=64)
def _shard_index(places: int, count: int, size: int) -> bytes:
    entries = np.full((places, 2), 2**64 - 1, "<u8")  # zarr's mark for an absent strip.
    entries[:count, 0] = np.arange(count) * size
    entries[:count, 1] = size
    return _with_checksum(entries.tobytes())


def _text_codec() -> VLenUTF8:
    from numcodecs import VLenUTF8

    return VLenUTF8()
