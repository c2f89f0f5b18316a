"""Whether a store that carries dkernel's record is dkernel's: zarr copies and keeps attributes."""

from __future__ import annotations

from dkernel.errors import StoreError
from dkernel.storage import shards
from dkernel.storage.files import Source, parse_document
from dkernel.storage.layout import Layout
from dkernel.storage.manifest import ROOT, SOLE, Manifest, to_json


def authenticate(files: Source) -> tuple[Manifest | None, list[str]]:
    """The manifest of the dkernel store in `files`, and the files that others have changed.

    A store whose metadata another program wrote, and none of whose chunks has dkernel's stamp, is
    that program's copy. It has no manifest.
    """
    data = files.get(ROOT)
    document = parse_document(data) or {}
    if (manifest := Manifest.parse(document, files.place)) is None:
        return None, []
    layouts = manifest.layouts
    changed = []
    if data != to_json(document):  # No other program lays JSON out byte for byte as dkernel does.
        stamped = {key for layout in layouts.values() for key in _stamped_keys(files, layout)}
        if not stamped:
            return None, []
        changed = [
            key for each in layouts.values() for key in each.chunk_keys() if key not in stamped
        ]
    if SOLE not in layouts:
        changed += [each.prefix + ROOT for each in layouts.values() if _is_altered(files, each)]
    return manifest, changed


def changed_elsewhere(place: str, keys: list[str]) -> StoreError:
    """The error for a store that is partly dkernel's and partly another program's."""
    return StoreError(
        f"{place} was changed by another program after dkernel wrote it: {keys[0]} no longer "
        "matches the rest. Copy the values to a new array with zarr, or write the store again."
    )


def _stamped_keys(files: Source, layout: Layout) -> list[str]:
    sizes = files.sizes_of(layout.chunk_keys())
    return [layout.key(each) for each in shards.valid_chunks(files, layout, sizes, verify=False)]


def _is_altered(files: Source, layout: Layout) -> bool:
    """Whether an array's own metadata, which zarr reads, has left the group's record of it.

    A job that was killed while publishing leaves none, or that of an earlier array with its seal.
    """
    if not (metadata := files.document(layout.prefix + ROOT)):
        return False
    own = Layout.parse(metadata, layout.prefix)
    return own is None or (own.seal == layout.seal and own.shape != layout.shape)
