"""A store's root zarr.json: the one file whose presence says that the store is complete."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from dkernel.errors import InputError, StoreError
from dkernel.storage.files import Source
from dkernel.storage.layout import Layout

FORMAT = 1
ROOT = "zarr.json"
# The name of the only array of a store that is not a group.
SOLE = ""


@dataclass(frozen=True)
class Manifest:
    """What a store holds. `layouts` has a member for each array, by name."""

    kind: str
    fingerprint: str | None
    layouts: dict[str, Layout]
    attrs: dict[str, Any]
    # Whether this is one array of a larger store, opened by its own path.
    is_member: bool = False

    @classmethod
    def read(cls, files: Source) -> Manifest | None:
        """The manifest of the dkernel store in `files`, if there is a complete one."""
        return cls.parse(files.document(ROOT) or {}, str(files.location or "the zarr array"))

    @classmethod
    def parse(cls, document: dict[str, Any], place: str) -> Manifest | None:
        """The manifest in a zarr.json, or None if dkernel did not write it."""
        record = (document.get("attributes") or {}).get("dkernel")
        if not isinstance(record, dict) or not {"format", "kind"} <= record.keys():
            return None
        check_format(record["format"], place)
        members = record.get("arrays", {}) if document.get("node_type") == "group" else None
        layouts = {}
        for name, metadata in ({SOLE: document} if members is None else members).items():
            if (layout := Layout.parse(metadata, prefix_of(name))) is None:
                return None
            layouts[name] = layout
        if not layouts:
            return None
        attrs = user_attributes(document)
        return cls(record["kind"], record.get("fingerprint"), layouts, attrs, "member" in record)

    def documents(self) -> dict[str, dict[str, Any]]:
        """Every zarr.json of the store, by key, the root first.

        A group's root repeats its members' metadata, so that replacing it replaces them all.
        """
        record = {"format": FORMAT, "kind": self.kind, "fingerprint": self.fingerprint}
        if SOLE in self.layouts:
            return {ROOT: self.layouts[SOLE].metadata({**self.attrs, "dkernel": record})}
        members = {
            name: each.metadata({"dkernel": {**record, "member": name}})
            for name, each in self.layouts.items()
        }
        attributes = {**self.attrs, "dkernel": {**record, "arrays": members}}
        root = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        return {ROOT: root, **{prefix_of(name) + ROOT: each for name, each in members.items()}}


def prefix_of(name: str) -> str:
    """How the keys of an array start."""
    return "" if name == SOLE else f"{name}/"


def user_attributes(document: dict[str, Any]) -> dict[str, Any]:
    """The attributes in a zarr.json, without dkernel's own record."""
    return {key: item for key, item in document.get("attributes", {}).items() if key != "dkernel"}


def check_format(version: Any, place: str) -> None:
    """Refuse a store or a claim that a later dkernel wrote."""
    if version != FORMAT:
        raise StoreError(
            f"{place} has store format {version}, and this dkernel knows only format {FORMAT}. "
            "A newer version wrote it: upgrade dkernel."
        )


def to_json(document: dict[str, Any]) -> bytes:
    """A document as it is stored; NumPy values become plain ones."""
    try:
        return json.dumps(document, indent=1, default=lambda value: value.tolist()).encode()
    except (AttributeError, TypeError) as error:
        raise InputError(f"A store's attributes must be JSON values: {error}.") from error
