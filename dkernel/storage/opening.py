"""Opening whatever is at a path for reading. Nothing here creates or changes a file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dkernel.errors import InputError, StoreError
from dkernel.storage import foreign
from dkernel.storage.arrays import StoredArray
from dkernel.storage.claim import CLAIM
from dkernel.storage.files import Files, Source, reporting
from dkernel.storage.location import Location
from dkernel.storage.manifest import ROOT, SOLE, Manifest
from dkernel.storage.native import NativeArray
from dkernel.storage.npy import NpyArray


@dataclass(frozen=True)
class Store:
    """A complete dkernel store. One that is a single array has it under the name ``""``."""

    location: Location
    kind: str
    fingerprint: str | None
    attrs: dict[str, Any]
    arrays: dict[str, StoredArray]


def open_store(
    path: Any, storage_options: Mapping[str, Any] | None = None, kind: str | None = None
) -> Store:
    """Open a complete store that dkernel wrote.

    Parameters
    ----------
    path
        A path, a URL or a `Location`.
    storage_options
        Passed to fsspec for a URL.
    kind
        If given, a store of any other kind is refused.
    """
    files = Files.at(Location.of(path, storage_options))
    if (manifest := Manifest.read(files)) is None:
        _refuse_partial(files)
        if files.is_empty():
            raise _nothing_at(files.location)
        raise StoreError(f"{files.location} is not a store that dkernel wrote. Check the path.")
    if kind not in (None, manifest.kind):
        raise StoreError(
            f"{files.location} is a {manifest.kind!r} store, not a {kind!r} one. Check the path."
        )
    arrays = _arrays(files, manifest)
    return Store(files.location, manifest.kind, manifest.fingerprint, manifest.attrs, arrays)


def open_array(
    source: Any, storage_options: Mapping[str, Any] | None = None, member: str | None = None
) -> StoredArray:
    """Open a zarr array or a ``.npy`` file for reading in blocks.

    Parameters
    ----------
    source
        A path, a URL, a `Location`, or an open ``zarr.Array``.
    storage_options
        Passed to fsspec for a URL.
    member
        The array to open in a group; by default, ``"X"``.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/X.npy", np.arange(6).reshape(3, 2))
    ...     open_array(f"{folder}/X.npy").take([2, 0]).tolist()
    [[4, 5], [0, 1]]
    """
    if isinstance(source, StoredArray):
        return source
    if foreign.is_zarr(source):
        return _from_zarr(source)
    files = Files.at(Location.of(source, storage_options))
    found = find(files, member)
    if isinstance(found, StoredArray):
        return found
    name = member or "X"
    if name not in found:
        raise InputError(
            f"{files.location} is a group with no array {name!r}. Its arrays are: "
            f"{_listed(found)}. Add one's name to the path."
        )
    return found[name]


def find(files: Files, member: str | None = None) -> StoredArray | dict[str, StoredArray]:
    """The array at a location, or the arrays of the group there."""
    location = files.location
    is_npy = str(location).lower().endswith(".npy")
    if is_npy and (start := NpyArray.start_of(files)):
        return _sole(NpyArray(files, start), member)
    root = files.document(ROOT) or {}
    if (manifest := Manifest.parse(root, str(location))) is not None:
        arrays = _arrays(files, manifest)
        return _sole(arrays[SOLE], member) if SOLE in arrays else arrays
    node = foreign.open_node(location, metadata=root)
    if node is None:
        _refuse_partial(files)
        if start := NpyArray.start_of(files):
            return _sole(NpyArray(files, start), member)
        raise _nothing_at(location)
    if foreign.is_zarr(node):
        return _sole(foreign.ForeignArray(node, location, None, reopen=True), member)
    with reporting("read", location):
        # Looked up by name first, because not every server can list a group.
        name = member or ""
        named = name and foreign.is_zarr(array := node.get(name))
        members = [(name, array)] if named else sorted(node.arrays(), key=lambda pair: pair[0])
    return {key: foreign.ForeignArray(each, location, key, reopen=True) for key, each in members}


def _from_zarr(array: Any) -> StoredArray:
    source: Source = foreign.ZarrSource(array)
    location, plain = source.location, foreign.is_plain_folder(array)
    if plain and location is not None:  # Its path may be relative, and so useless to a worker.
        source = Files.at(location)
    if "dkernel" in array.attrs:
        manifest = Manifest.parse(source.document(ROOT) or {}, str(location or "the zarr array"))
        if manifest is not None and SOLE in manifest.layouts:
            return _arrays(source, manifest)[SOLE]
    return foreign.ForeignArray(array, location, None, reopen=plain)


def _arrays(files: Source, manifest: Manifest) -> dict[str, StoredArray]:
    return {name: NativeArray(files, manifest, each) for name, each in manifest.layouts.items()}


def _sole(array: StoredArray, member: str | None) -> StoredArray:
    if member:
        raise InputError(f"{array.place} is a single array, so it has no member {member!r}.")
    return array


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def _refuse_partial(files: Files) -> None:
    if files.get(CLAIM) is not None:
        raise StoreError(
            f"{files.location} is incomplete: the job that writes it is still running, or was "
            "stopped. Wait for it, or run it again to resume."
        )


def _nothing_at(location: Location) -> StoreError:
    return StoreError(f"There is no zarr store or .npy file at {location}. Check the path.")
