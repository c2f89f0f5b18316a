"""What a command prints: sentences and tables for people, or the same facts as JSON."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

#: What a terminal would obey, or would take as an order to reverse the text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(value: Any) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.4g}"
    return escape_controls(value)


def _jsonable(value: Any) -> Any:
    """Plain values. JSON has no NaN or infinity, so they become null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Report:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.facts: dict[str, Any] = {}
        self.mark()

    def mark(self) -> None:
        """What has been said so far describes the input, and so holds in a dry run too."""
        self._marked = list(self.lines), dict(self.facts)

    def rewind(self) -> None:
        self.lines, self.facts = self._marked

    def say(self, line: str, **facts: Any) -> None:
        self.lines.append(escape_controls(line))
        self.facts |= facts

    def table(self, header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> None:
        """Columns of numbers are set to the right, and those of text to the left."""
        from rich.cells import cell_len

        rows = list(rows)
        columns = []
        for name, *values in zip(header, *rows, strict=True):
            cells = list(map(_cell, (name, *values)))
            width = max(map(cell_len, cells))
            text = any(isinstance(each, str) for each in values)
            gaps = [(cell, " " * (width - cell_len(cell))) for cell in cells]
            columns.append([cell + gap if text else gap + cell for cell, gap in gaps])
        lines = ["  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        self.lines += [*[""] * (self.lines[-1:] != [""]), *lines, ""]

    def show(self, file: IO[str], as_json: bool) -> None:
        text = json.dumps(_jsonable(self.facts), indent=2) if as_json else "\n".join(self.lines)
        print(text.strip("\n"), file=file, flush=True)
