"""Pickled rows hold no credentials. Whoever has the options gives them back after loading."""

from collections.abc import Mapping
from typing import Any

from dkernel.engine.nodes import contents
from dkernel.engine.rows import StoredRows


def restore_credentials(holder: Any, options: Mapping[str, Any]) -> None:
    """Let every store that the holder reaches, through dkernel's own objects, use the options."""
    seen = {id(holder)}
    waiting = [holder]
    while waiting:
        for part in contents(vars(waiting.pop())):
            if isinstance(part, StoredRows):
                part.stored = part.stored.with_credentials(options)
            elif id(part) not in seen and type(part).__module__.startswith("dkernel."):
                seen.add(id(part))
                waiting += [part] if hasattr(part, "__dict__") else []
