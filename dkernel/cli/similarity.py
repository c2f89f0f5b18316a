"""dkernel similarity"""

from typing import Annotated

from dkernel.cli.options import Data, Job, KernelChoice, Reading, Scale, option


def similarity(
    data: Data,
    out: Annotated[str, option("W.zarr", "Where to write the matrix.", show_default=False)],
    scale: Scale = None,
    *,
    choice: KernelChoice,
    reading: Reading,
    job: Job,
) -> None:
    """Write the whole n×n similarity matrix to a zarr store.

    If it is interrupted, the same command resumes it. --dry-run shows its size first.

    \b
    Example:
      dkernel similarity sample:digits --gamma 0.001 --out W.zarr
    """
    from dkernel.cli.session import command_session
    from dkernel.cli.squares import open_matrix
    from dkernel.cli.targets import require_room, store_target
    from dkernel.engine.limits import readable_size

    target = store_target(out, [data], job, known_early=True)
    with command_session(job) as report:
        matrix = open_matrix(report, data, False, reading, scale, choice, job)[1]
        n = matrix.shape[0]
        size = n * n * matrix.dtype.itemsize
        if not job.dry_run:
            require_room(target, size)
        matrix.to_zarr(target, job.overwrite)
        report.say(
            f"Wrote {target}: {n:,} × {n:,}, {matrix.dtype}, {readable_size(size)}",
            out=str(target),
            dtype=str(matrix.dtype),
            bytes=size,
        )
