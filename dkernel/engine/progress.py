"""Progress bars for long work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_display: ContextVar[Any] = ContextVar("progress", default=None)


@contextmanager
def progress() -> Iterator[None]:
    """Show a bar on standard error for each long piece of work in the block.

    Examples
    --------
    >>> import dkernel as dk
    >>> with dk.progress():
    ...     norms = dk.KernelMatrix([[0.0], [1.0]]).column_norms()
    """
    from rich import progress as bars
    from rich.console import Console

    columns = [
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    ]
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def bar(name: str, total: int | None) -> Iterator[Callable[[], None] | None]:
    """What to call as each of `total` tasks ends; None if nobody is watching."""
    display = _display.get()
    if display is None:
        yield None
        return
    task = display.add_task(name.replace("-", " "), total=total)
    try:
        yield lambda: display.advance(task)
    finally:
        display.remove_task(task)
