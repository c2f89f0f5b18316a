"""What a store holds, and how far its write has got."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

from dkernel.storage import foreign, shards
from dkernel.storage.arrays import StoredArray
from dkernel.storage.claim import Claim
from dkernel.storage.files import Files
from dkernel.storage.layout import TEXT, Layout
from dkernel.storage.location import Location
from dkernel.storage.manifest import FORMAT, SOLE, Manifest
from dkernel.storage.opening import find


def describe(
    path: Any, storage_options: Mapping[str, Any] | None = None, verify: bool = False
) -> dict[str, Any]:
    """Describe a dkernel store, complete or not, or another zarr store or ``.npy`` file.

    Parameters
    ----------
    path
        A path, a URL or a `Location`.
    storage_options
        Passed to fsspec for a URL.
    verify
        Read every chunk and check it, rather than only its size and stamp.

    Returns
    -------
    dict
        JSON values: ``path``; ``kind``, ``format`` and ``fingerprint`` (None unless dkernel wrote
        it); ``attrs``; ``complete``; ``chunks_done`` and ``chunks_total`` (None if unknown);
        ``damaged``, a list of chunks; ``verified``; ``arrays``, with each one's ``shape``,
        ``dtype``, ``chunks`` and ``bytes`` by name; and ``replacement``, the same description of a
        store that is being written over this one, or None.
    """
    files = Files.at(Location.of(path, storage_options))
    live, claim = Manifest.read(files), Claim.read(files)
    planned = claim.plan if claim else None
    report: dict[str, Any] = {
        "path": str(files.location),
        **dict.fromkeys(("kind", "format", "fingerprint", "chunks_done", "chunks_total")),
        "attrs": {},
        "complete": False,
        "damaged": [],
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
    return report | _native(files, live, verify, published=True)


def _native(files: Files, manifest: Manifest, verify: bool, published: bool) -> dict[str, Any]:
    sizes, arrays, done = files.sizes(), {}, 0
    damaged: list[str] = []
    layouts = manifest.layouts.values()
    for name, layout in manifest.layouts.items():
        sound = shards.sound_chunks(files, layout, sizes, verify)
        present = {index: size for key, size in sizes.items() if (index := layout.index(key))}
        if layout.shape[0] is not None:
            expected = set(layout.indices() if published else present)
            damaged += map(layout.key, sorted(expected - sound))
        done += len(sound)
        arrays[name] = _array(layout, sum(present.values()))
    known = all(layout.shape[0] is not None for layout in layouts)
    return {
        "kind": manifest.kind,
        "format": FORMAT,
        "fingerprint": manifest.fingerprint,
        "attrs": manifest.attrs,
        "complete": published and not damaged,
        "chunks_done": done,
        "chunks_total": sum(map(_chunk_count, layouts)) if known else None,
        "damaged": damaged,
        "arrays": arrays,
    }


def _foreign(files: Files, verify: bool) -> dict[str, Any]:
    found = find(files)
    if isinstance(found, StoredArray):
        arrays, attrs = {SOLE: found}, found.attrs
    else:
        arrays, attrs = found, dict(foreign.open_node(files.location).attrs)
    damaged = [
        f"{name} {index}".strip()
        for name, array in arrays.items()
        if verify and isinstance(array, foreign.ForeignArray)
        for index in product(*map(range, _grid(array)))
        if not array.can_decode(index)
    ]
    described = {name: _array(array, array.nbytes) for name, array in arrays.items()}
    return {"attrs": attrs, "complete": not damaged, "damaged": damaged, "arrays": described}


def _array(array: Layout | StoredArray, size: int) -> dict[str, Any]:
    dtype = "string" if array.dtype == TEXT else array.dtype.name
    return {"shape": list(array.shape), "dtype": dtype, "chunks": list(array.chunks), "bytes": size}


def _grid(array: Layout | StoredArray) -> list[int]:
    return [-(-length // chunk) for length, chunk in zip(array.shape, array.chunks, strict=True)]


def _chunk_count(layout: Layout) -> int:
    return math.prod(_grid(layout))
