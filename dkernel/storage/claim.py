"""The claim file: which job may write to a path, what it writes, and what it must clear away."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from dkernel.errors import StoreError
from dkernel.storage.files import Buffer, Files
from dkernel.storage.layout import Layout, parse_key
from dkernel.storage.manifest import FORMAT, ROOT, Manifest, check_format, prefix_of, to_json

CLAIM = "dkernel.claim"


class ClaimLost(StoreError):
    """The claim file no longer names this job."""


@dataclass(frozen=True)
class Claim:
    """A job's hold on a path.

    `plan` is the store that the job will publish. `leftovers` lists the array names and key
    encodings that earlier jobs used there: their chunks are the only files that it may delete.
    """

    plan: Manifest | None
    leftovers: frozenset[tuple[str, int]] = frozenset()
    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def read(cls, files: Files) -> Claim | None:
        """The claim on a path. One that was cut off while being written has no plan."""
        if (document := files.document(CLAIM)) is None:
            return None
        if not document:
            return cls(None, job="")
        place = str(files.location)
        check_format(document.get("format"), place)
        try:
            leftovers = frozenset((name, encoding) for name, encoding in document["leftovers"])
            job = uuid.UUID(document["job"]).hex
            return cls(Manifest.parse(document["plan"], place), leftovers, job)
        except (KeyError, TypeError, ValueError):
            return cls(None, job="")

    def encode(self) -> bytes:
        """The contents of the claim file."""
        plan = self.plan.documents()[ROOT] if self.plan else {}
        leftovers = sorted(self.leftovers)
        return to_json({"format": FORMAT, "job": self.job, "leftovers": leftovers, "plan": plan})

    def garbage(self, keys: Iterable[str], *kept: Manifest | None) -> list[str]:
        """The keys that this job or earlier ones wrote, and that none of the `kept` stores uses."""
        written = {
            (prefix_of(name), encoding)
            for name, encoding in self.leftovers | encodings_of(self.plan)
        }
        layouts = [layout for store in kept if store for layout in store.layouts.values()]
        gone = {prefix for prefix, _ in written} - {"", *(layout.prefix for layout in layouts)}
        documents = []
        chunks = []
        for key in keys:
            if key.endswith(ROOT) and key.removesuffix(ROOT) in gone:
                documents.append(key)
            elif any(layout.index(key) for layout in layouts):
                continue
            elif any(parse_key(key, *place) for place in written):
                chunks.append(key)
        # Metadata goes first, or zarr would read the deleted chunks as fill values.
        return documents + chunks


def encodings_of(manifest: Manifest | None) -> frozenset[tuple[str, int]]:
    """The name and the key encoding of each array of a store."""
    layouts = manifest.layouts if manifest else {}
    return frozenset((name, layout.encoding) for name, layout in layouts.items())


@contextmanager
def admitted(files: Files, job: str) -> Iterator[None]:
    """Prepare for a job's changes, and leave nothing of it if it turns out to have no claim."""
    files.admit(job)
    try:
        yield
    except ClaimLost:
        files.dismiss(job)
        raise


@dataclass(frozen=True)
class Lease:
    """A job's right to change the files of a store, for as long as the claim names it."""

    files: Files
    job: str

    def check(self) -> None:
        """Raise `ClaimLost` unless the claim still names this job."""
        document = self.files.document(CLAIM)
        if document is None:
            raise ClaimLost(
                f"This process cannot see the write in progress at {self.files.location}. Either "
                "it is a worker that does not share the client's disk (write to a shared disk or "
                "an object store), or another job has replaced or removed the store."
            )
        if document.get("job") != self.job:
            raise ClaimLost(
                f"Another job has taken over {self.files.location}, so this one has stopped. "
                "Give each job its own path."
            )

    def put(self, key: str, pieces: Iterable[Buffer]) -> None:
        """Write a file."""
        self.files.put(key, pieces, self.job, self.check)

    def delete(self, keys: list[str]) -> None:
        """Remove files."""
        if keys:
            self.files.delete(keys, self.job, self.check)

    def release(self) -> None:
        """Give up the claim."""
        self.delete([CLAIM])
        self.files.dismiss(self.job)

    def is_published(self, layout: Layout) -> bool:
        """Whether the store is complete with this array, as a job with the same work leaves it."""
        manifest = Manifest.read(self.files)
        return manifest is not None and any(
            each.seal == layout.seal for each in manifest.layouts.values()
        )
