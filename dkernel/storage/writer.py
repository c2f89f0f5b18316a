"""Filling a claimed store chunk by chunk, and publishing it once it is whole."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dkernel.errors import InputError, StoreError
from dkernel.storage import shards
from dkernel.storage.claim import CLAIM, Claim, ClaimLost, Lease, admitted, encodings_of
from dkernel.storage.files import Document, Files
from dkernel.storage.layout import TEXT, Index, Layout
from dkernel.storage.location import Location
from dkernel.storage.manifest import ROOT, SOLE, Manifest, to_json


@dataclass(frozen=True)
class Sink:
    """Writes the chunks of one array. It is small, and works from any thread or worker."""

    lease: Lease
    layout: Layout

    def write(self, chunk_index: tuple[int, ...], block: np.ndarray) -> None:
        """Store one chunk, whole or not at all. A block at the array's edge is not padded."""
        layout = self.layout
        block = np.asarray(block)
        index = tuple(map(int, chunk_index))
        place = self.lease.files.location
        if len(index) != len(layout.shape) or layout.index(layout.key(index)) is None:
            raise InputError(f"The array of shape {layout.shape} at {place} has no chunk {index}.")
        extent = layout.extent(index)
        if layout.shape[0] is None and block.ndim and 0 < len(block) < extent[0]:
            extent = (len(block), *extent[1:])
        if block.shape != extent:
            raise InputError(f"Chunk {index} of {place} has shape {extent}, not {block.shape}.")
        if layout.dtype == TEXT:
            ready = block.dtype == object and set(map(type, block.ravel().tolist())) == {str}
            block = block if ready else block.astype(TEXT)
        elif not np.can_cast(block.dtype, layout.dtype, "same_kind"):
            raise InputError(f"{place} holds {layout.dtype}, so it cannot take {block.dtype}.")
        try:
            self.lease.put(layout.key(index), shards.encode(layout, index, block))
        except ClaimLost:
            if not self.lease.is_published(layout):
                raise


class Writer:
    """A write in progress; `open_writer` makes one.

    Attributes
    ----------
    complete : bool
        Whether the store is there whole, so that nothing is left to do.
    """

    def __init__(
        self,
        lease: Lease,
        claim: Claim,
        plan: Manifest,
        finished: dict[str, set[Index]],
        complete: bool = False,
    ) -> None:
        self._lease = lease
        self._claim = claim
        self._plan = plan
        self._finished = finished
        self.complete = complete

    @property
    def location(self) -> Location:
        """Where the store is."""
        return self._lease.files.location

    def finished(self, name: str | None = None) -> set[Index]:
        """The chunks of an array that were already there when the write began."""
        return set(self._finished[self._member(name)])

    def missing(self, name: str | None = None) -> set[Index]:
        """The chunks of an array that are still to be written, by a fresh listing."""
        layout = self._plan.layouts[self._member(name)]
        if self.complete:
            return set()
        if layout.shape[0] is None:
            raise InputError(f"The rows of {self.location} are not yet known: use `finished`.")
        return self._absent(layout, self._lease.files.sizes())

    def sink(self, name: str | None = None) -> Sink:
        """What writes the chunks of an array."""
        return Sink(self._lease, self._plan.layouts[self._member(name)])

    def commit(self, attrs: Document | None = None, *, rows: int | None = None) -> None:
        """Check that every chunk is there, publish the store, and remove the one it replaces.

        Parameters
        ----------
        attrs : dict, optional
            JSON values to keep with the store.
        rows : int, optional
            The length of each array whose spec left it open.

        Raises
        ------
        StoreError
            If a chunk is missing, or another job has taken the path over.
        """
        if self.complete:
            return
        layouts = {name: self._closed(each, rows) for name, each in self._plan.layouts.items()}
        attrs = self._plan.attrs if attrs is None else attrs
        try:
            self._publish(replace(self._plan, layouts=layouts, attrs=attrs))
        except ClaimLost:
            if not all(map(self._lease.is_published, layouts.values())):
                raise
        self.complete = True

    def abort(self, tasks_ended: bool = True) -> None:
        """Give up a write that is not worth resuming: remove its chunks and its claim.

        A store that it was to replace stays as it is.

        Parameters
        ----------
        tasks_ended : bool, default=True
            Whether all of this job's tasks have ended. If not, uploads to a server may still
            arrive, so a claim without a plan is left, under which the next job deletes them.
        """
        if self.complete:
            return
        files = self._lease.files
        own = Claim(self._plan)
        vacant = Claim(None, self._claim.leftovers | encodings_of(self._plan))
        lease = Lease(files, vacant.job)
        with suppress(ClaimLost):
            self._lease.check()
            with admitted(files, vacant.job):
                files.put(CLAIM, [vacant.encode()], vacant.job, self._lease.check)
                fenced = files.fence(vacant.job, lease.check)
            sizes = files.sizes()
            live = Manifest.read(files)
            lease.delete(own.garbage(sizes, live))
            # While an earlier job's chunks remain, the claim is what marks them as dkernel's.
            if (fenced or tasks_ended) and not self._claim.garbage(sizes, live, self._plan):
                lease.release()

    def _publish(self, manifest: Manifest) -> None:
        lease = self._lease
        lease.check()
        sizes = lease.files.sizes()
        for name, layout in manifest.layouts.items():
            if absent := self._absent(layout, sizes):
                lease.check()
                raise StoreError(
                    f"{self.location} is incomplete: {len(absent)} chunks, such as "
                    f"{layout.key(min(absent))}, are missing or hold other rows. "
                    "Run again to write them."
                )
            planned = self._plan.layouts[name]
            beyond = {key: size for key, size in sizes.items() if not layout.index(key)}
            if shards.valid_chunks(lease.files, planned, beyond, verify=False):
                raise InputError(
                    f"More than {layout.shape[0]} rows were written to {self.location}."
                )
        lease.put(ROOT, [to_json(manifest.documents()[ROOT])])
        with suppress(ClaimLost):  # The job that took over inherits the clearing up.
            publish_members(lease, manifest)
            lease.delete(self._claim.garbage(sizes, manifest))
            lease.release()

    def _absent(self, layout: Layout, sizes: dict[str, int]) -> set[Index]:
        return set(layout.indices()) - shards.valid_chunks(self._lease.files, layout, sizes, False)

    def _closed(self, layout: Layout, rows: int | None) -> Layout:
        if layout.shape[0] is not None:
            return layout
        if rows is None or rows < 0:
            raise InputError(f"The length of {self.location} was left open: commit needs `rows`.")
        return replace(layout, shape=(int(rows), *layout.shape[1:]))

    def _member(self, name: str | None) -> str:
        if (name or SOLE) not in self._plan.layouts:
            names = list(self._plan.layouts)
            raise InputError(f"{self.location} has no array {name!r}. Its arrays are {names}.")
        return name or SOLE


def publish_members(lease: Lease, live: Manifest | None) -> None:
    """Write each member's own zarr.json, for zarr's readers, where it differs from the root's."""
    for key, data in stale_members(lease.files, live).items():
        lease.put(key, [data])


def stale_members(files: Files, live: Manifest | None) -> dict[str, bytes]:
    """What the members' own zarr.json files should hold, for those that do not."""
    documents = live.documents() if live else {}
    wanted = {key: to_json(document) for key, document in documents.items() if key != ROOT}
    return {key: data for key, data in wanted.items() if files.get(key) != data}
