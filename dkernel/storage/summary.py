"""What a store holds, and how far its write has got."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from dkernel.storage import shards
from dkernel.storage.arrays import StoredArray
from dkernel.storage.claim import Claim
from dkernel.storage.files import Document, Files, replaced
from dkernel.storage.filesystems import files_at
from dkernel.storage.foreign import Node
from dkernel.storage.layout import TEXT, Layout
from dkernel.storage.location import Location, Place, StorageOptions
from dkernel.storage.manifest import SOLE, Manifest
from dkernel.storage.provenance import authenticate
from dkernel.storage.stores import locate

if TYPE_CHECKING:
    import zarr


def describe(
    path: Place, storage_options: StorageOptions | None = None, verify: bool = False
) -> Document:
    """Describe a dkernel store, complete or not, or another zarr store or ``.npy`` file.

    Parameters
    ----------
    path : str, os.PathLike or Location
        A path or a URL.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    verify : bool, default=False
        Read every chunk and check it, rather than only its size and stamp.

    Returns
    -------
    dict
        JSON values: ``path``; ``kind``, ``format`` and ``fingerprint`` (None unless dkernel wrote
        it); ``attrs``; ``complete``; ``chunks_done`` and ``chunks_total`` (None if unknown);
        ``damaged``, a list of chunks; ``changed``, the files that another program has rewritten;
        ``verified``; ``arrays``, with each one's ``shape``,
        ``dtype``, ``chunks`` and ``bytes`` by name; and ``replacement``, the same description of a
        store that is being written over this one, or None.

    Raises
    ------
    StoreError
        If there is no store, or it cannot be reached.
    """
    files = files_at(Location.of(path, storage_options))
    live, changed = authenticate(files)
    claim = Claim.read(files)
    planned = claim.plan if claim else None
    report: Document = {
        "path": str(files.location),
        **dict.fromkeys(("kind", "format", "fingerprint", "chunks_done", "chunks_total")),
        "attrs": {},
        "complete": False,
        "damaged": [],
        "changed": changed,
        "verified": verify,
        "arrays": {},
        "replacement": None,
    }
    if live is None and claim is None:
        return report | _foreign(files, verify)
    pending = report | _native(files, planned, verify, published=False) if planned else report
    if live is None:
        return pending
    if planned and planned.layouts != live.layouts:
        report["replacement"] = pending
    report |= _native(files, live, verify, published=True)
    return report | {"complete": False} if changed else report


def _native(files: Files, manifest: Manifest, verify: bool, published: bool) -> Document:
    arrays = {}
    done = 0
    damaged: list[str] = []
    layouts = manifest.layouts.values()
    for name, layout in manifest.layouts.items():
        sizes = files.sizes() if layout.shape[0] is None else files.sizes_of(layout.chunk_keys())
        valid = shards.valid_chunks(files, layout, sizes, verify)
        present = {index: size for key, size in sizes.items() if (index := layout.index(key))}
        if layout.shape[0] is not None:
            expected = set(layout.indices() if published else present)
            damaged += map(layout.key, sorted(expected - valid))
        done += len(valid)
        arrays[name] = _array(layout, sum(present.values()))
    known = all(layout.shape[0] is not None for layout in layouts)
    return {
        "kind": manifest.kind,
        "format": manifest.format,
        "fingerprint": manifest.fingerprint,
        "attrs": manifest.attrs,
        "complete": published and not damaged,
        "chunks_done": done,
        "chunks_total": sum(map(_chunk_count, layouts)) if known else None,
        "damaged": damaged,
        "arrays": arrays,
    }


def _foreign(files: Files, verify: bool) -> Document:
    found = locate(files)
    if isinstance(found, StoredArray):
        return {"complete": True, "arrays": {SOLE: _array(found, found.nbytes)}}
    if not isinstance(found, Node):
        raise replaced(files.place)
    nodes = {SOLE: found} if found.is_array else found.members()
    damaged = [
        f"{name} {index}".strip()
        for name, node in nodes.items()
        if verify
        for index in node.indices()
        if not node.can_decode(index)
    ]
    arrays = {
        name: _array(node.array, node.array.nbytes) | {"chunks": list(node.chunks)}
        for name, node in nodes.items()
    }
    return {"attrs": found.attrs, "complete": not damaged, "damaged": damaged, "arrays": arrays}


def _array(array: Layout | StoredArray | zarr.Array, size: int) -> Document:
    dtype = "string" if array.dtype == TEXT else array.dtype.name
    return {"shape": list(array.shape), "dtype": dtype, "chunks": list(array.chunks), "bytes": size}


def _chunk_count(layout: Layout) -> int:
    pairs = zip(layout.shape, layout.chunks, strict=True)
    return math.prod(-(-length // chunk) for length, chunk in pairs)
