"""Each command's dry run. Where the data decide how often a pass is made, it is listed once."""

from typing import Any

import numpy as np

from dkernel.cli.options import Job
from dkernel.cli.planning import (
    Step,
    describe_plan,
    output_bytes,
    reading_step,
    resident_bytes,
    rows_step,
    unread,
)
from dkernel.cli.report import Report
from dkernel.cli.results import identity, result_rows
from dkernel.density.sample import Sample
from dkernel.engine import limits
from dkernel.engine.rows import ArrayRows, Rows, like, map_rows
from dkernel.lowrank.approximate import CORES, most_columns
from dkernel.storage import Location
from dkernel.tables.convert import chunk_rows
from dkernel.tables.delimited import BLOCK_SIZE
from dkernel.tables.table import Table

Where = Location | str | None


def _column_steps(matrix: Any, count: int) -> tuple[Rows, Step, float]:
    """`count` of the matrix's columns, the passes that select them, and the memory throughout."""
    columns = matrix.column_rows(np.arange(count), np.float64)
    residuals = 2 * min(8 * len(columns), limits.KEPT_BYTES)
    resident = resident_bytes(getattr(matrix, "points", None)) + 8 * CORES * count**2 + residuals
    return columns, reading_step("select columns", columns, repeated=True), resident


def plan_approximation(
    report: Report,
    job: Job,
    matrix: Any,
    methods: list[str],
    columns: int | None,
    rank: int | None,
    saved: bool = False,
) -> None:
    from dkernel.lowrank import adaptive
    from dkernel.lowrank.compare import EXACT_ROWS
    from dkernel.lowrank.entries import Entries
    from dkernel.lowrank.methods import METHODS

    n = matrix.shape[0]
    count = min(most_columns(columns, rank), n)
    factor, selecting, resident = _column_steps(matrix, count)
    steps = [selecting]
    if "adaptive" in methods:
        resident += adaptive.working_bytes(n, count, Entries(matrix).width)
    if any(METHODS[name].scans for name in methods):
        norms = result_rows(matrix.column_norms())
        steps.insert(
            0, rows_step("scan the column norms", [norms], getattr(matrix, "points", factor))
        )
    if n <= EXACT_ROWS:
        # The sweep is planned on a factor of zeros that takes no memory, and is never visited.
        zeros = ArrayRows(np.broadcast_to(0.0, factor.shape))
        sweep = matrix.row_sums(
            "error", np.sum, [zeros], like(np.float64, 2), count + 8, np.float64
        )
        steps.append(rows_step("measure the error", [sweep], factor))
        resident += min(factor.nbytes, limits.KEPT_BYTES)
    else:
        steps.append(reading_step("estimate the error", factor, repeated=True))
    width = min(rank or count, count)
    if saved:
        rows = map_rows(np.asarray, factor, like=like(matrix.dtype, width))
        steps.append(rows_step("write the factor", [rows]))
    report.say(f"Planned for {count:,} columns, the most that may be selected.", n_columns=count)
    size = (n * matrix.dtype.itemsize + 8 * count) * width
    describe_plan(report, job, steps, resident, size if saved else None)


def _plan_scores(
    report: Report,
    job: Job,
    tables: tuple[Table, Table | None],
    steps: list[Step],
    results: list[Rows],
    target: Where,
) -> None:
    """For results with a row for each query, after an index as large as the points themselves."""
    table, others = tables
    index = 2 * table.X.nbytes * (table.X.array is not None or table.X.nbytes <= limits.KEPT_BYTES)
    resident = resident_bytes(table.X, others.X if others else None) + index
    asked = others or table
    size = output_bytes(len(asked.X), [*identity(asked).values(), *results], target)
    describe_plan(report, job, steps, resident, size)


def plan_search(
    report: Report,
    job: Job,
    table: Table,
    others: Table | None,
    k: int,
    measure: dict[str, Any],
    target: Where,
    votes: str | None = None,
) -> None:
    """`votes` is the -k of a classification."""
    from dkernel.neighbors.search import Searcher

    searcher = Searcher(table.X, **measure)
    found = searcher.nearest(unread((others or table).X), k)
    steps = [reading_step("check and index the points", table.X)]
    if votes == "cv":
        steps.append(rows_step("choose k", searcher.nearest(unread(table.X), k), table.X))
    steps.append(rows_step("search", found, table.X))
    if votes:
        found = [each for each in (table.y, (others or table).y) if each is not None]
    elif table.ids is not None:
        found = [*found, *[table.ids] * k]
    _plan_scores(report, job, (table, others), steps, found, target)


def plan_density(
    report: Report, job: Job, table: Table, others: Table | None, model: Any, target: Where
) -> None:
    """The scores are planned with a rule of thumb, in place of the search that "cv" would make."""
    rules = {"bandwidth": "scott", "bins": 10}
    searched = {name: rules[name] for name in rules if model.keywords.get(name) == "cv"}
    scores = model(Sample(table.X), **searched).score(unread((others or table).X))
    steps = [reading_step("measure the points", table.X)]
    steps += [reading_step(f"try the {name}", table.X, repeated=True) for name in searched]
    steps.append(rows_step("score", [scores], table.X))
    _plan_scores(report, job, (table, others), steps, [scores, scores], target)


def plan_clustering(report: Report, job: Job, table: Table, count: int, target: Where) -> None:
    from dkernel import KernelMatrix

    count = min(count, len(table.X))
    columns, selecting, resident = _column_steps(KernelMatrix(table.X, gamma=1), count)
    results = [*identity(table).values(), Rows([0], np.int32), *filter(None, [table.y])]
    steps = [selecting, reading_step("normalise and find the eigenvectors", columns, repeated=True)]
    steps.append(reading_step("assign the clusters", columns))
    size = output_bytes(len(table.X), results, target)
    describe_plan(report, job, steps, resident, size)


def plan_conversion(report: Report, job: Job, table: Table, target: Location) -> None:
    arrays = [rows for rows in (table.X, table.y, table.ids, table.rows) if rows is not None]
    chunk = min(len(table.X), chunk_rows(table.X.width)) * table.X.row_bytes
    # A chunk is gathered, while the next few blocks are text and then Arrow's.
    held = chunk + 24 * min(BLOCK_SIZE, table.X.nbytes)
    steps = [Step("fingerprint the input", 1, 1 << 20), Step("parse and write", 1, held)]
    describe_plan(report, job, steps, 0, output_bytes(len(table.X), arrays, target))
