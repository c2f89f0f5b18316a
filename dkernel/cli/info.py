"""dkernel info"""

import json
import sys
from typing import Annotated, Any

from typer import Argument, Option

from dkernel.cli.options import AsJson, StorageOptions
from dkernel.cli.report import Report
from dkernel.errors import InputError, StoreError

_KINDS = {
    "matrix": "a similarity matrix",
    "lowrank": "a low-rank approximation",
    "index": "an index of nearest neighbours",
    "table": "a converted table",
    "result": "a result",
    None: "an array or group that dkernel did not write",
}


def info(
    store: Annotated[
        str, Argument(metavar="STORE", help="A zarr store or a .npy file.", show_default=False)
    ],
    verify: Annotated[bool, Option("--verify", help="Read and check every chunk.")] = False,
    storage_options: StorageOptions = None,
    as_json: AsJson = False,
) -> None:
    """Show what a store holds, and how far its write has got.

    Exits with status 2 if the store is damaged, was changed or, with --verify, unfinished.

    \b
    Example:
      dkernel info W.zarr --verify
    """
    from dkernel import storage
    from dkernel.tables.formats import is_sample, is_store
    from dkernel.tables.messages import counted, listed

    location = storage.Location.of(store, storage_options)
    if is_sample(store) or not is_store(location):
        raise InputError(
            f"{store if is_sample(store) else location} is a table, not a store. To see how it is "
            "read, add --dry-run to another command."
        )
    found = storage.describe(location, verify=verify)
    report = Report()
    report.say(f"{found['path']}: {_KINDS.get(found['kind'], found['kind'])}", **found)
    report.say(f"State: {_state(found)}")
    if found["replacement"]:
        report.say(f"Its replacement: {_state(found['replacement'])}")
    for name, value in found["attrs"].items():
        text = json.dumps(value, ensure_ascii=False)
        report.say(f"  {name}: {text if len(text) < 160 else text[:156] + '...'}")
    rows = [_array_row(name, array) for name, array in found["arrays"].items()]
    report.table(["array", "shape", "type", "chunks", "size"], rows)
    report.show(sys.stdout, as_json)
    if changed := found["changed"]:
        raise storage.changed_elsewhere(str(location), changed)
    if damaged := found["damaged"]:
        raise StoreError(
            f"{location} has {counted(len(damaged), 'damaged chunk')}: {listed(damaged, 3)}. Run "
            "the job that wrote it again, which mends it, or restore it from a copy."
        )
    if verify and not found["complete"]:
        raise StoreError(f"{location} is incomplete. Run the job that writes it again, to resume.")


def _array_row(name: str, array: dict[str, Any]) -> tuple[str, ...]:
    from dkernel.engine.limits import readable_size

    size = readable_size(array["bytes"])
    return name or "-", _shape(array["shape"]), array["dtype"], _shape(array["chunks"]), size


def _shape(lengths: list[int | None]) -> str:
    return " × ".join("?" if length is None else f"{length:,}" for length in lengths)


def _state(found: dict[str, Any]) -> str:
    if found["changed"]:
        return "changed by another program"
    state = "damaged" if found["damaged"] else "complete" if found["complete"] else "unfinished"
    if found["chunks_done"] is None:
        return state
    total = "" if found["chunks_total"] is None else f" of {found['chunks_total']:,}"
    checked = "read and checked" if found["verified"] else "present"
    return f"{state}, {found['chunks_done']:,}{total} chunks {checked}"
