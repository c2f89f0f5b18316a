"""--dry-run: the passes that a command would make, counted on the engine's own plans."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dkernel.cli.options import Job
from dkernel.cli.report import Report
from dkernel.cli.working import threads_a_worker
from dkernel.engine import limits
from dkernel.engine.grids import Grid
from dkernel.engine.nodes import Call, ancestors
from dkernel.engine.passes import take
from dkernel.engine.results import block_call, result_spans
from dkernel.engine.rows import Rows, like, task_spans, view_rows
from dkernel.storage import Location
from dkernel.tables.input_file import suffixes
from dkernel.tables.messages import counted

#: A Python process with the libraries loaded.
_PROCESS_BYTES = 250e6
#: A block is in memory as it was read, as it was checked, and in the form that is worked on.
_COPIES = 3
#: The characters of a number in CSV, and the bytes allowed for a text.
_FLOAT_TEXT, _INTEGER_TEXT, _TEXT = 20, 8, 16


@dataclass(frozen=True)
class Step:
    name: str
    tasks: int
    #: What one task holds.
    task_bytes: float
    #: Whether the data decide how often the pass is made.
    repeated: bool = False


def _reading_bytes(*inputs: Rows) -> float:
    """Chunks as stored, decoded and joined, and what the allocator keeps of earlier ones."""
    stored = sum(len(rows) * rows.held for rows in inputs if rows.streams)
    return min(stored, 2 * limits.TASK_BYTES)


def rows_step(name: str, results: Iterable[Rows], *streamed: Rows, repeated: bool = False) -> Step:
    """The pass that computes some results. Its tasks also go through blocks of `streamed`."""
    results = list(results)
    spans = result_spans(results)
    calls = [block_call("", rows, *span) for span in spans for rows in results]
    names = Counter(node.name for node in ancestors(calls) if isinstance(node, Call))
    held = spans[0][1] * sum(rows.row_bytes + rows.held for rows in results)
    block = sum(min(rows.nbytes, limits.block_rows(rows.width) * rows.held) for rows in streamed)
    tasks = names.total() - names[""] or len(spans)
    return Step(name, tasks, held + _COPIES * block + _reading_bytes(*streamed), repeated)


def grid_step(name: str, grid: Grid) -> Step:
    height, width = map(min, grid.cell_shape, grid.shape)
    tasks = len(grid.spans(0)) * len(grid.spans(1))
    return Step(name, tasks, _COPIES * height * width * grid.dtype.itemsize)


def reading_step(name: str, rows: Rows, repeated: bool = False) -> Step:
    """A pass that reduces rows as they are read or computed, a piece at a time."""
    piece = min(rows.piece, len(rows)) * (rows.held + 8 * rows.width)
    return Step(name, len(task_spans([rows])), _COPIES * piece + _reading_bytes(rows), repeated)


def unread(rows: Rows) -> Rows:
    """The same rows, for which the library plans results without computing them."""
    view = view_rows(np.asarray, rows, like=like(rows.dtype, *rows.shape[1:]))
    view.lazy, view.checked = True, rows.checked
    return view


def _value_bytes(rows: Rows, as_text: bool) -> float:
    if rows.dtype.kind == "f":
        return _FLOAT_TEXT if as_text else rows.dtype.itemsize
    if rows.dtype.kind in "iub":
        return _INTEGER_TEXT if as_text else rows.dtype.itemsize
    if type(rows) is Rows:  # only a shape
        return _TEXT
    first = take(rows, np.arange(min(len(rows), 256)))
    return 4 + sum(len(str(text).encode()) for text in first) / len(first)


def output_bytes(count: int, results: Iterable[Rows], target: Location | str | None) -> Any:
    """The size of `count` rows like those of each of the results; None if nothing is written."""
    if target is None:
        return None
    as_text = not isinstance(target, Location) or suffixes(target)[-1] in (".csv", ".tsv")
    return count * sum(rows.width * _value_bytes(rows, as_text) for rows in results)


def resident_bytes(*inputs: Rows | None) -> int:
    """Of the inputs that are in memory throughout."""
    return sum(rows.nbytes for rows in inputs if rows is not None and rows.array is not None)


def describe_plan(
    report: Report, job: Job, steps: list[Step], resident: float, output: float | None
) -> None:
    """`resident` bytes are held throughout, besides what each thread's task holds."""
    threads, tasks = threads_a_worker(job), sum(step.tasks for step in steps)
    working = max(step.task_bytes * min(threads, step.tasks) for step in steps)
    memory, more = _PROCESS_BYTES + resident + working, any(step.repeated for step in steps)
    report.say("Dry run: nothing was written.", dry_run=True, steps=list(map(asdict, steps)))
    report.table(
        ["pass", "tasks", "memory a task"],
        [
            (step.name + " (repeated as needed)" * step.repeated, step.tasks, size)
            for step in steps
            for size in [limits.readable_size(step.task_bytes)]
        ],
    )
    passes = f"{len(steps)} pass{'es' * (len(steps) > 1)}, {counted(tasks, 'task')}"
    report.say(f"In all: {'at least ' * more}{passes}", passes=len(steps), tasks=tasks)
    report.say(
        f"Memory: about {limits.readable_size(memory)} a worker of {counted(threads, 'thread')}",
        worker_bytes=int(memory),
        threads=threads,
    )
    size = "none" if output is None else f"about {limits.readable_size(output)}"
    report.say(f"Output: {size}", output_bytes=output and int(output))
