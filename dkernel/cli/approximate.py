"""dkernel approximate"""

from typing import Annotated, Any

from dkernel.cli.options import Data, Job, KernelChoice, Precomputed, Reading, Scale, option
from dkernel.cli.report import Report

METHODS = "adaptive, rpcholesky, ikbla, kbla, uniform, diagonal or ns"
Rank = Annotated[int | None, option("K", "Cut the approximation to this rank.", min=1)]


def approximate(
    data: Data,
    columns: Annotated[
        int | None, option("C", "Select this many columns; with --tol, at most so many.", min=1)
    ] = None,
    rank: Rank = None,
    tol: Annotated[
        float | None, option("E", "Reach this relative error. The default is --tol 0.01.")
    ] = None,
    method: Annotated[str, option("M", f"{METHODS}.")] = "adaptive",
    out: Annotated[str | None, option("A.zarr", "Save the factor and the landmarks.")] = None,
    precomputed: Precomputed = False,
    scale: Scale = None,
    *,
    choice: KernelChoice,
    reading: Reading,
    job: Job,
) -> None:
    """Approximate a similarity matrix from some of its columns.

    Prints the relative Frobenius error: exact up to 50,000 rows, and estimated above.

    \b
    Examples:
      dkernel approximate sample:digits
      dkernel approximate points.csv --scale standard --columns 200 --out A.zarr
    """
    import dkernel as dk
    from dkernel.cli.session import command_session
    from dkernel.cli.squares import open_matrix
    from dkernel.cli.targets import store_target
    from dkernel.lowrank.methods import method_name

    method = method_name(method)
    target = None if out is None else store_target(out, [data], job)
    with command_session(job) as report:
        matrix = open_matrix(report, data, precomputed, reading, scale, choice, job)
        result = dk.approximate(matrix, columns, rank, tol, method, job.seed)
        _describe(report, result)
        if target:
            result.to_zarr(target, job.overwrite)
            report.say(f"Wrote {target}", out=str(target))


def _describe(report: Report, result: Any) -> None:
    from dkernel.lowrank.compare import EXACT_ROWS

    n = result.shape[0]
    count = result.n_columns
    report.say(
        f"Approximation: rank {result.rank:,} from {count:,} of {n:,} columns ({result.method})",
        method=result.method,
        n_columns=count,
        rank=result.rank,
        indices=result.indices,
    )
    if n <= EXACT_ROWS:
        error = result.error()
        report.say(f"Relative error: {error:.3g} (exact)", relative_error=error, estimated=False)
    else:
        error, low, high = (
            getattr(result.estimate_error(), key) for key in ("value", "low", "high")
        )
        report.say(
            f"Relative error: {error:.3g} (estimated; 95% interval {low:.3g} to {high:.3g})",
            relative_error=error,
            estimated=True,
            error_interval=[low, high],
        )
