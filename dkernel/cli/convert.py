"""dkernel convert"""

from typing import Annotated

from dkernel.cli.options import Data, Job, Reading, option


def convert(
    data: Data,
    out: Annotated[str, option("X.zarr", "Where to write the store.", show_default=False)],
    *,
    reading: Reading,
    job: Job,
) -> None:
    """Convert a table to a zarr store, with its labels and names.

    Commands hold a table file in memory, but read a store a block at a time. If the conversion is
    interrupted, the same command resumes it.

    \b
    Example:
      dkernel convert points.csv.gz --label species --missing drop --out X.zarr
    """
    from dkernel.cli.inputs import describe_table, request_of
    from dkernel.cli.targets import store_target
    from dkernel.cli.working import working
    from dkernel.engine.writing import Target
    from dkernel.tables import converting
    from dkernel.tables.formats import open_sheet
    from dkernel.tables.roles import choose_roles

    target, request = store_target(out, [data], job, known_early=True), request_of(reading, job)
    with working(job) as report:
        sheet = open_sheet(data, request)
        roles = choose_roles(sheet, request)
        if job.dry_run:
            from dkernel.cli.plans import plan_conversion

            describe_table(report, table := converting.survey(sheet, roles, request))
            return plan_conversion(report, job, table, target)
        table = converting.convert(sheet, roles, request, Target(target, job.overwrite))
        describe_table(report, table)
        report.say(f"Wrote {target}", out=str(target))
