"""Deciding whether a write may start at a path, and whether it starts over, resumes or mends."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from dkernel.errors import StoreError
from dkernel.storage import shards
from dkernel.storage.claim import CLAIM, Claim, ClaimLost, Lease, admitted, slots_of
from dkernel.storage.files import Files
from dkernel.storage.layout import SLOTS, ArraySpec, Index
from dkernel.storage.location import Location
from dkernel.storage.manifest import ROOT, SOLE, Manifest, prefix_of
from dkernel.storage.planning import make_plan, same_values, seals
from dkernel.storage.provenance import authenticate
from dkernel.storage.writer import Writer, align_members, stale_members

_ATTEMPTS = 5
_VERIFIED_BYTES = 1 << 27

#: Like `map`, over groups of files with their sizes.
Spread = Callable[[Callable, list[dict[str, int]]], Iterable]


def begin(
    path: Any,
    kind: str,
    arrays: ArraySpec | Mapping[str, ArraySpec],
    fingerprint: str | None,
    *,
    overwrite: bool = False,
    inputs: Iterable[Location | None] = (),
    storage_options: Mapping[str, Any] | None = None,
    spread: Spread = map,
) -> Writer:
    """Claim a path for a store, or resume the write that was claimed there.

    Parameters
    ----------
    path
        A path, a URL or a `Location`.
    kind
        What the store holds, such as ``"matrix"``.
    arrays
        One spec, for a plain zarr array, or specs by name, for a group.
    fingerprint
        Identifies the contents: the same one resumes a write or mends a store. With None, a write
        always starts over.
    overwrite
        Replace another dkernel store once this one is complete, or take over another job's claim.
    inputs
        What the job reads. The store may not be, contain or lie inside any of them.
    storage_options
        Passed to fsspec for a URL.
    spread
        Runs the reading of checksums, so that it can be done where the chunks were written.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     writer = begin(folder, "array", ArraySpec((4,), "float64", (2,)), "ones")
    ...     for index in writer.missing():
    ...         writer.sink().write(index, np.ones(2))
    ...     writer.commit()
    ...     begin(folder, "array", ArraySpec((4,), "float64", (2,)), "ones").complete
    True
    """
    location = Location.of(path, storage_options)
    for source in inputs:
        if source is not None and location.overlaps(Location.of(source)):
            raise StoreError(
                f"Refusing to write to {location}: it is, contains or lies inside the input "
                f"{Location.of(source)}. Choose another path."
            )
    files, plan = Files.at(location), make_plan(kind, arrays, fingerprint)
    for _ in range(_ATTEMPTS):
        try:
            if (writer := _attempt(files, plan, overwrite, spread)) is not None:
                return writer
        except ClaimLost:
            continue
    raise StoreError(f"Other jobs keep claiming {location}. Give each job its own path.")


def _attempt(files: Files, plan: Manifest, overwrite: bool, spread: Spread) -> Writer | None:
    """Start the write; None if another job changed the path meanwhile."""
    # In the order that a job makes them, so that one at work is not taken for foreign files.
    empty, held, root = files.is_empty(), Claim.read(files), files.get(ROOT)
    live, changed = authenticate(files)
    if live is None and (root is not None or (held is None and not empty)):
        raise _foreign_files(files)
    if live is not None and live.is_member:
        raise StoreError(f"{files.location} is one array of a larger store. Choose another path.")
    if changed and not overwrite:
        raise StoreError(
            f"{files.location} was changed by another program after dkernel wrote it. Choose "
            "another path, or replace it with overwrite=True (--overwrite)."
        )
    found, whole = {}, False
    if live is not None and same_values(live, plan):
        found = _survey(files, live, spread)
        whole = not any(set(each.indices()) - found[name] for name, each in live.layouts.items())
        untidy = held is not None and (overwrite or same_values(held.plan, plan))
        if whole and not untidy and not stale_members(files, live):
            return Writer(Lease(files, ""), Claim(live), live, found, complete=True)
        if whole or seals(live) == seals(plan):
            plan = live
    elif live is not None and not overwrite:
        raise StoreError(
            f"{files.location} already holds a {live.kind!r} store that is not known to be this "
            "result. Choose another path, or replace it with overwrite=True (--overwrite)."
        )
    if (claim := _claim(files, plan, live, held, overwrite)) is None or claim.plan is None:
        return None
    lease = Lease(files, claim.job)
    with admitted(files, claim.job):
        alone = files.fence(claim.job, lease.check)
    if files.get(ROOT) != root:
        return None
    align_members(lease, live)
    if alone and held:  # Frees the disk. On a server, a delayed job might yet publish its chunks.
        lease.delete(claim.garbage(files.sizes(), live, claim.plan))
    if plan is not live:
        # A server stores an object whole; after a power cut, a disk may hold any part of a file.
        plan = claim.plan
        found = _survey(files, plan, spread if files.location.is_local else None)
    _discard_unsound(lease, plan, found)
    writer = Writer(lease, claim, plan, found)
    if whole:
        writer.commit()
    return writer


def _claim(
    files: Files, plan: Manifest, live: Manifest | None, held: Claim | None, overwrite: bool
) -> Claim | None:
    """Join the claim of a job with the same work, or make a new one; None if a rival was faster."""
    rival = held.plan if held else None
    if seals(rival) == seals(plan) and (plan is not live or slots_of(rival) == slots_of(live)):
        return held
    if rival and rival.fingerprint not in (None, plan.fingerprint) and not overwrite:
        raise StoreError(
            f"{files.location} is claimed by a job with other input or parameters. Choose another "
            "path or, if that job was abandoned, take over with overwrite=True (--overwrite)."
        )
    leftovers = slots_of(live) | slots_of(rival) | (held.leftovers if held else frozenset())
    added = plan.layouts.keys() - {SOLE, *(name for name, _ in leftovers)}
    if any(files.get(prefix_of(name) + ROOT) is not None for name in added):
        raise _foreign_files(files)
    if plan is not live:
        busy = {slot for _, slot in slots_of(live) | slots_of(rival)}
        used = {slot for _, slot in leftovers}
        slot = min(set(range(len(SLOTS))) - busy, key=lambda slot: (slot in used, slot))
        layouts = {name: replace(each, slot=slot) for name, each in plan.layouts.items()}
        plan = replace(plan, layouts=layouts)
    claim = Claim(plan, leftovers)
    if held is None:
        return claim if files.create(CLAIM, claim.encode()) else None

    def unchanged() -> None:
        if (now := Claim.read(files)) is None or now.job != held.job:
            raise ClaimLost

    with admitted(files, claim.job):
        files.put(CLAIM, [claim.encode()], claim.job, unchanged)
    return claim


def _foreign_files(files: Files) -> StoreError:
    return StoreError(
        f"Refusing to write to {files.location}: it holds files that dkernel did not write, "
        "which overwrite=True never replaces. Choose another path, or remove them yourself."
    )


def _survey(files: Files, manifest: Manifest, spread: Spread | None) -> dict[str, set[Index]]:
    """The sound chunks of each array. With `spread`, their checksums are read too, by its tasks."""
    sizes = files.sizes()
    found = {}
    for name, layout in manifest.layouts.items():
        if spread is None:
            found[name] = shards.sound_chunks(files, layout, sizes, verify=False)
            continue
        keys = [key for key in sizes if layout.index(key) is not None]
        step = max(1, _VERIFIED_BYTES // max(1, max((sizes[key] for key in keys), default=1)))
        groups = [{k: sizes[k] for k in keys[at : at + step]} for at in range(0, len(keys), step)]
        verify = partial(shards.sound_chunks, files, layout, verify=True)
        found[name] = set().union(*spread(verify, groups))
    return found


def _discard_unsound(lease: Lease, plan: Manifest, found: dict[str, set[Index]]) -> None:
    """Delete chunks with wrong checksums, which a listing would count as finished."""
    keys: list[str] = []
    sizes = lease.files.sizes()
    for name, layout in plan.layouts.items():
        new = {key: size for key, size in sizes.items() if layout.index(key) not in found[name]}
        listed = shards.sound_chunks(lease.files, layout, new, verify=False)
        # Read again, because a job with the same work may have written them since the survey.
        suspect = {layout.key(index): sizes[layout.key(index)] for index in listed}
        keys += map(layout.key, listed - shards.sound_chunks(lease.files, layout, suspect, True))
    lease.delete(keys)
