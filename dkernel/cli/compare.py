"""dkernel compare"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from dkernel.cli.approximate import METHODS, Rank
from dkernel.cli.options import (
    DATA,
    Job,
    KernelChoice,
    Out,
    Plot,
    Precomputed,
    Reading,
    Scale,
    number_or_word,
    option,
)
from dkernel.cli.report import Report

if TYPE_CHECKING:
    import pandas as pd

    from dkernel.storage import Location

_SHOWN = {
    "method": "method",
    "n_columns": "columns",
    "relative_error": "relative error",
    "relative_error_min": "least",
    "relative_error_max": "greatest",
    "best_error": "best possible",
    "squared_error": "squared error",
    "seconds": "seconds",
}


def compare(
    data: Annotated[list[str], Argument(metavar="DATA...", help=DATA, show_default=False)],
    columns: Annotated[
        list[str] | None,
        option("C", "Numbers of columns, as in 25,50,100. By default 50; several with --plot."),
    ] = None,
    rank: Rank = None,
    methods: Annotated[
        list[str] | None, option("M", f"Some of {METHODS}, as in a,b.", "--methods", "--method")
    ] = None,
    repeats: Annotated[int, option("N", "The runs of each random method.", min=1)] = 10,
    plot: Plot = None,
    out: Out = None,
    precomputed: Precomputed = False,
    scale: Scale = None,
    *,
    choice: KernelChoice,
    reading: Reading,
    job: Job,
) -> None:
    """Compare the errors and times of the approximation methods.

    Errors are medians over the runs: exact up to 50,000 rows, and estimated above.

    \b
    Example:
      dkernel compare sample:digits sample:wine --columns 10,20,40 --plot errors.png
    """
    import dkernel as dk
    from dkernel.cli.session import command_session
    from dkernel.cli.squares import open_matrix
    from dkernel.cli.targets import plot_target, table_target
    from dkernel.lowrank.methods import METHODS, method_name
    from dkernel.parameters import integer

    least = rank or 12
    counts = [integer("--columns", number_or_word(each)) for each in _items(columns)]
    counts = counts or ([least, 2 * least, 4 * least, 8 * least] if plot else [max(50, least)])
    names = list(map(method_name, _items(methods) or METHODS))
    picture = plot_target(plot, data, job)
    target = table_target(out, data, job)
    with command_session(job, out) as report:
        parts = [Report() for _ in data]
        matrices = [  # all are opened first, so that a bad one wastes no work
            open_matrix(part, path, precomputed, reading, scale, choice, job)[1]
            for part, path in zip(parts, data, strict=True)
        ]
        if job.dry_run:  # Further seeds would repeat the same passes.
            repeats = 1
            report.lines += [line for part in parts for line in part.lines]
            report.mark()
        frames = []
        for part, matrix in zip(parts, matrices, strict=True):
            frame = dk.compare(matrix, counts, rank, names, repeats, job.seed, not job.dry_run)
            _describe(part, frame)
            frames.append((part.facts["path"], frame))
            report.lines += part.lines
        report.facts["data"] = [part.facts for part in parts]
        if target:
            _write(report, frames, target, job)
        if picture:
            from dkernel.cli import plots

            plots.save(report, plots.errors(frames), picture, job)


def _items(values: list[str] | None) -> list[str]:
    return [item.strip() for value in values or () for item in value.split(",")]


def _describe(report: Report, frame: "pd.DataFrame") -> None:
    if frame["estimated"].any():
        report.say("The errors are estimates, since there are more than 50,000 rows.")
    report.facts["results"] = frame.to_dict("records")
    report.table(list(_SHOWN.values()), frame[list(_SHOWN)].itertuples(index=False))


def _write(
    report: Report, frames: list[tuple[str, "pd.DataFrame"]], target: "Location | str", job: Job
) -> None:
    import pandas as pd

    from dkernel.cli.results import Output, result_rows

    joined = pd.concat([frame.assign(data=path) for path, frame in frames])
    names = ["data", *joined.columns[:-1]]
    output = Output(target, job)
    output.deliver("compare", {name: result_rows(joined[name].to_numpy()) for name in names})
    output.describe(report)
