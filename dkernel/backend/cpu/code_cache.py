"""Machine code on disk, so that a new process neither traces nor compiles a tile again."""

import json
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from glob import glob
from hashlib import sha256
from pathlib import Path

from llvmlite import ir

from dkernel import __version__
from dkernel.backend.compiling import cache_folder
from dkernel.backend.cpu import machine
from dkernel.backend.cpu.code import Slots

#: Writes a function into a module, and notes its arguments.
Trace = Callable[[ir.Module, Slots], None]
_PACKAGE = Path(__file__).parents[2]


def _source_stamp() -> bytes:
    """Of all dkernel, since a kernel's formula is traced wherever it is defined."""
    names = sorted(glob("**/*.py", root_dir=_PACKAGE, recursive=True))
    found = (os.stat(os.path.join(_PACKAGE, name)) for name in names)
    return repr([__version__, *((each.st_size, each.st_mtime_ns) for each in found)]).encode()


#: Taken at import, so that an upgrade cannot file a running process's code under the new version.
_SOURCE_STAMP = _source_stamp()


def _kept_on_disk(key: bytes, make: Callable[[], bytes]) -> bytes:
    """A file starts with the hash of the rest, so one that is partial or damaged is made again."""
    folder = cache_folder()
    if folder is None:
        return make()
    path = folder / f"{sha256(machine.description().encode() + key).hexdigest()}.tile"
    with suppress(OSError):
        digest, _, contents = path.read_bytes().partition(b"\n")
        if digest == sha256(contents).hexdigest().encode():
            return contents
    contents = make()
    with suppress(OSError):
        path.write_bytes(sha256(contents).hexdigest().encode() + b"\n" + contents)
    return contents


def _traced(trace: Trace) -> bytes:
    """The code is kept under its instructions too, which outlast most changes to the source."""
    module = ir.Module()
    slots: Slots = {}
    trace(module, slots)
    instructions = str(module)
    code = _kept_on_disk(instructions.encode(), partial(machine.object_code, instructions))
    return json.dumps(slots, default=str).encode() + b"\n" + code


def machine_code(trace: partial[None]) -> tuple[Slots, bytes]:
    """The slots and the code that `trace` writes, which must follow from its arguments alone."""
    entry = _kept_on_disk(_SOURCE_STAMP + pickle.dumps(trace), partial(_traced, trace))
    slots, _, code = entry.partition(b"\n")
    return json.loads(slots), code
