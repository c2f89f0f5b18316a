"""dkernel approximate"""

from typing import TYPE_CHECKING, Annotated

from dkernel.cli.options import Data, Job, KernelChoice, Precomputed, Reading, Scale, option
from dkernel.cli.report import Report

if TYPE_CHECKING:
    from dkernel.lowrank.lowrank import LowRank

METHODS = "adaptive, rpcholesky, ikbla, kbla, uniform, diagonal or ns"
Rank = Annotated[
    int | None, option("K", "Keep this many eigenpairs, the largest in magnitude.", min=1)
]


def approximate(
    data: Data,
    columns: Annotated[
        int | None, option("C", "Select this many columns; with --tol, at most so many.", min=1)
    ] = None,
    rank: Rank = None,
    tol: Annotated[
        float | None, option("E", "Reach this relative error. The default is --tol 0.01.")
    ] = None,
    method: Annotated[str | None, option("M", f"{METHODS}. The default is the first.")] = None,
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

    method = method and method_name(method)
    target = None if out is None else store_target(out, [data], job)
    with command_session(job) as report:
        matrix = open_matrix(report, data, precomputed, reading, scale, choice, job)[1]
        result = dk.approximate(matrix, columns, rank, tol, method, job.seed)
        _describe(report, result)
        if target:
            result.to_zarr(target, job.overwrite)
            report.say(f"Wrote {target}", out=str(target))


def _describe(report: Report, result: "LowRank") -> None:
    from dkernel.lowrank.compare import EXACT_ROWS

    n = result.shape[0]
    report.say(
        f"Approximation: rank {result.rank:,} from {result.n_columns:,} of {n:,} columns "
        f"({result.method})",
        method=result.method,
        n_columns=result.n_columns,
        rank=result.rank,
        indices=result.indices,
    )
    if negative := int((result.signs < 0).sum()):
        report.say(
            f"The matrix is not positive semidefinite: {negative:,} of the signs are negative.",
            negative_signs=negative,
        )
    if n <= EXACT_ROWS:
        error = result.error()
        report.say(f"Relative error: {error:.3g} (exact)", relative_error=error, estimated=False)
        return
    estimate = result.estimate_error()
    report.say(
        f"Relative error: {estimate.value:.3g} (estimated; 95% interval {estimate.low:.3g} to "
        f"{estimate.high:.3g})",
        relative_error=estimate.value,
        estimated=True,
        error_interval=[estimate.low, estimate.high],
    )
