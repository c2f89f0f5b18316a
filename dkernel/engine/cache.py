"""The one way in which an object remembers what it could make again."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Cache:
    """Values by name. A pickle or a deep copy starts empty.

    Threads may share it without a lock: at worst, two of them make the same value.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Hashable, Any]] = {}

    def peek(self, name: Hashable, version: Hashable = None) -> Any:
        """The value if it is there in that version, else None."""
        held, value = self._entries.get(name, (version, None))
        return value if held == version else None

    def put(self, name: Hashable, value: T, version: Hashable = None) -> T:
        """Replace any other version, so that its memory is freed."""
        self._entries[name] = version, value
        return value

    def get(self, name: Hashable, make: Callable[[], T], version: Hashable = None) -> T:
        value = self.peek(name, version)
        return self.put(name, make(), version) if value is None else value

    def __reduce__(self) -> tuple[type, tuple]:
        return Cache, ()
