"""The store that a job means to write, and how it compares with one that is already there."""

from __future__ import annotations

import hashlib
import re
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dkernel.errors import InputError
from dkernel.storage.layout import ArraySpec, Layout
from dkernel.storage.manifest import SOLE, Manifest, prefix_of


def make_plan(
    kind: str, arrays: ArraySpec | Mapping[str, ArraySpec], fingerprint: str | None
) -> Manifest:
    """The manifest of a new store, in the first slot."""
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


def _is_name(name: Any) -> bool:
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
