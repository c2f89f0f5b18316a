"""Where a command writes. Each place is checked before the work starts."""

import os
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from dkernel import storage
from dkernel.cli.options import Job
from dkernel.engine.limits import readable_size
from dkernel.errors import InputError, StoreError
from dkernel.storage import Location, files_at
from dkernel.tables.formats import has_place
from dkernel.tables.input_file import is_file, suffixes
from dkernel.tables.write import already_exists

TABLES = (".csv", ".tsv", ".parquet", ".zarr")
PICTURES = (".png", ".svg", ".pdf")
Inputs = Sequence[str | None]


def _apart_from_inputs(path: str, inputs: Inputs, job: Job) -> Location:
    location = Location.of(path, job.storage_options)
    for source in (Location.of(each) for each in inputs if each and has_place(each)):
        if location.overlaps(source):
            raise StoreError(
                f"Refusing to write to {location}: it is, contains or lies inside the input "
                f"{source}. Choose another path."
            )
    return location


def _nearest(location: Location) -> Path:
    """The place, or the closest folder above it that exists."""
    place = Path(location.address)
    return next(each for each in (place, *place.parents) if each.exists())


def _require_writable(location: Location, folder: Path) -> None:
    if not folder.is_dir():
        raise StoreError(f"Cannot write {location}: there is no folder {folder}. Make it first.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise StoreError(f"Cannot write {location}: {folder} is read-only. Choose another path.")


def store_target(path: str, inputs: Inputs, job: Job, known_early: bool = False) -> Location:
    """With `known_early`, the job can tell its own finished store before it does any work."""
    location = _apart_from_inputs(path, inputs, job)
    if path == "-" or suffixes(location)[-1] in (*TABLES[:-1], ".npy", ".npz"):
        raise InputError(f"This result is a zarr store, not {path!r}. End --out with .zarr.")
    if location.is_local and not is_file(location):
        _require_writable(location, _nearest(location))
    if files_at(location).is_empty():
        return location
    try:
        found = storage.describe(location)
    except (StoreError, InputError):
        found = {"kind": None}
    if found["kind"] is None:
        raise StoreError(
            f"Refusing to write to {location}: it holds files that dkernel did not write, which "
            "--overwrite never replaces. Choose another path, or remove them yourself."
        )
    if found["complete"] and not (job.overwrite or known_early):
        raise already_exists(location)
    return location


def file_target(path: str, inputs: Inputs, job: Job, kinds: Sequence[str]) -> Location:
    """A place whose suffix is one of `kinds`."""
    location = _apart_from_inputs(path, inputs, job)
    if (suffix := suffixes(location)[-1]) not in kinds:
        raise InputError(
            f"Cannot tell what to write to {location}. End it with {', '.join(kinds)}."
        )
    if suffix == ".zarr":
        return store_target(path, inputs, job)
    exists = is_file(location)
    if location.is_local:
        _require_writable(location, Path(location.address).parent)
        if os.path.exists(location.address) and not exists:
            raise StoreError(f"{location} is a folder or a device. Choose another path.")
    if exists and not job.overwrite:
        raise already_exists(location)
    return location


def table_target(path: str | None, inputs: Inputs, job: Job) -> Location | str | None:
    return path if path in (None, "-") else file_target(str(path), inputs, job, TABLES)


def plot_target(path: str | None, inputs: Inputs, job: Job) -> Location | None:
    if path is None:
        return None
    if find_spec("matplotlib") is None:
        raise InputError("--plot needs matplotlib. Install it: pip install matplotlib")
    return file_target(path, inputs, job, PICTURES)


def require_room(location: Location, size: int) -> None:
    """Refuse a store that the disk cannot hold, even counting what an earlier run left of it."""
    if location.is_local:
        free = shutil.disk_usage(_nearest(location)).free
        if size > free and size > free + sum(files_at(location).sizes().values()):
            raise StoreError(
                f"{location} would take {readable_size(size)}, and {readable_size(free)} is free. "
                "Choose a larger disk, or use `dkernel approximate`, which never holds the matrix."
            )
