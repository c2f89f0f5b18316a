"""The store or array at a path, opened for reading. Nothing here creates or changes a file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkernel.errors import InputError, StoreError
from dkernel.storage.arrays import StoredArray
from dkernel.storage.claim import CLAIM
from dkernel.storage.files import Document, Files, Source, unreachable
from dkernel.storage.filesystems import files_at
from dkernel.storage.foreign import ForeignArray, Node, is_zarr
from dkernel.storage.hdf5 import Hdf5Array, is_hdf5
from dkernel.storage.location import Location, Place, StorageOptions
from dkernel.storage.manifest import ROOT, SOLE, Manifest
from dkernel.storage.native import NativeArray
from dkernel.storage.npy import NpyArray
from dkernel.storage.provenance import authenticate, changed_elsewhere

if TYPE_CHECKING:
    import zarr


@dataclass(frozen=True)
class Store:
    """A complete dkernel store. One that is a single array has it under the name ``""``."""

    location: Location
    kind: str
    fingerprint: str | None
    attrs: Document
    arrays: dict[str, StoredArray]


def open_store(
    path: Place, storage_options: StorageOptions | None = None, kind: str | None = None
) -> Store:
    """Open a complete store that dkernel wrote.

    Parameters
    ----------
    path : str, os.PathLike or Location
        A path or a URL.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    kind : str, optional
        If given, a store of any other kind is refused.

    Returns
    -------
    Store

    Raises
    ------
    StoreError
        If there is no complete store of that kind, or another program has changed it.
    """
    files = files_at(Location.of(path, storage_options))
    if (manifest := _manifest(files)) is None:
        _refuse_partial(files)
        if files.get(ROOT) is None and files.is_empty():
            raise _nothing_at(files.location)
        raise StoreError(f"{files.location} is not a store that dkernel wrote. Check the path.")
    if kind not in (None, manifest.kind):
        raise StoreError(
            f"{files.location} is a {manifest.kind!r} store, not a {kind!r} one. Check the path."
        )
    arrays = _arrays(files, manifest)
    return Store(files.location, manifest.kind, manifest.fingerprint, manifest.attrs, arrays)


def open_array(
    source: Place | StoredArray | zarr.Array,
    storage_options: StorageOptions | None = None,
    member: str | None = None,
) -> StoredArray:
    """Open a zarr array or a ``.npy`` file for reading in blocks.

    Parameters
    ----------
    source : str, os.PathLike, Location, StoredArray, zarr.Array or h5py.Dataset
        A path, a URL, or an open array.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    member : str, default="X"
        The array to open in a group.

    Returns
    -------
    StoredArray
        The array as it is now. If the store changes, a read gives these values or raises.

    Raises
    ------
    StoreError
        If nothing is there, or it is incomplete, damaged or out of reach.
    InputError
        If a group has no such array.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from dkernel.storage import open_array
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/X.npy", np.arange(6).reshape(3, 2))
    ...     open_array(f"{folder}/X.npy").take([2, 0]).tolist()
    [[4, 5], [0, 1]]
    """
    if isinstance(source, StoredArray):
        return source
    if is_zarr(source):
        return _from_zarr(source)
    if is_hdf5(source):
        return Hdf5Array(source)
    found = locate(files_at(Location.of(source, storage_options)))
    if isinstance(found, StoredArray):
        return _sole(found, member)
    if isinstance(found, Node) and found.is_array:
        return _sole(ForeignArray(found), member)
    name = member or "X"
    if isinstance(found, Node) and (node := found.member(name)):
        return ForeignArray(node)
    if isinstance(found, dict) and name in found:
        return found[name]
    names = found.members() if isinstance(found, Node) else found
    raise InputError(
        f"{Location.of(source)} is a group with no array {name!r}. Its arrays are: "
        f"{_listed(names)}. Add one's name to the path."
    )


def find(files: Files) -> StoredArray | dict[str, StoredArray]:
    """The array at a location, or a group's arrays: of another program's, only X and y."""
    found = locate(files)
    if not isinstance(found, Node):
        return found
    if found.is_array:
        return ForeignArray(found)
    return {name: ForeignArray(node) for name in ("X", "y") if (node := found.member(name))}


def kind_at(location: Location) -> str | None:
    """What the store that dkernel wrote at a place holds, from one small read."""
    if location.address.lower().endswith(".npy"):
        return None
    manifest = _manifest(files_at(location))
    return manifest.kind if manifest and SOLE not in manifest.layouts else None


def locate(files: Files) -> StoredArray | dict[str, StoredArray] | Node:
    """What is at a location. Another program's store stays a `Node`, which costs no snapshot."""
    is_npy = files.place.lower().endswith(".npy")
    if is_npy and (start := NpyArray.start_of(files)):
        return NpyArray(files, start)
    if (manifest := _manifest(files)) is not None:
        arrays = _arrays(files, manifest)
        return arrays.get(SOLE, arrays)
    if (node := Node.read(files)) is not None:
        return node
    _refuse_partial(files)
    if start := NpyArray.start_of(files):
        return NpyArray(files, start)
    raise _nothing_at(files.location)


def _from_zarr(array: zarr.Array) -> StoredArray:
    from dkernel.storage.zarr_stores import source_of

    files = source_of(array)
    manifest = _manifest(files) if "dkernel" in array.attrs else None
    if manifest is not None and SOLE in manifest.layouts:
        return _arrays(files, manifest)[SOLE]
    node = Node.read(files)
    if node is None or not node.is_array:
        raise unreachable(files.place)
    return ForeignArray(node)


def _manifest(files: Source) -> Manifest | None:
    manifest, changed = authenticate(files)
    if changed:
        raise changed_elsewhere(files.place, changed)
    return manifest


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
