"""Names and counts, as messages and reports word them."""

from collections.abc import Sequence


def listed(names: Sequence[str], most: int = 8) -> str:
    """The first few names, quoted, shortened, and with their control characters escaped."""
    shown = [repr(name if len(name) < 60 else f"{name[:56]}...") for name in names[:most]]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(shown) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
