"""A store's root zarr.json: the one file whose presence says that the store is complete."""

from __future__ import annotations

import hashlib
import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace

from dkernel.errors import InputError, StoreError
from dkernel.storage.files import Document, Source
from dkernel.storage.layout import ArraySpec, Layout

FORMAT = 1
# A store takes a later format only if it has an array that earlier versions would pass over, and so
# misread the rest. These are those arrays, by the store's kind and their name.
_LATER_FORMATS = {("lowrank", "signs"): 2}
_LATEST_FORMAT = max(_LATER_FORMATS.values())
ROOT = "zarr.json"
# The name of the only array of a store that is not a group.
SOLE = ""


@dataclass(frozen=True)
class Manifest:
    """What a store holds. `layouts` has a member for each array, by name."""

    kind: str
    fingerprint: str | None
    layouts: dict[str, Layout]
    attrs: Document
    # Whether this is one array of a larger store, opened by its own path.
    is_member: bool = False

    @classmethod
    def read(cls, files: Source) -> Manifest | None:
        """The manifest of the dkernel store in `files`, if there is a complete one."""
        return cls.parse(files.document(ROOT) or {}, files.place)

    @classmethod
    def parse(cls, document: Document, place: str) -> Manifest | None:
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

    @property
    def format(self) -> int:
        """The earliest format whose readers understand it."""
        return max(_LATER_FORMATS.get((self.kind, name), FORMAT) for name in self.layouts)

    def with_encoding(self, encoding: int) -> Manifest:
        """The same store, with its chunks under another key encoding."""
        layouts = {name: replace(each, encoding=encoding) for name, each in self.layouts.items()}
        return replace(self, layouts=layouts)

    def documents(self) -> dict[str, Document]:
        """Every zarr.json of the store, by key, the root first.

        A group's root repeats its members' metadata, so that replacing it replaces them all.
        """
        record = {"format": self.format, "kind": self.kind, "fingerprint": self.fingerprint}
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


def user_attributes(document: Document) -> Document:
    """The attributes in a zarr.json, without dkernel's own record."""
    return {key: item for key, item in document.get("attributes", {}).items() if key != "dkernel"}


def check_format(version: object, place: str) -> None:
    """Refuse a store or a claim that a later dkernel wrote."""
    if version not in range(FORMAT, _LATEST_FORMAT + 1):
        raise StoreError(
            f"{place} has store format {version}, and this dkernel knows formats up to "
            f"{_LATEST_FORMAT}. A newer version wrote it: upgrade dkernel."
        )


def to_json(document: Document) -> bytes:
    """A document as it is stored; NumPy values become plain ones."""
    try:
        return json.dumps(document, indent=1, default=lambda value: value.tolist()).encode()
    except (AttributeError, TypeError) as error:
        raise InputError(f"A store's attributes must be JSON values: {error}.") from error


def make_plan(
    kind: str, arrays: ArraySpec | Mapping[str, ArraySpec], fingerprint: str | None
) -> Manifest:
    """The manifest of a new store, under the first key encoding."""
    if isinstance(arrays, ArraySpec):
        arrays = {SOLE: arrays}
    elif not arrays or len({name.lower() for name in arrays if _is_name(name)}) < len(arrays):
        raise InputError(
            f"Cannot name a store's arrays {list(arrays)}. Give one or more names of letters, "
            "digits, '_' and '-' that start with a letter and differ by more than case."
        )
    contents = uuid.uuid4().hex if fingerprint is None else fingerprint
    layouts = {name: Layout.plan(spec, prefix_of(name), 0, "") for name, spec in arrays.items()}
    for name, each in layouts.items():
        identity = (kind, contents, name, each.shape, each.dtype.name, each.chunks, each.strip)
        layouts[name] = replace(each, seal=hashlib.sha256(repr(identity).encode()).hexdigest()[:32])
    return Manifest(kind, fingerprint, layouts, {})


def _is_name(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[^\W\d_][\w-]*", name) is not None


def seals(manifest: Manifest | None) -> set[str]:
    """Stores with equal seals have interchangeable chunks."""
    return {layout.seal for layout in manifest.layouts.values()} if manifest else set()


def same_values(store: Manifest | None, plan: Manifest) -> bool:
    """Whether a store holds what the plan would write, however it is chunked."""
    if store is None or plan.fingerprint is None or store.layouts.keys() != plan.layouts.keys():
        return False
    pairs = [(store.layouts[name], layout) for name, layout in plan.layouts.items()]
    return (store.kind, store.fingerprint) == (plan.kind, plan.fingerprint) and all(
        (old.dtype, old.shape[1:]) == (new.dtype, new.shape[1:])
        and new.shape[0] in (None, old.shape[0])
        for old, new in pairs
    )
