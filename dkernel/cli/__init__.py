"""The `dkernel` command. Each subcommand is a module that parses, calls the library and prints.

They import the library only once they run, so that `--help` is quick.
"""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import FrameType
from typing import Annotated, Any

import typer

from dkernel import __version__
from dkernel.cli.options import with_groups
from dkernel.cli.report import escape_controls
from dkernel.errors import InputError

COMMANDS = (
    "approximate",
    "similarity",
    "compare",
    "neighbors",
    "index",
    "classify",
    "regress",
    "density",
    "cluster",
    "components",
    "convert",
    "info",
)


def _version(asked: bool) -> None:
    if asked:
        print(f"dkernel {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Kernel methods for data whose similarity matrix cannot fit in memory.

    \b
    Example:
      dkernel approximate sample:digits
    """


def _application() -> typer.Typer:
    application = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in COMMANDS:
        application.command(name)(with_groups(getattr(import_module(f"{__name__}.{name}"), name)))
    return application


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"Warning: {escape_controls(message)}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with status 2, and one message, if its input is bad."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _application()(arguments, prog_name="dkernel")
    except BrokenPipeError:  # The reader has seen enough. Python would flush to it once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (InputError, OSError, MemoryError) as error:
        print(
            f"Error: {escape_controls(str(error) or 'There is not enough memory.')}",
            file=sys.stderr,
        )
        sys.exit(2)


def _terminate(number: int, _: FrameType | None) -> None:
    """Unwind as Ctrl-C does, so that drafts, temporary folders and workers are cleared up."""
    # `timeout` and batch systems signal both a process and its group.
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + number)


def _fit_address_space() -> None:
    """Arrow's own allocator reserves 1 GB of addresses, which counts against `ulimit -v`."""
    if sys.platform != "win32":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def program() -> None:
    """`main` for a process of its own."""
    # Looking for cycles among the libraries' objects, as they load and again at exit, would take
    # a quarter of a small command's time.
    gc.set_threshold(20_000, 100)
    atexit.register(gc.freeze)
    _fit_address_space()
    names = [name for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [getattr(signal, name) for name in names]
    for number in numbers:
        if signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
            signal.signal(number, _terminate)
    try:
        main()
    finally:
        for number in numbers:  # Only the clearing up at exit is left.
            signal.signal(number, signal.SIG_IGN)
