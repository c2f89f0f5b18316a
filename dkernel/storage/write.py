"""Whether a write may start at a path, and whether it starts over, resumes or mends."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from dkernel.errors import StoreError
from dkernel.storage import shards
from dkernel.storage.claim import CLAIM, Claim, ClaimLost, Lease, admitted, encodings_of
from dkernel.storage.files import Files
from dkernel.storage.filesystems import files_at
from dkernel.storage.layout import KEY_ENCODINGS, ArraySpec, Index
from dkernel.storage.location import Location, Place, StorageOptions
from dkernel.storage.manifest import ROOT, SOLE, Manifest, make_plan, prefix_of, same_values, seals
from dkernel.storage.provenance import authenticate
from dkernel.storage.writer import Writer, publish_members, stale_members

_ATTEMPTS = 5
_REMEDY = "Choose another path, or replace it with overwrite=True (--overwrite)."
_VERIFIED_BYTES = 1 << 27

Sizes = dict[str, int]
#: Like `map`, over groups of files with their sizes.
MapTasks = Callable[[Callable[[Sizes], set[Index]], list[Sizes]], Iterable[set[Index]]]


def open_writer(
    path: Place,
    kind: str,
    arrays: ArraySpec | Mapping[str, ArraySpec],
    fingerprint: str | None,
    *,
    overwrite: bool = False,
    inputs: Iterable[Location | None] = (),
    storage_options: StorageOptions | None = None,
    map_tasks: MapTasks = map,
) -> Writer:
    """Claim a path for a store, or resume the write that was claimed there.

    Parameters
    ----------
    path : str, os.PathLike or Location
        A path or a URL.
    kind : str
        What the store holds, such as ``"matrix"``.
    arrays : ArraySpec or mapping of str to ArraySpec
        One spec, for a plain zarr array, or specs by name, for a group.
    fingerprint : str or None
        Identifies the contents: the same one resumes a write or mends a store. With None, a write
        always starts over.
    overwrite : bool, default=False
        Replace another dkernel store once this one is complete, or take over another job's claim.
    inputs : iterable of Location or None, default=()
        What the job reads. The store may not be, contain or lie inside any of them.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    map_tasks : callable, default=map
        Runs the reading of checksums, so that it can be done where the chunks were written.

    Returns
    -------
    Writer
        The write, which is already `complete` if the store is there whole.

    Raises
    ------
    StoreError
        If the path is an input, holds what this write may not replace, or cannot be written.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from dkernel.storage import ArraySpec, open_writer
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     writer = open_writer(folder, "array", ArraySpec((4,), "float64", (2,)), "ones")
    ...     for index in writer.missing():
    ...         writer.sink().write(index, np.ones(2))
    ...     writer.commit()
    ...     open_writer(folder, "array", ArraySpec((4,), "float64", (2,)), "ones").complete
    True
    """
    location = Location.of(path, storage_options)
    for source in inputs:
        if source is not None and location.overlaps(Location.of(source)):
            raise StoreError(
                f"Refusing to write to {location}: it is, contains or lies inside the input "
                f"{Location.of(source)}. Choose another path."
            )
    files = files_at(location)
    plan = make_plan(kind, arrays, fingerprint)
    for _ in range(_ATTEMPTS):
        with suppress(ClaimLost):  # Another job changed the path meanwhile, so look again.
            return _attempt(_inspect(files, plan, overwrite), plan, overwrite, map_tasks)
    raise StoreError(f"Other jobs keep claiming {location}. Give each job its own path.")


@dataclass(frozen=True)
class _Target:
    """What a path held when it was inspected: a complete store, a job's claim, both or neither."""

    files: Files
    root: bytes | None
    live: Manifest | None
    claim: Claim | None

    @property
    def pending(self) -> Manifest | None:
        """The store that the claim's job is writing."""
        return self.claim.plan if self.claim else None

    @property
    def leftovers(self) -> frozenset[tuple[str, int]]:
        """Each array name and key encoding under which dkernel may have chunks here."""
        inherited = self.claim.leftovers if self.claim else frozenset()
        return inherited | encodings_of(self.live) | encodings_of(self.pending)


def _inspect(files: Files, plan: Manifest, overwrite: bool) -> _Target:
    """Read the path, and refuse it if it holds what the plan may not replace."""
    # In the order that a job makes them, so that one at work is not taken for foreign files.
    empty = files.is_empty()
    claim = Claim.read(files)
    root = files.get(ROOT)
    live, changed = authenticate(files)
    if live is None:
        if root is not None or (claim is None and not empty):
            raise _foreign_files(files)
    elif live.is_member:
        raise StoreError(f"{files.location} is one array of a larger store. Choose another path.")
    elif changed and not overwrite:
        raise StoreError(
            f"{files.location} was changed by another program after dkernel wrote it. {_REMEDY}"
        )
    elif not same_values(live, plan) and not overwrite:
        raise StoreError(
            f"{files.location} already holds a {live.kind!r} store that is not known to be this "
            f"result. {_REMEDY}"
        )
    return _Target(files, root, live, claim)


def _attempt(target: _Target, plan: Manifest, overwrite: bool, map_tasks: MapTasks) -> Writer:
    """Leave the live store as it is, mend it in place, or write a new one beside it."""
    live = target.live
    if live is None or not same_values(live, plan):
        return _write_beside(target, plan, overwrite, map_tasks)
    valid = _survey(target.files, live, map_tasks)
    if any(set(each.indices()) - valid[name] for name, each in live.layouts.items()):
        if seals(live) == seals(plan):
            return _mend(target, live, valid, overwrite)
        return _write_beside(target, plan, overwrite, map_tasks)  # This job cuts other chunks.
    # It is whole, but a job that was killed while publishing may have left some clearing up.
    may_clear = target.claim is not None and (overwrite or same_values(target.pending, plan))
    if not may_clear and not stale_members(target.files, live):
        return Writer(Lease(target.files, ""), Claim(live), live, valid, complete=True)
    writer = _mend(target, live, valid, overwrite)
    writer.commit()
    return writer


def _mend(target: _Target, live: Manifest, valid: dict[str, set[Index]], overwrite: bool) -> Writer:
    """A writer of the live store's missing chunks, under its own keys."""
    claim = target.claim
    same_keys = encodings_of(target.pending) == encodings_of(live)
    if claim is None or seals(target.pending) != seals(live) or not same_keys:
        claim = _new_claim(target, live, overwrite)
    lease = _take_over(target, claim)
    _discard_corrupt(lease, live, valid)
    return Writer(lease, claim, live, valid)


def _write_beside(target: _Target, plan: Manifest, overwrite: bool, map_tasks: MapTasks) -> Writer:
    """A writer under keys that the live store does not use. It joins a job with the same work."""
    if target.claim and target.pending and seals(target.pending) == seals(plan):
        claim = target.claim
        plan = target.pending
    else:
        plan = plan.with_encoding(_free_encoding(target))
        claim = _new_claim(target, plan, overwrite)
    lease = _take_over(target, claim)
    # A server stores an object whole; after a power cut, a disk may hold any part of a file.
    valid = _survey(target.files, plan, map_tasks if target.files.location.is_local else None)
    _discard_corrupt(lease, plan, valid)
    return Writer(lease, claim, plan, valid)


def _free_encoding(target: _Target) -> int:
    """A key encoding of neither the live store nor the pending one; if possible, a fresh one."""
    busy = {each for _, each in encodings_of(target.live) | encodings_of(target.pending)}
    used = {each for _, each in target.leftovers}
    free = [each for each in range(len(KEY_ENCODINGS)) if each not in busy]
    return next((each for each in free if each not in used), free[0])


def _new_claim(target: _Target, plan: Manifest, overwrite: bool) -> Claim:
    """Write the claim file by compare-and-swap: `ClaimLost` unless it is still as inspected."""
    files = target.files
    rival = target.pending
    if rival and rival.fingerprint not in (None, plan.fingerprint) and not overwrite:
        raise StoreError(
            f"{files.location} is claimed by a job with other input or parameters. Choose another "
            "path or, if that job was abandoned, take over with overwrite=True (--overwrite)."
        )
    added = plan.layouts.keys() - {SOLE, *(name for name, _ in target.leftovers)}
    if any(files.get(prefix_of(name) + ROOT) is not None for name in added):
        raise _foreign_files(files)
    claim = Claim(plan, target.leftovers)
    if (previous := target.claim) is None:
        if not files.create(CLAIM, claim.encode()):
            raise ClaimLost
        return claim

    def unchanged() -> None:
        if (now := Claim.read(files)) is None or now.job != previous.job:
            raise ClaimLost

    with admitted(files, claim.job):
        files.put(CLAIM, [claim.encode()], claim.job, unchanged)
    return claim


def _take_over(target: _Target, claim: Claim) -> Lease:
    """Fence off earlier jobs, and clear up after them. `ClaimLost` if one has just published."""
    files = target.files
    lease = Lease(files, claim.job)
    with admitted(files, claim.job):
        fenced = files.fence(claim.job, lease.check)
    if files.get(ROOT) != target.root:
        raise ClaimLost
    publish_members(lease, target.live)
    # This frees the disk. On a server, a delayed job might yet publish its chunks.
    if fenced and target.claim is not None:
        lease.delete(claim.garbage(files.sizes(), target.live, claim.plan))
    return lease


def _foreign_files(files: Files) -> StoreError:
    return StoreError(
        f"Refusing to write to {files.location}: it holds files that dkernel did not write, "
        "which overwrite=True never replaces. Choose another path, or remove them yourself."
    )


def _survey(files: Files, manifest: Manifest, map_tasks: MapTasks | None) -> dict[str, set[Index]]:
    """The valid chunks of each array. With `map_tasks`, its tasks read their checksums too."""
    sizes = files.sizes()
    found = {}
    for name, layout in manifest.layouts.items():
        if map_tasks is None:
            found[name] = shards.valid_chunks(files, layout, sizes, verify=False)
            continue
        keys = [key for key in sizes if layout.index(key) is not None]
        step = max(1, _VERIFIED_BYTES // max(1, max((sizes[key] for key in keys), default=1)))
        groups = [{k: sizes[k] for k in keys[at : at + step]} for at in range(0, len(keys), step)]
        verify = partial(shards.valid_chunks, files, layout, verify=True)
        found[name] = set().union(*map_tasks(verify, groups))
    return found


def _discard_corrupt(lease: Lease, plan: Manifest, found: dict[str, set[Index]]) -> None:
    """Delete chunks with wrong checksums, which a listing would count as finished."""
    keys: list[str] = []
    sizes = lease.files.sizes()
    for name, layout in plan.layouts.items():
        new = {key: size for key, size in sizes.items() if layout.index(key) not in found[name]}
        listed = shards.valid_chunks(lease.files, layout, new, verify=False)
        # Read again, because a job with the same work may have written them since the survey.
        suspect = {layout.key(index): sizes[layout.key(index)] for index in listed}
        keys += map(layout.key, listed - shards.valid_chunks(lease.files, layout, suspect, True))
    lease.delete(keys)
