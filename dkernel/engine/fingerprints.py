"""A hash of all that decides a result, by which an interrupted write knows its own store."""

import dataclasses
import enum
from functools import partial
from typing import Any

import numpy as np
import xxhash

from dkernel import __version__
from dkernel.engine.executor import run
from dkernel.engine.grids import Grid
from dkernel.engine.hashing import hash_block, hash_rows
from dkernel.engine.nodes import contents
from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows

_PLAIN = str, bytes, int, float, range, slice, np.generic, np.dtype, enum.Enum, type(None)
_OWN_CODE = "dkernel", "numpy", "builtins", "_operator"


class _Unknowable(Exception):
    """The user's own code or objects have a say in the result."""


def fingerprint(*recipe: Any) -> str | None:
    """Hash plain values, arrays, rows and dkernel's own functions; None for anything else."""
    try:
        return _digest((__version__, recipe), {}).hex()
    except _Unknowable:
        return None


def _digest(recipe: Any, known: dict[int, bytes]) -> bytes:
    state = xxhash.xxh3_128()
    sources = []
    for part in contents(recipe, leaves=(Grid, Rows)):
        if isinstance(part, Rows | Grid):
            sources.append(part)  # last, since they may cost a pass that would be in vain
        else:
            state.update(_describe(part) + b"\0")
    for source in sources:
        if id(source) not in known:
            made = source.recipe
            known[id(source)] = _hash_values(source) if made is None else _digest(made, known)
        state.update(known[id(source)])
    return state.digest()


def _describe(part: Any) -> bytes:
    if isinstance(part, _PLAIN):
        return repr(part).encode()
    if isinstance(part, tuple | list | dict):
        return b"%d items" % len(part)
    if isinstance(part, partial) or hasattr(part, "__func__"):
        return b"call"
    if isinstance(part, np.ndarray) or hasattr(part, "indptr"):
        return hash_block(part)
    code = type(part) if dataclasses.is_dataclass(part) else part
    name = f"{getattr(code, '__module__', None)}.{getattr(code, '__qualname__', '<')}"
    if name.partition(".")[0] not in _OWN_CODE or "<" in name:
        raise _Unknowable
    return name.encode()


def _hash_values(source: Rows | Grid) -> bytes:
    if isinstance(source, Rows):
        return b"%d" % hash_rows("fingerprint", persist(source))
    cells = [(rows, columns) for rows in source.spans(0) for columns in source.spans(1)]
    return b"".join(run([source.call("fingerprint", hash_block, *cell) for cell in cells]))
