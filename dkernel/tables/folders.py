"""The Parquet files in a folder, as pandas, dask, Spark and Hive write them."""

import os
import re

from dkernel.storage import Location, files_at, filesystem, reporting
from dkernel.tables.input_file import suffixes

PARQUET = ".parquet", ".pq", ".parq"
#: What shows a folder to be a zarr store, whole or not.
_STORE_FILES = "zarr.json", ".zgroup", ".zarray", "dkernel.claim"
#: Hive gives its files no suffix.
_HIVE_FILE = re.compile(r"[0-9]{6}_[0-9]+|part-[0-9]+")


def _is_part(path: str) -> bool:
    """Names that start with _ or a point are a writer's notes and unfinished work."""
    *folders, name = path.split("/")
    hidden = any(each.startswith(("_", ".")) and "=" not in each for each in (*folders, name))
    return not hidden and (name.lower().endswith(PARQUET) or bool(_HIVE_FILE.fullmatch(name)))


def _natural(path: str) -> list[str | int]:
    """So that part.2 comes before part.10, as they were written."""
    return [int(each) if at % 2 else each for at, each in enumerate(re.split("([0-9]+)", path))]


def parquet_files(folder: Location) -> list[str]:
    """Their paths inside the folder, in order. A store has none."""
    if folder.is_http or ".zarr/" in f"{folder}/" or suffixes(folder)[-1] == ".npy":
        return []
    if folder.is_local and not os.path.isdir(folder.address):
        return []
    files = files_at(folder)
    if any(files.get(name) is not None for name in _STORE_FILES):
        return []
    with reporting("read", folder):
        system, root = filesystem(folder)
        paths = [path.removeprefix(root).lstrip("/") for path in system.find(root)]
    return sorted(filter(_is_part, paths), key=_natural)
