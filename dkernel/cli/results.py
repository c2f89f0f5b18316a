"""Results with a row for each point, streamed to --out and past the command's own tally."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.cli.options import Job
from dkernel.cli.report import Report
from dkernel.engine import limits, rehearsal
from dkernel.engine.executor import run
from dkernel.engine.inputs import as_rows
from dkernel.engine.passes import sample_positions
from dkernel.engine.results import block_call, collect, result_spans, rows_behind
from dkernel.engine.rows import Positions, Rows, StoredRows, like, map_rows
from dkernel.engine.write import Target, stored_bytes, write
from dkernel.storage import Location
from dkernel.tables.input_file import suffixes
from dkernel.tables.messages import counted
from dkernel.tables.source import plain
from dkernel.tables.table import Table
from dkernel.tables.write import Columns, new_file, write_columns

#: Without --out, this many rows are shown.
SHOWN = 20
#: In a table, an array of two axes becomes columns with these stems, numbered from 1.
_STEMS = {
    "indices": "neighbor",
    "neighbor_ids": "neighbor_id",
    "distances": "distance",
    "similarities": "similarity",
    "components": "component",
}
_DRAWN = 20_000
_BLOCK_ROWS = 1 << 16
#: The usual length of a number in CSV, by its kind.
_CHARACTERS = {"f": 20, "i": 8, "u": 8, "b": 6}

Tally = Callable[[Columns], None] | None


def result_rows(array: Any) -> Rows:
    """A result of the library's, which stays lazy if it is."""
    return rows_behind(array) or as_rows(array, "the result")


def identity(table: Table) -> dict[str, Rows]:
    """The columns that say which row a result is for."""
    return {"row": table.rows} | ({} if table.ids is None else {"id": table.ids})


def drawn_rows(table: Table) -> np.ndarray:
    """The rows that a scatter plot shows."""
    return sample_positions(len(table.X), _DRAWN)


def _look_up(values: Any, indices: np.ndarray) -> np.ndarray:
    return values.take(indices.ravel()).reshape(indices.shape)


def looked_up(values: Rows, indices: Rows) -> Rows:
    """`values[indices]`, for values of any size and kind."""
    if isinstance(values, Positions):
        return indices
    source = values.stored if isinstance(values, StoredRows) else values.array
    source = collect("ids", values)[0] if source is None else source
    rows = map_rows(partial(_look_up, source), indices, like=like(values.dtype, *indices.shape[1:]))
    return rows.replace(recipe=(_look_up, values, indices))


def _blocks(name: str, results: dict[str, Rows]) -> Iterator[Columns]:
    """The results in order. As many tasks run together as the client has room for."""
    if not len(next(iter(results.values()))):  # one block, for the header
        yield {key: plain(like(rows.dtype, *rows.shape[1:])) for key, rows in results.items()}
        return
    spans = result_spans(list(results.values()))
    size = spans[0][1] * sum(rows.row_bytes for rows in results.values())
    for first, last in limits.spans(0, len(spans), max(1, 2 * limits.KEPT_BYTES // size)):
        calls = [
            block_call(name, rows, *span) for span in spans[first:last] for rows in results.values()
        ]
        values = run(calls)[::-1]
        for start, stop in spans[first:last]:
            block = {key: values.pop() for key in results}
            for low, high in limits.spans(0, stop - start, _BLOCK_ROWS):
                yield {key: plain(part[low:high]) for key, part in block.items()}


def _rehearse(name: str, results: list[Rows], suffix: str | None) -> None:
    """End a dry run with the pass that would give the results, to a file of that suffix if any."""

    def size(rows: Rows) -> float:
        if suffix in (".csv", ".tsv") and rows.dtype.kind in _CHARACTERS:
            return len(rows) * rows.width * _CHARACTERS[rows.dtype.kind]
        return stored_bytes(rows)

    calls = [block_call(name, rows, *span) for span in result_spans(results) for rows in results]
    rehearsal.end_before(calls, sum(map(size, results)) if suffix else None)


def _flat(block: Columns) -> Columns:
    columns = {}
    for name, values in block.items():
        if values.ndim == 1:
            columns[name] = values
        else:
            columns |= {f"{_STEMS[name]}_{at}": each for at, each in enumerate(values.T, 1)}
    return columns


class Output:
    """Computes the results once, however they are used. `tally` sees every block, in order."""

    def __init__(self, target: Location | str | None, job: Job) -> None:
        self._target = target
        self._job = job
        self._first: list[tuple] = []
        self._names: list[str] = []
        self._count = 0

    def deliver(self, name: str, results: dict[str, Rows], tally: Tally = None) -> None:
        target = self._target
        overwrite = self._job.overwrite
        suffix = suffixes(target)[-1] if isinstance(target, Location) else ".csv"
        if suffix == ".zarr":
            store = storage.open_store(write(Target(target, overwrite), "result", dict(results)))
            results = {key: StoredRows(store.arrays[key]) for key in results}
        if rehearsal.rehearsing():
            _rehearse(name, list(results.values()), suffix if target else None)
        blocks = (self._noted(block, tally) for block in _blocks(name, results))
        if target == "-":
            write_columns(sys.stdout.buffer, suffix, blocks)
        elif isinstance(target, Location) and suffix != ".zarr":
            with new_file(target, overwrite) as file:
                write_columns(file, suffix, blocks)
        else:
            for _ in blocks:
                pass

    def _noted(self, block: Columns, tally: Tally) -> Columns:
        if tally:
            tally(block)
        columns = _flat(block)
        room = SHOWN - len(self._first)
        self._first += zip(*(values[:room].tolist() for values in columns.values()), strict=True)
        self._names = list(columns)
        self._count = self._count + len(next(iter(block.values())))
        return columns

    def describe(self, report: Report, show: bool = True) -> None:
        """Say where the rows went; if nowhere, `show` the first of them."""
        if self._target is not None:
            place = "standard output" if self._target == "-" else self._target
            report.say(f"Wrote {counted(self._count, 'row')} to {place}", out=str(self._target))
        elif show:
            report.facts["first_rows"] = [
                dict(zip(self._names, row, strict=True)) for row in self._first
            ]
            report.table(self._names, self._first)
            if self._count > SHOWN:
                report.say(
                    f"These are the first {SHOWN} of {self._count:,} rows. --out writes all."
                )
